"""Fill the zoo with what a run needs. Threads, xdist's workers and other runs share the work."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from circuitclaims.model_zoo.errors import one_line
from circuitclaims.model_zoo.files import require_writable
from circuitclaims.model_zoo.sources.trainable import Chunk, Hardware, OnProgress, Outcomes
from circuitclaims.model_zoo.store.checkpoint import Checkpoint
from circuitclaims.model_zoo.store.locks import Locks
from circuitclaims.model_zoo.store.mirror import Mirror
from circuitclaims.model_zoo.store.zoo import Zoo, zoo_folder
from circuitclaims.run.events import Emit, Progressed, Queued, Warned, progress_reporter
from circuitclaims.run.options import Options

SECONDS_BETWEEN_POLLS = 0.2

Train = Callable[[Chunk, Hardware, OnProgress], Outcomes]


class Scheduler:
    def __init__(self, options: Options, emit: Emit, run_id: str | None = None) -> None:
        def warn(text: str) -> None:
            emit(Warned(text=text))

        self.zoo = Zoo(zoo_folder(options.zoo_dir), warn, run_id, retrain=options.retrain)
        self._locks = Locks(warn)
        self.hardware = Hardware(options.device, options.compiled, options.backend)
        self._mirror = Mirror(options.mirror) if options.mirror and not options.retrain else None
        self._emit = emit
        self._jobs: dict[str, Future[None]] = {}
        self._queue: deque[Chunk] = deque()
        self._downloading = threading.Lock()
        self._delegated = self._stopped = False

    def request(self, chunks: Iterable[Chunk]) -> int:
        """Queue what the zoo lacks, longest first, and return how many models that is."""
        lacking, costs = 0, {}
        for chunk in sorted(chunks, key=lambda chunk: -chunk.cost):
            if _job(chunk) in self._jobs:
                continue
            if missing := self._missing(chunk).seeds:
                folder = self.zoo.folder / chunk.source.folder
                require_writable(folder if folder.exists() else self.zoo.folder, "models")
                self._queue.append(chunk)
                lacking += len(missing)
                costs[_job(chunk)] = chunk.source.cost * len(missing)
            self._jobs[_job(chunk)] = Future()
            if not missing:
                self._jobs[_job(chunk)].set_result(None)
        if costs:
            self._emit(Queued(costs=costs))
        return lacking

    @property
    def waiting(self) -> list[Chunk]:
        return list(self._queue)

    def withdraw(self, source_name: str) -> None:
        """Forget a source's jobs, before any has begun."""
        for chunk in (chunk for chunk in self.waiting if chunk.source.name == source_name):
            self._queue.remove(chunk)
            del self._jobs[_job(chunk)]
            self._emit(Progressed(job=_job(chunk), title=str(chunk), stage="done"))

    def provide(self, chunks: Sequence[Chunk]) -> None:
        """Return once each of these models is in the zoo, or has failed to train."""
        self.request(chunks)
        if not self._delegated:
            self._work(Chunk.train)
        for chunk in chunks:
            self._jobs[_job(chunk)].result()

    @contextmanager
    def delegating(self, train: Train, at_once: int) -> Iterator[None]:
        """Meanwhile, threads hand what was requested to `train`, and this one is free to judge."""
        self._delegated = True
        for _ in range(min(at_once, len(self._queue))):
            threading.Thread(target=self._work, args=[train], daemon=True).start()
        try:
            yield
        finally:
            self._stopped = True

    def _work(self, train: Train) -> None:
        """Take each chunk that nobody has locked, and come back to the others."""
        passed_over = 0
        while not self._stopped:
            try:
                chunk = self._queue.popleft()
            except IndexError:
                return
            lock = (self.zoo.folder / chunk.entries[0]).with_suffix(".lock")
            with self._locks.attempt(lock) as ours:
                if ours:
                    self._finish(chunk, train)
                    continue
            self._queue.append(chunk)
            if (passed_over := passed_over + 1) >= len(self._queue):
                passed_over = 0
                time.sleep(SECONDS_BETWEEN_POLLS)

    def _finish(self, chunk: Chunk, train: Train) -> None:
        job = self._jobs[_job(chunk)]
        try:
            failed = self._fill(chunk, train)
        except Exception as error:  # It concerns only the claims on this recipe.
            for entry in chunk.entries:
                self.zoo.add_failure(entry, f"storing {chunk} failed: {one_line(error)}")
            failed = len(chunk.seeds)
        except BaseException as error:  # It belongs to whoever waits, perhaps in another thread.
            job.set_exception(error)
            raise
        self._emit(Progressed(job=_job(chunk), title=str(chunk), stage="done", failed=failed))
        job.set_result(None)

    def _fill(self, whole: Chunk, train: Train) -> int:
        """Returns how many seeds failed."""
        chunk = self._missing(whole, repair=True)
        if chunk.seeds and self._mirror:
            with self._downloading:
                reporter = progress_reporter(self._emit, _job(whole), str(chunk), "downloading")
                self._mirror.download(chunk.entries, self.zoo, reporter)
            chunk = self._missing(chunk)
        if not chunk.seeds:
            return 0
        report = progress_reporter(self._emit, _job(whole), str(chunk), "training")
        report(0)
        outcomes = train(chunk, self.hardware, report)
        for seed, outcome in outcomes.items():
            if isinstance(outcome, bytes):
                self.zoo.add(chunk.source.entry(seed), outcome)
            elif not self._stopped:
                self.zoo.add_failure(chunk.source.entry(seed), outcome)
        if stored := next((o for o in outcomes.values() if isinstance(o, bytes)), None):
            self._explain_backend(chunk, Checkpoint.from_bytes(stored).metadata)
        return sum(isinstance(outcome, str) for outcome in outcomes.values())

    def _explain_backend(self, chunk: Chunk, metadata: Mapping[str, Any]) -> None:
        name = chunk.source.name
        if fallback := metadata["fallback"]:
            self.zoo.warn(f"{name}: {fallback}, so it was trained again by autograd")
        elif self.hardware.backend == "fused" != metadata["backend"]:
            self.zoo.warn(f"{name} is no model that the fused step covers, so autograd trained it")

    def _missing(self, chunk: Chunk, *, repair: bool = False) -> Chunk:
        seeds = [
            seed
            for seed, entry in zip(chunk.seeds, chunk.entries, strict=True)
            if not self.zoo.has(entry, repair=repair) and not self.zoo.failure(entry)
        ]
        return Chunk(chunk.source, seeds)


def _job(chunk: Chunk) -> str:
    return f"{chunk.source.entry(chunk.seeds[0])}+{len(chunk.seeds)}"
