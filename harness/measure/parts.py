"""The parts of a model that an experiment names, and where their activations are."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from circuitclaims.common.errors import InputError
from circuitclaims.measure.networks.base import Network


@dataclass(frozen=True)
class _OfLayer:
    layer: int

    def __post_init__(self) -> None:
        # An index often comes from `argmax`, and tensors that are equal have different hashes.
        for name, index in vars(self).items():
            vars(self)[name] = operator.index(index)


@dataclass(frozen=True)
class Head(_OfLayer):
    """An attention head. What is ablated or patched is its `z`, before W_O."""

    head: int

    def __str__(self) -> str:
        return f"{self.layer}.{self.head}"


@dataclass(frozen=True)
class MLP(_OfLayer):
    """A layer's MLP, by its output."""


@dataclass(frozen=True)
class Residual(_OfLayer):
    """The residual stream as it enters a layer. `Residual(n_layers)` is what the logits read."""


Part = Head | MLP | Residual | str
Parts = Part | Iterable[Part] | Mapping[Any, Any]
"""One part, several, or a dict that gives each its positions."""

KINDS = (Residual, Head, MLP)
"""The kinds of part, in the order in which a layer meets them."""


class Site(NamedTuple):
    hook: str
    head: int | None = None
    """The head's place along the activation's third axis."""


def listed(parts: Parts, *, may_be_empty: bool = False) -> list[Part]:
    """One part or several, each once."""
    found = [parts] if isinstance(parts, str) or not isinstance(parts, Iterable) else list(parts)
    for part in found:
        if not isinstance(part, (*KINDS, str)):
            raise InputError(
                f"a part is Head(layer, head), MLP(layer), Residual(layer) or a name, got {part!r}"
            )
    if not found and not may_be_empty:
        raise InputError("no part is named, so nothing would change")
    return list(dict.fromkeys(found))


def site_of(network: Network, part: Part, of_head: str = "z") -> Site:
    if isinstance(part, str):
        return Site(part)
    model = network.as_transformer()
    if part == Residual(model.n_layers):
        return Site(model.final_residual)
    model.require_layer(part.layer)
    block = f"blocks.{part.layer}"
    if isinstance(part, Head):
        if not 0 <= part.head < model.n_heads:
            raise InputError(f"the model has n_heads={model.n_heads}, so no head {part}")
        return Site(f"{block}.attn.hook_{of_head}", part.head)
    if isinstance(part, MLP) and not model.has_mlps:
        raise InputError("the model has no MLPs")
    return Site(f"{block}.hook_mlp_out" if isinstance(part, MLP) else f"{block}.hook_resid_pre")


def heads_and_mlps(network: Network) -> list[Part]:
    model = network.as_transformer()
    layers = range(model.n_layers)
    heads = [Head(layer, head) for layer in layers for head in range(model.n_heads)]
    return [*heads, *(MLP(layer) for layer in layers if model.has_mlps)]
