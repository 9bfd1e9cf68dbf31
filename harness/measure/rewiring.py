"""Scoring the examples with edges kept or ablated, in one pass however many there are.

A sender's *difference* is what it writes to the stream in this pass, less what it writes when it
is ablated. A receiver reads the stream less the differences along its ablated edges.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import torch
from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.common.grouping import grouped
from circuitclaims.measure.donors import Activations, Donor
from circuitclaims.measure.edge_sets import Edges, edges
from circuitclaims.measure.examples import Examples, Scores, in_order
from circuitclaims.measure.networks.base import Transformer
from circuitclaims.measure.parts import MLP, Edge, Head, Node, Part, Residual
from circuitclaims.measure.positions import Placed, outside
from circuitclaims.measure.sites import heads_and_mlps, require_heads, site_of
from circuitclaims.measure.wiring import Mixing, PlacedEdges, Wiring, require_counted_once
from circuitclaims.model_zoo.hooks import Hooks

EMBEDDINGS = Residual(0)


def rewired_scores(
    model: Transformer, examples: Examples, runs: Sequence[Placed], donor: Donor, *, are_kept: bool
) -> list[Tensor]:
    """Every answer's score in each pass, with that pass's edges ablated, or all but those."""
    is_parallel = model.has_mlps and not model.mlp_reads_heads(0, examples.probe(model))
    wirings = [
        Wiring.of(model, singly(run), are_kept=are_kept, is_parallel=is_parallel) for run in runs
    ]
    if not model.is_known_to_be_plain:
        _require_rewirable(model, is_parallel)
    streams = {s for wiring in wirings for s in wiring.senders if isinstance(s, Residual)}
    kept_whole = _hooks_of(model, streams - {EMBEDDINGS} if are_kept else ())
    writing = _hooks_of(model, [EMBEDDINGS, *heads_and_mlps(model)])
    found: list[list[Scores]] = [[] for _ in runs]
    for rows in examples.batches(model):
        ablated = donor(rows, writing)
        intact = model.activations_by_name(examples.inputs[rows], kept_whole)

        def in_these_rows(mask: Tensor, rows: Tensor = rows) -> Tensor:
            return examples.inputs.like(mask)[rows]

        for wiring, scores in zip(wirings, found, strict=True):
            hooks = _Pass(model, wiring, ablated, intact, in_these_rows).hooks()
            scores.append(examples.scores(model, rows, hooks))
    return list(map(in_order, found))


def singly(placed: Placed) -> PlacedEdges:
    """The edges, one for each input. One that is named twice applies at the positions of both."""
    found: dict[Edge, Tensor | None] = {}
    for edge, mask in placed.items():
        for single in Edges([edge]):
            earlier = found.setdefault(single, mask)
            if earlier is not mask:
                found[single] = None if earlier is None or mask is None else earlier | mask
    return found


def edges_outside(circuit: Placed, among: Placed) -> Placed:
    """The edges of `among` that the circuit does not keep."""
    kept, whole = singly(circuit), singly(among)
    for edge in kept:
        if isinstance(edge.sender, Residual) and edge.sender != EMBEDDINGS:
            raise InputError(
                f"the edge {edge} carries the intact stream, and so cannot go with among="
            )
    for alike in grouped({**whole, **kept}, lambda edge: (edge.receiver, edge.through)).values():
        require_counted_once(alike)
    return outside(dict(kept.items()), dict(whole.items()))


def _hooks_of(model: Transformer, parts: Iterable[Part]) -> list[str]:
    return list(dict.fromkeys(site_of(model, part).hook for part in parts))


class _Pass:
    """The hooks of one pass on one batch, and the differences that they have seen so far."""

    def __init__(
        self,
        model: Transformer,
        wiring: Wiring,
        ablated: Activations,
        intact: Activations,
        in_these_rows: Callable[[Tensor], Tensor],
    ) -> None:
        self._model, self._wiring = model, wiring
        self._ablated, self._intact, self._in_these_rows = ablated, intact, in_these_rows

    def hooks(self) -> Hooks:
        model, mixings = self._model, self._wiring.mixings
        hooks: dict[str, Callable[[Tensor], Tensor | None]] = {}
        for layer in range(model.n_layers):
            block = f"blocks.{layer}"
            hooks[f"{block}.hook_resid_pre"] = partial(self._note_stream, layer)
            hooks[f"{block}.attn.hook_z"] = partial(self._note_heads, layer)
            if model.has_mlps:
                hooks[f"{block}.hook_mlp_out"] = partial(self._note_mlp, layer)
        for (receiver, letter), mixing in mixings.items():
            block = f"blocks.{receiver.layer}"
            if isinstance(receiver, Head):
                feed = partial(self._feed_heads, receiver.layer, letter, mixing)
                hooks[f"{block}.attn.{letter}.hook_out"] = feed
            elif isinstance(receiver, MLP):
                # An edit there reaches the MLP, and leaves the stream as it was.
                reader = "mlp" if model.norm(f"{block}.ln1").kind == "none" else "ln2"
                hooks[f"{block}.{reader}.hook_in"] = partial(self._feed_mlp, mixing)
            else:
                hooks[model.final_residual] = partial(self._feed_logits, mixing)
        return hooks

    def _difference(self, hook: str, activation: Tensor) -> Tensor:
        # In half precision, rounding would swamp a small edge.
        precise = activation.to(torch.promote_types(activation.dtype, torch.float32))
        return precise - self._ablated[hook].to(precise)

    def _note(self, sender: Node, difference: Tensor) -> None:
        if sender in self._wiring.senders:
            self._differences[self._wiring.senders[sender]] = difference

    def _note_stream(self, layer: int, stream: Tensor) -> None:
        hook = f"blocks.{layer}.hook_resid_pre"
        if layer == 0:
            self._total = self._difference(hook, stream)
            self._differences = self._total.new_empty(len(self._wiring.senders), *stream.shape)
        self._stream, self._total_before_heads = stream.to(self._total), self._total
        restored = self._intact[hook] - self._stream if hook in self._intact else 0
        self._note(Residual(layer), self._total + restored)

    def _note_heads(self, layer: int, z: Tensor) -> None:
        hook = f"blocks.{layer}.attn.hook_z"
        require_heads(hook, z)
        difference = self._difference(hook, z)
        W_O = self._model.weight(f"blocks.{layer}.attn.W_O").to(difference)
        self._total = self._total + difference.flatten(2) @ W_O.flatten(0, 1)
        for head in range(len(W_O)):
            if Head(layer, head) in self._wiring.senders:
                self._note(Head(layer, head), difference[:, :, head] @ W_O[head])

    def _note_mlp(self, layer: int, written: Tensor) -> None:
        difference = self._difference(f"blocks.{layer}.hook_mlp_out", written)
        self._total = self._total + difference
        self._note(MLP(layer), difference)

    def _read(self, mixing: Mixing, stream: Tensor, total: Tensor) -> Tensor:
        """What each row of the mixing reads: [row, example, position, d_model]."""
        along_edges = total.new_zeros(len(mixing.heads), *total.shape)
        for mask, weights in mixing.weights.items():
            summed = torch.tensordot(weights.to(total), self._differences[: weights.shape[1]], 1)
            if mask is not None:
                summed *= self._in_these_rows(mask).to(total)[..., None]
            along_edges += summed
        return stream - total + along_edges if self._wiring.are_kept else stream - along_edges

    def _feed_heads(self, layer: int, letter: str, mixing: Mixing, projected: Tensor) -> None:
        attention = f"blocks.{layer}.attn"
        require_heads(f"{attention}.hook_{letter}", projected)
        W = self._model.weight(f"{attention}.W_{letter.upper()}").to(self._total)
        norm = self._model.norm(f"blocks.{layer}.ln1")
        sharing = len(W) // projected.shape[2]
        slots = [sorted({head // sharing for head in heads}) for heads in mixing.heads]
        if sum(map(len, slots)) > len(set().union(*slots)):
            raise InputError(
                f"several heads share {attention}.hook_{letter}, so they need the same edges there"
            )
        # The change alone is projected, which leaves biases and positions as the model adds them.
        changes = norm(self._read(mixing, self._stream, self._total)) - norm(self._stream)
        for change, own in zip(changes, slots, strict=True):
            added = torch.einsum("epm,hmd->ephd", change, W[::sharing][own])
            projected[:, :, own] += added.to(projected)

    def _feed_mlp(self, mixing: Mixing, stream: Tensor) -> Tensor:
        total = self._total_before_heads if self._wiring.is_parallel else self._total
        return self._read(mixing, stream.view_as(total), total)[0].view_as(stream).to(stream)

    def _feed_logits(self, mixing: Mixing, stream: Tensor) -> Tensor:
        return self._read(mixing, stream, self._total)[0].to(stream)


def _require_rewirable(model: Transformer, is_parallel: bool) -> None:
    """Try edges on a few tokens, since architectures vary too much to tell by name.

    If every head and MLP reads what it does on other tokens, it must write what it does there.
    """
    model.require_plain_stream()
    tokens = model.trial_tokens()
    other, writers = (tokens + 1) % model.d_vocab, heads_and_mlps(model)
    first, last = _hooks_of(model, [EMBEDDINGS, Residual(model.n_layers)])
    there = model.activations_by_name(other, [last, *_hooks_of(model, [EMBEDDINGS, *writers])])
    cut = dict.fromkeys(edges(EMBEDDINGS, writers))
    wiring = Wiring.of(model, cut, are_kept=False, is_parallel=is_parallel)
    hooks, seen = dict(_Pass(model, wiring, there, {}, torch.clone).hooks()), list[Tensor]()
    model.logits(tokens, hooks | {last: seen.append})
    here = model.activations(tokens, [first])[0]
    written, expected = seen[0] - here, there[last] - there[first]
    tolerance = max(1e-3, 10 * torch.finfo(here.dtype).eps) * expected.abs().amax(-1, keepdim=True)
    if not ((written - expected).abs() <= tolerance).all():
        raise InputError(
            "this model's heads and MLPs cannot each be given a stream of their own, so it has no "
            "edges to test. Ablation and patching of its parts apply"
        )
