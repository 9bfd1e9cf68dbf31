"""Which senders each receiver treats differently, once the edges are known to fit the model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.common.grouping import grouped
from circuitclaims.measure.networks.base import Transformer
from circuitclaims.measure.parts import ALL_INPUTS, MLP, Edge, Head, Node, Residual, depth
from circuitclaims.measure.sites import site_of

PlacedEdges = Mapping[Edge, Tensor | None]
Heard = frozenset[tuple[int, Tensor | None]]
"""The senders of one input's edges, by their places, each with the positions where it applies."""


class Mixing(NamedTuple):
    """The inputs that one hook holds: one for each head, or an MLP's or the logits' only one."""

    heads: list[list[int]]
    """The heads that hear the same senders, for each row of the weights."""
    weights: dict[Tensor | None, Tensor]
    """For each set of positions, a table [row, sender] with 1 for an edge."""


@dataclass(frozen=True)
class Wiring:
    are_kept: bool
    """Whether the edges are all that is kept, and not what is ablated."""
    is_parallel: bool
    """Whether an MLP reads the stream before its own layer's heads have written to it."""
    senders: dict[Node, int]
    """Each sender's place, in the order in which a pass meets them."""
    mixings: dict[tuple[Node, str], Mixing]
    """By receiver and input. Head 0 stands for all the heads of its layer."""

    @classmethod
    def of(
        cls, model: Transformer, edges: PlacedEdges, *, are_kept: bool, is_parallel: bool
    ) -> "Wiring":
        edges = _existing(model, edges, is_parallel)
        in_order = sorted(dict.fromkeys(edge.sender for edge in edges), key=depth)
        senders = {sender: place for place, sender in enumerate(in_order)}
        heard: dict[tuple[Node, str], Heard] = dict.fromkeys(
            _inputs_that_matter(model, edges, are_kept), frozenset()
        )
        for into, own in grouped(edges, lambda edge: (edge.receiver, edge.through)).items():
            require_counted_once(own)
            if into in heard:
                heard[into] = frozenset((senders[edge.sender], edges[edge]) for edge in own)
        by_hook = grouped(heard, lambda into: (_first_of_its_hook(into[0]), into[1]))
        mixings = {
            hook: _mixing({getattr(into[0], "head", 0): heard[into] for into in inputs})
            for hook, inputs in by_hook.items()
        }
        return cls(are_kept, is_parallel, senders, mixings)


def _existing(model: Transformer, edges: PlacedEdges, is_parallel: bool) -> PlacedEdges:
    """The edges that this model has. `edges()` cannot know that its layers are parallel."""
    for node in {node for edge in edges for node in (edge.sender, edge.receiver)}:
        site_of(model, node)
    for edge in edges:
        if isinstance(edge.receiver, Residual) and edge.receiver.layer != model.n_layers:
            raise InputError(
                f"the edge {edge} ends in the middle of the stream. A receiver is a Head, an MLP, "
                f"or the logits, which are Residual({model.n_layers}) in this model"
            )
    if not is_parallel:
        return edges
    existing = {
        edge: mask
        for edge, mask in edges.items()
        if not (isinstance(edge.sender, Head) and edge.receiver == MLP(edge.sender.layer))
    }
    if edges and not existing:
        raise InputError(
            f"this model has no edge {next(iter(edges))}, since it runs them in parallel"
        )
    return existing


def require_counted_once(into_one_input: list[Edge]) -> None:
    first = min(into_one_input, key=lambda edge: depth(edge.sender))
    for edge in into_one_input:
        if isinstance(edge.sender, Residual) and edge.sender != first.sender:
            raise InputError(
                f"the edge {edge} carries the whole stream, which already holds {first}; "
                "name only one of them"
            )


def _inputs_that_matter(
    model: Transformer, edges: PlacedEdges, are_kept: bool
) -> Iterator[tuple[Node, str]]:
    if are_kept:
        # Nothing reads a part that has no kept edge out of it, so it may read what it likes.
        yield Residual(model.n_layers), ALL_INPUTS
        for sender in dict.fromkeys(edge.sender for edge in edges):
            if isinstance(sender, Head):
                yield from ((sender, letter) for letter in ALL_INPUTS)
            elif isinstance(sender, MLP):
                yield sender, ALL_INPUTS
        return
    for receiver, through in {(_first_of_its_hook(e.receiver), e.through) for e in edges}:
        if isinstance(receiver, Head):
            # All of the layer's, since some may share their keys and values with this one.
            yield from ((Head(receiver.layer, head), through) for head in range(model.n_heads))
        else:
            yield receiver, through


def _first_of_its_hook(receiver: Node) -> Node:
    return Head(receiver.layer, 0) if isinstance(receiver, Head) else receiver


def _mixing(by_head: dict[int, Heard]) -> Mixing:
    alike = grouped(by_head, by_head.__getitem__)
    width = 1 + max((place for heard in alike for place, _ in heard), default=-1)
    cells: dict[Tensor | None, list[tuple[int, int]]] = defaultdict(list)
    for row, heard in enumerate(alike):
        for place, mask in heard:
            cells[mask].append((row, place))
    weights = {mask: torch.zeros(len(alike), width) for mask in cells}
    for mask, own in cells.items():
        weights[mask][torch.tensor(own).unbind(1)] = 1
    return Mixing(list(alike.values()), weights)
