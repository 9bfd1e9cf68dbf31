"""Train chunks elsewhere. Checkpoints come back as bytes, so workers need no shared disk."""

import multiprocessing
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager

import cloudpickle
import torch

from circuitclaims.model_zoo import keys
from circuitclaims.model_zoo.describing import is_uninstalled
from circuitclaims.model_zoo.errors import InputError, TrainingError, one_line
from circuitclaims.model_zoo.provision import Chunk, Outcomes
from circuitclaims.model_zoo.source import Hardware

SECONDS_TO_CONNECT = 15

Submit = Callable[[bytes], Future[Outcomes]]

# A Dask worker may have several threads. Training seeds the process's own random generators, and
# a digest calls `ast.parse`, which Python 3.11 cannot run in two threads at once.
_ONE_AT_A_TIME = threading.Lock()


def send_own_code_by_value() -> None:
    """A worker cannot import the user's test files, so their functions travel with the job."""
    for name, module in list(sys.modules.items()):
        if name != "__main__" and is_uninstalled(name) and module.__name__ == name:
            cloudpickle.register_pickle_by_value(module)


def pack(chunk: Chunk, hardware: Hardware) -> bytes:
    return bytes(cloudpickle.dumps((chunk, hardware, keys.trainer_digest())))


def train_packed(job: bytes) -> Outcomes:
    with _ONE_AT_A_TIME:
        unpacked: tuple[Chunk, Hardware, str] = pickle.loads(job)
        chunk, hardware, trainer = unpacked
        if trainer != keys.trainer_digest():
            raise TrainingError(
                "the worker has other training code; install the same circuitclaims"
            )
        hardware.require_present()
        torch.set_num_threads(1)
        return chunk.train(hardware)


@contextmanager
def local_workers(count: int) -> Iterator[Submit]:
    """A pool for each worker: in a shared pool, one crash fails every job that is waiting."""
    own = threading.local()
    earlier = set(multiprocessing.active_children())

    def run(job: bytes) -> Outcomes:
        if getattr(own, "pool", None) is None:
            own.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return dict(own.pool.submit(train_packed, job).result())
        except BrokenProcessPool:
            own.pool = None
            raise TrainingError("the worker process crashed or was killed") from None

    threads = ThreadPoolExecutor(count)
    try:
        yield lambda job: threads.submit(run, job)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for process in set(multiprocessing.active_children()) - earlier:
            process.terminate()


@contextmanager
def dask_workers(address: str) -> Iterator[Submit]:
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
    with client:
        executor = client.get_executor(pure=False)
        yield lambda job: executor.submit(train_packed, job)
