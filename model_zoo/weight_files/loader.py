"""What turns a file's state dict into the model that a claim receives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.weight_files.state_dicts import StateDict

OTHER_LAYOUT = "a file in another layout needs a module that fits it: Released(…, build=…)"


class Reading(NamedTuple):
    """How one file was understood."""

    weights: Weights
    """The model's weights, which are the same however the file was saved."""
    settings: dict[str, Any]
    shown: frozenset[str]
    """The settings that the file itself shows."""
    trained: Callable[[int], Any]
    untrained: Callable[[int], Any]
    """Makes the control from a seed, with none of the file's tensors.

    `trained` takes a seed too.
    """
    second_names: Mapping[str, str] = MappingProxyType({})


class Loader(ABC):
    note = ""
    """What the loader takes for granted, for the report."""
    as_given: Mapping[str, Any] = MappingProxyType({})
    """The user's own objects among the settings."""

    @abstractmethod
    def knows(self, name: str) -> bool:
        """Whether the model may have a tensor of this name."""

    @abstractmethod
    def read(self, state: StateDict) -> Reading:
        """Understand a file's state dict, or raise unless the whole of it fits."""

    @property
    @abstractmethod
    def code(self) -> dict[str, Any]:
        """The user's code that gives the weights their meaning, by its name in the results."""

    @abstractmethod
    def setting_values(self) -> dict[str, Any]:
        """The settings before any file is read. One that the files will decide is None."""

    @abstractmethod
    def with_settings(self, values: Mapping[str, Any]) -> Self: ...

    @abstractmethod
    def read_setting(self, name: str, text: str) -> Any: ...

    def require_fair_reading(self, reading: Reading) -> None:
        """Raise if a setting that was only assumed seems to be wrong."""
        return

    def splits_by_seed(self) -> bool:
        """Whether the examples that claims get by default depend on a model's seed."""
        return False

    def meanings(self) -> dict[str, str]:
        return {}
