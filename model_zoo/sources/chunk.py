"""A chunk: the seeds that one process trains together, and the files that come of them."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from circuitclaims.common.errors import InputError, with_place
from circuitclaims.common.installed import versions_of
from circuitclaims.common.privacy import Text, shareable
from circuitclaims.model_zoo.hardware import Hardware
from circuitclaims.model_zoo.keys.ownership import library_versions
from circuitclaims.model_zoo.randomness import repeatable_on
from circuitclaims.model_zoo.reads import declared
from circuitclaims.model_zoo.reads.reads import Reads
from circuitclaims.model_zoo.reads.recording import recording
from circuitclaims.model_zoo.sources.opened import OpenedSource
from circuitclaims.model_zoo.sources.snapshots import Snapshots
from circuitclaims.model_zoo.spacing import Spacing
from circuitclaims.model_zoo.store.checkpoint import Checkpoint, identity, state_dict_of
from circuitclaims.model_zoo.store.history import bundles
from circuitclaims.model_zoo.training.loop import Trained

if TYPE_CHECKING:
    from circuitclaims.model_zoo.sources.trainable import TrainableSource
    from circuitclaims.model_zoo.sources.trained import OpenedTrainable

DIVERGED_LOSS_RATIO = 10


class Status(NamedTuple):
    """How far a job has come."""

    stage: Literal["downloading", "compiling", "training"]
    share: float = 0.0
    """The share of the job that is done, or 0 where that is not known."""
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
    histories: Mapping[Spacing, Sequence[bytes]] | str
    """The files of its snapshots, or the reason that it has none where they were asked for."""
    reads: Reads


Outcomes = dict[int, Stored | str]
"""For each seed, its files or the reason that it has none."""


@dataclass(frozen=True)
class Chunk:
    """Seeds that one process trains together."""

    opened: "OpenedTrainable"
    seeds: Sequence[int]
    snapshots: Sequence[Spacing] = ()
    bases: Mapping[str, bytes] = field(default_factory=dict)
    """The checkpoint of each of `needed`. They go with the chunk, since a worker has no zoo."""

    def __str__(self) -> str:
        if len(self.seeds) == 1:
            return f"{self.name}, seed {self.seeds[0]}"
        shown = [*self.seeds[:2], "...", self.seeds[-1]] if self.seeds[3:] else [*self.seeds]
        return f"{self.name}, {len(self.seeds)} seeds ({', '.join(map(str, shown))})"

    @property
    def name(self) -> str:
        return " ".join([self.source.name, *map("=".join, self.source.overrides.items())])

    @property
    def source(self) -> "TrainableSource":
        return self.opened.source

    @property
    def entries(self) -> list[str]:
        return list(map(self.opened.entry, self.seeds))

    @property
    def needed(self) -> list[str]:
        """The entries of the models that these are trained on."""
        return [*dict.fromkeys(e for seed in self.seeds for e in self.opened.needed_entries(seed))]

    def _base(self, entry: str) -> Checkpoint:
        return Checkpoint.from_bytes(self.bases[entry])

    def train(self, hardware: Hardware, on_progress: OnProgress = lambda status: None) -> Outcomes:
        try:
            return self._train(hardware, on_progress)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # The user's code may even call `sys.exit`.
            reason = f"training {self.source.name} failed: {with_place(error)}"
            return dict.fromkeys(self.seeds, reason)

    def _train(self, hardware: Hardware, on_progress: OnProgress) -> Outcomes:
        source, keying = self.opened.supplied(self._base), self.opened.keying
        # What they hold may come from values or files that have changed since.
        while keying.caches:
            keying.caches.pop().cache_clear()
        record = recording(self.opened.origin.study, keying.reach, keying.read_early)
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
            "recipe": source.family,
            "settings": self.opened.facts.settings,
            "device": hardware.device,
            "code": self.opened.facts.code,
            "reads": reads.summary(),
            "versions": versions_of("circuitclaims", "numpy", "torch")
            | library_versions(self.opened.facts.libraries),
            "seed": seed,
            "loss_curve": trained.loss_curve,
            "backend": trained.backend,
            "fallback": trained.fallback,
            "compiled": hardware.compiled and trained.backend == "autograd",
            **source.describe_model(trained.weights),
            **own_fields,
        }
        # Checkpoints are published to mirrors.
        shared = shareable(metadata, kind=Text.NAME) | {"key": self.opened.facts.key}
        if needed := self.opened.needed_entries(seed):
            shared["needs"] = {entry: identity(self._base(entry).weights) for entry in needed}
        final = Checkpoint(trained.weights, shared)
        if isinstance(snapshots, str):
            return Stored(final.to_bytes(), f"{source.name}: {snapshots}", reads)
        histories = {spacing: bundles(final, own, spacing) for spacing, own in snapshots.items()}
        return Stored(final.to_bytes(), histories, reads)


def with_bases(chunks: Sequence[Chunk]) -> list[Chunk]:
    """The chunks, after those of any models that they need and that are not among them."""
    covered = {entry for chunk in chunks for entry in chunk.entries}
    lacking: dict[str, tuple[OpenedSource, dict[int, None]]] = {}
    for chunk in chunks:
        for base, seed in (pair for s in chunk.seeds for pair in chunk.opened.bases_of(s).values()):
            if not covered.issuperset(base.entries_as_base(seed)[-1:]):
                lacking.setdefault(base.folder, (base, {}))[1][seed] = None
    more = [chunk for base, seeds in lacking.values() for chunk in base.chunks(list(seeds))]
    return with_bases([*more, *chunks]) if more else list(chunks)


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
