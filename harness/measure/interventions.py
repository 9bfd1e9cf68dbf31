"""Scoring the examples with some activations replaced."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.common.grouping import grouped
from circuitclaims.measure.donors import Donor, zeros
from circuitclaims.measure.examples import Examples, Scores, in_order
from circuitclaims.measure.networks.base import Network
from circuitclaims.measure.parts import Neuron, Part, Piece, in_words, owner
from circuitclaims.measure.positions import Placed
from circuitclaims.measure.replacing import Edits, Target, replacing
from circuitclaims.measure.sites import Site, require_axes, site_of, widths_of

Reach = Callable[[Network, Examples, Tensor], Callable[[Edits], Scores]]
"""How edits take effect: for some rows, a function from the edits to the answers' scores."""
Donors = Donor | Mapping[Part, Donor]
"""One donor for all parts, or each part's own."""

LARGEST_COSINE = 1e-3
"""Directions count as orthogonal up to this, which allows for a basis in half precision."""


def directly(network: Network, examples: Examples, rows: Tensor) -> Callable[[Edits], Scores]:
    return partial(examples.scores, network, rows)


class _Change(NamedTuple):
    part: Part
    site: Site
    mask: Tensor | None
    donor: Donor


@dataclass(frozen=True)
class Intervening:
    network: Network
    examples: Examples

    def scores(
        self, runs: Sequence[Placed], donors: Donors, route: Reach = directly
    ) -> list[Tensor]:
        """Every answer's score in each pass, when that pass's parts alone are replaced.

        Each batch meets all the runs in turn, so that its donor runs once, and only one batch's
        activations are ever kept.
        """
        network, examples = self.network, self.examples
        planned = self._planned(runs, donors)
        by_donor = grouped((change for run in planned for change in run), lambda c: c.donor)
        hooks = {d: list(dict.fromkeys(c.site.hook for c in own)) for d, own in by_donor.items()}
        found: list[list[Scores]] = [[] for _ in runs]
        for rows in examples.batches(network):
            given = {donor: donor(rows, own) for donor, own in hooks.items()}
            score = route(network, examples, rows)
            for run, scores in zip(planned, found, strict=True):
                targets = (Target(c.site, c.mask, given[c.donor][c.site.hook]) for c in run)
                scores.append(score(replacing(targets, examples.inputs, rows)))
        return list(map(in_order, found))

    def require_replaceable(self, parts: Placed, donor: Donor) -> None:
        self._planned([parts], donor)

    def _require_editable(self, name: str, *, by_example: bool, by_position: bool) -> None:
        """Raise unless this hook's activation can be replaced. A name can stand for anything."""
        if by_position and name.endswith("hook_pattern"):
            raise InputError(f"{name} has two axes of positions, so at= is ambiguous")
        probe, seen = self.examples.probe(self.network), list[Tensor]()
        self.network.logits(probe, {name: seen.append})
        activation = seen[0]
        if not activation.is_floating_point():
            raise InputError(f"{name} gives {activation.dtype}, and not activations")
        if by_example or by_position:
            require_axes(name, activation, probe.shape[:1])
        self.network.require_effect(name, probe)

    def _planned(self, runs: Sequence[Placed], donors: Donors) -> list[list[_Change]]:
        """What each pass changes, once that is known to take effect and to have one meaning."""
        parts = dict.fromkeys(part for run in runs for part in run)
        sites = {part: site_of(self.network, part) for part in parts}
        donor_of = donors if isinstance(donors, Mapping) else dict.fromkeys(parts, donors)
        planned = [[_Change(p, sites[p], m, donor_of[p]) for p, m in run.items()] for run in runs]
        unchecked = dict.fromkeys(
            (change.site.hook, change.mask is not None)
            for run in planned
            for change in run
            if isinstance(change.part, Neuron) or isinstance(owner(change.part), str)
        )
        for hook, by_position in unchecked:
            self._require_editable(hook, by_example=donors is not zeros, by_position=by_position)
        pieces = [part for part in parts if isinstance(part, Piece)]
        widths_of(self.network, pieces, self.examples.probe(self.network))
        for run in planned:
            _require_apart(run)
        return planned


def _require_apart(run: list[_Change]) -> None:
    """Raise if the result would depend on the order in which two parts are replaced."""
    for changes in grouped(run, lambda change: change.site.hook).values():
        # Neurons never overlap each other, and there may be thousands.
        for first in (change for change in changes if change.site.neuron is None):
            for second in changes:
                if first is not second and _clash(first, second):
                    raise overlap_error(first.part, second.part)


def _clash(first: _Change, second: _Change) -> bool:
    heads = {first.site.head, second.site.head} - {None}
    if len(heads) > 1 or first.site.is_remainder or second.site.is_remainder:
        return False
    if first.mask is not None and second.mask is not None and not (first.mask & second.mask).any():
        return False
    if first.site.frame is None or not second.site.is_piece:
        return first.donor is not second.donor
    if second.site.frame is None:
        return bool(first.site.frame[:, second.site.neuron].abs().max() > LARGEST_COSINE)
    return not are_orthogonal(first.site.frame, second.site.frame)


def are_orthogonal(first: Tensor, second: Tensor) -> bool:
    return bool((first @ second.T).abs().max() <= LARGEST_COSINE)


def overlap_error(first: Part, second: Part) -> InputError:
    return InputError(
        f"{in_words(first)} and {in_words(second)} overlap, so neither can be changed without the "
        "other. Name only one, or put the rows of both into one Subspace"
    )
