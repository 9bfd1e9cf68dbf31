"""Fill the zoo with what a run needs. Threads, xdist's workers and other runs share the work."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from circuitclaims.common.errors import TrainingError, one_line
from circuitclaims.common.files import require_writable
from circuitclaims.model_zoo.hardware import Hardware
from circuitclaims.model_zoo.keys.code import digest
from circuitclaims.model_zoo.location import zoo_folder
from circuitclaims.model_zoo.sources.chunk import Chunk, OnProgress, Outcomes, Stored, with_bases
from circuitclaims.model_zoo.store.checkpoint import Checkpoint, identity
from circuitclaims.model_zoo.store.freshness import list_entry
from circuitclaims.model_zoo.store.history import ANOTHER_RUN, has_history, history_entry
from circuitclaims.model_zoo.store.locks import SECONDS_BETWEEN_POLLS, Locks
from circuitclaims.model_zoo.store.mirror import Mirror
from circuitclaims.model_zoo.store.zoo import Zoo
from circuitclaims.run.events import (
    Emit,
    Job,
    Progressed,
    Queued,
    Retraining,
    Warned,
    progress_reporter,
)
from circuitclaims.run.options import Options
from circuitclaims.run.retraining import why_retraining

Train = Callable[[Chunk, Hardware, OnProgress], Outcomes]


class Scheduler:
    def __init__(self, options: Options, emit: Emit, run_id: str | None = None) -> None:
        def warn(text: str) -> None:
            emit(Warned(text=text))

        how = {"retrain": options.retrain, "any_versions": options.any_versions}
        self.zoo = Zoo(zoo_folder(options.zoo_dir), warn, run_id, **how)
        self._explains = not options.retrain
        self._locks = Locks(warn)
        self.hardware = Hardware(options.device, options.compiled, options.backend)
        self._mirror = Mirror(options.mirror) if options.mirror and not options.retrain else None
        self._emit = emit
        self._jobs: dict[str, Future[None]] = {}
        self._makers: dict[str, str] = {}
        """For each entry that was queued, the job that makes it."""
        self._queue: deque[Chunk] = deque()
        self._downloading = threading.Lock()
        self._delegated = self._stopped = False

    def request(self, chunks: Iterable[Chunk]) -> int:
        """Queue what the zoo lacks, longest first, and return how many models that is."""
        jobs = {}
        for chunk in sorted(
            with_bases(list(chunks)),
            key=lambda chunk: -chunk.opened.workload.cost * len(chunk.seeds),
        ):
            if _job(chunk) in self._jobs:
                continue
            chunk.opened.check_in(self.zoo)
            if missing := self._missing(chunk).seeds:
                folder = self.zoo.folder / chunk.opened.folder
                require_writable(folder if folder.exists() else self.zoo.folder, "models")
                self._queue.append(chunk)
                self._makers.update(dict.fromkeys(chunk.entries, _job(chunk)))
                _, cost, scale = chunk.opened.workload
                jobs[_job(chunk)] = Job(
                    name=chunk.name, models=len(missing), cost=cost * len(missing), scale=scale
                )
            self._jobs[_job(chunk)] = Future()
            if not missing:
                self._jobs[_job(chunk)].set_result(None)
        if jobs:
            self._emit(Queued(jobs=jobs))
        return sum(job.models for job in jobs.values())

    @property
    def waiting(self) -> list[Chunk]:
        return list(self._queue)

    def look_again(self) -> None:
        """Take files and variables as they are now. Call it before any job has begun."""
        if self.zoo.freshness.begin():
            self._jobs = {name: job for name, job in self._jobs.items() if not job.done()}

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
        """A context in which threads hand the queue to `train`, and this one is free to judge."""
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
            if self._has_its_bases(chunk):
                with self._locks.attempt(lock) as ours:
                    if ours:
                        self._finish(chunk, train)
                        continue
            self._queue.append(chunk)
            if (passed_over := passed_over + 1) >= len(self._queue):
                passed_over = 0
                self._emit(Progressed(job=_job(chunk), title=str(chunk), stage="waiting"))
                time.sleep(SECONDS_BETWEEN_POLLS)

    def _has_its_bases(self, chunk: Chunk) -> bool:
        """Whether every job that trains a model which this chunk needs has ended."""
        jobs = (self._jobs.get(self._makers.get(entry, "")) for entry in chunk.needed)
        return all(job is None or job.done() for job in jobs)

    def _finish(self, chunk: Chunk, train: Train) -> None:
        job = self._jobs[_job(chunk)]
        try:
            failed = self._fill(chunk, train)
        except Exception as error:  # It concerns only the claims on this recipe.
            for seed in chunk.seeds:
                self._give_up(chunk, seed, f"storing {chunk} failed: {one_line(error)}")
            failed = len(chunk.seeds)
        except BaseException as error:  # It belongs to whoever waits, perhaps in another thread.
            job.set_exception(error)
            raise
        self._emit(Progressed(job=_job(chunk), title=str(chunk), stage="done", failed=failed))
        job.set_result(None)

    def _fill(self, whole: Chunk, train: Train) -> int:
        """Download or train what the zoo lacks of a chunk. Returns how many seeds failed."""
        chunk = self._missing(whole, repair=True)
        if chunk.seeds and self._mirror:
            with self._downloading:
                report = progress_reporter(self._emit, _job(whole), str(chunk))
                absent = [entry for entry in chunk.entries if not self.zoo.has(entry)]
                self._mirror.download(absent, self.zoo, partial(report, "downloading"))
            chunk = self._missing(chunk)
        if not chunk.seeds:
            return 0
        report = progress_reporter(self._emit, _job(whole), str(chunk))
        if self._explains and (reason := why_retraining(chunk, self.zoo)):
            self._emit(Retraining(source=chunk.name, reason=reason))
        report("training")
        failed = 0
        for hardware, seeds in self._by_hardware(chunk).items():
            outcomes = self._outcomes(
                replace(chunk, seeds=seeds), train, hardware, lambda s: report(*s)
            )
            for seed, outcome in outcomes.items():
                if isinstance(outcome, Stored):
                    self._store(chunk, seed, outcome)
                elif not self._stopped:
                    self._give_up(chunk, seed, outcome)
            if stored := next((o for o in outcomes.values() if isinstance(o, Stored)), None):
                metadata = Checkpoint.from_bytes(stored.checkpoint).metadata
                self._explain_backend(chunk, hardware, metadata)
            failed += sum(isinstance(outcome, str) for outcome in outcomes.values())
        return failed

    def _outcomes(
        self, chunk: Chunk, train: Train, hardware: Hardware, report: OnProgress
    ) -> Outcomes:
        try:
            bases = {entry: self.zoo.read(entry).to_bytes() for entry in chunk.needed}
        except TrainingError as error:
            return dict.fromkeys(
                chunk.seeds, f"{chunk.source.name} lacks a model that it needs: {error}"
            )
        return train(replace(chunk, bases=bases), hardware, report)

    def _by_hardware(self, chunk: Chunk) -> dict[Hardware, list[int]]:
        """The chunk's seeds, by the hardware on which each must train.

        A model that lacks only its snapshots must be trained as it was the first time.
        """
        groups: dict[Hardware, list[int]] = {}
        for seed, entry in zip(chunk.seeds, chunk.entries, strict=True):
            hardware = self.hardware
            if self.zoo.has(entry):
                hardware = hardware.repeating(self.zoo.read(entry).metadata)
            groups.setdefault(hardware, []).append(seed)
        return groups

    def _store(self, chunk: Chunk, seed: int, stored: Stored) -> None:
        """Store a seed's files. Snapshots never replace a model, which could change a verdict."""
        zoo, entry = self.zoo, chunk.opened.entry(seed)
        earlier = zoo.read(entry) if chunk.snapshots and zoo.has(entry) else None
        if listed := list_entry(chunk.opened.folder, {"reads": stored.reads.summary()}):
            zoo.add_list(listed, stored.reads.to_bytes(), is_this_runs=True)
        now = Checkpoint.from_bytes(stored.checkpoint) if earlier else None
        if isinstance(stored.histories, str):
            self._give_up_snapshots(chunk, seed, stored.histories)
        elif earlier and now and identity(now.weights) != identity(earlier.weights):
            self._give_up_snapshots(chunk, seed, f"{chunk.source.name} seed {seed}: {ANOTHER_RUN}")
        else:
            for spacing, files in stored.histories.items():
                for part, contents in enumerate(files):
                    zoo.add(history_entry(entry, spacing, part), contents)
        if not earlier:
            zoo.add(entry, stored.checkpoint)

    def _give_up(self, chunk: Chunk, seed: int, reason: str) -> None:
        entry = chunk.opened.entry(seed)
        if chunk.snapshots and self.zoo.has(entry):
            self._give_up_snapshots(chunk, seed, reason)
        else:
            self.zoo.add_failure(entry, reason)

    def _give_up_snapshots(self, chunk: Chunk, seed: int, reason: str) -> None:
        for spacing in chunk.snapshots:
            self.zoo.add_failure(history_entry(chunk.opened.entry(seed), spacing), reason)

    def _explain_backend(
        self, chunk: Chunk, hardware: Hardware, metadata: Mapping[str, Any]
    ) -> None:
        name = chunk.source.name
        if fallback := metadata["fallback"]:
            self.zoo.warn(f"{name}: {fallback}, so it was trained again by autograd")
        elif hardware.backend == "fused" != metadata["backend"]:
            self.zoo.warn(f"the fused step cannot train a model like {name}, so autograd did")

    def _missing(self, chunk: Chunk, *, repair: bool = False) -> Chunk:
        def lacks(seed: int) -> bool:
            zoo, entry = self.zoo, chunk.opened.entry(seed)
            if not zoo.has(entry, repair=repair):
                return not zoo.failure(entry)
            absent = [s for s in chunk.snapshots if not has_history(zoo, entry, s, repair=repair)]
            return any(not zoo.failure(history_entry(entry, spacing)) for spacing in absent)

        return replace(chunk, seeds=list(filter(lacks, chunk.seeds)))


def _job(chunk: Chunk) -> str:
    rest = digest([list(chunk.seeds), [spacing.name for spacing in chunk.snapshots]])
    return f"{chunk.opened.entry(chunk.seeds[0])}+{rest}"
