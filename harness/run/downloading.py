"""Bring a released file into the zoo. One worker downloads it, and the others wait."""

import hashlib
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from circuitclaims.common.errors import InputError, visible
from circuitclaims.common.files import require_writable, write_atomically
from circuitclaims.model_zoo.store.downloads import Address
from circuitclaims.model_zoo.store.locks import SECONDS_BETWEEN_POLLS, Locks
from circuitclaims.model_zoo.weight_files.state_dicts import LARGEST_FILE
from circuitclaims.run.events import Emit, Job, Progressed, Queued, Warned, progress_reporter


def download(zoo: Path, emit: Emit, address: Address) -> Path:
    path, locks = zoo / address.entry, Locks(lambda text: emit(Warned(text=text)))
    while not _is_sound(path, address):
        require_writable(path.parent, "a download")
        with locks.attempt(path.with_suffix(".lock")) as ours:
            if not ours:
                time.sleep(SECONDS_BETWEEN_POLLS)
                continue
            if not _is_sound(path, address):
                _fetch(address, path, emit)
            break
    return path


def _is_sound(path: Path, address: Address) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == address.sha256
    return False


def _fetch(address: Address, path: Path, emit: Emit) -> None:
    job, title, failed = address.entry, visible(address.parts[-1]), 1
    emit(Queued(jobs={job: Job(name=title, scale=job)}))
    report = partial(progress_reporter(emit, job, title), "downloading")
    report(0)
    try:
        write_atomically(path, address.fetch(LARGEST_FILE, report))
        failed = 0
    except OSError as error:
        raise InputError(f"cannot keep {title} in the zoo: {error.strerror}") from error
    finally:
        emit(Progressed(job=job, title=title, stage="done", failed=failed))
