"""A source whose models the zoo trains, and how its code is read for a cache key."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple, Self

from circuitclaims.common.errors import InputError
from circuitclaims.common.installed import release_of
from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.hardware import Hardware
from circuitclaims.model_zoo.keys import digests
from circuitclaims.model_zoo.keys.code import digest
from circuitclaims.model_zoo.keys.fingerprint import Unkeyable
from circuitclaims.model_zoo.keys.ownership import folder_of, library_versions
from circuitclaims.model_zoo.keys.reach import Reach
from circuitclaims.model_zoo.randomness import Generator
from circuitclaims.model_zoo.reads import declared
from circuitclaims.model_zoo.reads.recording import Memory
from circuitclaims.model_zoo.reads.watching import watching
from circuitclaims.model_zoo.sources.chunk import Chunk, Finished, OnProgress
from circuitclaims.model_zoo.sources.opened import Facts
from circuitclaims.model_zoo.sources.source import SourceOfRuns
from circuitclaims.model_zoo.sources.trained import OpenedTrainable
from circuitclaims.model_zoo.weight_files.finding import Download, no_download

# Part of every key, since a checkpoint that lacks a record of its reads cannot be trusted.
KEY_METHOD = "with reads"


class Workload(NamedTuple):
    chunk_size: int = 1
    """How many seeds to train at once."""
    cost: float = 3e8
    """Roughly how many numbers one seed's training computes. By default, a few seconds' worth."""
    scale: str = ""
    """A name for the cost's scale. Only costs on one scale tell how long training will take."""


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
        """A digest of `value`, in which the package of `beside` counts as the user's own code."""
        describer = digests.describer_for(beside, self.reach, has_inputs=self.has_inputs)
        described = digests.code_digest(value, describer)
        self.generators += describer.generators
        self.caches += describer.caches
        self.imported |= describer.imported
        return described


class TrainableSource(SourceOfRuns):
    """The base of `Recipe` and `CustomRecipe`. A subclass trains, and the zoo stores the result."""

    has_backends = may_hold_infinity = False
    inputs: Sequence[str] = ()
    libraries: Sequence[str] = ()
    """The libraries that our own part of its training uses, besides torch."""
    why_no_history: str | None = None

    def open(self, download: Download = no_download) -> OpenedTrainable:
        keying = Keying(bool(self.inputs))
        try:
            with watching(keying.reach.modules) as watch:
                self._read_code(keying)
        except Unkeyable as error:
            raise InputError(f"cannot tell when {self.name} needs retraining: {error}") from error
        if self.inputs:
            keying.code["inputs"] = declared.inputs_digest(self.inputs)
        bases = {name: need.source.open(download) for name, need in self.needs.items()}
        for name, base in bases.items():
            made_by = base.facts.code, base.facts.key, base.facts.settings, self.needs[name].seed
            keying.code[f"model named {name}"] = digests.METHOD + digest(made_by)
        keying.read_early = watch.by_function
        versions = library_versions({"torch", *self.libraries, *keying.reach.packages})
        facts = Facts(
            digest([keying.code, keying.settings, KEY_METHOD]),
            keying.code,
            self.setting_values(),
            libraries={name: release_of(version) for name, version in versions.items()},
            **self._about(),
        )
        study = folder_of(digests.home_of(self._own_code))
        return OpenedTrainable(self, keying, facts, study, bases)

    def digest(self) -> str:
        return Keying(bool(self.inputs)).digest(self.ingredients(), self._own_code)

    @property
    @abstractmethod
    def _own_code(self) -> Any:
        """A class or function of the user's, whose package counts as their own code."""

    @abstractmethod
    def _read_code(self, keying: Keying) -> None:
        """Fill in the digests of its `code` and its `settings`."""

    def _about(self) -> dict[str, Any]:
        """Further fields for its `Facts`."""
        return {}

    @abstractmethod
    def train(
        self, chunk: Chunk, hardware: Hardware, on_progress: OnProgress
    ) -> list[Finished]: ...

    @abstractmethod
    def untrained(self, seed: int) -> Any: ...

    @abstractmethod
    def model_at(self, seed: int, weights: Weights, loss_curve: list[tuple[int, float]]) -> Any:
        """The model that a claim receives, with these weights. It may keep them without a copy."""

    def supplied_by(self, base: Callable[[str, int], Any]) -> Self:
        """A copy whose functions get what it `needs` from `base(name, seed)`."""
        return self

    def describe_model(self, weights: Weights) -> dict[str, Any]:
        """The fields by which a checkpoint opens without its source."""
        return {}

    def workload(self) -> Workload:
        return Workload(scale=str((self.name, self.overrides)))

    def require_room_for(self, snapshots: int) -> None:
        """Raise if a seed's snapshots would be too large."""
