"""The hooks that put other values in the place of some parts' activations."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from circuitclaims.common.grouping import grouped
from circuitclaims.measure.sequences import Sequences
from circuitclaims.measure.sites import Site, require_axes, require_positions

Edits = Mapping[str, Callable[[Tensor], Tensor]]


class Target(NamedTuple):
    site: Site
    mask: Tensor | None
    """Where it is replaced, as booleans [example, position]. None is everywhere."""
    donated: Tensor
    """The hook's whole activation, from which the replacement is taken."""


def replacing(targets: Iterable[Target], inputs: Sequences, rows: Tensor) -> Edits:
    def replace(own: list[Target], activation: Tensor) -> Tensor:
        for alike in grouped(own, lambda target: (id(target.mask), id(target.donated))).values():
            sites, (first, mask, donated) = [target.site for target in alike], alike[0]
            new = _replaced(activation, donated.to(activation).expand_as(activation), sites)
            if mask is not None:
                where = inputs.like(mask)[rows].to(activation.device)
                if any(site.is_piece for site in sites):
                    require_positions(first.hook, activation)
                require_axes(first.hook, activation, where.shape)
                where = where.view(*where.shape, *[1] * (activation.ndim - 2))
                new = torch.where(where, new, activation)
            activation = new
        return activation

    by_hook = grouped(targets, lambda target: target.site.hook)
    return {hook: partial(replace, own) for hook, own in by_hook.items()}


def _replaced(activation: Tensor, donated: Tensor, sites: list[Site]) -> Tensor:
    result = activation.clone()
    for alike in grouped(sites, lambda site: site.head).values():
        own, given = alike[0].within(result), alike[0].within(donated)
        width = own.shape[-1:].numel()
        # Projections that add up to the whole would leave rounding, which a norm can blow up.
        if sum(site.share_of(width) for site in alike) >= width:
            own.copy_(given)
            continue
        for site in alike:
            if site.frame is not None:
                # In the frame's precision, or a trace of what is ablated would be left.
                frame = site.frame.to(own.device)
                change = given.to(frame) - own.to(frame)
                inside = change @ frame.T @ frame
                own.copy_(own + (change - inside if site.is_remainder else inside))
        if neurons := [site.neuron for site in alike if site.neuron is not None]:
            own[..., neurons] = given[..., neurons]
    return result
