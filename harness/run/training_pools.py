"""Train chunks elsewhere. Checkpoints come back as bytes, so workers need no shared disk."""

import functools
import io
import multiprocessing
import os
import pickle
import re
import secrets
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch
from numpy.lib.npyio import NpzFile
from rich.console import Console

from circuitclaims.common.errors import InputError, TrainingError, one_line
from circuitclaims.model_zoo.hardware import Hardware
from circuitclaims.model_zoo.keys import digests
from circuitclaims.model_zoo.keys.ownership import is_own
from circuitclaims.model_zoo.reads.contents import ABSENT, file_digests
from circuitclaims.model_zoo.reads.places import Places
from circuitclaims.model_zoo.sources.chunk import Chunk, OnProgress, Outcomes, Status, Stored
from circuitclaims.model_zoo.sources.trained import OpenedTrainable
from circuitclaims.run.events import throttled
from circuitclaims.run.scheduler import Scheduler

SECONDS_TO_CONNECT = 15
# A cluster may grow after the sweep starts. Each job under way costs a thread and a lock file.
FEWEST_DASK_JOBS_AT_ONCE = 128
DATA_STAYS = "data files do not travel to workers, so put the same ones there, at the same paths"
CACHED_FUNCTION: type[Any] = type(functools.cache(print))

# A Dask worker may have several threads. Training seeds the process's own random generators, and
# a digest calls `ast.parse`, which Python 3.11 cannot run in two threads at once.
_ONE_AT_A_TIME = threading.Lock()


class Pool(NamedTuple):
    """Workers that are ready, and have no job yet."""

    send: Callable[[bytes, OnProgress], Outcomes]
    at_once: int
    is_remote: bool = False
    """Whether the workers may have other files than this machine."""


def pack(pickled_models: bytes, chunk: Chunk, hardware: Hardware) -> bytes:
    rest = chunk.seeds, chunk.snapshots, chunk.bases
    return pickle.dumps((pickled_models, rest, hardware, digests.trainer_digest()))


def train_packed(job: bytes, on_progress: OnProgress = lambda status: None) -> Outcomes:
    with _ONE_AT_A_TIME:
        pickled_models, rest, hardware, trainer = pickle.loads(job)
        if trainer != digests.trainer_digest():
            raise TrainingError(
                "the worker has other training code; install the same circuitclaims"
            )
        hardware.require_present()
        chunk = Chunk(pickle.loads(pickled_models), *rest)
        # As they were keyed: their files may have changed since, or be absent here.
        sys.modules.update(chunk.opened.imported)
        torch.set_num_threads(1)
        return chunk.train(hardware, on_progress)


@contextmanager
def local_workers(hardware: Hardware, count: int) -> Iterator[Pool]:
    """A process for each of the scheduler's threads, so that a crash costs one chunk."""
    hardware.require_present()
    spawn, own = multiprocessing.get_context("spawn"), threading.local()
    earlier = set(multiprocessing.active_children())

    def send(job: bytes, on_progress: OnProgress) -> Outcomes:
        if getattr(own, "pipe", None) is None:
            own.pipe, far_end = spawn.Pipe()
            with far_end:
                spawn.Process(target=_serve, args=[far_end]).start()
        try:
            own.pipe.send(job)
            while isinstance(answer := own.pipe.recv(), Status):
                on_progress(answer)
        except (EOFError, OSError):
            own.pipe = None
            raise TrainingError("the worker process crashed or was killed") from None
        if isinstance(answer, str):
            raise TrainingError(answer)
        return dict(answer)

    try:
        yield Pool(send, count)
    finally:
        for process in set(multiprocessing.active_children()) - earlier:
            process.terminate()


@contextmanager
def dask_workers(address: str, say: Callable[[str], None]) -> Iterator[Pool]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "--scheduler needs Dask; install circuitclaims with its dask extra"
        ) from None
    try:
        client = Client(address, timeout=SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach the scheduler: {one_line(error)}") from error

    def send(job: bytes, on_progress: OnProgress) -> Outcomes:
        return dict(
            client.submit(_train_at_most_twice, job, secrets.token_hex(), pure=False).result()
        )

    with client:
        if not (threads := sum(client.nthreads().values())):
            say("The scheduler has no workers yet, so training waits until one joins.")
        yield Pool(send, max(FEWEST_DASK_JOBS_AT_ONCE, threads), is_remote=True)


def _train_at_most_twice(job: bytes, name: str) -> Outcomes:
    """Train a job on a Dask worker.

    Dask gives a dead worker's job to another. If that dies too, the job is what kills them.
    """
    from distributed import Event

    attempts = (Event(f"{name}-{attempt}") for attempt in (1, 2))
    if (unused := next((event for event in attempts if not event.is_set()), None)) is None:
        raise TrainingError("the worker process crashed or was killed, twice")
    unused.set()
    try:
        return train_packed(job)
    finally:
        unused.clear()


def _checked_here(outcome: Stored | str, chunk: Chunk) -> Stored | str:
    """The outcome, unless the worker's data differs from ours. Data does not travel with a job."""
    if isinstance(outcome, str):
        return f"{outcome}; {DATA_STAYS}" if re.search("No such file|input", outcome) else outcome
    theirs = outcome.reads.at(Places(chunk.opened.origin.study)).opened
    if any(ours not in (ABSENT, theirs[path]) for path, ours in file_digests(theirs).items()):
        return f"{chunk}: the worker's copy of a file differs from the one here; {DATA_STAYS}"
    return outcome


@contextmanager
def training_on(pool: Pool, scheduler: Scheduler) -> Iterator[None]:
    # A worker cannot import the user's test files, so their functions travel with the job.
    for name, module in list(sys.modules.items()):
        if (
            name != "__main__"
            and getattr(module, "__spec__", None)
            and is_own(name)
            and module.__name__ == name
        ):
            cloudpickle.register_pickle_by_value(module)
    # Made now, since only one thread may parse.
    digests.trainer_digest()
    # Judging shares the cores with the workers, and more threads would only spin.
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # Pickled now, as they were keyed: a claim may change the user's globals while a job waits.
        needed = {chunk.opened for chunk in scheduler.waiting}
        pickled = {models: _set_aside(models, Path(folder, str(id(models)))) for models in needed}

        def train(chunk: Chunk, hardware: Hardware, report: OnProgress) -> Outcomes:
            try:
                if isinstance(file := pickled[chunk.opened], str):
                    raise TrainingError(file)
                outcomes = pool.send(pack(file.read_bytes(), chunk, hardware), report)
            except Exception as error:  # Whatever became of one worker, the other chunks go on.
                return dict.fromkeys(chunk.seeds, f"training {chunk} failed: {one_line(error)}")
            if pool.is_remote:
                return {seed: _checked_here(own, chunk) for seed, own in outcomes.items()}
            return outcomes

        with scheduler.delegating(train, pool.at_once):
            yield


def _set_aside(models: OpenedTrainable, file: Path) -> Path | str:
    """Pickle to disk, since each cell's copy may hold a data set. A fault is returned as text."""
    try:
        with file.open("wb") as opened:
            _Pickler(opened).dump(models)
    except Exception as error:  # Pickling has no one kind of error.
        return one_line(error)
    return file


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that sends a cached function's code. By name, a worker would read its file again.

    It cannot send an open archive or a console at all.
    """

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CACHED_FUNCTION and is_own(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if type(value) is functools.cached_property:
            # Before Python 3.12 it holds a lock, which cannot be pickled.
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        if isinstance(value, NpzFile):
            return _archive, (dict(value),)
        if isinstance(value, Console):
            return Console, ()
        return super().reducer_override(value)


def _archive(arrays: dict[str, Any]) -> Any:
    np.savez(buffer := io.BytesIO(), **arrays)
    return np.load(io.BytesIO(buffer.getvalue()))


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _serve(pipe: Connection) -> None:
    """Answer each job with its progress, and then its outcomes or why there are none."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    report = throttled(lambda *status: pipe.send(Status(*status)))
    with suppress(EOFError, OSError, KeyboardInterrupt):
        while job := pipe.recv():
            try:
                pipe.send(train_packed(job, lambda status: report(*status)))
            except Exception as error:
                pipe.send(one_line(error))


def _end_with_parent() -> None:
    """End this worker when its sweep ends. A sweep that is killed cannot stop it."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
