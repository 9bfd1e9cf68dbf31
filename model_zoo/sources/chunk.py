"""A chunk: the seeds that one process trains together, and the files that come of them."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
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
from circuitclaims.model_zoo.sources.snapshots import Snapshots
from circuitclaims.model_zoo.spacing import Spacing
from circuitclaims.model_zoo.store.checkpoint import Checkpoint, state_dict_of
from circuitclaims.model_zoo.store.history import bundled, history_entry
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
    history: bytes | str | None
    """The file of its snapshots, or the reason that it has none where they were asked for."""
    reads: Reads


Outcomes = dict[int, Stored | str]
"""For each seed, its files or the reason that it has none."""


@dataclass(frozen=True)
class Chunk:
    """Seeds that one process trains together."""

    opened: "OpenedTrainable"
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
    def source(self) -> "TrainableSource":
        return self.opened.source

    @property
    def entries(self) -> list[str]:
        return list(map(self.opened.entry, self.seeds))

    def history_entry(self, seed: int) -> str:
        assert self.snapshots
        return history_entry(self.opened.entry(seed), self.snapshots)

    def train(self, hardware: Hardware, on_progress: OnProgress = lambda status: None) -> Outcomes:
        try:
            return self._train(hardware, on_progress)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # The user's code may even call `sys.exit`.
            reason = f"training {self.source.name} failed: {with_place(error)}"
            return dict.fromkeys(self.seeds, reason)

    def _train(self, hardware: Hardware, on_progress: OnProgress) -> Outcomes:
        source, keying = self.source, self.opened.keying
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
            "recipe": source.name,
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
