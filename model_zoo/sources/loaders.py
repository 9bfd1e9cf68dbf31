"""From a file's state dict to the model that a claim receives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import nn

from circuitclaims.model_zoo.errors import InputError, one_line
from circuitclaims.model_zoo.sources.module_state import PACKED, loaded, storable
from circuitclaims.model_zoo.sources.state_dicts import StateDict
from circuitclaims.model_zoo.training.init import Weights


class Reading(NamedTuple):
    """How one file was understood."""

    weights: Weights
    """The same however the file was saved."""
    settings: dict[str, Any]
    shown: frozenset[str]
    """The settings that the file itself shows."""
    trained: Callable[[int], Any]
    untrained: Callable[[int], Any]
    """Both take a seed. The second holds none of the file's tensors."""


class Loader(ABC):
    note = ""
    """For the report: what it takes for granted."""

    @abstractmethod
    def knows(self, name: str) -> bool:
        """Whether the model may have a tensor of this name."""

    @abstractmethod
    def read(self, state: StateDict) -> Reading:
        """Raises unless the whole state dict fits."""


class ModuleLoader(Loader):
    note = "The study's own module says what the weights mean."

    def __init__(self, build: Callable[[int], nn.Module], settings: Mapping[str, Any]) -> None:
        self._build, self._settings = build, dict(settings)

    def knows(self, name: str) -> bool:
        return name.removesuffix(PACKED) in self._aliases

    def read(self, state: StateDict) -> Reading:
        entries = dict(state.entries)
        for name, value in state.entries.items():
            # safetensors keeps tied weights under one of their names.
            for alias in self._aliases.get(name, []):
                tied = entries.setdefault(alias, value)
                if tied is not value and not torch.equal(tied, value):
                    raise InputError(f"its {name} and {alias} differ, and the module ties them")
        try:
            model = loaded(self._build(0), entries)
        except RuntimeError as error:
            raise InputError(f"it does not fit the module: {one_line(error):.600}") from error
        for name, parameter in model.named_parameters():
            # `load_state_dict` takes quantised integers for the weights themselves.
            saved = entries.get(name, parameter)
            if parameter.is_floating_point() and not saved.is_floating_point():
                raise InputError(f"{name} holds {saved.dtype}, not floating-point numbers")
        weights = storable(model.state_dict())
        if broken := [name for name, weight in weights.items() if weight.isnan().any()]:
            raise InputError(f"{broken[0]} holds NaN")

        def trained(seed: int) -> nn.Module:
            return loaded(self._build(seed), weights)

        return Reading(weights, self._settings, frozenset(), trained, self._build)

    @cached_property
    def _aliases(self) -> dict[str, list[str]]:
        """For each name in the module's state dict, all the names of that tensor."""
        state = self._build(0).state_dict(keep_vars=True)
        names: dict[int, list[str]] = {}
        for name, value in state.items():
            names.setdefault(id(value), []).append(name)
        return {n: names[id(value)] if torch.is_tensor(value) else [] for n, value in state.items()}
