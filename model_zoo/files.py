"""Writing files whole or not at all, and reading the versioned JSON ones."""

import json
import os
import secrets
import tempfile
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from circuitclaims.model_zoo.errors import InputError, first_problem

PARTIAL_SUFFIX = ".partial"


def write_atomically(path: Path, contents: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # tempfile would make the file private to its owner, whatever the umask.
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            file.write(contents.encode(errors="replace") if isinstance(contents, str) else contents)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def require_writable(folder: Path, purpose: str) -> None:
    """Raise unless files could be written in `folder`. Nothing is left behind."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"cannot write {purpose} to {folder}: {error.strerror}") from error


Document = TypeVar("Document", bound=BaseModel)


def read_versioned(kind: type[Document], path: Path, what: str, newest: int) -> Document:
    try:
        return parse_versioned(kind, path.read_bytes(), what, newest)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def parse_versioned(kind: type[Document], contents: bytes, what: str, newest: int) -> Document:
    try:
        data = json.loads(contents, object_pairs_hook=_without_repeats)
    except ValueError as error:
        hint = "; it has merge conflict markers" if b"<<<<<<<" in contents else ""
        raise InputError(f"the {what} is not valid JSON ({error}){hint}") from error
    version = data.get("format") if isinstance(data, dict) else None
    if not isinstance(version, int) or version < 1:
        raise InputError(f"the {what} is malformed: it has no format number")
    if version > newest:
        raise InputError(
            f"the {what} has format {version}, and this release reads up to {newest}; "
            "upgrade circuitclaims"
        )
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        raise InputError(f"the {what} is malformed: {first_problem(error)}") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A careless merge can repeat a key, and `json` would silently keep the last."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"{key!r} appears twice")
        found[key] = value
    return found
