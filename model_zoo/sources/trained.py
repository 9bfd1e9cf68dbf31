"""The runs of a source that the zoo trains, which are read from its checkpoints."""

import copy
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from circuitclaims.common.errors import InputError, TrainingError
from circuitclaims.common.unit import Unit
from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.hardware import backend_of
from circuitclaims.model_zoo.reads.reads import Reads
from circuitclaims.model_zoo.reads.recording import pass_on
from circuitclaims.model_zoo.sources.chunk import Chunk
from circuitclaims.model_zoo.sources.independence import SAME_BATCHES, Trace
from circuitclaims.model_zoo.sources.opened import Facts, OpenedSource, Read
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
        self._snapshots: Mapping[int, Weights] = {}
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
        return self._opened.supplied(self._zoo.read).model_at(self.draw, weights, curve)

    def untrained(self) -> Any:
        return self._opened.supplied(self._zoo.read).untrained(self.draw)

    def base(self, name: str) -> Any:
        return self._opened.base(name, self.draw, self._zoo.read)

    def with_snapshots(self, spacing: Spacing | None, *, exactly: bool = False) -> Run:
        if why := self._opened.source.why_no_history:
            raise self._has_no_snapshots(why)
        run = copy.copy(self)
        if spacing:
            snapshots = read_history(self._zoo, self._entry, spacing)
            run.steps = self._judged(snapshots, spacing, exactly)
        else:
            snapshots = every_snapshot(self._zoo, self._entry)
            run.steps = list(snapshots)
        run._snapshots = snapshots
        run._loss_curve = _loss_curve(self._zoo.read(self._entry)) if snapshots else []
        return run

    def provenance(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        with suppress(InputError, TrainingError, OSError):
            found, metadata = self._zoo.provenance(self._entry)
            bases = (self._zoo.read(entry).metadata for entry in metadata.get("needs", ()))
            found["reads"] = "".join(own["reads"].get("inputs", "") for own in (metadata, *bases))
            found["versions"] = self._zoo.freshness.other_versions(self._opened.folder, metadata)
            if self._opened.source.has_backends:
                found["backend"] = backend_of(metadata)
        return found

    def _judged(self, by_step: Mapping[int, Weights], spacing: Spacing, exactly: bool) -> list[int]:
        """The steps to judge, with a warning where they are not quite those asked for."""
        zoo = self._zoo
        if not by_step:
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
            fault = f"{name}: the history lacks a step that was asked for: {why} step {step}"
            if exactly and step < steps[-1]:
                raise InputError(fault)
            zoo.warn(fault)
        return spacing.judged(steps)


class OpenedTrainable(OpenedSource):
    """A trainable source with its cache key, and so with its folder in the zoo."""

    def __init__(
        self,
        source: "TrainableSource",
        keying: "Keying",
        facts: Facts,
        study: Path,
        bases: Mapping[str, OpenedSource],
    ) -> None:
        self.source, self.keying, self.facts = source, keying, facts
        self._bases = bases
        """The sources that it `needs`, by the names of their parameters."""
        self.origin = Origin(study, facts.libraries)
        self.folder = f"{source.family}-{facts.key}"
        self.unit = source.unit
        """Its runs' unit, which changes if the checkpoints show that they shared batches."""
        self._traces: dict[int, Trace] = {}
        self._first_seed_with: dict[str, int] = {}
        self._first_reads: tuple[int, Reads] | None = None

    def runs(self, seeds: Sequence[int], zoo: Zoo) -> list[Run]:
        self.check_in(zoo)
        return [TrainedRun(self, seed, zoo) for seed in seeds]

    def chunks(self, seeds: Sequence[int], snapshots: Sequence[Spacing] = ()) -> list[Chunk]:
        self.source.require_room_for(sum(spacing.count for spacing in snapshots))
        # The cut ignores what the zoo holds, so that all workers agree on it.
        size = math.ceil(len(seeds) / math.ceil(len(seeds) / self.workload.chunk_size))
        taken = () if self.source.why_no_history else snapshots
        return [Chunk(self, seeds[i : i + size], taken) for i in range(0, len(seeds), size)]

    @property
    def imported(self) -> dict[str, ModuleType]:
        """The user's modules that its functions, and those of its bases, import as they run."""
        bases = (base for base in self._bases.values() if isinstance(base, OpenedTrainable))
        return {
            n: module for base in bases for n, module in base.imported.items()
        } | self.keying.imported

    def loaded_digest(self) -> str:
        return self.source.digest()

    @cached_property
    def workload(self) -> "Workload":
        return self.source.workload()

    def entry(self, seed: int) -> str:
        """The path of a seed's checkpoint within a zoo."""
        return f"{self.folder}/seed-{seed}.safetensors"

    def check_in(self, zoo: Zoo) -> None:
        zoo.freshness.origins[self.folder] = self.origin
        for base in self._bases.values():
            base.check_in(zoo)

    def bases_of(self, seed: int) -> dict[str, tuple[OpenedSource, int]]:
        """Each source that this seed is trained on, with the seed that it takes from there."""
        needs = self.source.needs.items()
        return {name: (self._bases[name], need.seed_for(seed)) for name, need in needs}

    def base(self, name: str, seed: int, read: Read) -> Any:
        opened, its_seed = self.bases_of(seed)[name]
        return opened.as_base(its_seed, read)

    def needed_entries(self, seed: int) -> list[str]:
        """The checkpoints that this seed is trained on, and those that they were."""
        bases = self.bases_of(seed).values()
        return [entry for opened, its_seed in bases for entry in opened.entries_as_base(its_seed)]

    def supplied(self, read: Read) -> "TrainableSource":
        """The source, able to give its functions the models that they need."""
        return self.source.supplied_by(partial(self.base, read=read))

    def as_base(self, seed: int, read: Read) -> Any:
        checkpoint = read(self.entry(seed))
        return self.supplied(read).model_at(seed, checkpoint.weights, _loss_curve(checkpoint))

    def entries_as_base(self, seed: int) -> list[str]:
        return [*self.needed_entries(seed), self.entry(seed)]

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
