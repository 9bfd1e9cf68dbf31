"""Scoring the examples with some activations replaced."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.measure.donors import Activations, Donor, require_axes, zeros
from circuitclaims.measure.examples import Examples, Scores, in_order
from circuitclaims.measure.networks.base import Network
from circuitclaims.measure.parts import Site, site_of
from circuitclaims.measure.positions import Placed
from circuitclaims.measure.sequences import Sequences

Target = tuple[Site, Tensor | None]
"""What is replaced, and at which positions of each example."""
Edits = Mapping[str, Callable[[Tensor], Tensor]]
Reach = Callable[[Network, Examples, Tensor], Callable[[Edits], Scores]]
"""How edits take effect: for some rows, a function from the edits to the answers' scores."""


def directly(network: Network, examples: Examples, rows: Tensor) -> Callable[[Edits], Scores]:
    return partial(examples.scores, network, rows)


@dataclass(frozen=True)
class Intervening:
    network: Network
    examples: Examples

    def scores(self, runs: Sequence[Placed], donor: Donor, route: Reach = directly) -> list[Tensor]:
        """Every answer's score in each pass, when that pass's parts alone are replaced.

        Each batch meets all the runs in turn, so that its donor runs once, and only one batch's
        activations are ever kept.
        """
        network, examples = self.network, self.examples
        targets = [[(site_of(network, part), mask) for part, mask in run.items()] for run in runs]
        hooks = list(dict.fromkeys(site.hook for run in targets for site, _ in run))
        names = {(p, m is not None) for run in runs for p, m in run.items() if isinstance(p, str)}
        for name, by_position in names:
            self._require_editable(name, by_example=donor is not zeros, by_position=by_position)
        found: list[list[Scores]] = [[] for _ in runs]
        for rows in examples.batches(network):
            given, score = donor(rows, hooks), route(network, examples, rows)
            for run, scores in zip(targets, found, strict=True):
                scores.append(score(replacing(run, given, examples.inputs, rows)))
        return list(map(in_order, found))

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


def replacing(
    targets: Iterable[Target], given: Activations, inputs: Sequences, rows: Tensor
) -> Edits:
    heads: dict[str, dict[Tensor | None, list[int | None]]] = defaultdict(lambda: defaultdict(list))
    for site, mask in targets:
        heads[site.hook][mask].append(site.head)

    def replace(hook: str, activation: Tensor) -> Tensor:
        donated = given[hook].to(activation).expand_as(activation)
        for mask, own in heads[hook].items():
            chosen = (...,) if None in own else (slice(None), slice(None), own)
            if len(chosen) > 1 and activation.ndim != 4:
                raise InputError(f"TransformerLens does not split {hook} into heads for this model")
            new = donated[chosen]
            if mask is not None:
                where = inputs.like(mask)[rows].to(activation.device)
                require_axes(hook, activation, where.shape)
                where = where.view(*where.shape, *[1] * (activation.ndim - 2))
                new = torch.where(where, new, activation[chosen])
            activation[chosen] = new
        return activation

    return {hook: partial(replace, hook) for hook in heads}
