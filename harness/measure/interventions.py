"""Replacing activations: what replaces them, and at which positions."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from circuitclaims.measure.examples import Examples, as_tensor
from circuitclaims.measure.networks.base import Network
from circuitclaims.measure.parts import Part, Site, site_of
from circuitclaims.model_zoo.errors import InputError

Ablation = Literal["zero", "mean", "resample"]
Activations = Mapping[str, Tensor]
Donor = Callable[[slice, list[str]], Activations]
"""For some rows of the examples, what replaces the activation at each of these hooks."""
Edits = Mapping[str, Callable[[Tensor], Tensor]]
Reach = Callable[[Network, Examples, slice], Callable[[Edits], Tensor]]
"""How edits take effect: for some rows, a function from the edits to the answers' scores."""


def directly(network: Network, examples: Examples, rows: slice) -> Callable[[Edits], Tensor]:
    return partial(examples.scores, network, rows)


@dataclass(frozen=True)
class Intervening:
    network: Network
    examples: Examples

    def scores(
        self,
        groups: Sequence[Sequence[Part]],
        donor: Donor,
        at: Any = None,
        route: Reach = directly,
    ) -> list[Tensor]:
        """For each group of parts, every answer's score when that group alone is replaced.

        Each batch meets all the groups in turn, so that its donor runs once, and only one batch's
        activations are ever kept.
        """
        network, inputs = self.network, self.examples.inputs
        sites = [[site_of(network, part) for part in group] for group in groups]
        hooks = list(dict.fromkeys(site.hook for group in sites for site in group))
        mask = None if at is None else _position_mask(at, network, inputs)
        for name in {part for group in groups for part in group if isinstance(part, str)}:
            self._require_editable(name, by_example=donor is not zeros, by_position=at is not None)
        found: list[list[Tensor]] = [[] for _ in groups]
        for rows in network.batches(inputs):
            given = donor(rows, hooks)
            score = route(network, self.examples, rows)
            for group, scores in zip(sites, found, strict=True):
                scores.append(score(replacing(group, given, None if mask is None else mask[rows])))
        return [torch.cat(scores) for scores in found]

    def ablating(self, how: Ablation) -> Donor:
        inputs = self.examples.inputs
        if how not in get_args(Ablation):
            raise InputError(f"how must be one of {', '.join(get_args(Ablation))}, got {how!r}")
        if how == "zero":
            return zeros
        if (inputs == inputs[:1]).all():
            raise InputError(f"{how} ablation changes nothing unless the examples differ")
        if (padding := self.network.padding(inputs)) is not None:
            uneven = padding.any(0) & ~padding.all(0)
            self.network.require_no_padding_at(inputs, uneven, f"{how} ablation")
        if how == "resample":
            # One cycle through all the examples, so that none draws itself.
            order = torch.randperm(len(inputs))
            return self.patching(inputs[order.roll(1)[order.argsort()]])
        means: dict[str, Tensor] = {}

        def mean_donor(_: slice, hooks: list[str]) -> Activations:
            means.update(means or self._means(hooks))
            return means

        return mean_donor

    def patching(self, other: Any) -> Donor:
        inputs, other = self.examples.inputs, as_tensor("other", other)
        if other.shape != inputs.shape:
            shapes = f"{tuple(inputs.shape)}, got {tuple(other.shape)}"
            raise InputError(f"other must have the tokens' shape, {shapes}")
        self.network.require_fit(other)
        self.examples.require_no_answer_in_padding(self.network, other)
        return lambda rows, hooks: self._recorded(other[rows], hooks)

    def _recorded(self, inputs: Tensor, hooks: list[str]) -> dict[str, Tensor]:
        seen: dict[str, Tensor] = {}

        def record(hook: str, activation: Tensor) -> None:
            _require_axes(hook, activation, inputs.shape[:1])
            # A later layer may work in place.
            seen[hook] = activation.clone()

        self.network.logits(inputs, {hook: partial(record, hook) for hook in hooks})
        return seen

    def _means(self, hooks: list[str]) -> dict[str, Tensor]:
        """Over the examples, at each position."""
        inputs, totals = self.examples.inputs, dict.fromkeys(hooks, torch.tensor(0.0))
        for rows in self.network.batches(inputs):
            seen = self._recorded(inputs[rows], hooks)
            totals = {h: totals[h] + seen[h].sum(0, dtype=torch.float64) for h in hooks}
        return {hook: total / len(inputs) for hook, total in totals.items()}

    def _require_editable(self, name: str, *, by_example: bool, by_position: bool) -> None:
        """A name can stand for anything."""
        if by_position and name.endswith("hook_pattern"):
            raise InputError(f"{name} has two axes of positions, so at= is ambiguous")
        first, seen = self.examples.inputs[:1], list[Tensor]()
        self.network.logits(first, {name: seen.append})
        activation = seen[0]
        if not activation.is_floating_point():
            raise InputError(f"{name} gives {activation.dtype}, and not activations")
        if by_example or by_position:
            _require_axes(name, activation, first.shape[:1])
        self.network.require_effect(name, first)


def zeros(_: slice, hooks: list[str]) -> Activations:
    return dict.fromkeys(hooks, torch.tensor(0.0))


def replacing(sites: Iterable[Site], given: Activations, mask: Tensor | None) -> Edits:
    heads = defaultdict(list)
    for site in sites:
        heads[site.hook].append(site.head)

    def replace(hook: str, activation: Tensor) -> Tensor:
        chosen = (...,) if None in heads[hook] else (slice(None), slice(None), heads[hook])
        if len(chosen) > 1 and activation.ndim != 4:
            raise InputError(f"TransformerLens does not split {hook} into heads for this model")
        new = given[hook].to(activation).expand_as(activation)[chosen]
        if mask is not None:
            _require_axes(hook, activation, mask.shape)
            where = mask.to(activation.device).view(*mask.shape, *[1] * (activation.ndim - 2))
            new = torch.where(where, new, activation[chosen])
        activation[chosen] = new
        return activation

    return {hook: partial(replace, hook) for hook in heads}


def _require_axes(hook: str, activation: Tensor, sizes: torch.Size) -> None:
    if activation.shape[: len(sizes)] != sizes:
        axes = "examples, and then the positions" if len(sizes) > 1 else "examples"
        raise InputError(
            f"{hook} has shape {tuple(activation.shape)} when the batch size is {sizes[0]}, "
            f"and its first axis must be the {axes}"
        )


def _position_mask(at: Any, network: Network, inputs: Tensor) -> Tensor:
    """[example, position]"""
    if inputs.ndim < 2:
        raise InputError("at= names positions, and these inputs have none")
    mask, positions = torch.zeros(inputs.shape[:2], dtype=torch.bool), []
    usage = InputError(
        f"at takes a position below {mask.shape[1]}, a list of different ones, or booleans of "
        f"shape {tuple(mask.shape)}, which one_hot(positions, {mask.shape[1]}).bool() makes from a "
        f"position for each example; got {repr(at)[:60]}"
    )
    try:
        if getattr(at, "ndim", 0):
            # As an array, one position for each example could not be told from a list for all.
            mask |= torch.as_tensor(at).cpu()
        else:
            several = isinstance(at, list | tuple | range | set)
            listed = islice(at, mask.shape[1] + 1) if several else [at]
            positions = [operator.index(position) for position in listed]
            mask[:, positions] = True
    except (IndexError, TypeError, RuntimeError) as error:
        raise usage from error
    if len(set(positions)) < len(positions):
        raise usage
    if not mask.any():
        raise InputError("at names no position, so nothing would change")
    # A negative position is meant to count from a prompt's end, and an edit past that does nothing.
    for position in positions if len(positions) == 1 else [p for p in positions if p < 0]:
        network.require_no_padding_at(inputs, position, f"at={position}")
    return mask
