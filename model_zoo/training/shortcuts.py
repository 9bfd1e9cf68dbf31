"""Fast cases of forward.py, for attention-only models with a loss at the last position alone.

The last layer computes only that query. Examples run along the last axis: the other axes are often
shorter than one CPU vector, which torch handles slowly.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, baddbmm, bmm
from torch.nn.functional import cross_entropy

from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.settings import Settings
from circuitclaims.model_zoo.tasks.task import Task, answered_positions
from circuitclaims.model_zoo.training.forward import EPSILON

LARGEST_TABLED_VOCABULARY = 256
LARGEST_ELEMENTWISE_HEAD = 1024


class Layer(NamedTuple):
    """One layer's weights, without b_K: the softmax removes what that adds to every key's score."""

    heads: int
    W_Q: Tensor  # [seed, head × d_head, d_model], as are W_K and W_V
    W_K: Tensor
    W_V: Tensor
    W_O: Tensor  # [seed, d_model, head × d_head]
    b_Q: Tensor  # [seed, head × d_head, 1], as is b_V
    b_V: Tensor
    b_O: Tensor  # [seed, d_model, 1]

    def by_head(self, joined: Tensor) -> Tensor:
        """Reshape [seed, head × d_head, n] to [seed × head, d_head, n]."""
        return joined.reshape(len(joined) * self.heads, -1, joined.shape[2])

    def queries(self, inputs: Tensor) -> Tensor:
        """The queries [seed × head, d_head, n] for inputs [seed, d_model, n], over √d_head."""
        scale = math.sqrt(self.heads / self.W_Q.shape[1])
        return self.by_head(baddbmm(self.b_Q, self.W_Q, inputs, beta=scale, alpha=scale))

    def write(self, mixed: Tensor) -> Tensor:
        """What mixed values [seed × head, d_head, n] write to the stream: [seed, d_model, n].

        Attention sums to one, so b_V can be added after the mixing.
        """
        joined = mixed.reshape(len(self.W_O), -1, mixed.shape[2])
        return baddbmm(self.b_O, self.W_O, joined + self.b_V)


def apply_to(task: Task, settings: Settings) -> bool:
    is_plain = settings.norm == "none" and settings.attention == "causal"
    has_shortcut = not settings.d_mlp and (is_plain or _is_tabled(settings, task.d_vocab))
    return has_shortcut and answered_positions(task) < task.length


def losses(operators: Weights, tokens: Tensor, answers: Tensor, settings: Settings) -> Tensor:
    """Each seed's loss, as `forward.losses` gives it."""
    logits = last_logits(operators, tokens.mT.contiguous(), settings)
    return cross_entropy(logits, answers[..., 0], reduction="none").mean(1)


def last_logits(operators: Weights, tokens: Tensor, settings: Settings) -> Tensor:
    """The logits [seed, vocabulary, example] for tokens [seed, position, example]."""
    W_E, W_pos = operators["embed.W_E"], operators["pos_embed.W_pos"]
    if settings.n_ctx:
        W_pos = W_pos[..., : tokens.shape[1]]
    layers = [
        Layer(settings.n_heads, *(operators[f"blocks.{i}.attn.{n}"] for n in Layer._fields[1:]))
        for i in range(settings.n_layers)
    ]
    W_U, b_U = operators["unembed.W_U"], operators["unembed.b_U"]
    if not _is_tabled(settings, W_E.shape[2]):
        residual = _embed(W_E, tokens.flatten(1)).unflatten(2, tokens.shape[1:]) + W_pos[..., None]
        for layer in layers[:-1]:
            residual = residual + _attend_everywhere(layer, residual)
        final = residual[:, :, -1]
        final = final + _attend_from_last(layers[-1], residual, final)
    elif settings.norm == "none":
        final = _one_layer_by_tables(layers[0], W_E, W_pos, tokens)
    else:
        final = _one_normalised_layer(operators, layers[0], W_pos, tokens, settings)
        W_U, b_U = _folded(operators, "ln_final", W_U, b_U)
    return baddbmm(b_U, W_U, final)


def _is_tabled(settings: Settings, d_vocab: int) -> bool:
    return settings.n_layers == 1 and d_vocab <= LARGEST_TABLED_VOCABULARY


def _embed(table: Tensor, tokens: Tensor) -> Tensor:
    """The embeddings [seed, d_model, n] of tokens [seed, n]."""
    return table.gather(2, tokens[:, None].expand(-1, table.shape[1], -1))


def _attend_everywhere(layer: Layer, residual: Tensor) -> Tensor:
    """Causal attention on a residual stream [seed, d_model, position, example]."""
    length, inputs = residual.shape[2], residual.flatten(2)
    q = layer.queries(inputs).unflatten(2, residual.shape[2:])
    k = layer.by_head(bmm(layer.W_K, inputs)).view_as(q)
    v = layer.by_head(bmm(layer.W_V, inputs)).view_as(q)
    future = residual.new_full((length, length), -math.inf).triu(1)[..., None]
    if q.shape[1] * length * length <= LARGEST_ELEMENTWISE_HEAD:
        # At this size, one matrix product for each example costs more than broadcasting.
        pattern = ((q.unsqueeze(3) * k.unsqueeze(2)).sum(1) + future).softmax(2)
        mixed = (pattern.unsqueeze(1) * v.unsqueeze(2)).sum(3)
    else:
        pattern = (torch.einsum("hdqe,hdke->hqke", q, k) + future).softmax(2)
        mixed = torch.einsum("hqke,hdke->hdqe", pattern, v)
    return layer.write(mixed.flatten(2)).view_as(residual)


def _attend_from_last(layer: Layer, residual: Tensor, last: Tensor) -> Tensor:
    """The last position's attention output. No position's key or value is ever formed."""
    seeds, d_model, _, examples = residual.shape
    sought = bmm(layer.by_head(layer.W_K).mT, layer.queries(last))
    scores = (sought.view(seeds, layer.heads, d_model, 1, examples) * residual[:, None]).sum(2)
    mixed = (scores.softmax(2).unsqueeze(2) * residual[:, None]).sum(3)
    return layer.write(bmm(layer.by_head(layer.W_V), mixed.flatten(0, 1)))


def _one_layer_by_tables(
    layer: Layer, W_E: Tensor, W_pos: Tensor, tokens: Tensor, scales: Tensor | None = None
) -> Tensor:
    """The final residual stream of a one-layer model.

    A first layer's score or value is a token's plus a position's, so each is computed once for
    every such source, and looked up for the examples. The layer's input is divided by `scales`
    [seed, position, token].
    """
    _, length, examples = tokens.shape
    d_vocab = W_E.shape[2]
    sources = torch.cat([W_E, W_pos], dim=2)
    at_last_position = W_E + W_pos[..., -1:]
    keys, values = layer.by_head(bmm(layer.W_K, sources)), layer.by_head(bmm(layer.W_V, sources))
    asking = at_last_position if scales is None else at_last_position / scales[:, -1:]
    table = bmm(keys.mT, layer.queries(asking))  # [seed × head, source, query token]

    per_head = tokens.repeat_interleave(layer.heads, dim=0) if layer.heads > 1 else tokens
    positions = torch.arange(d_vocab, d_vocab + length, device=tokens.device)
    present = torch.cat([per_head, positions[:, None].expand_as(per_head)], dim=1)
    scores = table.flatten(1).gather(1, (present * d_vocab + per_head[:, -1:]).flatten(1))
    scores = scores.view(-1, 2, length, examples).sum(1)
    if scales is None:
        pattern = scores.softmax(1)
    else:
        divisors = scales.gather(2, tokens).repeat_interleave(layer.heads, dim=0)
        pattern = (scores / divisors).softmax(1) / divisors

    cells = (present * examples + torch.arange(examples, device=tokens.device)).flatten(1)
    on_sources = pattern.new_zeros(len(pattern), (d_vocab + length) * examples)
    on_sources.scatter_add_(1, cells, torch.cat([pattern, pattern], dim=1).flatten(1))
    mixed = bmm(values, on_sources.view(len(pattern), -1, examples))
    return _embed(at_last_position, tokens[:, -1]) + layer.write(mixed)


def _one_normalised_layer(
    operators: Weights, layer: Layer, W_pos: Tensor, tokens: Tensor, settings: Settings
) -> Tensor:
    """The final residual stream of a one-layer model with norms, before the last gain and bias.

    Centring is linear and each reader of the residual stream does it, so it can be done to the
    embeddings. The gain and bias go into the matrices that follow. Only the division is left.
    """

    def centred(x: Tensor) -> Tensor:
        return x if settings.norm == "rms" else x - x.mean(1, keepdim=True)

    W_E, W_pos = centred(operators["embed.W_E"]), centred(W_pos)
    own_squares = W_E.square().sum(1)[:, None] + W_pos.square().sum(1)[..., None]
    squares = baddbmm(own_squares, W_pos.mT, W_E, alpha=2).clamp(min=0)
    scales = (squares / settings.d_model + EPSILON).sqrt()

    W_Q, b_Q = _folded(operators, "blocks.0.ln1", layer.W_Q, layer.b_Q)
    W_V, b_V = _folded(operators, "blocks.0.ln1", layer.W_V, layer.b_V)
    W_K = layer.W_K * operators["blocks.0.ln1.w"].mT if settings.norm != "lnpre" else layer.W_K
    layer = Layer(layer.heads, W_Q, W_K, W_V, centred(layer.W_O), b_Q, b_V, centred(layer.b_O))
    final = _one_layer_by_tables(layer, W_E, W_pos, tokens, scales)
    return final * (1 / ((final * final).sum(1, keepdim=True) / settings.d_model + EPSILON).sqrt())


def _folded(operators: Weights, norm: str, W: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The matrix and bias that do the work of this norm's gain and bias too."""
    gain, bias = operators.get(f"{norm}.w"), operators.get(f"{norm}.b")
    shift = b if bias is None else b + (W * bias.mT).sum(2, keepdim=True)
    return W if gain is None else W * gain.mT, shift
