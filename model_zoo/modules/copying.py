"""A deep copy of a module that shares nothing with it, even through a lambda."""

import copy
from collections.abc import Iterator
from types import CellType, FunctionType
from typing import Any

from torch import nn

from circuitclaims.model_zoo.modules.attributes import Opaque, attributes_of


def separate_copy(model: nn.Module) -> nn.Module:
    """A copy of a module that shares nothing with it.

    `deepcopy` alone would keep `lambda x: self.layer(x)`, which runs the original's layer.
    """
    memo: dict[int, Any] = {}
    functions = list(_functions_in(model))
    for function in functions:
        cells = tuple(CellType() for _ in function.__closure__ or ())
        memo[id(function)] = FunctionType(function.__code__, function.__globals__, closure=cells)
    copied = copy.deepcopy(model, memo)

    def counterpart(value: Any) -> Any:
        return memo.get(id(value), value)

    for function in functions:
        new = memo[id(function)]
        for old_cell, cell in zip(function.__closure__ or (), new.__closure__ or (), strict=True):
            cell.cell_contents = counterpart(old_cell.cell_contents)
        new.__defaults__ = tuple(map(counterpart, function.__defaults__ or ()))
        new.__kwdefaults__ = {n: counterpart(v) for n, v in (function.__kwdefaults__ or {}).items()}
    return copied


def _functions_in(model: nn.Module) -> Iterator[FunctionType]:
    """The module's functions that were made inside another one, and so may hold a part of it."""
    for found in attributes_of(model).values():
        if isinstance(found, Opaque) and found.is_code:
            for value in found.value if isinstance(found.value, list) else [found.value]:
                if isinstance(value, FunctionType) and (value.__closure__ or value.__defaults__):
                    yield value
