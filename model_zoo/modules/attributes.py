"""All that a module holds outside its state dict, as data that can be compared and set again."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

Place = tuple[Hashable, ...]
"""A submodule's name, and then the attributes, keys and indices that lead on from it."""
Attributes = dict[Place, Any]

SCALARS = (bool, int, float, str, type(None))
CONTAINERS = (list, tuple, set, dict)
HOOKS = ("_forward_hooks", "_forward_pre_hooks")
# What torch keeps in every module, apart from its mode and the names of unsaved buffers.
TORCHS_OWN = {*vars(nn.Module()), "_compiled_call_impl"} - {
    "training",
    "_non_persistent_buffers_set",
}
NOT_ENTERED = (ModuleType, Tensor, RemovableHandle)
DEEPEST = 5


@dataclass(frozen=True)
class Opaque:
    """Something that is no data, and so cannot be stored: a function, a hook or an object."""

    name: str
    is_code: bool
    value: Any = field(default=None, compare=False)


def attributes_of(model: nn.Module) -> Attributes:
    """A copy of a module's attributes, which later training leaves as it is."""
    return dict(_Walk(model).everything())


def differing(first: Attributes, second: Attributes) -> list[Place]:
    """The places at which `first` has something that `second` has not."""
    return [p for p, value in first.items() if p not in second or not _same(value, second[p])]


def put(model: nn.Module, place: Place, value: Any) -> None:
    path, *steps, last = place
    holder: Any = vars(dict(model.named_modules())[path])
    for step in steps:
        holder = holder[step]
        holder = holder if isinstance(holder, list | tuple | dict) else vars(holder)
    old: Any = holder.get(last) if isinstance(holder, dict) else holder[last]
    # In place, since a closure or another submodule may hold the same object.
    if isinstance(old, Tensor) and isinstance(value, Tensor) and old.shape == value.shape:
        old.data = value.to(old.device)
    elif isinstance(old, list) and isinstance(value, list):
        old[:] = value
    elif isinstance(old, dict) and isinstance(value, dict):
        old.clear()
        old.update(value)
    else:
        holder[last] = value


def name_of(place: Place) -> str:
    """A place as Python would write it, such as `model.blocks.0.config.shift`."""
    path, *steps = place
    shown = (step for step in steps if step not in ("_buffers", "__class__"))
    return ".".join(map(str, ["model", *filter(None, [path]), *shown]))


class _Walk:
    def __init__(self, model: nn.Module) -> None:
        self._parts = dict(model.named_modules())
        self._met = set(map(id, self._parts.values()))
        # TransformerLens gives its weights second names, such as `b` for `bias`.
        self._saved = set(map(_memory_of, model.state_dict(keep_vars=True).values())) - {None}

    def everything(self) -> Iterator[tuple[Place, Any]]:
        for path, part in self._parts.items():
            yield (path, "__class__"), Opaque(type(part).__name__, is_code=True)
            for name, value in vars(part).items():
                if name in HOOKS and (hooks := [*value.values()]):
                    yield (path, name), Opaque(str([*map(_code_name, hooks)]), True, hooks)
                elif name == "_buffers":
                    yield from self._inside((path, name), value)
                elif name not in TORCHS_OWN:
                    yield from self._at((path, name), value)

    def _at(self, place: Place, value: Any) -> Iterator[tuple[Place, Any]]:
        if self._is_data(value):
            yield place, copied(value)
        elif id(value) not in self._met and _memory_of(value) not in self._saved:
            is_code = callable(value) and not isinstance(value, nn.Module)
            yield place, Opaque(_code_name(value), is_code, value)
            if not is_code and not isinstance(value, NOT_ENTERED) and len(place) < DEEPEST:
                self._met.add(id(value))
                yield from self._inside(place, value)

    def _inside(self, place: Place, value: Any) -> Iterator[tuple[Place, Any]]:
        items = dict(enumerate(value)) if isinstance(value, list | tuple) else value
        items = items if isinstance(items, dict) else getattr(value, "__dict__", {})
        for key, item in list(items.items()):
            if type(key) in SCALARS:
                yield from self._at((*place, key), item)

    def _is_data(self, value: Any, depth: int = 0) -> bool:
        if type(value) in CONTAINERS and depth < DEEPEST:
            items = [*value, *value.values()] if type(value) is dict else value
            return _are_scalars(items) or all(self._is_data(item, depth + 1) for item in items)
        if isinstance(value, np.ndarray | np.generic):
            return value.dtype.kind in "biufc"
        if type(value) in (Tensor, nn.Parameter):
            return _memory_of(value) not in (None, *self._saved) or not value.numel()
        return type(value) in SCALARS


def copied(value: Any) -> Any:
    """A copy whose tensors, arrays and containers are new. Anything else in it is shared."""
    if isinstance(value, Tensor):
        return value.detach().clone()
    if type(value) is dict:
        return {key: copied(item) for key, item in value.items()}
    if type(value) in CONTAINERS:
        return type(value)(value if _are_scalars(value) else map(copied, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def _are_scalars(items: Any) -> bool:
    """Whether the items are all scalars. It must be quick: a module may keep every step's loss."""
    return set(map(type, items)).issubset(SCALARS)


def _same(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    if isinstance(first, Tensor | np.ndarray | np.generic):
        ours, theirs = torch.as_tensor(first).cpu(), torch.as_tensor(second).cpu()
        is_alike = (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        return is_alike and bool(((ours == theirs) | (ours.isnan() & theirs.isnan())).all())
    if isinstance(first, dict):
        return _same([*first.items()], [*second.items()])
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return bool(first == second or (first != first and second != second))


def _code_name(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"{type(value).__name__} of {len(value)}"
    line = getattr(getattr(value, "__code__", None), "co_firstlineno", "")
    name = getattr(value, "__qualname__", None) if callable(value) else None
    return f"{name or type(value).__name__} {line}".strip()


def _memory_of(value: object) -> int | None:
    if not isinstance(value, Tensor) or nn.parameter.is_lazy(value):
        return None
    try:
        return value.untyped_storage().data_ptr() or None
    except (RuntimeError, NotImplementedError):  # It is sparse, or was left by `vmap`.
        return None
