"""One part's activations on all the examples, as one tensor."""

from typing import Any

import torch
from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.measure.donors import patching
from circuitclaims.measure.examples import Examples
from circuitclaims.measure.networks.base import Network
from circuitclaims.measure.parts import Neuron, Part, Piece, Subspace
from circuitclaims.measure.positions import Placing, is_one_position
from circuitclaims.measure.sites import require_axes, require_positions, site_of, widths_of


def read(network: Network, examples: Examples, part: Part, at: Any) -> Tensor:
    if not isinstance(part, Part):
        raise InputError(f"activations takes one part, got {part!r:.60}")
    site, inputs = site_of(network, part), examples.inputs
    if isinstance(part, Piece):
        widths_of(network, [part], examples.probe(network))
    if site.hook.endswith("hook_pattern") and (at is not None or inputs.is_ragged):
        raise InputError(f"{site.hook} has two axes of positions; use attention_pattern")
    takes_positions = at is not None or inputs.is_ragged
    indices = Placing(network, inputs).indices(at) if takes_positions else None
    batches, found = examples.batches(network), []
    for rows in batches:
        activation = site.within(patching(network, inputs)(rows, [site.hook])[site.hook]).cpu()
        if indices is not None and (at is not None or activation.ndim > 2):
            require_positions(site.hook, activation)
            require_axes(site.hook, activation, inputs[rows].shape[:2])
            activation = activation[torch.arange(len(rows))[:, None], indices[rows]]
            activation[indices[rows] < 0] = torch.nan
        found.append(_of_piece(part, activation))
    in_order = torch.cat(found)[torch.cat(batches).argsort()]
    return in_order[:, 0] if is_one_position(at) else in_order


def _of_piece(part: Part, activation: Tensor) -> Tensor:
    if isinstance(part, Neuron):
        return activation[..., [part.index]]
    if isinstance(part, Subspace):
        from_frame = torch.linalg.pinv(part.basis @ part.frame.T)
        coordinates: Tensor = activation.double() @ part.frame.T @ from_frame
        return coordinates.to(activation.dtype)
    return activation
