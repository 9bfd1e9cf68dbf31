"""Work that several claims of one run would repeat. Nothing outlives the run."""

import functools
import hashlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import torch

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

MOST_BYTES = 64 * 2**20


class Memory:
    """Results by their arguments. Once it is full, it takes only those that hold no tensor."""

    def __init__(self) -> None:
        self.results: dict[Hashable, Any] = {}
        self._room = MOST_BYTES

    def keep(self, key: Hashable, result: Any) -> None:
        size = sum(tensor.nbytes for tensor in result) if isinstance(result, list) else 0
        if size <= self._room:
            self.results[key], self._room = _copy(result), self._room - size


_MEMORY: ContextVar[Memory | None] = ContextVar("memory", default=None)


@contextmanager
def reusing(memory: Memory | None) -> Iterator[None]:
    earlier = _MEMORY.set(memory)
    try:
        yield
    finally:
        _MEMORY.reset(earlier)


def reused(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Under `reusing`, it runs once for the same arguments, and each caller gets its own copy.

    The function takes positional arguments, and returns a plain value or a list of tensors.
    """

    @functools.wraps(function)
    def once(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        memory = _MEMORY.get()
        if memory is None or named:
            return function(*arguments, **named)
        key = function, torch.is_autocast_enabled("cpu"), *map(contents_of, arguments)
        if key in memory.results:
            return _copy(memory.results[key])  # type: ignore[no-any-return]
        memory.keep(key, result := function(*arguments, **named))
        return result

    return once


def contents_of(value: Any) -> Hashable:
    """Equal for two values that would give the same results. A model has a `contents` method."""
    if isinstance(value, torch.Tensor):
        data = value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data
        return value.dtype, value.shape, hashlib.sha256(data).digest()
    if isinstance(value, list):
        return tuple(map(contents_of, value))
    return value.contents() if hasattr(value, "contents") else value  # type: ignore[no-any-return]


def _copy(result: Any) -> Any:
    return [tensor.clone() for tensor in result] if isinstance(result, list) else result
