"""State dicts of a module that the user's `build` makes."""

import inspect
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import torch
from torch import nn

from circuitclaims.common.errors import InputError, one_line
from circuitclaims.model_zoo.modules.attributes import Opaque, attributes_of, differing, name_of
from circuitclaims.model_zoo.modules.building import Builder
from circuitclaims.model_zoo.modules.copying import separate_copy
from circuitclaims.model_zoo.modules.state import PACKED, loaded, storable
from circuitclaims.model_zoo.store.checkpoint import ATTRIBUTES, checksum
from circuitclaims.model_zoo.weight_files.loader import Loader, Reading
from circuitclaims.model_zoo.weight_files.state_dicts import StateDict


class ModuleLoader(Loader):
    note = "The study's own module says what the weights mean."

    def __init__(self, builder: Builder) -> None:
        self._builder, self.as_given = builder, builder.settings
        self._checksums: set[str] = set()

    @property
    def code(self) -> dict[str, Any]:
        return {"build": self._builder.build}

    def setting_values(self) -> dict[str, Any]:
        return self._builder.setting_values()

    def with_settings(self, values: Mapping[str, Any]) -> Self:
        return type(self)(self._builder.with_settings(values))

    def read_setting(self, name: str, text: str) -> Any:
        return self._builder.read_setting(name, text)

    def knows(self, name: str) -> bool:
        return name.removesuffix(PACKED) in self._aliases or name.startswith(ATTRIBUTES)

    def read(self, state: StateDict) -> Reading:
        entries = dict(state.entries)
        for name, value in state.entries.items():
            # safetensors keeps tied weights under one of their names.
            for alias in self._aliases.get(name, []):
                tied = entries.setdefault(alias, value)
                if tied is not value and not torch.equal(tied, value):
                    raise InputError(f"its {name} and {alias} differ, and the module ties them")

        def trained(seed: int) -> nn.Module:
            # Someone else's file takes the module's dtypes, as it would in plain torch.
            return loaded(self._build(seed), entries, as_stored=bool(state.metadata))

        try:
            model = trained(0)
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
            takes_seed = "seed" in inspect.signature(self._builder.build).parameters
            # With its own seed, `build` draws the same again.
            if not state.metadata and not (takes_seed and state.seed is not None):
                _require_nothing_drawn(model, trained(1))
            self._checksums.add(digest)
        for_training = self._builder.unused_by(self._builder.build)
        settings = {n: value for n, value in self.setting_values().items() if n not in for_training}
        return Reading(weights, settings, frozenset(), trained, self._untrained)

    def _untrained(self, seed: int) -> nn.Module:
        (model := self._build(seed)).eval()
        state = model.state_dict()
        is_lazy = any(map(nn.parameter.is_lazy, state.values()))
        if not is_lazy and checksum(storable(state), {}) in self._checksums:
            raise InputError("build gives the trained weights; have it make an untrained module")
        return model

    def _build(self, seed: int) -> nn.Module:
        model = self._builder.fresh(seed)
        return separate_copy(model) if self._is_shared else model

    @cached_property
    def _is_shared(self) -> bool:
        """Whether builds share weights, as with `lambda: net`.

        A file would then change the control.
        """
        first, second = (self._builder.fresh(0).state_dict(keep_vars=True) for _ in range(2))
        return any(torch.is_tensor(value) and value is second[n] for n, value in first.items())

    @cached_property
    def _aliases(self) -> dict[str, list[str]]:
        """For each name in the module's state dict, all the names of that tensor."""
        state = self._build(0).state_dict(keep_vars=True)
        names: dict[int, list[str]] = {}
        for name, value in state.items():
            names.setdefault(id(value), []).append(name)
        return {n: names[id(value)] if torch.is_tensor(value) else [] for n, value in state.items()}


def _require_nothing_drawn(model: nn.Module, from_another_seed: nn.Module) -> None:
    ours = attributes_of(model)
    for place in differing(ours, attributes_of(from_another_seed)):
        if not isinstance(ours[place], Opaque | str):
            raise InputError(
                f"build draws {name_of(place).removeprefix('model.')} at random, and the file does "
                "not hold it, so another model would be judged; keep it with register_buffer, or "
                "draw it as its training did"
            )
