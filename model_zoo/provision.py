"""Fill the zoo with what a run needs, sharing the work with other processes."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from circuitclaims.model_zoo.errors import TrainingError, with_place
from circuitclaims.model_zoo.files import require_writable
from circuitclaims.model_zoo.source import Hardware, ModelSource, TrainableSource
from circuitclaims.model_zoo.store import Zoo

if TYPE_CHECKING:
    from circuitclaims.model_zoo.mirror import Mirror

SECONDS_BETWEEN_POLLS = 0.2
SECONDS_BETWEEN_PROGRESS_LINES = 10

Outcomes = dict[int, bytes | str]
"""For each seed, its checkpoint or the reason that it has none."""


@dataclass(frozen=True)
class Chunk:
    """Seeds that one process trains together."""

    source: TrainableSource
    seeds: Sequence[int]

    def __str__(self) -> str:
        if len(self.seeds) == 1:
            return f"{self.source.name}, seed {self.seeds[0]}"
        return f"{self.source.name}, {len(self.seeds)} seeds up to {self.seeds[-1]}"

    def missing_from(self, zoo: Zoo, *, repair: bool = False) -> "Chunk":
        seeds = [
            seed
            for seed in self.seeds
            if not zoo.has(self.source, seed, repair=repair) and not zoo.failure(self.source, seed)
        ]
        return Chunk(self.source, seeds)

    def still_to_train(
        self, zoo: Zoo, mirror: "Mirror | None", say: Callable[[str], None]
    ) -> "Chunk":
        """What is left after setting damaged files aside and trying the mirror."""
        missing = self.missing_from(zoo, repair=True)
        if not missing.seeds or mirror is None:
            return missing
        mirror.download(self.source, missing.seeds, zoo, say)
        return missing.missing_from(zoo)

    def train(
        self, hardware: Hardware, on_progress: Callable[[float], None] = lambda share: None
    ) -> Outcomes:
        try:
            trained = self.source.train(self.seeds, hardware, on_progress)
        except Exception as error:  # A task or a training function is the user's code.
            reason = f"training {self.source.name} failed: {with_place(error)}"
            return dict.fromkeys(self.seeds, reason)
        return {
            seed: str(outcome) if isinstance(outcome, TrainingError) else outcome.to_bytes()
            for seed, outcome in trained.items()
        }

    def store(self, outcomes: Outcomes, zoo: Zoo) -> None:
        for seed, outcome in outcomes.items():
            if isinstance(outcome, bytes):
                zoo.add(self.source, seed, outcome)
            else:
                zoo.add_failure(self.source, seed, outcome)


def cut_into_chunks(needs: Iterable[tuple[ModelSource, Sequence[int]]]) -> list[Chunk]:
    """Even chunks, longest first. The cut ignores what the zoo holds, so all workers agree."""
    chunks = []
    for source, seeds in needs:
        if isinstance(source, TrainableSource):
            size = math.ceil(len(seeds) / math.ceil(len(seeds) / source.chunk_size))
            chunks += [Chunk(source, seeds[i : i + size]) for i in range(0, len(seeds), size)]
    return sorted(chunks, key=lambda chunk: -chunk.source.cost * len(chunk.seeds))


def unfinished(chunks: Iterable[Chunk], zoo: Zoo) -> list[Chunk]:
    """The chunks that lack a model. Only then must the zoo be writable."""
    waiting = [chunk for chunk in chunks if chunk.missing_from(zoo).seeds]
    for folder in {zoo.path(chunk.source, 0).parent for chunk in waiting}:
        require_writable(folder if folder.exists() else zoo.folder, "models")
    return waiting


def provision(
    chunks: Iterable[Chunk],
    zoo: Zoo,
    hardware: Hardware,
    say: Callable[[str], None],
    mirror: "Mirror | None" = None,
) -> None:
    """Take each chunk that nobody has locked, and come back to the others until they are done."""
    waiting = unfinished(chunks, zoo)
    while waiting:
        locked = []
        for chunk in waiting:
            with _lock(chunk, zoo) as ours:
                if ours:
                    _fill(chunk, zoo, hardware, say, mirror)
                else:
                    locked.append(chunk)
        if waiting := locked:
            time.sleep(SECONDS_BETWEEN_POLLS)


def _fill(
    chunk: Chunk, zoo: Zoo, hardware: Hardware, say: Callable[[str], None], mirror: "Mirror | None"
) -> None:
    chunk = chunk.still_to_train(zoo, mirror, say)
    if not chunk.seeds:
        return
    say(f"training {chunk}")
    started = last_line = time.monotonic()

    def show(share: float) -> None:
        nonlocal last_line
        if share < 1 and time.monotonic() - last_line > SECONDS_BETWEEN_PROGRESS_LINES:
            last_line = time.monotonic()
            say(f"  {chunk}: {share:.0%}")

    outcomes = chunk.train(hardware, show)
    chunk.store(outcomes, zoo)
    failed = sum(isinstance(outcome, str) for outcome in outcomes.values())
    ending = f"; {failed} failed" if failed else ""
    say(f"  {chunk}: done in {time.monotonic() - started:.0f} s{ending}")


@contextmanager
def _lock(chunk: Chunk, zoo: Zoo) -> Iterator[bool]:
    """Whether this process may train the chunk. A lock only saves work: twice is harmless."""
    path = zoo.path(chunk.source, chunk.seeds[0]).with_suffix(".lock")
    with ExitStack() as held:
        ours = True
        with suppress(OSError, NotImplementedError):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                held.enter_context(FileLock(path).acquire(blocking=False))
            except Timeout:
                ours = False
        yield ours
