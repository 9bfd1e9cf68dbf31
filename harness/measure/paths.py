"""Path patching: a change reaches some receivers along the residual stream, and nothing else."""

from collections.abc import Iterable, Sequence
from functools import partial

import torch
from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.measure.examples import Examples, Scores
from circuitclaims.measure.interventions import Reach
from circuitclaims.measure.networks.base import Network
from circuitclaims.measure.parts import (
    MLP,
    Head,
    Neuron,
    Part,
    Piece,
    Subspace,
    depth,
    input_letters,
    owner,
)
from circuitclaims.measure.positions import Placed
from circuitclaims.measure.replacing import Edits, Target, replacing
from circuitclaims.measure.sites import heads_and_mlps, site_of, widths_of


def along_paths(
    senders: Sequence[Part],
    receivers: Placed,
    through: str,
    network: Network,
    inputs: Tensor,
) -> Reach:
    through = input_letters(through)
    for part in receivers:
        if isinstance(part, Subspace) and isinstance(part.part, Head):
            raise InputError(
                f"a path reaches a head's query, key and value, and not its output: {part}"
            )
    widths_of(network, [part for part in receivers if isinstance(part, Piece)], inputs)
    starts, ends = ([owner(part) for part in parts] for parts in (senders, receivers))
    first, last = min(starts, key=depth), max(ends, key=depth)
    pairs = [*((start, last) for start in starts), *((first, end) for end in ends)]
    for start, end in pairs:
        if depth(start) >= depth(end):
            raise InputError(f"no path leads from {start!r} to {end!r}, which is not after it")
    for layer in {s.layer for s, end in pairs if isinstance(s, Head) and end == MLP(s.layer)}:
        if not network.as_transformer().mlp_reads_heads(layer, inputs):
            raise InputError(
                f"no path leads from the heads of layer {layer} to its MLP, since this model runs "
                "them in parallel; name a receiver in a later layer"
            )
    # An MLP that is held at its output would hide a change to its neurons.
    neurons = {owner(part): part for part in senders if isinstance(part, Neuron)}
    writers = {site_of(network, neurons.get(part, part)).hook for part in heads_and_mlps(network)}
    return partial(_Paths, receivers, through, list(writers))


class _Paths:
    """Path patching on one batch. Layers that no change reaches return their intact output."""

    def __init__(
        self,
        to: Placed,
        through: str,
        writers: list[str],
        network: Network,
        examples: Examples,
        rows: Tensor,
    ) -> None:
        self._model = model = network.as_transformer()
        self._inputs, self._scores = examples.inputs[rows], partial(examples.scores, model, rows)
        self._receivers = [
            (site_of(model, part, letter), mask)
            for part, mask in to.items()
            for letter in (through if isinstance(part, Head) else "z")
        ]
        self._replacing = partial(replacing, inputs=examples.inputs, rows=rows)
        self._receiving = [site.hook for site, _ in self._receivers]
        self._layers = _layers_of(self._receiving)
        with model.noting_layers() as self._returned:
            seen = model.activations(self._inputs, [model.final_residual, *writers])
        self._intact = dict(zip(writers, seen[1:], strict=True))
        # A layer may hand later ones more than it returns, and then none can be skipped.
        with model.skipping(self._outside(self._layers[0], model.n_layers)):
            if not torch.equal(model.activations(self._inputs, [model.final_residual])[0], seen[0]):
                self._returned = {}
        for layer in [part.layer for part in to if isinstance(part, Head)][:1]:
            for letter in through:
                self._require_private(layer, letter)

    def __call__(self, senders: Edits) -> Scores:
        received = self._received(senders)
        edits = self._replacing(
            Target(site, mask, received[site.hook]) for site, mask in self._receivers
        )
        with self._model.skipping(self._outside(self._layers[0], self._model.n_layers)):
            return self._scores(edits)

    def _received(self, senders: Edits) -> dict[str, Tensor]:
        """What the receivers get when only the senders have changed."""
        received: dict[str, Tensor] = {}

        def frozen(hook: str, activation: Tensor) -> Tensor:
            received[hook] = activation.clone()
            held = self._intact[hook].clone() if hook in self._intact else activation
            return senders[hook](held) if hook in senders else held

        skipped = self._outside(_layers_of(senders)[0], self._layers[-1])
        hooks = {*self._intact, *senders, *self._receiving}
        running = [hook for hook in hooks if _layers_of([hook])[0] not in skipped]
        with self._model.skipping(skipped):
            self._model.logits(self._inputs, {hook: partial(frozen, hook) for hook in running})
        return received

    def _require_private(self, layer: int, letter: str) -> None:
        """Raise if heads share their keys and values, or a norm over all their queries."""
        hook, z = (site_of(self._model, Head(layer, 0), name).hook for name in (letter, "z"))
        seen: list[Tensor] = []

        def spoil_first_head(activation: Tensor) -> None:
            activation[:, :, 0] = torch.nan

        with self._model.skipping(self._outside(layer, layer)):
            self._model.logits(self._inputs, {hook: spoil_first_head, z: seen.append})
        if seen[0][:, :, 1:].isnan().sum() > self._intact[z][:, :, 1:].isnan().sum():
            raise InputError(f"several heads share {hook}, so no path reaches one alone")

    def _outside(self, first: int, last: int) -> dict[int, object]:
        return {layer: x for layer, x in self._returned.items() if not first <= layer <= last}


def _layers_of(hooks: Iterable[str]) -> list[int]:
    return sorted(int(hook.split(".")[1]) for hook in hooks)
