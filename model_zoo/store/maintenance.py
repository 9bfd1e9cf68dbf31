"""Listing, checking, publishing and pruning a zoo. Only files that the zoo named are touched."""

import hashlib
import re
import secrets
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from circuitclaims.common.errors import InputError
from circuitclaims.common.files import require_writable, write_atomically
from circuitclaims.model_zoo.reads.reads import Reads
from circuitclaims.model_zoo.store.mirror import (
    ENTRY_PATTERN,
    LIST_PATTERN,
    MANIFEST_NAME,
    Listed,
    Manifest,
)
from circuitclaims.model_zoo.store.zoo import verified

_STEM = ENTRY_PATTERN.removesuffix(r"\.safetensors")
_SPACING = r"\.(?:[0-9]+|linear-[0-9]+|steps-[0-9a-f]+)(?:-part[0-9]+)?"
_HISTORY = rf"{_STEM}{_SPACING}\.history"
_ANY_FILE = rf"{_STEM}(?:{_SPACING})?\.(?:safetensors|history|lock|failed|downloaded|retrained)"
_BESIDE = rf"{_ANY_FILE}\.[0-9a-f]{{8}}\.earlier|{LIST_PATTERN.removesuffix('reads')}(?:reads|run)"
_LEFTOVER = rf"{_ANY_FILE}\.[0-9a-f]{{8}}\.(?:partial|damaged)"
# A younger partial file may belong to a run that is writing it now.
SECONDS_UNTIL_ABANDONED = 3600


def checkpoints(zoo: Path) -> list[Path]:
    return sorted(_own_files(zoo, ENTRY_PATTERN))


def histories(zoo: Path) -> list[Path]:
    return sorted(_own_files(zoo, _HISTORY))


def read_sound(path: Path) -> bytes:
    try:
        contents = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from error
    verified(contents, path.as_posix())
    return contents


def stored_settings(path: Path) -> dict[str, Any]:
    """A checkpoint's settings. They are empty for a damaged file, which `zoo verify` reports."""
    try:
        return dict(verified(path.read_bytes(), path.as_posix()).metadata.get("settings", {}))
    except (InputError, OSError):
        return {}


def publish(zoo: Path, destination: Path) -> tuple[int, list[str]]:
    """Add the zoo's sound checkpoints to a mirror. Returns their number, and the others' faults."""
    paths = checkpoints(zoo)
    if not paths:
        raise InputError(f"the zoo at {zoo} holds no models; train some first")
    if destination.resolve() == zoo.resolve():
        raise InputError("a zoo holds private names, so publish it to another folder")
    require_writable(destination, "the mirror")
    manifest, manifest_path = Manifest(files={}), destination / MANIFEST_NAME
    if manifest_path.exists():
        try:
            manifest = Manifest.parse(manifest_path.read_bytes())
        except InputError as error:
            raise InputError(f"will not overwrite {manifest_path}: {error}") from error
    for listing in (manifest.files, manifest.reads):
        for name in [name for name in listing if not (destination / name).exists()]:
            del listing[name]
    faults = []
    for path in paths:
        name = path.relative_to(zoo).as_posix()
        try:
            contents = read_sound(path)
        except InputError as error:
            faults.append(f"{name}: {error}")
            continue
        manifest.files[name] = _published(destination / name, contents)
    salt = secrets.token_hex(16)
    for path in _own_files(zoo, LIST_PATTERN):
        # A model whose list is damaged is trained again, by whoever would have downloaded it.
        with suppress(InputError):
            if (name := path.relative_to(zoo).as_posix()) not in manifest.reads:
                masked = Reads.parse(path.read_bytes()).masked(salt)
                manifest.reads[name] = _published(destination / name, masked.to_bytes())
    write_atomically(manifest_path, manifest.to_json())
    return len(paths) - len(faults), faults


def _published(path: Path, contents: bytes) -> Listed:
    write_atomically(path, contents)
    return Listed(sha256=hashlib.sha256(contents).hexdigest(), size=len(contents))


def prunable(zoo: Path, names: Collection[str], current: Collection[str]) -> list[Path]:
    """Leftovers, and the models of the recipes `names` that are not in the folders `current`.

    A zoo is shared among projects, so another recipe's models are never judged to be outdated.
    """
    outdated = [
        path
        for path in _own_files(zoo, f"{_ANY_FILE}|{_BESIDE}")
        if path.parent.name not in current and path.parent.name.rpartition("-")[0] in names
    ]
    leftovers = [
        path
        for path in _own_files(zoo, _LEFTOVER)
        if path.suffix == ".damaged" or time.time() - path.stat().st_mtime > SECONDS_UNTIL_ABANDONED
    ]
    return sorted(outdated + leftovers)


def remove(paths: Collection[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
    for folder in {path.parent for path in paths}:
        with suppress(OSError):
            folder.rmdir()


def _own_files(zoo: Path, pattern: str) -> Iterator[Path]:
    for path in zoo.glob("*/*"):
        is_plain = path.is_file() and not path.is_symlink() and not path.parent.is_symlink()
        if is_plain and re.fullmatch(pattern, path.relative_to(zoo).as_posix()):
            yield path
