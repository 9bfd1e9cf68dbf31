"""Distributed alignment search: the subspaces whose patch best produces some answers."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from numbers import Integral, Real

import torch
from torch import Tensor, nn

from circuitclaims.common.errors import InputError
from circuitclaims.measure.donors import patching
from circuitclaims.measure.examples import Examples
from circuitclaims.measure.interventions import Intervening
from circuitclaims.measure.networks.base import Network
from circuitclaims.measure.parts import Part, Subspace, Whole, in_words
from circuitclaims.measure.replacing import Target, replacing
from circuitclaims.measure.sequences import Sequences
from circuitclaims.measure.sites import site_of, widths_of

Batch = tuple[Tensor, list[Tensor]]
"""Some rows of the examples, and the activations to patch in for each subspace."""

HELD_OUT_SHARE = 0.25
FEWEST_TO_SCORE = 5


def unseen_by(parts: Iterable[Part], examples: Examples) -> Examples:
    """The examples, less any to which one of these parts was fitted."""
    fitted = examples.left_out.union(*(p.fitted_to for p in parts if isinstance(p, Subspace)))
    if fitted and len(unseen := set(examples.inputs.fingerprints) - fitted) < FEWEST_TO_SCORE:
        raise InputError(
            f"a subspace is scored only on examples that it was not fitted to, and there are "
            f"{len(unseen)}; give at least {FEWEST_TO_SCORE} others"
        )
    return dataclasses.replace(examples, left_out=fitted)


@dataclass(frozen=True)
class Search:
    network: Network
    examples: Examples
    """With the answers that the patch should produce."""
    part: Whole
    mask: Tensor | None

    def subspaces(
        self, dimensions: Sequence[int], others: Sequence[Sequences], steps: int, lr: float
    ) -> list[Subspace]:
        """Orthogonal subspaces of these dimensions, each patched from its own inputs."""
        if not (isinstance(steps, Integral) and steps >= 1 and isinstance(lr, Real) and lr > 0):
            raise InputError(f"steps and lr must be above 0, got {steps!r} and {lr!r}")
        held_out, fitted = self._split()
        examples = dataclasses.replace(self.examples, left_out=held_out)
        rotation = nn.Linear(self._width(dimensions, others[0]), sum(dimensions), bias=False)
        nn.utils.parametrizations.orthogonal(rotation)
        optimiser = torch.optim.Adam(rotation.parameters(), lr=lr)
        batches = self._batches(examples, others)
        with torch.enable_grad():
            for rows, donated in islice(_in_random_order(batches), steps):
                loss = self._loss(rows, rotation.weight.split(list(dimensions)), donated)
                optimiser.zero_grad()
                # The model's own weights get no gradient.
                loss.backward(inputs=list(rotation.parameters()))
                optimiser.step()
        if not rotation.weight.isfinite().all():
            raise InputError("the search diverged, or the model's output is not finite")
        bases = rotation.weight.split(list(dimensions))
        return [Subspace(self.part, basis, fitted_to=fitted) for basis in bases]

    def _split(self) -> tuple[frozenset[bytes], frozenset[bytes]]:
        """The examples to hold out, and those to fit. Every search on them holds out the same."""
        distinct = sorted(set(self.examples.inputs.fingerprints))
        count = int(len(distinct) * HELD_OUT_SHARE)
        if count < FEWEST_TO_SCORE:
            raise InputError(
                f"a search holds out a quarter of the examples, so it needs at least "
                f"{round(FEWEST_TO_SCORE / HELD_OUT_SHARE)} different ones; got {len(distinct)}"
            )
        return frozenset(distinct[:count]), frozenset(distinct[count:])

    def _width(self, dimensions: Sequence[int], other: Sequences) -> int:
        network, part = self.network, self.part
        Intervening(network, self.examples).require_replaceable(
            {part: self.mask}, patching(network, other)
        )
        width = widths_of(network, [part], self.examples.probe(network))[part]
        are_counts = all(isinstance(count, Integral) and count >= 1 for count in dimensions)
        if not are_counts or sum(dimensions) > width:
            raise InputError(
                f"{in_words(part)} has a width of {width}, so dimensions must be counts from 1 "
                f"that add up to no more; got {list(dimensions)}"
            )
        return width

    def _batches(self, examples: Examples, others: Sequence[Sequences]) -> list[Batch]:
        """Shuffled batches, each with the part's activations on its other inputs."""
        hook, batches = site_of(self.network, self.part).hook, []
        for alike in examples.scored_by_length():
            shuffled = alike[torch.randperm(len(alike))]
            for batch in self.network.batches(examples.inputs[shuffled]):
                rows = shuffled[batch]
                donated = [patching(self.network, other)(rows, [hook])[hook] for other in others]
                batches.append((rows, donated))
        return batches

    def _loss(self, rows: Tensor, frames: Sequence[Tensor], donated: list[Tensor]) -> Tensor:
        site, examples = site_of(self.network, self.part), self.examples
        targets = [
            Target(dataclasses.replace(site, frame=frame), self.mask, own)
            for frame, own in zip(frames, donated, strict=True)
        ]
        patch = replacing(targets, examples.inputs, rows)[site.hook]
        scores = examples.scores(self.network, rows, {site.hook: partial(_recording, patch)}).values
        if not scores.requires_grad:
            raise InputError(
                "the metric has no gradient to follow. For answers that are tokens or classes, "
                "search in an Experiment with the default metric"
            )
        return -scores.mean() if callable(examples.metric) else scores.mean()


def _recording(patch: Callable[[Tensor], Tensor], activation: Tensor) -> Tensor:
    """Patch, and record gradients from here on. The pass's own `no_grad` restores the mode."""
    torch.set_grad_enabled(True)
    return patch(activation)


def _in_random_order(batches: list[Batch]) -> Iterator[Batch]:
    while True:
        yield from (batches[index] for index in torch.randperm(len(batches)).tolist())
