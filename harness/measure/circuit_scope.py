"""All that a circuit is cut out of: what `among=` names, divided as finely as the circuit is."""

from dataclasses import dataclass
from itertools import combinations
from typing import Self

from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.common.grouping import grouped
from circuitclaims.measure.interventions import are_orthogonal, overlap_error
from circuitclaims.measure.parts import (
    MLP,
    Head,
    Neuron,
    Part,
    Parts,
    Piece,
    Remainder,
    Subspace,
    owner,
)
from circuitclaims.measure.positions import Placed, Placing
from circuitclaims.measure.sites import heads_and_mlps, site_of, widths_of


@dataclass(frozen=True)
class Scope:
    parts: Placed
    """All that may be ablated."""
    widths: dict[Part, int]
    """The width of each part that has neurons or subspaces in the circuit or the scope."""

    @classmethod
    def of(cls, among: Parts, circuit: Placed, placing: Placing, probe: Tensor) -> Self:
        """What `among` names. The circuit may have other heads and MLPs, which are left alone."""
        network = placing.network
        pieces = [part for part in circuit if isinstance(part, Piece)]
        owners = dict.fromkeys(map(owner, circuit))
        if isinstance(among, str):
            if among not in ("all", "heads"):
                raise InputError(f"among takes 'all', 'heads' or a list of parts, got {among!r}")
            is_in_a_stream = not any(isinstance(part, Head | MLP) for part in owners)
            if among == "all" and is_in_a_stream and len(pieces) == len(circuit) > 0:
                among = list(owners)
            else:
                kinds = Head if among == "heads" else (Head, MLP)
                among = [part for part in heads_and_mlps(network) if isinstance(part, kinds)]
        parts = placing.placed(among)
        for part in parts:
            site_of(network, part)
        for part in owners.keys() - set(map(owner, parts)):
            if not isinstance(part, Head | MLP) or part not in heads_and_mlps(network):
                raise InputError(
                    "a circuit is made of the model's heads and MLPs, or of the parts in among=, "
                    f"and has {part!r}"
                )
        pieces += [part for part in parts if isinstance(part, Piece)]
        widths = {owner(p): width for p, width in widths_of(network, pieces, probe).items()}
        undivided = [part for part in parts if part not in owners]
        _require_distinct([*circuit, *(part for part in undivided if part not in circuit)])
        return cls(parts, widths)

    def divided_by(self, circuit: Placed) -> Placed:
        """The scope, with pieces in the place of each part of which the circuit has some."""
        pieces = grouped((part for part in circuit if isinstance(part, Piece)), owner)
        return {
            piece: mask
            for part, mask in self.parts.items()
            for piece in (self._pieces(part, pieces[part]) if part in pieces else [part])
        }

    def _pieces(self, part: Part, named: list[Piece]) -> list[Part]:
        first = named[0]
        if isinstance(first, Neuron):
            return [Neuron(first.layer, index) for index in range(self.widths[part])]
        subspaces = tuple(piece for piece in named if isinstance(piece, Subspace))
        if sum(len(subspace.frame) for subspace in subspaces) == self.widths[part]:
            return [*subspaces]
        return [*subspaces, Remainder(first.part, subspaces)]


def _require_distinct(parts: list[Part]) -> None:
    """Raise if one part would be kept while another that overlaps it is ablated."""
    for alike in grouped(parts, owner).values():
        if all(isinstance(part, Neuron) for part in alike):
            continue
        for first, second in combinations(alike, 2):
            if isinstance(first, Subspace) and isinstance(second, Subspace):
                if not are_orthogonal(first.frame, second.frame):
                    raise overlap_error(first, second)
            elif type(first) is not type(second):
                raise overlap_error(first, second)
