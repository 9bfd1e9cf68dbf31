"""A source whose models the zoo trains, and the jobs into which that work is cut."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib.metadata import version
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import torch

from circuitclaims.model_zoo.errors import InputError, with_place
from circuitclaims.model_zoo.keys import digests
from circuitclaims.model_zoo.keys.code import digest
from circuitclaims.model_zoo.keys.fingerprint import Unkeyable
from circuitclaims.model_zoo.privacy import Text, shareable
from circuitclaims.model_zoo.randomness import Generator, repeatable_on
from circuitclaims.model_zoo.sources.loaders import Loader
from circuitclaims.model_zoo.sources.snapshots import Snapshots
from circuitclaims.model_zoo.sources.source import ModelSource
from circuitclaims.model_zoo.store.checkpoint import Checkpoint, checksum
from circuitclaims.model_zoo.store.history import bundled, history_entry, read_history
from circuitclaims.model_zoo.store.zoo import Zoo
from circuitclaims.model_zoo.training import fused
from circuitclaims.model_zoo.training.init import Weights
from circuitclaims.model_zoo.training.loop import Trained

DIVERGED_LOSS_RATIO = 10

OnProgress = Callable[[float], None]
"""Takes the share of a job that is done."""


class Stored(NamedTuple):
    """One seed's files."""

    checkpoint: bytes
    history: bytes | str | None
    """Or the reason that it has none, where one was asked for."""


Outcomes = dict[int, Stored | str]
"""For each seed, its files or the reason that it has none."""


@dataclass(frozen=True)
class Hardware:
    """How to train. It changes the rounding, as another CPU would, and is no part of a key."""

    device: str = "cpu"
    compiled: bool = False
    backend: str = "auto"

    @property
    def prefers_fused(self) -> bool:
        """For the models that the fused step covers."""
        if self.backend != "auto":
            return self.backend == "fused"
        return self._is_cpu and not self.compiled and fused.why_unavailable() is None

    def repeating(self, metadata: Mapping[str, Any]) -> "Hardware":
        """With the back end that made this checkpoint, as far as it can run here."""
        backend = backend_of(metadata)
        if backend == "fused" and (not self._is_cpu or fused.why_unavailable()):
            return self
        return replace(self, backend=backend, compiled=metadata.get("compiled", False))

    @property
    def _is_cpu(self) -> bool:
        return torch.device(self.device).type == "cpu"

    def require_present(self) -> None:
        try:
            device = torch.device(self.device)
        except RuntimeError as error:
            raise InputError(f"unknown device {self.device!r}; use cpu, cuda or cuda:N") from error
        if device.type not in ("cpu", "cuda"):
            raise InputError(f"cannot train on {self.device!r}; use cpu, cuda or cuda:N")
        if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
            raise InputError(
                f"there is no device {self.device!r}: torch {torch.__version__} "
                f"sees {torch.cuda.device_count()} CUDA devices"
            )
        if self.backend == "fused" and not self._is_cpu:
            raise InputError(f"the fused back end runs on the CPU alone, not on {self.device!r}")
        if self.backend == "fused" and (cause := fused.why_unavailable()):
            raise InputError(
                f"the fused back end needs Numba ({cause}); install circuitclaims[fast]"
            )


@dataclass
class Keying:
    """What reading a source's code found. It travels to workers, which may lack the files."""

    digests: dict[str, str] = field(default_factory=dict)
    settings: str = ""
    generators: list[Generator] = field(default_factory=list)
    caches: list[Any] = field(default_factory=list)
    imported: dict[str, ModuleType] = field(default_factory=dict)


class TrainableSource(ModelSource):
    """A source whose models the zoo trains and stores."""

    may_hold_infinity: ClassVar[bool] = False
    inputs: Sequence[str] = ()

    @cached_property
    def key(self) -> str:
        return digest([self._keying.digests, self._keying.settings])

    @property
    def code_digests(self) -> dict[str, str]:
        return self._keying.digests

    @property
    def late_imports(self) -> dict[str, ModuleType]:
        """The user's modules that training imports as it runs, as they were keyed."""
        return self._keying.imported

    @cached_property
    def _keying(self) -> Keying:
        found = Keying()
        try:
            self._read_code(found)
        except Unkeyable as error:
            raise InputError(f"{self.name} cannot be keyed: {error}") from error
        if self.inputs:
            found.digests["inputs"] = digests.inputs_digest(self.inputs)
        return found

    def loaded_digest(self) -> str:
        return self._digest(self.ingredients(), self._own_code, Keying())

    @property
    @abstractmethod
    def _own_code(self) -> Any:
        """The class or function whose package counts as the user's, even if it is installed."""

    @abstractmethod
    def _read_code(self, found: Keying) -> None: ...

    def _digest(self, value: Any, beside: Any, found: Keying) -> str:
        describer = digests.describer_for(beside, has_inputs=bool(self.inputs))
        described = digests.code_digest(value, describer)
        found.generators += describer.generators
        found.caches += describer.caches
        found.imported |= describer.imported
        return described

    @property
    @abstractmethod
    def chunk_size(self) -> int:
        """How many seeds to train at once."""

    @property
    def cost(self) -> float:
        """Roughly how many numbers one seed's training computes. Where unknown, a few seconds'."""
        return 3e8

    @abstractmethod
    def _train(
        self, seeds: Sequence[int], hardware: Hardware, on_progress: OnProgress, snapshots: int
    ) -> list[tuple[Trained, Snapshots]]: ...

    @abstractmethod
    def _model_at(self, seed: int, weights: Weights, loss_curve: list[tuple[int, float]]) -> Any:
        """It may keep `weights`."""

    def load(self, seed: int, zoo: Zoo) -> Any:
        checkpoint = zoo.read(self.entry(seed))
        return self._model_at(seed, checkpoint.weights, _loss_curve(checkpoint))

    def snapshots(self, seed: int, zoo: Zoo, count: int) -> dict[int, Callable[[], Any]]:
        by_step = read_history(zoo, self.entry(seed), count)
        final = zoo.read(self.entry(seed))
        curve = _loss_curve(final)
        if by_step and checksum(by_step[max(by_step)], {}) != checksum(final.weights, {}):
            zoo.warn(
                f"{self.name}: train changed the weights after its last snapshot, so the history "
                "does not end in the model that was judged; call snapshot after the last change"
            )

        def load(step: int) -> Any:
            weights = {name: weight.clone() for name, weight in by_step[step].items()}
            return self._model_at(seed, weights, [point for point in curve if point[0] <= step])

        return {step: partial(load, step) for step in by_step}

    @abstractmethod
    def loader(self, given: Mapping[str, Any], *, stands_in: bool) -> Loader:
        """For weights that were trained elsewhere. `given` has some of `file_settings`."""

    @property
    def file_settings(self) -> frozenset[str]:
        """Those that a file's tensors may decide."""
        return frozenset()

    @abstractmethod
    def model_settings(self) -> dict[str, Any]:
        """The others that apply to weights that were trained elsewhere."""

    @property
    @abstractmethod
    def model_code(self) -> tuple[str, Any]:
        """The code that applies to such weights, and its name among `code_digests`."""

    def refresh(self) -> None:
        self._forget_key()

    @property
    def folder(self) -> str:
        return f"{self.name}-{self.key}"

    def entry(self, seed: int) -> str:
        return f"{self.folder}/seed-{seed}.safetensors"

    def chunks(self, seeds: Sequence[int], snapshots: int = 0) -> list["Chunk"]:
        # The cut ignores what the zoo holds, so that all workers agree on it.
        size = math.ceil(len(seeds) / math.ceil(len(seeds) / self.chunk_size))
        taken = 0 if self.why_no_history else snapshots
        return [Chunk(self, seeds[i : i + size], taken) for i in range(0, len(seeds), size)]

    def train(
        self, seeds: Sequence[int], hardware: Hardware, on_progress: OnProgress = lambda share: None
    ) -> dict[int, Checkpoint | str]:
        """A checkpoint for each seed, or the reason that it has none."""
        outcomes = self.train_with_snapshots(seeds, hardware, on_progress, 0)
        return {seed: final for seed, (final, _) in outcomes.items()}

    def train_with_snapshots(
        self, seeds: Sequence[int], hardware: Hardware, on_progress: OnProgress, count: int
    ) -> dict[int, tuple[Checkpoint | str, Snapshots]]:
        common = {
            "key": self.key,
            "kind": self.kind,
            "recipe": self.name,
            "settings": self.setting_values(),
            "device": hardware.device,
            "versions": {name: version(name) for name in ("circuitclaims", "numpy", "torch")},
        }
        # What they hold may come from values or files that have changed since.
        while self._keying.caches:
            self._keying.caches.pop().cache_clear()
        outcomes: dict[int, tuple[Checkpoint | str, Snapshots]] = {}
        with repeatable_on(hardware.device):
            runs = self._train(seeds, hardware, on_progress, count)
        for seed, (trained, snapshots) in zip(seeds, runs, strict=True):
            if sign := self._sign_of_divergence(trained):
                outcomes[seed] = f"{self.name} seed {seed} diverged: {sign}", {}
            else:
                own = {
                    "seed": seed,
                    "loss_curve": trained.loss_curve,
                    "backend": trained.backend,
                    "fallback": trained.fallback,
                    "compiled": hardware.compiled and trained.backend == "autograd",
                }
                described = self._describe_model(trained.weights)
                # Checkpoints are published to mirrors.
                metadata = shareable(common | own | described, kind=Text.NAME)
                outcomes[seed] = Checkpoint(trained.weights, metadata), snapshots
        if self.inputs and digests.inputs_digest(self.inputs) != self.code_digests["inputs"]:
            raise InputError("its inputs are no longer what they were when the run began")
        return outcomes

    def _describe_model(self, weights: Weights) -> dict[str, Any]:
        """The fields by which a checkpoint opens without its source."""
        return {}

    def provenance(self, seed: int, zoo: Zoo) -> dict[str, str]:
        return zoo.provenance(self.entry(seed))

    def _sign_of_divergence(self, trained: Trained) -> str | None:
        for step, loss in trained.loss_curve:
            if not math.isfinite(loss):
                return f"the loss was {loss} by step {step}"
        for name, weight in trained.weights.items():
            if weight.isnan().any() or (weight.isinf().any() and not self.may_hold_infinity):
                return f"{name} is not finite"
        if trained.loss_curve:
            first, last = trained.loss_curve[0][1], trained.loss_curve[-1][1]
            if last > DIVERGED_LOSS_RATIO * first > 0:
                return f"the loss rose from {first:.3g} to {last:.3g}"
        return None


@dataclass(frozen=True)
class Chunk:
    """Seeds that one process trains together."""

    source: TrainableSource
    seeds: Sequence[int]
    snapshots: int = 0

    def __str__(self) -> str:
        name = " ".join([self.source.name, *map("=".join, self.source.overrides.items())])
        if len(self.seeds) == 1:
            return f"{name}, seed {self.seeds[0]}"
        shown = [*self.seeds[:2], "...", self.seeds[-1]] if self.seeds[3:] else [*self.seeds]
        return f"{name}, {len(self.seeds)} seeds ({', '.join(map(str, shown))})"

    @property
    def entries(self) -> list[str]:
        return list(map(self.source.entry, self.seeds))

    def history_entry(self, seed: int) -> str:
        return history_entry(self.source.entry(seed), self.snapshots)

    @property
    def cost(self) -> float:
        return self.source.cost * len(self.seeds)

    def train(self, hardware: Hardware, on_progress: OnProgress = lambda share: None) -> Outcomes:
        try:
            runs = self.source.train_with_snapshots(
                self.seeds, hardware, on_progress, self.snapshots
            )
            return {seed: self._stored(*runs.pop(seed)) for seed in self.seeds}
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # The user's code may even call `sys.exit`.
            reason = f"training {self.source.name} failed: {with_place(error)}"
            return dict.fromkeys(self.seeds, reason)

    def _stored(self, final: Checkpoint | str, snapshots: Snapshots) -> Stored | str:
        if isinstance(final, str):
            return final
        if not self.snapshots:
            return Stored(final.to_bytes(), None)
        if isinstance(snapshots, str):
            return Stored(final.to_bytes(), f"{self.source.name}: {snapshots}")
        return Stored(final.to_bytes(), bundled(final, snapshots, self.snapshots).to_bytes())


def backend_of(metadata: Mapping[str, Any]) -> str:
    """Checkpoints from before the fused step name none."""
    return str(metadata.get("backend", "autograd"))


def _loss_curve(checkpoint: Checkpoint) -> list[tuple[int, float]]:
    return [(step, loss) for step, loss in checkpoint.metadata["loss_curve"]]
