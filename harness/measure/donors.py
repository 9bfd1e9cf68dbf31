"""What replaces an activation: zero, a mean, or its value on other prompts."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property, partial
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.measure.examples import Examples
from circuitclaims.measure.networks.base import Network
from circuitclaims.measure.sequences import Sequences, require_one_each
from circuitclaims.measure.sites import require_axes

Ablation = Literal["zero", "mean", "resample", "reference"]
Activations = Mapping[str, Tensor]
Donor = Callable[[Tensor, list[str]], Activations]
"""Gives what replaces the activation at each of these hooks, for some rows of the examples."""
Means = dict[str, dict[int, Tensor]]
"""Mean activations, by hook and then by pool."""

FEWEST_FOR_A_MEAN = 10


def zeros(_: Tensor, hooks: list[str]) -> Activations:
    return dict.fromkeys(hooks, torch.tensor(0.0))


def patching(network: Network, other: Sequences) -> Donor:
    return lambda rows, hooks: _recorded(network, other[rows], hooks)


class Ablating:
    """The source of the activations that replace ablated ones.

    Means and resamples stay within a pool: the examples of one group and one length.
    """

    def __init__(self, network: Network, examples: Examples, reference: Any, groups: Any) -> None:
        self._examples, self._has_reference = examples, reference is not None
        self._source = examples.inputs
        if self._has_reference:
            self._source = examples.counterparts(network, "reference", reference)
        self._groups = _labels(groups, len(examples.inputs))
        self._is_split_by_us = groups is None and reference is None and self._source.is_ragged

    def donor(self, network: Network, how: Ablation) -> Donor:
        if how not in get_args(Ablation):
            raise InputError(f"how must be one of {', '.join(get_args(Ablation))}, got {how!r}")
        if how == "zero":
            return zeros
        if how == "reference":
            if not self._has_reference:
                raise InputError("how='reference' needs an Experiment with reference= prompts")
            return patching(network, self._source)
        for rows in self._pools:
            self._require_variety(network, rows, how)
        if how == "resample":
            return patching(network, self._shuffled())
        self._require_large_pools()
        # The means last for one call, since nothing can show that a model is as it was.
        return partial(self._mean_donor, network, {})

    @cached_property
    def _pool_of(self) -> Tensor:
        numbers: dict[Hashable, int] = {}
        keys = zip(self._groups, self._source.lengths.tolist(), strict=True)
        return torch.tensor([numbers.setdefault(key, len(numbers)) for key in keys])

    @cached_property
    def _pools(self) -> list[Tensor]:
        return list(self._pool_of.argsort(stable=True).split(self._pool_of.bincount().tolist()))

    def _require_variety(self, network: Network, rows: Tensor, how: Ablation) -> None:
        prompts = torch.cat([self._examples.inputs[rows], self._source[rows]])
        if (how == "resample" and len(rows) == 1) or (prompts == prompts[:1]).all():
            group = self._groups[int(rows[0])]
            within = "length" if group is None else f"length and group, {group!r},"
            raise InputError(
                f"{how} ablation changes nothing unless the examples differ, and example "
                f"{rows[0]} has no other of its {within} that does"
            )
        if (padding := network.padding(prompts)) is not None:
            uneven = padding.any(0) & ~padding.all(0)
            network.require_no_padding_at(prompts, uneven, f"{how} ablation")

    def _shuffled(self) -> Sequences:
        donors = torch.arange(len(self._source))
        for rows in self._pools:
            # One cycle through the pool, so that no example draws itself.
            order = torch.randperm(len(rows))
            donors[rows] = rows[order.roll(1)[order.argsort()]]
        return self._source.like(self._source.padded[donors])

    def _require_large_pools(self) -> None:
        rows = min(self._pools, key=len)
        if self._is_split_by_us and len(rows) < FEWEST_FOR_A_MEAN:
            raise InputError(
                f"a mean is taken over prompts of one length, and only {len(rows)} have the length "
                f"{self._source.lengths[rows[0]]}, so it would keep much of each one's own value; "
                f"give at least {FEWEST_FOR_A_MEAN} of each length, or reference= prompts, or "
                "use how='resample'"
            )

    def _mean_donor(
        self, network: Network, known: Means, rows: Tensor, hooks: list[str]
    ) -> Activations:
        if lacking := [hook for hook in hooks if hook not in known]:
            known |= self._means(network, lacking)
        pools, own = self._pool_of[rows].unique(return_inverse=True)
        chosen = own if len(pools) > 1 else own[:1]
        return {h: torch.stack([known[h][pool] for pool in pools.tolist()])[chosen] for h in hooks}

    def _means(self, network: Network, hooks: list[str]) -> Means:
        """The mean activation of each pool at each of these hooks, position by position."""
        means: Means = {hook: defaultdict(lambda: torch.tensor(0.0)) for hook in hooks}
        for rows in self._examples.batches(network):
            seen, pools = _recorded(network, self._source[rows], hooks), self._pool_of[rows]
            for pool in pools.unique().tolist():
                for hook, activation in seen.items():
                    total = activation[pools == pool].sum(0, dtype=torch.float64)
                    means[hook][pool] = means[hook][pool] + total / len(self._pools[pool])
        return means


def _labels(groups: Any, count: int) -> list[Hashable]:
    if groups is None:
        return [None] * count
    if isinstance(groups, str) or not hasattr(groups, "__len__"):
        raise InputError(f"groups takes a list with a label for each example, got {groups!r:.60}")
    require_one_each("groups", len(groups), count)
    # Tensors that are equal have different hashes.
    labels = [label.tolist() if hasattr(label, "tolist") else label for label in groups]
    return [tuple(label) if isinstance(label, list) else label for label in labels]


def _recorded(network: Network, inputs: Tensor, hooks: list[str]) -> dict[str, Tensor]:
    seen: dict[str, Tensor] = {}

    def record(hook: str, activation: Tensor) -> None:
        require_axes(hook, activation, inputs.shape[:1])
        # A later layer may work in place.
        seen[hook] = activation.clone()

    network.logits(inputs, {hook: partial(record, hook) for hook in hooks})
    return seen
