"""Digests of files and variables. A file is read again only if it may have changed."""

import hashlib
import json
import os
import stat
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from circuitclaims.common.files import write_atomically
from circuitclaims.common.privacy import slow_digest
from circuitclaims.model_zoo.location import memo_folder

ABSENT = "absent"
# A younger file could change again within one tick of its file system's clock.
NANOSECONDS_UNTIL_STEADY = 2 * 10**9


def file_digests(paths: Iterable[str]) -> dict[str, str]:
    """The digest of each file, by absolute path. Anything but a readable file gives ABSENT."""
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[os.path.dirname(path)].append(path)
    found: dict[str, str] = {}
    for folder, inside in by_folder.items():
        found |= _in_folder(folder, inside)
    return found


def _in_folder(folder: str, paths: list[str]) -> dict[str, str]:
    name = hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]
    memo_file = memo_folder() / name
    memo: dict[str, str] = {}
    with suppress(OSError, ValueError, TypeError):
        memo = dict(json.loads(memo_file.read_bytes()))
    known, found = len(memo), dict.fromkeys(paths, ABSENT)
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            # No program can set the time of change back, so an edit always shows in it.
            version = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            if stat.S_ISREG(status.st_mode):
                found[path] = memo.get(version) or _sha256(path)
                if time.time_ns() - status.st_ctime_ns > NANOSECONDS_UNTIL_STEADY and status.st_ino:
                    memo[version] = found[path]
    if len(memo) > known:
        with suppress(OSError):
            write_atomically(memo_file, json.dumps(memo))
    return found


def _sha256(path: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def variable_digest(name: str, value: str | None) -> str:
    return ABSENT if value is None else slow_digest(name, value)
