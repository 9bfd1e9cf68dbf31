"""Reading the versioned JSON files: manifests, baselines, results and sweeps."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from circuitclaims.model_zoo.errors import InputError, first_problem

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
