"""Writing files whole or not at all, and reading the versioned JSON ones."""

import json
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from filelock import SoftFileLock, Timeout
from pydantic import BaseModel, ValidationError

from circuitclaims.common.errors import InputError, first_problem, visible

PARTIAL_SUFFIX = ".partial"
SECONDS_UNTIL_ABANDONED = 15
LARGEST_DOCUMENT = 512 * 2**20
DEEPEST_NESTING = 100


def write_atomically(path: Path, contents: bytes | str) -> None:
    write_together({path: contents})


def write_together(files: Mapping[Path, bytes | str]) -> None:
    """Write several files. However this ends, none is left beside an older version of another."""
    # tempfile would make a file private to its owner, whatever the umask.
    drafts = {p: p.with_name(f"{p.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}") for p in files}
    try:
        for path, contents in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with drafts[path].open("wb") as file:
                file.write(
                    contents.encode(errors="replace") if isinstance(contents, str) else contents
                )
                file.flush()
                os.fsync(file.fileno())
        for path in list(files)[1:]:
            path.unlink(missing_ok=True)
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Lock a file for a moment's work. The lock is a file too, so it needs no `flock`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = SoftFileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(timeout=SECONDS_UNTIL_ABANDONED)
    except Timeout:
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.acquire(timeout=SECONDS_UNTIL_ABANDONED)
    try:
        yield
    finally:
        lock.release()


def require_writable(folder: Path, purpose: str) -> None:
    """Raise unless files could be written in `folder`. Nothing is left behind."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        # On Windows, tempfile takes a denied access for a name in use, and tries almost for ever.
        probe = nearest / f".{secrets.token_hex(4)}{PARTIAL_SUFFIX}"
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError as error:
        raise InputError(f"cannot write {purpose} to {folder}: {error.strerror}") from error


Document = TypeVar("Document", bound=BaseModel)
Upgrade = Callable[[dict[str, Any]], dict[str, Any]]
"""Takes a file's contents in any released version, and gives them in the newest."""


def read_versioned(
    kind: type[Document], path: Path, what: str, newest: int, upgrade: Upgrade = dict
) -> Document:
    try:
        return parse_versioned(kind, read_document(path), what, newest, upgrade)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def read_document(path: Path) -> bytes:
    if path.stat().st_size <= LARGEST_DOCUMENT:
        with path.open("rb") as file:
            # A pipe has no size.
            if len(contents := file.read(LARGEST_DOCUMENT + 1)) <= LARGEST_DOCUMENT:
                return contents
    raise InputError(f"it is larger than the limit of {LARGEST_DOCUMENT // 2**20} MiB")


def parse_versioned(
    kind: type[Document], contents: bytes, what: str, newest: int, upgrade: Upgrade = dict
) -> Document:
    try:
        data = printable(json.loads(contents, object_pairs_hook=_without_repeats))
    except RecursionError:
        raise InputError(f"the {what} is nested more than {DEEPEST_NESTING} deep") from None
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
        return kind.model_validate(upgrade(data))
    except ValidationError as error:
        raise InputError(f"the {what} is malformed: {first_problem(error)}") from error
    except KeyError as error:
        raise InputError(f"the {what} is malformed: {error.args[0]} is missing") from error
    except (AttributeError, TypeError) as error:
        raise InputError(
            f"the {what} is malformed: a field has the wrong type ({error})"
        ) from error


def printable(data: Any, depth: int = 0) -> Any:
    """JSON data in which no text can steer a terminal, or fail to encode."""
    if depth > DEEPEST_NESTING:
        raise RecursionError
    if isinstance(data, dict):
        return {visible(key): printable(value, depth + 1) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [printable(item, depth + 1) for item in data]
    return visible(data) if isinstance(data, str) else data


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object, unless a key repeats.

    A careless merge does that, and `json` keeps the last.
    """
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"{key!r} appears twice")
        found[key] = value
    return found
