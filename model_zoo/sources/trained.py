"""The runs of a source that the zoo trains, which are read from its checkpoints."""

import copy
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from circuitclaims.common.errors import InputError, TrainingError
from circuitclaims.common.unit import Unit
from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.hardware import backend_of
from circuitclaims.model_zoo.reads.reads import Reads
from circuitclaims.model_zoo.reads.recording import pass_on
from circuitclaims.model_zoo.sources.chunk import Chunk
from circuitclaims.model_zoo.sources.independence import SAME_BATCHES, Trace
from circuitclaims.model_zoo.sources.opened import Facts, OpenedSource
from circuitclaims.model_zoo.sources.run import Run
from circuitclaims.model_zoo.spacing import Spacing
from circuitclaims.model_zoo.store.checkpoint import Checkpoint, identity
from circuitclaims.model_zoo.store.freshness import Origin
from circuitclaims.model_zoo.store.history import every_snapshot, read_history
from circuitclaims.model_zoo.store.zoo import Zoo

if TYPE_CHECKING:
    from circuitclaims.model_zoo.sources.trainable import Keying, TrainableSource, Workload


class TrainedRun(Run):
    """One seed's training: its checkpoint in the zoo, and any snapshots beside that."""

    def __init__(self, opened: "OpenedTrainable", seed: int, zoo: Zoo) -> None:
        super().__init__(opened.source, seed)
        self._opened, self._zoo, self._entry = opened, zoo, opened.entry(seed)
        self._snapshots: dict[int, Weights] = {}
        self._loss_curve: list[tuple[int, float]] = []

    @property
    def unit(self) -> Unit:
        return self._opened.unit

    def model(self, step: int | None = None) -> Any:
        if step is None:
            checkpoint = self._opened.checked(self.draw, self._zoo)
            weights, curve = checkpoint.weights, _loss_curve(checkpoint)
        else:
            weights = {name: weight.clone() for name, weight in self._snapshots[step].items()}
            curve = [point for point in self._loss_curve if point[0] <= step]
        return self._opened.source.model_at(self.draw, weights, curve)

    def untrained(self) -> Any:
        return self._opened.source.untrained(self.draw)

    def with_snapshots(self, spacing: Spacing | None) -> Run:
        if why := self._opened.source.why_no_history:
            raise self._has_no_snapshots(why)
        snapshots = self._read(spacing) if spacing else every_snapshot(self._zoo, self._entry)
        run = copy.copy(self)
        run._snapshots, run.steps = snapshots, list(snapshots)
        run._loss_curve = _loss_curve(self._zoo.read(self._entry)) if snapshots else []
        return run

    def provenance(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        with suppress(InputError, TrainingError, OSError):
            found, metadata = self._zoo.provenance(self._entry)
            found["reads"] = metadata["reads"].get("inputs", "")
            found["versions"] = self._zoo.freshness.other_versions(self._opened.folder, metadata)
            if self._opened.source.has_backends:
                found["backend"] = backend_of(metadata)
        return found

    def _read(self, spacing: Spacing) -> dict[int, Weights]:
        """The snapshots to judge, with a warning where they are not quite those asked for."""
        zoo = self._zoo
        if not (by_step := read_history(zoo, self._entry, spacing)):
            raise self._has_no_snapshots("its train function never called snapshot")
        name, steps = self.source.name, list(by_step)
        if identity(by_step[steps[-1]]) != identity(zoo.read(self._entry).weights):
            zoo.warn(
                f"{name}: train changed the weights after its last snapshot, so the history does "
                "not end in the model that was judged; call snapshot after the last change"
            )
        for step in spacing.lacking(steps)[:1]:
            why = "training ends before" if step > steps[-1] else "train did not call snapshot at"
            if not spacing.judged(steps):
                raise self._has_no_snapshots(f"{why} step {step}")
            zoo.warn(f"{name}: the history lacks a step that was asked for: {why} step {step}")
        return {step: by_step[step] for step in spacing.judged(steps)}


class OpenedTrainable(OpenedSource):
    """A trainable source with its cache key, and so with its folder in the zoo."""

    def __init__(
        self, source: "TrainableSource", keying: "Keying", facts: Facts, study: Path
    ) -> None:
        self.source, self.keying, self.facts = source, keying, facts
        self.origin = Origin(study, facts.libraries)
        self.folder = f"{source.name}-{facts.key}"
        self.unit = source.unit
        """Its runs' unit, which changes if the checkpoints show that they shared batches."""
        self._traces: dict[int, Trace] = {}
        self._first_seed_with: dict[str, int] = {}
        self._first_reads: tuple[int, Reads] | None = None

    def runs(self, seeds: Sequence[int], zoo: Zoo) -> list[Run]:
        self.check_in(zoo)
        return [TrainedRun(self, seed, zoo) for seed in seeds]

    def chunks(self, seeds: Sequence[int], snapshots: Spacing | None = None) -> list[Chunk]:
        self.source.require_room_for(snapshots.count if snapshots else 0)
        # The cut ignores what the zoo holds, so that all workers agree on it.
        size = math.ceil(len(seeds) / math.ceil(len(seeds) / self.workload.chunk_size))
        taken = None if self.source.why_no_history else snapshots
        return [Chunk(self, seeds[i : i + size], taken) for i in range(0, len(seeds), size)]

    def loaded_digest(self) -> str:
        return self.source.digest()

    @cached_property
    def workload(self) -> "Workload":
        return self.source.workload()

    def entry(self, seed: int) -> str:
        """The path of a seed's checkpoint within a zoo."""
        return f"{self.folder}/seed-{seed}.safetensors"

    def check_in(self, zoo: Zoo) -> None:
        """Tell the zoo what these models depend on, so that it gives none that is outdated."""
        zoo.freshness.origins[self.folder] = self.origin

    def checked(self, seed: int, zoo: Zoo) -> Checkpoint:
        """A seed's checkpoint. It must be a run of its own, on the same data as the other seeds."""
        checkpoint = zoo.read(self.entry(seed))
        if reads := zoo.freshness.reads(self.folder, checkpoint.metadata):
            pass_on(reads)
        if seed not in self._traces:
            if reads:
                self._require_same_data(seed, reads, zoo)
            self._add_trace(seed, Trace.of(checkpoint), zoo)
        return checkpoint

    def _add_trace(self, seed: int, trace: Trace, zoo: Zoo) -> None:
        """Compare a seed's training with the first ones that began or ended as it did."""
        for mark in filter(None, (trace.start, trace.end)):
            first = self._first_seed_with.setdefault(mark, seed)
            if first in self._traces and trace.is_one_model_with(self._traces[first]):
                raise TrainingError(
                    f"seeds {first} and {seed} of {self.source.name} have the same weights, apart "
                    "from any rounding, so they are one model; remove any fixed seed from build "
                    "and train"
                )
        if self._traces and trace.has_the_batches_of(next(iter(self._traces.values()))):
            self.unit = Unit.INITIALISATION
            zoo.warn(f"{self.source.name}: {SAME_BATCHES}")
        self._traces[seed] = trace

    def _require_same_data(self, seed: int, reads: Reads, zoo: Zoo) -> None:
        first_seed, first = self._first_reads = self._first_reads or (seed, reads)
        # The error goes into the report, so it names no file.
        if zoo.freshness.checker(self.folder).are_at_odds(first, reads):
            raise TrainingError(
                f"seeds {first_seed} and {seed} of {self.source.name} were trained on different "
                "data, since a file or variable that training reads changed during the run; "
                "run again"
            )


def _loss_curve(checkpoint: Checkpoint) -> list[tuple[int, float]]:
    return [(step, loss) for step, loss in checkpoint.metadata["loss_curve"]]
