"""`inputs=`: what the user says that training reads. It is part of the cache key."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.keys.code import digest
from circuitclaims.model_zoo.keys.digests import METHOD
from circuitclaims.model_zoo.reads.contents import ABSENT, file_digests, variable_digest

Inputs = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def input_names(inputs: Inputs) -> list[str]:
    items = [inputs] if isinstance(inputs, str) or not isinstance(inputs, Iterable) else [*inputs]
    if odd := [item for item in items if not isinstance(item, str | os.PathLike) or item == ""]:
        raise InputError(f'inputs takes paths and "$VARIABLE" names, got {odd[0]!r}')
    return [os.fspath(item) for item in items]


def inputs_digest(inputs: Sequence[str]) -> str:
    """A digest of the contents of files, folders and environment variables, wherever they lie."""
    return METHOD + digest(
        [_variable(item[1:]) if re.fullmatch(r"\$\w+", item) else _files(item) for item in inputs]
    )


def _variable(name: str) -> str | None:
    return variable_digest(name, os.environ[name]) if name in os.environ else None


def _files(item: str) -> dict[str, str]:
    top = Path(item).expanduser().absolute()
    try:
        found = file_digests(map(str, _walk(top)))
        for path in (path for path in found if found[path] == ABSENT):
            Path(path).open("rb").close()  # For the cause.
    except OSError as error:
        raise InputError(f"cannot read the input {error.filename}: {error.strerror}") from error
    return {Path(path).relative_to(top).as_posix(): value for path, value in found.items()}


def _walk(path: Path) -> list[Path]:
    if path.is_dir():
        shown = (p for p in path.iterdir() if p.name[0] != "." and p.name != "__pycache__")
        return [file for inner in shown for file in _walk(inner)]
    if path.exists() and not path.is_file():
        raise InputError(f"the input {path} is neither a file nor a folder")
    return [path]
