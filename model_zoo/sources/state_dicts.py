"""Read other people's weight files, whole or not at all."""

import io
import pickle
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError

from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.settings import Settings
from circuitclaims.model_zoo.training.init import Weights, is_frozen, is_matrix

SUFFIXES = (".safetensors", ".pt", ".pth")
LARGEST_FILE = 64 * 2**20
OLD_PYTORCH_MAGIC = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")
WRAPPERS = ("state_dict", "model_state_dict", "model")
WRAPPER_PREFIXES = re.compile(r"^(?:module\.|_orig_mod\.)+")
MASK_BUFFERS = (".mask", ".IGNORE", ".causal_mask")
LAYER_NORM = re.compile(r"(?:^|\.)ln(?:\d|_final)\.")
BRIDGE_NAMES = {
    "embed.weight": "embed.W_E",
    "pos_embed.weight": "pos_embed.W_pos",
    "unembed.weight": "unembed.W_U",
    "unembed.bias": "unembed.b_U",
}


def read_bytes(path: Path) -> bytes:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"the name must end in {', '.join(SUFFIXES)}")
    _require_small(path.stat().st_size)
    contents = path.read_bytes()
    if not contents:
        raise InputError("the file is empty")
    if contents.startswith(b"version https://git-lfs"):
        raise InputError("this is a Git LFS pointer, not the weights; run `git lfs pull`")
    return contents


def is_safetensors(contents: bytes) -> bool:
    """By its first bytes, a length and then JSON, since names are often wrong."""
    return contents[8:9] == b"{"


def read_tensors(contents: bytes) -> Weights:
    """The tensors of a safetensors or PyTorch file, without wrappers, prefixes and masks."""
    saved: Any = _read_safetensors(contents) if is_safetensors(contents) else _read_pickle(contents)
    while isinstance(saved, Mapping) and (
        inner := [saved[name] for name in WRAPPERS if isinstance(saved.get(name), Mapping)]
    ):
        saved = inner[0]
    if not isinstance(saved, Mapping):
        raise InputError(f"it holds a {type(saved).__name__}, not a state dict")
    tensors: Weights = {}
    for full_name, value in saved.items():
        name = WRAPPER_PREFIXES.sub("", str(full_name))
        if not isinstance(value, torch.Tensor) or value.is_meta or value.layout != torch.strided:
            raise InputError(f"its entry {full_name!r} is not a dense tensor")
        if name in tensors:
            raise InputError(f"it holds {name} twice, under different prefixes")
        if not name.endswith(MASK_BUFFERS):
            _require_small(value.numel())
            tensors[name] = value.detach()
    return tensors


def fit(
    tensors: Weights, shapes: Mapping[str, tuple[int, ...]], recipe: str, settings: Settings
) -> Weights:
    """Exactly the recipe's weights, in float32 and under `HookedTransformer`'s names."""
    weights: Weights = {}
    for saved_name, tensor in tensors.items():
        # `tl_parameters()` makes up an MLP of zeros for an attention-only model.
        if ".mlp." in saved_name and not settings.d_mlp and not tensor.any():
            continue
        name = _hooked_name(saved_name)
        if name not in shapes:
            raise InputError(_why_unexpected(saved_name, recipe, settings))
        if name in weights:
            raise InputError(f"it holds {name} twice, under different names")
        weights[name] = _converted(saved_name, tensor, name, shapes[name], recipe)

    # A gain without its bias is how RMS norm is saved, so that bias cannot count as zero.
    optional = {name for name in shapes if ".b_" in name or is_frozen(name, settings)}
    if missing := [name for name in shapes if name not in weights and name not in optional]:
        advice = "; if it has another norm, set norm=lnpre (folded), rms or none with --zoo-set"
        only_norms = all(map(LAYER_NORM.search, missing))
        raise InputError(f"it lacks {', '.join(missing)}{advice if only_norms else ''}")
    weights = {name: weights.get(name, torch.zeros(shape)) for name, shape in shapes.items()}
    if not settings.positions and weights["pos_embed.W_pos"].any():
        raise InputError(f"it has positional embeddings, and {recipe} has none")
    return weights


def _require_small(size: int) -> None:
    if size > LARGEST_FILE:
        raise InputError(f"it is larger than the limit of {LARGEST_FILE // 2**20} MiB")


def _read_safetensors(contents: bytes) -> Weights:
    try:
        return safetensors.torch.load(contents)
    except (SafetensorError, KeyError) as error:
        raise InputError(f"the file is truncated or damaged ({error})") from error


def _read_pickle(contents: bytes) -> Any:
    try:
        if contents.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(contents)) as archive:
                _require_small(sum(entry.file_size for entry in archive.infolist()))
        return torch.load(io.BytesIO(contents), map_location="cpu", weights_only=True)
    except InputError:
        raise
    except Exception as error:  # What torch raises for a broken file depends on where it breaks.
        needed = re.search(r"GLOBAL (\S+)", str(error))
        if needed and isinstance(error, pickle.UnpicklingError):
            raise InputError(
                f"it holds a Python object ({needed[1]}) that could run code when loaded; "
                "save model.state_dict() alone"
            ) from error
        if "zipfile format" in str(error) and OLD_PYTORCH_MAGIC in contents[:32]:
            raise InputError(
                f"it is in PyTorch's format from before 1.6, which torch {torch.__version__} "
                "cannot read safely; ask for it as safetensors, or in the current format"
            ) from error
        raise InputError("the file is truncated, damaged or not a weight file") from error


def _hooked_name(name: str) -> str:
    if match := re.fullmatch(r"(blocks\.\d+\.attn)\.([qkvo])\.(weight|bias)", name):
        return f"{match[1]}.{'W' if match[3] == 'weight' else 'b'}_{match[2].upper()}"
    if match := re.fullmatch(r"(blocks\.\d+\.mlp)\.(in|out)\.(weight|bias)", name):
        return f"{match[1]}.{'W' if match[3] == 'weight' else 'b'}_{match[2]}"
    if match := re.fullmatch(r"(blocks\.\d+\.ln[12]|ln_final)\.(weight|bias)", name):
        return f"{match[1]}.{match[2][0]}"
    return BRIDGE_NAMES.get(name, name)


def _why_unexpected(name: str, recipe: str, settings: Settings) -> str:
    if LAYER_NORM.search(name) and settings.norm != "ln":
        return (
            f"it has LayerNorm weights ({name}), and {recipe} has norm={settings.norm}; "
            f"pass --zoo-set={recipe}.norm=ln, or rms if they have no biases"
        )
    if (".mlp." in name or ".ln2." in name) and not settings.d_mlp:
        return (
            f"it has MLP weights ({name}), and {recipe} is attention-only; "
            "give d_mlp and act_fn with --zoo-set"
        )
    return f"it has a tensor that {recipe} does not: {name!r}"


def _converted(
    saved_name: str, tensor: torch.Tensor, name: str, shape: tuple[int, ...], recipe: str
) -> torch.Tensor:
    # TransformerLens 4 keeps matrices as nn.Linear does: [output, input], with the heads joined.
    linear = saved_name != name and not name.endswith(("W_E", "W_pos"))
    transposed = linear and is_matrix(name)
    expected = shape
    if linear and not is_matrix(name):
        expected = (torch.Size(shape).numel(),)
    elif name.endswith(("W_Q", "W_K", "W_V")) and linear:
        expected = (shape[0] * shape[2], shape[1])
    elif linear:
        expected = (shape[-1], torch.Size(shape[:-1]).numel())
    if tuple(tensor.shape) != expected:
        size = "n_ctx" if name.endswith("W_pos") and tensor.shape[1:] == shape[1:] else "size"
        raise InputError(
            f"{saved_name} has shape {tuple(tensor.shape)}, and {recipe} needs {expected}; "
            f"--zoo-set can describe a model of another {size}"
        )
    if not tensor.is_floating_point():
        raise InputError(f"{saved_name} holds {tensor.dtype}, not floating-point numbers")
    tensor = tensor.to(torch.float32, copy=True)
    if not tensor.isfinite().all():
        raise InputError(f"{saved_name} holds NaN or infinity")
    if transposed and name.endswith(("W_Q", "W_K", "W_V")):
        return tensor.reshape(shape[0], shape[2], shape[1]).mT.contiguous()
    return (tensor.T if transposed else tensor).reshape(shape).contiguous()
