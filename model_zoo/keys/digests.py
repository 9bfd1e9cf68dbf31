"""Digests that name how a model was made, and not what its bytes are."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from circuitclaims.model_zoo import training
from circuitclaims.model_zoo.keys.code import digest
from circuitclaims.model_zoo.keys.fingerprint import Describer, Unkeyable
from circuitclaims.model_zoo.keys.reach import Reach
from circuitclaims.model_zoo.tasks.task import blocks
from circuitclaims.model_zoo.training.init import initial_weights
from circuitclaims.model_zoo.training.loop import train_stack

METHOD = "v2-"
"""The start of each digest of code. One that was made in another way cannot be compared."""


def _read_trainer() -> str:
    trainer = code_digest((train_stack, initial_weights), Describer(training.__name__))
    return code_digest((trainer, blocks), Describer(blocks.__module__))


_TRAINER_READER: ContextVar[Callable[[], str]] = ContextVar("trainer", default=_read_trainer)


@contextmanager
def trainer_read_once() -> Iterator[None]:
    """Read the trainer's code at most once, for all the sources that are opened meanwhile."""
    earlier = _TRAINER_READER.set(functools.cache(_TRAINER_READER.get()))
    try:
        yield
    finally:
        _TRAINER_READER.reset(earlier)


def trainer_digest() -> str:
    """A digest of the stacked trainer's code. It is read anew, since a user may patch it."""
    return _TRAINER_READER.get()()


def describer_for(code: Any, reach: Reach | None = None, **options: bool) -> Describer:
    return Describer(home_of(code), reach, **options)


def home_of(code: Any) -> str:
    """The name of the module that defines a function or class."""
    while isinstance(code, functools.partial):
        code = code.func
    return str(getattr(code, "__module__", None))


def code_digest(value: Any, describer: Describer | None = None) -> str:
    """A digest of any value, with the user's functions, classes and constants that it reaches."""
    try:
        return METHOD + digest((describer or describer_for(value)).describe(value))
    except RecursionError:
        raise Unkeyable("it reads a value that is nested too deeply") from None


def code_only_digest(code: Any) -> str:
    """A digest of a function or class, in which an object counts by its class alone."""
    return code_digest(code, describer_for(code, code_only=True))


def objects_digest(value: Any, beside: Any) -> str | None:
    """A digest of as much as can be read of the objects that a value reaches. It names no model."""
    with suppress(Exception):  # The user's objects may refuse to be read in any way.
        return code_digest(value, describer_for(beside, lenient=True))
    return None
