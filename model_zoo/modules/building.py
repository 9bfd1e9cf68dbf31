"""A user's `build` function, with the settings that it and their `train` may name."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic_core import to_jsonable_python
from torch import nn

from circuitclaims.common.errors import InputError
from circuitclaims.common.values import read_value, readable_name
from circuitclaims.model_zoo.randomness import seeded


@dataclass(frozen=True)
class Builder:
    build: Callable[..., nn.Module]
    settings: Mapping[str, Any]
    bases: Mapping[str, Callable[[int], Any]] = field(default_factory=dict)
    """For each model that the recipe needs, a function that loads it for a seed."""

    def __call__(self, seed: int, device: str) -> nn.Module:
        model = self.build(**self.arguments(self.build, seed, device))
        if not isinstance(model, nn.Module):
            raise InputError(f"build must return a torch.nn.Module, got {type(model).__name__}")
        return model

    def fresh(self, seed: int, device: str = "cpu") -> nn.Module:
        """The module with which this seed's training began."""
        with seeded(seed):
            return self(seed, device)

    def untrained(self, seed: int) -> nn.Module:
        # Not chained, since a module's own `train` may return nothing.
        (model := self.fresh(seed)).eval()
        return model

    def arguments(self, function: Callable[..., Any], seed: int, device: str) -> dict[str, Any]:
        offered = copy.deepcopy(dict(self.settings)) | {"seed": seed, "device": device}
        named = inspect.signature(function).parameters
        bases = {name: load(seed) for name, load in self.bases.items() if name in named}
        return {name: offered[name] for name in named if name in offered} | bases

    def unused_by(self, *functions: Callable[..., Any]) -> set[str]:
        """The settings that would reach none of these."""
        taken = {name for function in functions for name in inspect.signature(function).parameters}
        return self.settings.keys() - (taken - {"seed", "device"})

    def setting_values(self) -> dict[str, Any]:
        return dict(to_jsonable_python(dict(self.settings), fallback=readable_name))

    def with_settings(self, values: Mapping[str, Any]) -> Self:
        return type(self)(self.build, {**self.settings, **values})

    def read_setting(self, name: str, text: str) -> Any:
        return read_value(name, _kind_of(self.settings[name]), text)


def _kind_of(default: Any) -> Any:
    if isinstance(default, bool | str):
        return type(default)
    # `weight_decay=0` must still accept 0.1, and `steps=100` must stay an int.
    if isinstance(default, int) or default is None:
        return int | float | None
    if isinstance(default, float):
        return float | None
    raise InputError(f"only numbers, booleans and strings can be overridden, not {default!r}")
