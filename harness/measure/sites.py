"""Where in a model a part's activation is, and whether it can be read and replaced there."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.measure.networks.base import Network
from circuitclaims.measure.parts import (
    MLP,
    Edge,
    Head,
    Neuron,
    Part,
    Remainder,
    Residual,
    Subspace,
    in_words,
    owner,
)


@dataclass(frozen=True, eq=False)
class Site:
    hook: str
    head: int | None = None
    """The head's place along the activation's third axis."""
    neuron: int | None = None
    """The neuron's place along its last axis."""
    frame: Tensor | None = None
    """Orthonormal rows that span a subspace of its last axis."""
    is_remainder: bool = False
    """Whether the site is all that lies outside the frame."""

    @property
    def is_piece(self) -> bool:
        return self.neuron is not None or self.frame is not None

    def share_of(self, width: int) -> int:
        """How many of an activation's dimensions the site holds."""
        if self.frame is None:
            return width if self.neuron is None else 1
        return width - len(self.frame) if self.is_remainder else len(self.frame)

    def within(self, activation: Tensor) -> Tensor:
        """A view of this site's head, or else all of the hook's activation."""
        if self.head is None:
            return activation
        require_heads(self.hook, activation)
        return activation[:, :, self.head]


def site_of(network: Network, part: Part, of_head: str = "z") -> Site:
    if isinstance(part, str):
        return Site(part)
    if isinstance(part, Edge):
        raise InputError(
            f"{part} is an edge. Edges go to keep, ablate and patch, with no other kind of part"
        )
    if isinstance(part, Subspace):
        return replace(site_of(network, part.part), frame=part.frame)
    if isinstance(part, Remainder):
        frame = torch.cat([subspace.frame for subspace in part.subspaces])
        return replace(site_of(network, part.part), frame=frame, is_remainder=True)
    if isinstance(part, Neuron):
        output = site_of(network, owner(part)).hook
        hook = output if isinstance(part.layer, str) else f"blocks.{part.layer}.mlp.hook_post"
        return Site(hook, neuron=part.index)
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


def widths_of(network: Network, parts: Iterable[Part], inputs: Tensor) -> dict[Part, int]:
    """How many units each part's activation has. Raises if a neuron or a basis does not fit it."""
    sites = {part: site_of(network, part) for part in parts}
    hooks = list(dict.fromkeys(site.hook for site in sites.values()))
    seen = network.activations_by_name(inputs, hooks)
    widths = {}
    for part, site in sites.items():
        activation, whole = site.within(seen[site.hook]), in_words(owner(part))
        if activation.ndim not in (2, 3) or (activation.ndim == 3 and network.has_channels()):
            raise InputError(
                f"{whole} gives shape {tuple(activation.shape)}, and its units may not be the last "
                "axis. Neurons and subspaces need [example, width] or [example, position, width]"
            )
        width = widths[part] = activation.shape[-1]
        if site.neuron is not None and site.neuron >= width:
            raise InputError(f"{whole} has {width} neurons, so none with the index {site.neuron}")
        if site.frame is not None and site.frame.shape[1] != width:
            raise InputError(
                f"{whole} has a width of {width}, so a basis must be [k, {width}]; "
                f"its rows have {site.frame.shape[1]} numbers"
            )
    return widths


def require_heads(hook: str, activation: Tensor) -> None:
    if activation.ndim != 4:
        raise InputError(f"TransformerLens does not split {hook} into heads for this model")


def require_axes(hook: str, activation: Tensor, sizes: torch.Size) -> None:
    if activation.shape[: len(sizes)] != sizes:
        axes = " and ".join(map("the {} {}".format, sizes, ("examples", "positions of the input")))
        raise InputError(
            f"the activation {hook!r} has shape {tuple(activation.shape)}, "
            f"and must start with {axes}"
        )


def require_positions(hook: str, activation: Tensor) -> None:
    if activation.ndim < 3:
        raise InputError(
            f"{hook} gives [example, width], which has no positions, so at= does not apply"
        )
