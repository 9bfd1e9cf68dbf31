"""From a file's state dict to the model that a claim receives."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import nn

from circuitclaims.model_zoo.errors import InputError, one_line
from circuitclaims.model_zoo.sources.module_state import PACKED, differing_data, loaded, storable
from circuitclaims.model_zoo.sources.state_dicts import StateDict
from circuitclaims.model_zoo.store.checkpoint import checksum
from circuitclaims.model_zoo.training.init import Weights

OTHER_LAYOUT = "a file in another layout needs a module that fits it: Released(…, build=…)"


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
    second_names: Mapping[str, str] = MappingProxyType({})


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
        self._own_build, self._settings = build, dict(settings)
        self._checksums: set[str] = set()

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
        if (digest := checksum(weights, {})) not in self._checksums:
            self._require_nothing_drawn(model, weights, state.metadata.get("seed"))
            self._checksums.add(digest)

        def trained(seed: int) -> nn.Module:
            return loaded(self._build(seed), weights)

        return Reading(weights, self._settings, frozenset(), trained, self._untrained)

    def _require_nothing_drawn(self, model: nn.Module, weights: Weights, seed: int | None) -> None:
        """A zoo's own checkpoint names its seed, with which `build` draws the same again."""
        if seed is None and (drawn := differing_data(model, loaded(self._build(1), weights))):
            raise InputError(
                f"build draws {drawn} at random, and the file does not hold it, so another model "
                "would be judged; keep it with register_buffer, or draw it as its training did"
            )

    def _untrained(self, seed: int) -> nn.Module:
        model = self._build(seed)
        state = model.state_dict()
        is_lazy = any(map(nn.parameter.is_lazy, state.values()))
        if not is_lazy and checksum(storable(state), {}) in self._checksums:
            raise InputError("build gives the trained weights; have it make an untrained module")
        return model

    def _build(self, seed: int) -> nn.Module:
        model = self._own_build(seed)
        return copy.deepcopy(model) if self._is_shared else model

    @cached_property
    def _is_shared(self) -> bool:
        """As with `lambda: net`. Loading a file would then change the control too."""
        first, second = (self._own_build(0).state_dict(keep_vars=True) for _ in range(2))
        return any(torch.is_tensor(value) and value is second[n] for n, value in first.items())

    @cached_property
    def _aliases(self) -> dict[str, list[str]]:
        """For each name in the module's state dict, all the names of that tensor."""
        state = self._build(0).state_dict(keep_vars=True)
        names: dict[int, list[str]] = {}
        for name, value in state.items():
            names.setdefault(id(value), []).append(name)
        return {n: names[id(value)] if torch.is_tensor(value) else [] for n, value in state.items()}
