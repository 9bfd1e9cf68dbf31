"""Work that several claims of one run would repeat. Nothing outlives the run."""

import copy
import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Memory = dict[Hashable, Any]

_MEMORY: ContextVar[Memory | None] = ContextVar("memory", default=None)


@contextmanager
def reusing(memory: Memory) -> Iterator[None]:
    earlier = _MEMORY.set(memory)
    try:
        yield
    finally:
        _MEMORY.reset(earlier)


def reused(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Under `reusing`, it runs once for the same arguments, and each caller gets its own copy.

    For a small result that depends on the arguments alone. A model counts by its `contents()`.
    """

    @functools.wraps(function)
    def once(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        if (memory := _MEMORY.get()) is None:
            return function(*arguments, **named)
        key = function, *map(_contents, [*arguments, *named.values()]), *named
        if key not in memory:
            memory[key] = function(*arguments, **named)
        result: Result = copy.deepcopy(memory[key])
        return result

    return once


def _contents(argument: Any) -> Hashable:
    return argument.contents() if hasattr(argument, "contents") else argument  # type: ignore[no-any-return]
