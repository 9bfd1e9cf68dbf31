"""Circuits like a given one, drawn at random, against which it is tested."""

import math
import random
from collections.abc import Sequence
from itertools import chain, combinations, product

import torch

from circuitclaims.common.grouping import grouped
from circuitclaims.measure.circuit_scope import Scope
from circuitclaims.measure.parts import (
    MLP,
    Head,
    Neuron,
    Part,
    Remainder,
    Residual,
    Subspace,
    owner,
)
from circuitclaims.measure.positions import Placed

Circuit = frozenset[Part]

DRAWN_FIRST = (Head, MLP, Residual, str)


def random_circuits(circuit: Placed, scope: Scope, most: int) -> list[Placed]:
    """Other circuits with as many parts of each kind, at this one's positions.

    A subspace gives way to a random one of its dimension, unless `among=` lists the choices.
    """
    free = [
        part
        for part in circuit
        if isinstance(part, Subspace)
        and part not in scope.parts
        and len(part.frame) < scope.widths[part.part]
    ]
    own = frozenset(circuit).difference(free)
    choices = [p for p in scope.divided_by(circuit) if p not in free and type(p) is not Remainder]
    if free:
        draws = _draws(own, choices)
        drawn = [_one_like(draws) for _ in range(most)]
    else:
        drawn = others_like(own, choices, most)
    in_order = list(chain(*_pools(choices)))
    masks = [circuit[part] for part in in_order if part in own]
    # The earliest part of a kind stands in for the circuit's earliest.
    return [
        dict(zip((part for part in in_order if part in others), masks, strict=True))
        | {turned: circuit[part] for part, turned in _turned(free).items()}
        for others in drawn
    ]


def others_like(circuit: Circuit, everything: Sequence[Part], most: int) -> list[Circuit]:
    """Other sets with as many parts of each kind: all of them, if there are `most` or fewer."""
    draws = _draws(circuit, everything)
    if math.prod(math.comb(len(pool), count) for pool, count in draws) <= most + 1:
        choices = product(*(combinations(pool, count) for pool, count in draws))
        return [other for choice in choices if (other := frozenset(chain(*choice))) != circuit]
    found = {circuit: None}
    while len(found) <= most:
        found[_one_like(draws)] = None
    return list(found)[1:]


def _draws(circuit: Circuit, everything: Sequence[Part]) -> list[tuple[list[Part], int]]:
    return [(pool, len(circuit.intersection(pool))) for pool in _pools(everything)]


def _one_like(draws: list[tuple[list[Part], int]]) -> Circuit:
    return frozenset(chain(*(random.sample(pool, count) for pool, count in draws)))


def _pools(parts: Sequence[Part]) -> list[list[Part]]:
    """The parts that may stand in for each other."""
    empty: dict[object, list[Part]] = {kind: [] for kind in DRAWN_FIRST}
    return list((empty | grouped(parts, _kind)).values())


def _kind(part: Part) -> object:
    if isinstance(part, Subspace):
        return part.part, len(part.frame)
    return owner(part) if isinstance(part, Neuron) else type(part)


def _turned(subspaces: list[Subspace]) -> dict[Part, Subspace]:
    """For each subspace a random one of its dimension. Those of one part stay orthogonal."""
    turned: dict[Part, Subspace] = {}
    for part, own in grouped(subspaces, lambda subspace: subspace.part).items():
        sizes = [len(subspace.frame) for subspace in own]
        columns = torch.randn(own[0].frame.shape[1], sum(sizes), dtype=torch.float64)
        bases = torch.linalg.qr(columns).Q.T.split(sizes)
        turned |= {old: Subspace(part, basis) for old, basis in zip(own, bases, strict=True)}
    return turned
