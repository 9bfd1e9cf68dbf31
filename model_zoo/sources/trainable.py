"""A source whose models the zoo trains, and the jobs into which that work is cut."""

import math
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import Any, Literal, NamedTuple

from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.errors import InputError, TrainingError, with_place
from circuitclaims.model_zoo.hardware import Hardware, backend_of
from circuitclaims.model_zoo.installed import release_of, versions_of
from circuitclaims.model_zoo.keys import digests
from circuitclaims.model_zoo.keys.code import digest
from circuitclaims.model_zoo.keys.fingerprint import Unkeyable
from circuitclaims.model_zoo.keys.ownership import folder_of, library_versions
from circuitclaims.model_zoo.keys.reach import Reach
from circuitclaims.model_zoo.privacy import Text, shareable
from circuitclaims.model_zoo.randomness import Generator, repeatable_on
from circuitclaims.model_zoo.reads import declared
from circuitclaims.model_zoo.reads.reads import Reads
from circuitclaims.model_zoo.reads.recording import Memory, pass_on, recording
from circuitclaims.model_zoo.reads.watching import watching
from circuitclaims.model_zoo.sources.independence import INITIALISATION, SAME_BATCHES, Run
from circuitclaims.model_zoo.sources.models import Facts, Models, NoSnapshots
from circuitclaims.model_zoo.sources.snapshots import Snapshots
from circuitclaims.model_zoo.sources.source import ModelSource
from circuitclaims.model_zoo.spacing import Spacing
from circuitclaims.model_zoo.store.checkpoint import Checkpoint, identity, state_dict_of
from circuitclaims.model_zoo.store.freshness import Origin
from circuitclaims.model_zoo.store.history import (
    bundled,
    every_snapshot,
    history_entry,
    read_history,
)
from circuitclaims.model_zoo.store.zoo import Zoo
from circuitclaims.model_zoo.training.loop import Trained
from circuitclaims.model_zoo.weight_files.finding import Download

DIVERGED_LOSS_RATIO = 10
# Part of every key, since a checkpoint that lacks a record of its reads cannot be trusted.
KEY_METHOD = "with reads"


class Status(NamedTuple):
    """How far a job has come."""

    stage: Literal["downloading", "compiling", "training"]
    share: float = 0.0
    """0 where it is not known."""
    step: int = 0


OnProgress = Callable[[Status], None]


class Finished(NamedTuple):
    """One seed's training."""

    trained: Trained
    snapshots: Snapshots
    metadata: Mapping[str, Any] = MappingProxyType({})
    """Further fields for its checkpoint."""


class Stored(NamedTuple):
    """One seed's files."""

    checkpoint: bytes
    history: bytes | str | None
    """Or the reason that it has none, where one was asked for."""
    reads: Reads


Outcomes = dict[int, Stored | str]
"""For each seed, its files or the reason that it has none."""


class Workload(NamedTuple):
    chunk_size: int = 1
    """How many seeds to train at once."""
    cost: float = 3e8
    """Roughly how many numbers one seed's training computes. By default, a few seconds' worth."""
    scale: str = ""
    """Only costs on one scale can be compared well enough to tell how long training will take."""


@dataclass
class Keying:
    """What reading a source's code found. It travels to workers, which may lack the files."""

    has_inputs: bool
    code: dict[str, str] = field(default_factory=dict)
    settings: str = ""
    generators: list[Generator] = field(default_factory=list)
    caches: list[Any] = field(default_factory=list)
    imported: dict[str, ModuleType] = field(default_factory=dict)
    """The user's modules that training imports as it runs."""
    reach: Reach = field(default_factory=Reach)
    read_early: Memory = field(default_factory=dict)
    """What the user's code read while it was tried, and may have kept."""

    def digest(self, value: Any, beside: Any) -> str:
        """The package of `beside` counts as the user's, even if it is installed."""
        describer = digests.describer_for(beside, self.reach, has_inputs=self.has_inputs)
        described = digests.code_digest(value, describer)
        self.generators += describer.generators
        self.caches += describer.caches
        self.imported |= describer.imported
        return described


class TrainableSource(ModelSource):
    """It says how to train. `ZooModels` does the keying, storing and loading."""

    is_trained = True
    has_backends = may_hold_infinity = False
    inputs: Sequence[str] = ()
    libraries: Sequence[str] = ()
    """Those that our own part of its training uses, besides torch."""
    why_no_history: str | None = None

    def open(self, download: Download | None = None) -> "ZooModels":
        keying = Keying(bool(self.inputs))
        try:
            with watching(keying.reach.modules) as watch:
                self._read_code(keying)
        except Unkeyable as error:
            raise InputError(f"cannot tell when {self.name} needs retraining: {error}") from error
        if self.inputs:
            keying.code["inputs"] = declared.inputs_digest(self.inputs)
        keying.read_early = watch.by_function
        versions = library_versions({"torch", *self.libraries, *keying.reach.packages})
        facts = Facts(
            digest([keying.code, keying.settings, KEY_METHOD]),
            keying.code,
            self.setting_values(),
            libraries={name: release_of(version) for name, version in versions.items()},
            **self._about(),
        )
        return ZooModels(self, keying, facts, folder_of(digests.home_of(self._own_code)))

    def digest(self) -> str:
        return Keying(bool(self.inputs)).digest(self.ingredients(), self._own_code)

    @property
    @abstractmethod
    def _own_code(self) -> Any:
        """A class or function of the user's."""

    @abstractmethod
    def _read_code(self, keying: Keying) -> None:
        """Fill in the digests of its `code` and its `settings`."""

    def _about(self) -> dict[str, Any]:
        """Further `Facts`."""
        return {}

    @abstractmethod
    def train(
        self, chunk: "Chunk", hardware: Hardware, on_progress: OnProgress
    ) -> list[Finished]: ...

    @abstractmethod
    def untrained(self, seed: int) -> Any: ...

    @abstractmethod
    def model_at(self, seed: int, weights: Weights, loss_curve: list[tuple[int, float]]) -> Any:
        """It may keep `weights`."""

    def describe_model(self, weights: Weights) -> dict[str, Any]:
        """The fields by which a checkpoint opens without its source."""
        return {}

    def workload(self) -> Workload:
        return Workload(scale=str((self.name, self.overrides)))

    def require_room_for(self, snapshots: int) -> None:
        """Raise if a seed's snapshots would be too large."""


class ZooModels(Models):
    def __init__(self, source: TrainableSource, keying: Keying, facts: Facts, study: Path) -> None:
        self.source, self.keying, self.facts = source, keying, facts
        self.origin = Origin(study, facts.libraries)
        self.folder = f"{source.name}-{facts.key}"
        self._runs: dict[int, Run] = {}
        self._first_seed_with: dict[str, int] = {}
        self._first_reads: tuple[int, Reads] | None = None

    @cached_property
    def workload(self) -> Workload:
        return self.source.workload()

    def entry(self, seed: int) -> str:
        return f"{self.folder}/seed-{seed}.safetensors"

    def checked_in(self, zoo: Zoo) -> Zoo:
        """The zoo, which from now on gives only those of these models that are not outdated."""
        zoo.freshness.origins[self.folder] = self.origin
        return zoo

    def load(self, seed: int, zoo: Zoo) -> Any:
        checkpoint = self.checked_in(zoo).read(self.entry(seed))
        if reads := zoo.freshness.reads(self.folder, checkpoint.metadata):
            pass_on(reads)
        if seed not in self._runs:
            if reads:
                self._require_same_data(seed, reads, zoo)
            self._add_run(seed, Run.of(checkpoint), zoo)
        return self.source.model_at(seed, checkpoint.weights, _loss_curve(checkpoint))

    def untrained(self, seed: int) -> Any:
        return self.source.untrained(seed)

    def _add_run(self, seed: int, run: Run, zoo: Zoo) -> None:
        """Compare it with the first seeds that began or ended as it did."""
        for mark in filter(None, (run.start, run.end)):
            first = self._first_seed_with.setdefault(mark, seed)
            if first in self._runs and run.is_one_model_with(self._runs[first]):
                raise TrainingError(
                    f"seeds {first} and {seed} of {self.source.name} have the same weights, apart "
                    "from any rounding, so they are one model; remove any fixed seed from build "
                    "and train"
                )
        if self._runs and run.has_the_batches_of(next(iter(self._runs.values()))):
            self.replicate = INITIALISATION
            zoo.warn(f"{self.source.name}: {SAME_BATCHES}")
        self._runs[seed] = run

    def _require_same_data(self, seed: int, reads: Reads, zoo: Zoo) -> None:
        first_seed, first = self._first_reads = self._first_reads or (seed, reads)
        # The error goes into the report, so it names no file.
        if zoo.freshness.checker(self.folder).are_at_odds(first, reads):
            raise TrainingError(
                f"seeds {first_seed} and {seed} of {self.source.name} were trained on different "
                "data, since a file or variable that training reads changed during the run; "
                "run again"
            )

    def provenance(self, seed: int, zoo: Zoo) -> dict[str, Any]:
        found: dict[str, Any] = {}
        with suppress(InputError, TrainingError, OSError):
            found, metadata = self.checked_in(zoo).provenance(self.entry(seed))
            found["reads"] = metadata["reads"].get("inputs", "")
            found["versions"] = zoo.freshness.other_versions(self.folder, metadata)
            if self.source.has_backends:
                found["backend"] = backend_of(metadata)
        return found

    def chunks(self, seeds: Sequence[int], snapshots: Spacing | None = None) -> list["Chunk"]:
        self.source.require_room_for(snapshots.count if snapshots else 0)
        # The cut ignores what the zoo holds, so that all workers agree on it.
        size = math.ceil(len(seeds) / math.ceil(len(seeds) / self.workload.chunk_size))
        taken = None if self.source.why_no_history else snapshots
        return [Chunk(self, seeds[i : i + size], taken) for i in range(0, len(seeds), size)]

    def snapshots(
        self, seed: int, zoo: Zoo, spacing: Spacing | None = None
    ) -> dict[int, Callable[[], Any]]:
        if self.source.why_no_history:
            raise NoSnapshots(self.source.why_no_history)
        entry, zoo = self.entry(seed), self.checked_in(zoo)
        by_step = self._history(entry, zoo, spacing) if spacing else every_snapshot(zoo, entry)

        def load(step: int) -> Any:
            weights = {name: weight.clone() for name, weight in by_step[step].items()}
            return self.source.model_at(seed, weights, [p for p in curve if p[0] <= step])

        curve = _loss_curve(zoo.read(entry)) if by_step else []
        return {step: partial(load, step) for step in by_step}

    def _history(self, entry: str, zoo: Zoo, spacing: Spacing) -> dict[int, Weights]:
        if not (by_step := read_history(zoo, entry, spacing)):
            raise NoSnapshots("its train function never called snapshot")
        name, steps = self.source.name, list(by_step)
        if identity(by_step[steps[-1]]) != identity(zoo.read(entry).weights):
            zoo.warn(
                f"{name}: train changed the weights after its last snapshot, so the history does "
                "not end in the model that was judged; call snapshot after the last change"
            )
        for step in spacing.lacking(steps)[:1]:
            why = "training ends before" if step > steps[-1] else "train did not call snapshot at"
            if not spacing.judged(steps):
                raise NoSnapshots(f"{why} step {step}")
            zoo.warn(f"{name}: the history lacks a step that was asked for: {why} step {step}")
        return {step: by_step[step] for step in spacing.judged(steps)}

    def loaded_digest(self) -> str:
        return self.source.digest()


@dataclass(frozen=True)
class Chunk:
    """Seeds that one process trains together."""

    models: ZooModels
    seeds: Sequence[int]
    snapshots: Spacing | None = None

    def __str__(self) -> str:
        if len(self.seeds) == 1:
            return f"{self.name}, seed {self.seeds[0]}"
        shown = [*self.seeds[:2], "...", self.seeds[-1]] if self.seeds[3:] else [*self.seeds]
        return f"{self.name}, {len(self.seeds)} seeds ({', '.join(map(str, shown))})"

    @property
    def name(self) -> str:
        return " ".join([self.source.name, *map("=".join, self.source.overrides.items())])

    @property
    def source(self) -> TrainableSource:
        return self.models.source

    @property
    def entries(self) -> list[str]:
        return list(map(self.models.entry, self.seeds))

    def history_entry(self, seed: int) -> str:
        assert self.snapshots
        return history_entry(self.models.entry(seed), self.snapshots)

    def train(self, hardware: Hardware, on_progress: OnProgress = lambda status: None) -> Outcomes:
        try:
            return self._train(hardware, on_progress)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # The user's code may even call `sys.exit`.
            reason = f"training {self.source.name} failed: {with_place(error)}"
            return dict.fromkeys(self.seeds, reason)

    def _train(self, hardware: Hardware, on_progress: OnProgress) -> Outcomes:
        source, keying = self.source, self.models.keying
        # What they hold may come from values or files that have changed since.
        while keying.caches:
            keying.caches.pop().cache_clear()
        record = recording(self.models.origin.study, keying.reach, keying.read_early)
        with repeatable_on(hardware.device), record as recorded:
            runs = deque(source.train(self, hardware, on_progress))
        if source.inputs and declared.inputs_digest(source.inputs) != keying.code["inputs"]:
            raise InputError("its inputs are no longer what they were when the run began")
        # Each run is dropped as it is stored, since snapshots can be large.
        reads = recorded.reads
        return {seed: self._stored(seed, runs.popleft(), reads, hardware) for seed in self.seeds}

    def _stored(
        self, seed: int, finished: Finished, reads: Reads, hardware: Hardware
    ) -> Stored | str:
        source, (trained, snapshots, own_fields) = self.source, finished
        if sign := _sign_of_divergence(trained, source.may_hold_infinity):
            return f"{source.name} seed {seed} diverged: {sign}"
        metadata = {
            "kind": source.kind,
            "recipe": source.name,
            "settings": self.models.facts.settings,
            "device": hardware.device,
            "code": self.models.facts.code,
            "reads": reads.summary(),
            "versions": versions_of("circuitclaims", "numpy", "torch")
            | library_versions(self.models.facts.libraries),
            "seed": seed,
            "loss_curve": trained.loss_curve,
            "backend": trained.backend,
            "fallback": trained.fallback,
            "compiled": hardware.compiled and trained.backend == "autograd",
            **source.describe_model(trained.weights),
            **own_fields,
        }
        # Checkpoints are published to mirrors.
        shared = shareable(metadata, kind=Text.NAME) | {"key": self.models.facts.key}
        final = Checkpoint(trained.weights, shared)
        if not self.snapshots:
            return Stored(final.to_bytes(), None, reads)
        if isinstance(snapshots, str):
            return Stored(final.to_bytes(), f"{source.name}: {snapshots}", reads)
        history = bundled(final, snapshots, self.snapshots)
        return Stored(final.to_bytes(), history.to_bytes(), reads)


def _sign_of_divergence(trained: Trained, may_hold_infinity: bool) -> str | None:
    for step, loss in trained.loss_curve:
        if not math.isfinite(loss):
            return f"the loss was {loss} by step {step}"
    for name, weight in state_dict_of(trained.weights).items():
        if weight.isnan().any() or (weight.isinf().any() and not may_hold_infinity):
            return f"{name} is not finite"
    if trained.loss_curve:
        first, last = trained.loss_curve[0][1], trained.loss_curve[-1][1]
        if last > DIVERGED_LOSS_RATIO * first > 0:
            return f"the loss rose from {first:.3g} to {last:.3g}"
    return None


def _loss_curve(checkpoint: Checkpoint) -> list[tuple[int, float]]:
    return [(step, loss) for step, loss in checkpoint.metadata["loss_curve"]]
