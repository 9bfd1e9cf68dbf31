"""Digests that name how a model was made, and not what its bytes are."""

import functools
import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from circuitclaims.model_zoo import training
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.keys.code import digest
from circuitclaims.model_zoo.keys.fingerprint import Describer, Unkeyable
from circuitclaims.model_zoo.reuse import reused
from circuitclaims.model_zoo.tasks.task import blocks
from circuitclaims.model_zoo.training.init import initial_weights
from circuitclaims.model_zoo.training.loop import train_stack

METHOD = "v2-"
"""Starts each digest of code, since one that was made in another way cannot be compared."""

Inputs = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@reused
def trainer_digest() -> str:
    trainer = code_digest((train_stack, initial_weights), Describer(training.__name__))
    return code_digest((trainer, blocks), Describer(blocks.__module__))


def describer_for(code: Any, **options: bool) -> Describer:
    while isinstance(code, functools.partial):
        code = code.func
    return Describer(str(getattr(code, "__module__", None)), **options)


def code_digest(value: Any, describer: Describer | None = None) -> str:
    """Any value, with the user's own functions, classes and constants that it reaches."""
    try:
        return METHOD + digest((describer or describer_for(value)).describe(value))
    except RecursionError:
        raise Unkeyable("it reads a value that is nested too deeply") from None


def code_only_digest(code: Any) -> str:
    """Of a function or class, in which an object counts by its class alone."""
    return code_digest(code, describer_for(code, code_only=True))


def objects_digest(value: Any, beside: Any) -> str | None:
    """Of as much as can be read of the objects that it reaches. Nothing is stored under it."""
    with suppress(Exception):  # The user's objects may refuse to be read in any way.
        return code_digest(value, describer_for(beside, lenient=True))
    return None


def input_names(inputs: Inputs) -> list[str]:
    items = [inputs] if isinstance(inputs, str) or not isinstance(inputs, Iterable) else [*inputs]
    if odd := [item for item in items if not isinstance(item, str | os.PathLike) or item == ""]:
        raise InputError(f'inputs takes paths and "$VARIABLE" names, got {odd[0]!r}')
    return [os.fspath(item) for item in items]


def inputs_digest(inputs: Sequence[str]) -> str:
    """The contents of files, folders and environment variables, wherever they lie."""
    return METHOD + digest(
        [
            os.environ.get(item[1:]) if re.fullmatch(r"\$\w+", item) else _files(item)
            for item in inputs
        ]
    )


def _files(item: str) -> dict[str, str]:
    top = Path(item).expanduser()
    try:
        return {file.relative_to(top).as_posix(): _sha256(file) for file in _walk(top)}
    except OSError as error:
        raise InputError(f"cannot read the input {error.filename}: {error.strerror}") from error


def _walk(path: Path) -> list[Path]:
    if path.is_dir():
        shown = (p for p in path.iterdir() if p.name[0] != "." and p.name != "__pycache__")
        return [file for inner in shown for file in _walk(inner)]
    if path.exists() and not path.is_file():
        raise InputError(f"the input {path} is neither a file nor a folder")
    return [path]


def _sha256(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
