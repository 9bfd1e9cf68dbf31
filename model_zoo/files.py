"""Writing files so that a reader sees the old contents or the new, and never a part."""

import os
import secrets
import tempfile
from pathlib import Path

from circuitclaims.model_zoo.errors import InputError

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
