"""Find a model's state dict in someone else's file, and run no code of theirs."""

import io
import pickle
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError

from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.store.checkpoint import Checkpoint, is_checkpoint

LARGEST_FILE = 2 * 2**30
DEEPEST_WRAPPING = 5
OLD_PYTORCH_MAGIC = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")
PREFERRED_WRAPPERS = ("state_dict", "model_state_dict", "model")
PLAIN_DATA = (
    *("argparse.Namespace", "types.SimpleNamespace", "torch.torch_version.TorchVersion"),
    *(f"datetime.{name}" for name in ("date", "datetime", "timedelta", "timezone")),
    *("decimal.Decimal", "fractions.Fraction", "uuid.UUID", "numpy.dtype", "numpy.ndarray"),
    # The types are what a defaultdict makes.
    *(f"builtins.{n}" for n in ("range", "slice", "frozenset", "int", "float", "list", "dict")),
    *(f"numpy.{c}.multiarray.{n}" for c in ("core", "_core") for n in ("scalar", "_reconstruct")),
    *(
        f"{module}.{pure}{system}Path"
        for module in ("pathlib", "pathlib._local")
        for pure in ("", "Pure")
        for system in ("Posix", "Windows")
    ),
)


class PlainDict:
    """Stands in for a subclass of dict, which is made through `__new__`."""

    def __new__(cls, *arguments: object) -> Any:
        return {}


# torch's safe reader fills no other kinds of container.
CONTAINERS: dict[str, Callable[..., object]] = {
    "collections.defaultdict": lambda *_: {},
    "collections.deque": lambda *_: [],
    **{
        f"{module}.AttributeDict": PlainDict
        for module in (
            *("lightning.fabric.utilities.data", "lightning_fabric.utilities.data"),
            *("lightning.pytorch.utilities.parsing", "pytorch_lightning.utilities.parsing"),
        )
    },
}

KeyPath = tuple[str, ...]
"""The keys that lead to an entry."""
Knows = Callable[[str], bool]
"""Whether the model has a tensor of this name."""


class NoWeights(InputError):
    """The file is sound, and holds something other than the model."""


class StateDict(NamedTuple):
    entries: dict[str, Any]
    metadata: Mapping[str, Any]
    """The file's metadata, which only the zoo's own checkpoints have."""
    place: str = ""
    others: Sequence[str] = ()
    """The file's entries that hold further models."""
    second_names: Mapping[str, str] = MappingProxyType({})
    """The names that were skipped, each with the tensor that it repeats."""
    seed: int | None = None
    """The seed of its training, where that is known."""


class Skipped:
    """Stands in for plain data beside the weights. A real `ndarray` could hold forged pointers."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def read_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise InputError("it is a broken link, or not a regular file")
    _require_small(path.stat().st_size)
    contents = path.read_bytes()
    if not contents:
        raise InputError("the file is empty")
    if contents.startswith(b"version https://git-lfs"):
        raise InputError("this is a Git LFS pointer, not the weights; run `git lfs pull`")
    return contents


def state_dict_in(contents: bytes, knows: Knows) -> StateDict:
    """The state dict in a file, without wrappers, prefixes and notes.

    Without wrappers, prefixes and notes. The format goes by the bytes, since names mislead.
    """
    metadata: Mapping[str, Any] = {}
    if contents[8:9] == b"{":
        saved: Any = _read_safetensors(contents)
        metadata = Checkpoint.from_bytes(contents).metadata if is_checkpoint(contents) else {}
    else:
        saved = _read_archive(contents, knows)
    found = _search(saved, knows, (), set())
    if not found:
        names = list(saved)[:3] if isinstance(saved, Mapping) else []
        has = f" (it has {', '.join(map(repr, names)):.80})" if names else ""
        maker = f"; it was made by {metadata['recipe']}, so pass that source" if metadata else ""
        raise NoWeights(f"it is not a state dict of this model{has}{maker}")
    chosen, *rivals = _preferred(list(found))
    if rivals:
        both = f"{'/'.join(chosen)} and {'/'.join(rivals[0])}"
        raise InputError(f"it holds several models, as {both}; save one by itself")
    others = dict.fromkeys(place[0] for place in found if place != chosen)
    entries = _plain_names(found[chosen], knows)
    repeats = _second_names(entries, knows)
    kept = {name: value for name, value in entries.items() if name not in repeats}
    return StateDict(kept, metadata, "/".join(chosen), [*others], repeats, metadata.get("seed"))


def _search(
    saved: Any, knows: Knows, place: KeyPath, seen: set[int]
) -> dict[KeyPath, dict[Any, Any]]:
    """The mappings that hold some of the model's tensors."""
    if not isinstance(saved, Mapping | list | tuple) or id(saved) in seen:
        return {}
    seen.add(id(saved))
    items = dict(saved if isinstance(saved, Mapping) else enumerate(saved))
    found = {place: items} if _prefixes(items, knows) else {}
    for key, inner in items.items() if len(place) < DEEPEST_WRAPPING else ():
        found |= _search(inner, knows, (*place, str(key)), seen)
    return found


def _preferred(places: list[KeyPath]) -> list[KeyPath]:
    for depth in range(DEEPEST_WRAPPING):
        for key in [(), *((wrapper,) for wrapper in PREFERRED_WRAPPERS)]:
            if matching := [place for place in places if place[depth : depth + 1] == key]:
                places = matching
                break
    return places


def _prefixes(entries: Mapping[Any, Any], knows: Knows) -> Counter[str]:
    """For each prefix, such as `module.`, how many tensors the model knows once it is removed."""
    arrays = (name for name, value in entries.items() if isinstance(value, torch.Tensor | Skipped))
    names = (_uncompiled(name, knows) for name in arrays)
    return Counter(
        name[:start]
        for name in names
        for start in [0, *(dot.end() for dot in re.finditer(r"\.", name))]
        if knows(name[start:])
    )


def _uncompiled(name: object, knows: Knows) -> str:
    return str(name) if knows(str(name)) else str(name).replace("_orig_mod.", "")


def _plain_names(entries: Mapping[Any, Any], knows: Knows) -> dict[str, Any]:
    """The entries without prefixes.

    A tensor that the model lacks stays, so that loading refuses it.
    """
    (prefix, count), *others = _prefixes(entries, knows).most_common(2)
    if others and others[0][1] == count:
        raise InputError(f"it holds the model twice, under {prefix!r} and {others[0][0]!r}")
    kept: dict[str, Any] = {}
    for saved_name, value in entries.items():
        name = _uncompiled(saved_name, knows).removeprefix(prefix)
        if name in kept:
            raise InputError(f"it holds {name} twice, under different prefixes")
        if isinstance(value, Skipped) and (knows(name) or "." in name):
            raise InputError(f"its entry {name!r} is a NumPy value or the like, not a dense tensor")
        if knows(name) or not _is_note(name, value):
            kept[name] = value
    # A view can be far larger than its file.
    _require_small(2 * sum(value.numel() for value in kept.values() if torch.is_tensor(value)))
    return kept


def _second_names(entries: Mapping[str, Any], knows: Knows) -> dict[str, str]:
    tensors = {name: value for name, value in entries.items() if is_dense(value)}
    known = [name for name in tensors if knows(name)]
    # `layers.1.weight` that equals `layers.0.weight` is a further layer, which shares its weights.
    layers = {re.sub("[0-9]+", "", name) for name in known}
    return {
        name: first
        for name, tensor in tensors.items()
        if not knows(name) and re.sub("[0-9]+", "", name) not in layers
        for first in reversed(known)
        if _is_same(tensor, tensors[first])
    }


def is_dense(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_meta


def _is_same(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether two entries are one weight. Tensors of all zeros or ones must share their memory."""
    if tensor.dtype != other.dtype or not torch.equal(tensor, other):
        return False
    return tensor.data_ptr() == other.data_ptr() or bool((tensor != tensor.flatten()[:1]).any())


def _is_note(name: str, value: object) -> bool:
    """Whether an entry is a note, such as the epoch. A lone float tensor could be a weight."""
    if not isinstance(value, torch.Tensor):
        return True
    return "." not in name and not value.ndim and not value.is_floating_point()


def _require_small(size: int) -> None:
    if size > LARGEST_FILE:
        raise InputError(f"it is larger than the limit of {LARGEST_FILE / 2**30:g} GiB")


def _read_safetensors(contents: bytes) -> dict[str, torch.Tensor]:
    try:
        return safetensors.torch.load(contents)
    except (SafetensorError, KeyError) as error:
        raise InputError(f"the file is truncated or damaged ({error})") from error


def _read_archive(contents: bytes, knows: Knows) -> Any:
    """What a PyTorch or NumPy archive holds."""
    has_tensors = True
    try:
        if contents.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(contents)) as archive:
                _require_small(sum(entry.file_size for entry in archive.infolist()))
                if all(name.endswith(".npy") for name in archive.namelist()):
                    return _read_arrays(archive, knows)
                if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                    raise InputError("it is TorchScript, which is code; save model.state_dict()")
                has_tensors = any("/data/" in name for name in archive.namelist())
        stand_ins: Any = [(Skipped, name) for name in PLAIN_DATA]
        stand_ins += [(make, name) for name, make in CONTAINERS.items()]
        with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
            return torch.load(io.BytesIO(contents), map_location="cpu", weights_only=True)
    except InputError:
        raise
    except Exception as error:  # What torch raises for a broken file depends on where it breaks.
        if not has_tensors and isinstance(error, pickle.UnpicklingError):
            raise NoWeights("it holds a Python object, and no tensor") from error
        raise InputError(_why_unreadable(error, contents)) from error


def _read_arrays(archive: zipfile.ZipFile, knows: Knows) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for member in archive.namelist():
        name = member.removesuffix(".npy")
        with archive.open(member) as file:
            try:
                array = np.lib.format.read_array(file, allow_pickle=False)
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                array = np.array(None)
        is_tensor = array.dtype.kind in "biuf" and (array.ndim or "." in name or knows(name))
        arrays[name] = torch.tensor(array) if is_tensor else Skipped()
    return arrays


def _why_unreadable(error: Exception, contents: bytes) -> str:
    text = str(error)
    if isinstance(error, pickle.UnpicklingError) and (needed := re.search(r"GLOBAL (\S+)", text)):
        return (
            f"it holds a Python object ({needed[1]}) that could run code when loaded; "
            "save model.state_dict() alone"
        )
    if f"Unsupported operand {pickle.FRAME[0]}" in text:
        return (
            "it was saved with pickle protocol 4 or later, which torch cannot read under "
            "weights_only=True; ask for it as safetensors, or from torch.save with its defaults"
        )
    if OLD_PYTORCH_MAGIC in contents[:32] and not _reads_the_old_format():
        return (
            f"it is in PyTorch's format from before 1.6, which torch {torch.__version__} "
            "cannot read safely; ask for it as safetensors, or in the current format"
        )
    return "the file is truncated, damaged or not a weight file"


def _reads_the_old_format() -> bool:
    """Whether torch can read files from before 1.6. Newer ones cannot, and fail in many ways."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        torch.save(torch.zeros(1), buffer := io.BytesIO(), _use_new_zipfile_serialization=False)
        torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
        return True
    return False
