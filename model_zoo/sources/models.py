"""A source as one run has opened it: all that the engine knows about where models come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.spacing import Spacing
from circuitclaims.model_zoo.store.zoo import Zoo


class NoSnapshots(InputError):
    """Its message completes "The source has no snapshots, since …"."""


@dataclass(frozen=True)
class Facts:
    """What opening a source found out, for the results."""

    key: str
    """Equal for two sources when they make their models in the same way."""
    code: Mapping[str, str]
    """A digest of each piece of code, or of the weights, that shapes the models."""
    settings: Mapping[str, Any]
    meanings: Mapping[str, str] = field(default_factory=dict)
    """Of the settings, for the report."""
    shown: frozenset[str] = frozenset()
    """The settings that were read from the weights."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The files that were found and not judged, each with the reason."""
    note: str = ""
    """It follows the user's own note."""
    warnings: Sequence[str] = ()
    as_given: Mapping[str, Any] = field(default_factory=dict)
    """The user's own objects among the settings, which `settings` has as JSON."""
    libraries: Mapping[str, str] = field(default_factory=dict)
    """The versions of the libraries that its training reaches."""


class Models(ABC):
    """One model for each seed. Only `facts`, `load` and `untrained` have no default."""

    facts: Facts
    labels: Sequence[str] = ()
    """The name of each model, if the source `has_fixed_models`. A seed is then a place in this."""
    replicate: str | None = None
    """What the models turn out to differ in, if loading them shows less than the source says."""

    @abstractmethod
    def load(self, seed: int, zoo: Zoo) -> Any:
        """A model that no earlier caller's edits have touched."""

    @abstractmethod
    def untrained(self, seed: int) -> Any:
        """The control: the same architecture before training."""

    def own_seed(self, seed: int) -> int:
        """The seed of its training, or a number that stands in for one that is not known."""
        return seed

    def knows_seed(self, seed: int) -> bool:
        return True

    def provenance(self, seed: int, zoo: Zoo) -> dict[str, Any]:
        """What is known of a seed's file, such as its `sha256` and `origin`."""
        return {}

    # For models that are trained here.

    def chunks(self, seeds: Sequence[int], snapshots: Spacing | None = None) -> Sequence[Any]:
        """The training that these seeds need, as `Chunk`s."""
        return []

    def snapshots(
        self, seed: int, zoo: Zoo, spacing: Spacing | None = None
    ) -> dict[int, Callable[[], Any]]:
        """By step, in order: a function that loads the model as it was then.

        Without `spacing`, these are all the snapshots that the zoo has of it.
        """
        raise NoSnapshots("it is not trained here")

    def loaded_digest(self) -> str:
        """Of the code and values that training would read now. They may have changed since."""
        return self.facts.key

    # For a model that is too large to load anew for each measurement.

    def lending(self) -> AbstractContextManager[None]:
        """Surrounds all that one claim does with its models, and none of its fixtures' work."""
        return nullcontext()

    def take(self, seed: int, zoo: Zoo) -> Any:
        """As `load`, for a caller who keeps the model while others are loaded."""
        return self.load(seed, zoo)

    def prompts_seen(self) -> frozenset[int]:
        """Hashes of what the model that was last loaded has read."""
        return frozenset()
