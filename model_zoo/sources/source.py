"""What the harness knows about where models come from."""

import copy
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any, ClassVar, Self

import torch

from circuitclaims.model_zoo.errors import InputError, with_place
from circuitclaims.model_zoo.seeds import first_seeds
from circuitclaims.model_zoo.store.checkpoint import Checkpoint
from circuitclaims.model_zoo.store.zoo import Zoo
from circuitclaims.model_zoo.training.init import Weights
from circuitclaims.model_zoo.training.loop import Trained

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
DIVERGED_LOSS_RATIO = 10

OnProgress = Callable[[float], None]
"""Takes the share of a job that is done."""
Outcomes = dict[int, bytes | str]
"""For each seed, its checkpoint or the reason that it has none."""


@dataclass(frozen=True)
class Hardware:
    """How to train. It changes the rounding, as another CPU would, and is no part of a key."""

    device: str = "cpu"
    compiled: bool = False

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


class ModelSource(ABC):
    """A named family of models, one for each seed."""

    kind: ClassVar[str]
    replicate: ClassVar[str] = "seed"
    """What differs from one measurement to the next, in the report's words."""
    has_one_model: ClassVar[bool] = False
    """If so, a measurement that takes no seed has nothing to vary."""
    afterwards: tuple[str, str] | None = None
    """For a variant that was found afterwards: its label, and the name of the source as stated."""

    def __init__(
        self, name: str, seeds: int, baseline_seeds: int, stated: Iterable[str], note: str
    ) -> None:
        if not re.fullmatch(NAME_PATTERN, name):
            raise InputError(f"a model's name takes letters, digits, - and _, got {name!r}")
        for label, number in (("seeds", seeds), ("baseline_seeds", baseline_seeds)):
            if not isinstance(number, int) or number < 1:
                raise InputError(f"{name}: {label} must be a count of 1 or more, got {number!r}")
        self.name = name
        self.note = note
        self._counts = {False: seeds, True: baseline_seeds}
        self.stated = frozenset(stated)
        if unknown := self.stated - set(self.setting_values()):
            raise InputError(f"{name}: stated names {min(unknown)!r}, which is not a setting")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def variant(
        self,
        name: str,
        *,
        seeds: int | None = None,
        baseline_seeds: int | None = None,
        note: str | None = None,
        afterwards: str | None = None,
        **settings: Any,
    ) -> Self:
        """The same source under other settings: `MAX2.variant("wide", d_model=64)`.

        A task's fields are settings too. The report shows those given here as assumed, and the
        note, by default, says what differs.

        `afterwards` labels settings that were chosen with results in view, as in "with LayerNorm".
        The report sets their figures beside this source's, and leaves them out of its counts.
        """
        before = self.setting_values()
        if unknown := settings.keys() - before.keys():
            known = ", ".join(before) or "none"
            raise InputError(f"{name}: unknown setting {min(unknown)!r}; the settings are {known}")
        if not isinstance(afterwards, str | None):
            raise InputError(f'{name}: afterwards takes a label, such as "with LayerNorm"')
        try:
            changed = self._with_settings(settings)
        except ValueError as error:
            raise InputError(f"{name}: {error}") from error
        after = changed.setting_values()
        kept = [key for key in self.stated if key not in settings and after[key] == before[key]]
        changed.afterwards = (afterwards, self.name) if afterwards else None
        differing = ", ".join(f"{key}={after[key]}" for key in settings) or "the same settings"
        ModelSource.__init__(
            changed,
            name,
            self._counts[False] if seeds is None else seeds,
            self._counts[True] if baseline_seeds is None else baseline_seeds,
            kept,
            f"As {self.name}, with {differing}." if note is None else note,
        )
        return changed

    def refresh(self) -> None:  # noqa: B027
        """Look at the user's code again, since a notebook can redefine it at any time."""

    def choose_seeds(self, requested: Sequence[int] | None, recording: bool = False) -> list[int]:
        return list(requested or first_seeds(self._counts[recording]))

    def label(self, seed: int) -> str:
        return str(seed)

    @abstractmethod
    def setting_values(self) -> dict[str, Any]:
        """Every setting, as JSON values."""

    def overridden(self, changes: Mapping[str, str]) -> Self:
        """A copy with some settings replaced by values as typed on a command line."""
        return self._with_settings({key: self._read_setting(key, changes[key]) for key in changes})

    @property
    @abstractmethod
    def code_digests(self) -> dict[str, str]:
        """A digest of each piece of code that shapes the models."""

    @property
    @abstractmethod
    def key(self) -> str:
        """Equal for two sources when they make their models in the same way."""

    @abstractmethod
    def load(self, seed: int, zoo: Zoo) -> Any:
        """A model that no earlier caller's edits have touched."""

    @abstractmethod
    def untrained(self, seed: int) -> Any:
        """The control: the same architecture before training."""

    def chunks(self, seeds: Sequence[int]) -> list["Chunk"]:
        """The training that these seeds need."""
        return []

    def from_state_dict(self, tensors: Weights, metadata: Mapping[str, Any]) -> Any:
        """The model with someone else's weights. Only the zoo's own files have `metadata`."""
        raise InputError(f"files can stand in only for a Recipe, and {self!r} is not one")

    def model_settings(self) -> dict[str, Any]:
        """The settings that still apply to a model that was trained elsewhere."""
        return self.setting_values()

    def require_distinct(self, seeds: Sequence[int], zoo: Zoo) -> None:  # noqa: B027
        """Raise if one model would be counted as several, where a source lets that happen."""

    def provenance(self, seed: int, zoo: Zoo) -> dict[str, str]:
        """The `sha256` and `origin` of a seed's file, when it has one."""
        return {}

    def _read_setting(self, name: str, text: str) -> Any:
        return text

    def _with_settings(self, values: Mapping[str, Any]) -> Self:
        """A copy. Each kind of source then puts the values where it keeps them."""
        changed = copy.copy(self)
        changed._forget_key()
        return changed

    def _forget_key(self) -> None:
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(self, name)


class TrainableSource(ModelSource):
    """A source whose models the zoo trains and stores."""

    may_hold_infinity: ClassVar[bool] = False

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
        self, seeds: Sequence[int], hardware: Hardware, on_progress: OnProgress
    ) -> list[Trained]: ...

    def refresh(self) -> None:
        self._forget_key()

    @property
    def folder(self) -> str:
        return f"{self.name}-{self.key}"

    def entry(self, seed: int) -> str:
        return f"{self.folder}/seed-{seed}.safetensors"

    def chunks(self, seeds: Sequence[int]) -> list["Chunk"]:
        # The cut ignores what the zoo holds, so that all workers agree on it.
        size = math.ceil(len(seeds) / math.ceil(len(seeds) / self.chunk_size))
        return [Chunk(self, seeds[i : i + size]) for i in range(0, len(seeds), size)]

    def train(
        self, seeds: Sequence[int], hardware: Hardware, on_progress: OnProgress = lambda share: None
    ) -> dict[int, Checkpoint | str]:
        """A checkpoint for each seed, or the reason that it has none."""
        common = {
            "kind": self.kind,
            "recipe": self.name,
            "settings": self.setting_values(),
            "device": hardware.device,
            "compiled": hardware.compiled,
            "versions": {name: version(name) for name in ("circuitclaims", "numpy", "torch")},
        }
        outcomes: dict[int, Checkpoint | str] = {}
        for seed, trained in zip(seeds, self._train(seeds, hardware, on_progress), strict=True):
            if sign := self._sign_of_divergence(trained):
                outcomes[seed] = f"{self.name} seed {seed} diverged: {sign}"
            else:
                own = {"key": self.key, "seed": seed, "loss_curve": trained.loss_curve}
                described = self._describe_model(trained.weights)
                outcomes[seed] = Checkpoint(trained.weights, common | own | described)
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

    def __str__(self) -> str:
        if len(self.seeds) == 1:
            return f"{self.source.name}, seed {self.seeds[0]}"
        return f"{self.source.name}, {len(self.seeds)} seeds up to {self.seeds[-1]}"

    @property
    def entries(self) -> list[str]:
        return list(map(self.source.entry, self.seeds))

    @property
    def cost(self) -> float:
        return self.source.cost * len(self.seeds)

    def train(self, hardware: Hardware, on_progress: OnProgress = lambda share: None) -> Outcomes:
        try:
            trained = self.source.train(self.seeds, hardware, on_progress)
            return {s: o if isinstance(o, str) else o.to_bytes() for s, o in trained.items()}
        except Exception as error:  # A task or a training function is the user's code.
            reason = f"training {self.source.name} failed: {with_place(error)}"
            return dict.fromkeys(self.seeds, reason)
