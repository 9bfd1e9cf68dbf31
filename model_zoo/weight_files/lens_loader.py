"""TransformerLens-style state dicts: the architecture that they show, and their weights."""

import dataclasses
import json
import re
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any, Self, cast, get_args

import torch
from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.common.values import checked_value
from circuitclaims.model_zoo.architecture import (
    Activation,
    Attention,
    Operations,
    Positional,
    Weights,
)
from circuitclaims.model_zoo.model import Model
from circuitclaims.model_zoo.settings import ARCHITECTURE, Settings
from circuitclaims.model_zoo.tasks import fields
from circuitclaims.model_zoo.tasks.limits import MOST_LAYERS
from circuitclaims.model_zoo.tasks.task import Task
from circuitclaims.model_zoo.training.init import (
    initial_weights,
    is_frozen,
    is_matrix,
    weight_shapes,
)
from circuitclaims.model_zoo.weight_files.assumptions import examples_of, far_better
from circuitclaims.model_zoo.weight_files.loader import OTHER_LAYOUT, Loader, Reading
from circuitclaims.model_zoo.weight_files.state_dicts import StateDict, is_dense

POSITIONAL = "positional_embedding_type"
FILE_SETTINGS = ARCHITECTURE | {POSITIONAL}
POSITIONAL_MEANING = (
    "Whether positions enter the residual stream (standard), or only queries and keys "
    "(shortformer)."
)
UNSEEN = {
    "norm": ("none", "lnpre"),
    "attention": get_args(Attention),
    "act_fn": get_args(Activation),
    POSITIONAL: get_args(Positional),
}
KNOWN = re.compile(
    r"(?:(?:pos_|un)?embed|ln_final|blocks\.\d+\.(?:attn|mlp|ln[12]))\.(?!.*_orig_mod).+"
)
MASK_BUFFERS = (".mask", ".IGNORE", ".causal_mask")
LAYER_NORM = re.compile(r"(?:^|\.)ln(?:\d|_final)\.")
BRIDGE_NAMES = {
    "embed.weight": "embed.W_E",
    "pos_embed.weight": "pos_embed.W_pos",
    "unembed.weight": "unembed.W_U",
    "unembed.bias": "unembed.b_U",
}
# A matrix's sums over d_model have about its own norm, or 0.003 of it if centred in bfloat16.
CENTRED = 0.02

Saved = dict[str, tuple[str, Tensor]]
"""Each tensor with its name in the file, by `HookedTransformer`'s name."""


@dataclasses.dataclass(frozen=True)
class LensLoader(Loader):
    """Reads TransformerLens-style files. The tensors decide each size that the user left open."""

    given: Mapping[str, Any]
    """The settings that the user chose for these files."""
    task: Task | None = None
    recipe: tuple[str, Settings] | None = None
    """The recipe for which the files stand in, as its name and its settings."""

    note = (
        "Scores are taken to be scaled by 1/√d_head, and a norm's ε to be 1e-5. A bias that a "
        "file lacks counts as zero."
    )

    def __post_init__(self) -> None:
        if unknown := self.given.keys() - FILE_SETTINGS:
            listed = ", ".join(sorted(FILE_SETTINGS))
            raise InputError(f"unknown setting {min(unknown)!r}; those of files are {listed}")

    @property
    def code(self) -> dict[str, Any]:
        return {"task": type(self.task)}

    def setting_values(self) -> dict[str, Any]:
        # An override of a recipe's training still shapes the control.
        of_recipe = self.recipe[1].model_dump(mode="json") if self.recipe else {}
        undecided = dict.fromkeys(sorted(FILE_SETTINGS))
        return undecided | of_recipe | fields.field_values(self.task) | dict(self.given)

    def with_settings(self, values: Mapping[str, Any]) -> Self:
        task, rest = fields.with_fields(self.task, values) if self.task else (None, dict(values))
        given = {name: rest.pop(name) for name in FILE_SETTINGS & rest.keys()}
        recipe = self.recipe and (self.recipe[0], Settings.checked(dict(self.recipe[1]) | rest))
        return type(self)({**self.given, **given}, task, recipe)

    def read_setting(self, name: str, text: str) -> Any:
        return fields.read_setting(self.task, name, text)

    def meanings(self) -> dict[str, str]:
        beside = fields.meanings_beside(self.task) if self.task else {}
        return beside | {POSITIONAL: POSITIONAL_MEANING}

    def knows(self, name: str) -> bool:
        return KNOWN.fullmatch(name) is not None

    def read(self, state: StateDict) -> Reading:
        if state.metadata.get("kind") == "custom":
            state = state._replace(metadata={})  # Its own code made it, so it shows no settings.
        saved, second_names = _by_hooked_name(state.entries)
        shown, d_vocab, d_vocab_out = self._sizes(saved)
        own = vars(Operations.of_checkpoint(state.metadata)) if state.metadata else {}
        settings, operations = self._settings(shown | own, saved)
        for setting, theirs in own.items():
            if theirs != (ours := getattr(operations, setting)):
                raise InputError(
                    f"it was trained with {setting}={theirs}, and is being read with {ours}; "
                    f"{self._pass(setting, theirs)}"
                )
        weights = self._fit(saved, _shapes(settings, d_vocab, d_vocab_out), settings)
        if operations.norm == "none" and not own and "norm" not in self.given:
            self._refuse_folded(weights)
        values = settings.model_dump(include=set(ARCHITECTURE))
        values |= vars(operations) | {"d_head": settings.head_width, "d_vocab_out": d_vocab_out}
        known = {*shown, *own, "d_vocab_out", *(() if settings.d_mlp else ["act_fn"])}
        task, curve = cast(Task, self.task), state.metadata.get("loss_curve", ())
        return Reading(
            weights,
            values | fields.field_values(self.task),
            frozenset(known),
            partial(
                Model,
                weights,
                task,
                loss_curve=curve,
                operations=operations,
                knows_seed=state.seed is not None,
            ),
            partial(_untrained, task, settings, operations, d_vocab_out),
            second_names,
        )

    def require_fair_reading(self, reading: Reading) -> None:
        known = {*reading.shown, *self.given}
        choices = {name: values for name, values in UNSEEN.items() if name not in known}
        if reading.settings["norm"] not in UNSEEN["norm"]:
            choices.pop("norm", None)
        if choices and (found := far_better(reading.trained(0), choices)):
            others, best, assumed = found
            advice = " and ".join(self._pass(*pair) for pair in others.items())
            raise InputError(
                f"its accuracy is {assumed:.2f} as it is being read, and {best:.2f} with a setting "
                f"that its weights cannot show; {advice}, or name the one that it was trained with"
            )

    def splits_by_seed(self) -> bool:
        first, second = (examples_of(self.task, seed) for seed in (0, 1))
        return first is not None and second is not None and not torch.equal(first[0], second[0])

    def _pass(self, setting: str, value: object) -> str:
        if self.recipe:
            return f"pass --zoo-set={self.recipe[0]}.{setting}={value}"
        return f"pass {setting}={json.dumps(value) if isinstance(value, str) else value}"

    def _sizes(self, saved: Saved) -> tuple[dict[str, Any], int, int]:
        """The settings that the tensors show, and the two vocabularies."""
        tensors = {name: tensor for name, (_, tensor) in saved.items()}
        for name in ("embed.W_E", "blocks.0.attn.W_Q", "unembed.W_U"):
            if name not in tensors or tensors[name].ndim < 2 or not tensors[name].numel():
                raise InputError(f"it lacks the matrix {name}; {OTHER_LAYOUT}")
        W_E, W_Q = tensors["embed.W_E"], tensors["blocks.0.attn.W_Q"]
        # Sizes that still hold for a transposed matrix, so that it is named as one.
        d_model = _stream_width(tensors)
        d_vocab = self.task.d_vocab if self.task else W_E.numel() // d_model
        W_in = tensors.get("blocks.0.mlp.W_in", torch.zeros(0))
        shown = {
            "n_layers": sum(name.endswith("W_Q") for name in tensors),
            "d_model": d_model,
            # `tl_parameters()` makes up an MLP of zeros for an attention-only model.
            "d_mlp": W_in.numel() // d_model if W_in.any() else 0,
        }
        n_heads = len(W_Q) if W_Q.ndim == 3 else self.given.get("n_heads")
        if n_heads is None and not self.recipe:
            raise InputError("its heads are joined in one matrix; pass n_heads=…")
        if W_Q.ndim == 3:
            shown |= {"n_heads": len(W_Q), "d_head": max(1, W_Q[0].numel() // d_model)}
        elif n_heads and (heads := checked_value("n_heads", int, n_heads)) > 0:
            shown["d_head"] = max(1, W_Q.numel() // d_model // heads)
        if (W_pos := tensors.get("pos_embed.W_pos")) is not None:
            shown |= {"n_ctx": max(1, W_pos.numel() // d_model), "positions": bool(W_pos.any())}
        d_vocab_out = d_vocab if self.recipe else tensors["unembed.W_U"].numel() // d_model
        return shown | ({"norm": "ln"} if "ln_final.b" in tensors else {}), d_vocab, d_vocab_out

    def _settings(self, shown: Mapping[str, Any], saved: Saved) -> tuple[Settings, Operations]:
        values = {"norm": "rms" if "ln_final.w" in saved else "none", **shown}
        if self.recipe:
            values |= self.recipe[1].model_dump(exclude={"n_ctx"})
        values |= self.given
        positional = checked_value(POSITIONAL, Positional, values.pop(POSITIONAL, "standard"))
        length = self.task.length if self.task else 1
        settings = Settings.checked(values | {"n_ctx": values.get("n_ctx") or length})
        if settings.n_layers > MOST_LAYERS:
            raise InputError(f"n_layers is {settings.n_layers:,}, and the limit is {MOST_LAYERS:,}")
        if (settings.n_ctx or 0) < length:
            raise InputError(
                f"it has {settings.n_ctx} positions, and the task's length is {length}"
            )
        return settings, dataclasses.replace(settings.operations, **{POSITIONAL: positional})

    def _fit(
        self, saved: Saved, shapes: Mapping[str, tuple[int, ...]], settings: Settings
    ) -> Weights:
        """Exactly the model's weights, in float32 and under `HookedTransformer`'s names."""
        weights: Weights = {}
        # Matrices first: the sizes come from them, so a bias that does not fit is not at fault.
        for name, (saved_name, tensor) in sorted(saved.items(), key=lambda x: not is_matrix(x[0])):
            if name in shapes:
                weights[name] = self._converted(saved_name, tensor, name, shapes[name])
            elif ".mlp." not in name or settings.d_mlp or tensor.any():
                raise InputError(self._why_unexpected(saved_name, settings))
        # A gain without its bias is how RMS norm is saved, so that bias cannot count as zero.
        optional = {name for name in shapes if ".b_" in name or is_frozen(name, settings)}
        if missing := [name for name in shapes if name not in weights and name not in optional]:
            advice = f"; {OTHER_LAYOUT}"
            if all(map(LAYER_NORM.search, missing)):
                advice = f"; if it has another norm, {self._pass('norm', 'lnpre')}, rms or none"
            elif missing == ["pos_embed.W_pos"]:
                advice = f"; if it has no positions at all, {self._pass('positions', False)}"
            raise InputError(f"it lacks {', '.join(missing):.300}{advice}")
        weights = {n: weights[n] if n in weights else torch.zeros(s) for n, s in shapes.items()}
        if not settings.positions and weights["pos_embed.W_pos"].any():
            raise InputError(f"it has positional embeddings; {self._pass('positions', True)}")
        return weights

    def _why_unexpected(self, name: str, settings: Settings) -> str:
        if LAYER_NORM.search(name) and settings.norm != "ln":
            return (
                f"it has LayerNorm weights ({name}), and is being read with norm={settings.norm}; "
                f"{self._pass('norm', 'ln')}, or rms if they have no biases"
            )
        if (".mlp." in name or ".ln2." in name) and not settings.d_mlp:
            return (
                f"it has MLP weights ({name}), and is being read as attention-only; "
                f"{self._pass('d_mlp', '…')}, and act_fn"
            )
        return f"it has a tensor that the model does not: {name!r}; {OTHER_LAYOUT}"

    def _converted(
        self, saved_name: str, tensor: Tensor, name: str, shape: tuple[int, ...]
    ) -> Tensor:
        # TransformerLens 4 keeps matrices as nn.Linear does: [output, input], with heads joined.
        linear = saved_name != name and not name.endswith(("W_E", "W_pos"))
        transposed = linear and is_matrix(name)
        expected = shape
        if linear and not is_matrix(name):
            expected = (torch.Size(shape).numel(),)
        elif name.endswith(("W_Q", "W_K", "W_V")) and linear:
            expected = (shape[0] * shape[2], shape[1])
        elif linear:
            expected = (shape[-1], torch.Size(shape[:-1]).numel())
        if (found := tuple(tensor.shape)) != expected:
            advice = "--zoo-set can describe a model of another size"
            if found == (*expected[:-2], *expected[:-3:-1]):
                advice = "it is transposed"
            elif not self.recipe:
                advice = "check the task and the settings"
            shapes = f"{saved_name} has shape {found}, and {expected} is needed"
            raise InputError(f"{shapes}: {advice}; {OTHER_LAYOUT}")
        if not tensor.is_floating_point():
            raise InputError(f"{saved_name} holds {tensor.dtype}, not floating-point numbers")
        tensor = tensor.detach().to(torch.float32, copy=True)
        if not tensor.isfinite().all():
            raise InputError(f"{saved_name} holds NaN or infinity")
        if transposed and name.endswith(("W_Q", "W_K", "W_V")):
            return tensor.reshape(shape[0], shape[2], shape[1]).mT.contiguous()
        return (tensor.T if transposed else tensor).reshape(shape).contiguous()

    def _refuse_folded(self, weights: Weights) -> None:
        readers = [w for n, w in weights.items() if n.endswith(("W_Q", "W_K", "W_V", "W_U"))]
        readers = [matrix for matrix in readers if matrix.any()]
        if readers and all(matrix.sum(-2).norm() < CENTRED * matrix.norm() for matrix in readers):
            raise InputError(
                "its W_Q, W_K, W_V and W_U are centred over d_model, as folding LayerNorm leaves "
                f"them; {self._pass('norm', 'lnpre')}, or none if it really has no norm"
            )


def _by_hooked_name(entries: Mapping[str, Any]) -> tuple[Saved, dict[str, str]]:
    """The tensors by `HookedTransformer`'s names, and the second names that were skipped."""
    saved: Saved = {}
    second_names = {}
    for saved_name, value in entries.items():
        if saved_name.endswith(".mask") and torch.is_tensor(value) and value.ndim == 2:
            sees = value.bool()
            if not sees.all() and not torch.equal(sees, torch.ones_like(sees).tril()):
                raise InputError(f"{saved_name} is neither causal nor full; load it with build=")
        if saved_name.endswith(MASK_BUFFERS):
            continue
        if not is_dense(value):
            raise InputError(f"its entry {saved_name!r} is not a dense tensor")
        first_name, first = saved.setdefault(_hooked_name(saved_name), (saved_name, value))
        if first_name != saved_name:
            if not torch.equal(first, value):
                raise InputError(f"its {first_name} and {saved_name} name one weight, and differ")
            second_names[saved_name] = first_name
    return saved, second_names


def _stream_width(tensors: Mapping[str, Tensor]) -> int:
    """The size that most of the tensors on the residual stream have, and W_E's where that ties."""
    W_E = tensors["embed.W_E"]
    ends = ("W_pos", "W_Q", "W_K", "W_V", "W_O", "b_O", "W_in", "W_out", "b_out", "W_U", ".w", ".b")
    votes = Counter(size for n, t in tensors.items() if n.endswith(ends) for size in set(t.shape))
    return max(W_E.shape[1], *filter(None, votes), key=votes.__getitem__)


def _hooked_name(name: str) -> str:
    if match := re.fullmatch(r"(blocks\.\d+\.attn)\.([qkvo])\.(weight|bias)", name):
        return f"{match[1]}.{'W' if match[3] == 'weight' else 'b'}_{match[2].upper()}"
    if match := re.fullmatch(r"(blocks\.\d+\.mlp)\.(in|out)\.(weight|bias)", name):
        return f"{match[1]}.{'W' if match[3] == 'weight' else 'b'}_{match[2]}"
    if match := re.fullmatch(r"(blocks\.\d+\.ln[12]|ln_final)\.(weight|bias)", name):
        return f"{match[1]}.{match[2][0]}"
    return BRIDGE_NAMES.get(name, name)


def _shapes(settings: Settings, d_vocab: int, d_vocab_out: int) -> dict[str, tuple[int, ...]]:
    outputs = {"unembed.W_U": (settings.d_model, d_vocab_out), "unembed.b_U": (d_vocab_out,)}
    return weight_shapes(settings, d_vocab, 1) | outputs


def _untrained(
    task: Task, settings: Settings, operations: Operations, d_vocab_out: int, seed: int
) -> Model:
    weights = initial_weights(settings, max(task.d_vocab, d_vocab_out), task.length, seed)
    for name, shape in _shapes(settings, task.d_vocab, d_vocab_out).items():
        weights[name] = weights[name][tuple(map(slice, shape))].contiguous()
    return Model(weights, task, seed, (), operations)
