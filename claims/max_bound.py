"""A certified lower bound on a one-head model's accuracy on max, after Gross et al. (2024).

It covers all V^K inputs in O(V³K). docs/reference/measurements.md gives the argument.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from circuitclaims import Model
from circuitclaims.claims.weights import head_weight, ov_matrix

LARGEST_VOCABULARY = 256
MAXIMA_AT_ONCE = 16


class _Tables(NamedTuple):
    token_score: Tensor  # [query, key token]
    position_score: Tensor  # [query, position]
    token_logits: Tensor  # [key token, output]
    position_logits: Tensor  # [position, output]
    direct_logits: Tensor  # [query, output]


def certified_accuracy(model: Model) -> float:
    found = model.architecture
    if (found.n_layers, found.n_heads, found.d_mlp, found.norm) != (1, 1, 0, "none"):
        raise ValueError("the certified bound is for one layer and one head, with no MLP or norm")
    if found.d_vocab > LARGEST_VOCABULARY:
        raise ValueError(f"d_vocab is {found.d_vocab:,}, and its limit is {LARGEST_VOCABULARY}")
    tables = _tables(model)
    d_vocab, length = tables.position_score.shape
    blocks = torch.arange(d_vocab).split(MAXIMA_AT_ONCE)
    return float(sum(_certified(tables, maxima) for maxima in blocks) / d_vocab**length)


def _certified(tables: _Tables, maxima: Tensor) -> int:
    """How many of the sequences with one of these maxima are sure to be answered right."""
    d_vocab, length = tables.position_score.shape
    value = torch.arange(d_vocab)

    # How far the best wrong output can stand above the maximum m. Negative is safe.
    worst_position = _over_the_maximum(tables.position_logits, maxima).amax(1, keepdim=True)
    token_harm = (_over_the_maximum(tables.token_logits, maxima) + worst_position).amax(
        2
    )  # [m, token]
    direct_harm = _over_the_maximum(tables.direct_logits, maxima).amax(2)  # [m, query]

    # From here the axes are [maximum m, query q, smaller token t].
    own_score = (tables.token_score.diagonal() + tables.position_score[:, -1])[None, :, None]
    harms = [
        token_harm[:, :, None],
        token_harm[:, None, :],
        token_harm.gather(1, maxima[:, None])[:, None],
    ]
    slots = tables.position_score[:, :-1].sort(1).values

    def is_safe(copy_slots: Tensor, maximum_slots: Tensor) -> Tensor:
        scores = torch.broadcast_tensors(
            own_score,
            (tables.token_score + copy_slots.logsumexp(1, keepdim=True))[None],
            (tables.token_score.T[maxima] + maximum_slots.logsumexp(1))[:, :, None],
        )
        attention = torch.stack(scores).softmax(0)
        attended = sum(share * harm for share, harm in zip(attention, harms, strict=True))
        return direct_harm[:, :, None] + attended < 0

    certified = 0
    for copies in range(length):
        rest = length - 1 - copies
        safe = is_safe(slots[:, :copies], slots[:, copies:])
        safe &= is_safe(slots[:, rest:], slots[:, :rest])
        # With no copies, the smaller token plays no part and there is one sequence.
        choices = (
            (safe & (value < maxima[:, None, None])).sum(2) if copies else safe[:, :, 0].long()
        )
        # The maximum must stand somewhere: in the query's slot, or in one of the rest.
        possible = value <= maxima[:, None] if rest else value == maxima[:, None]
        sequences = sum(count**copies for count in choices[possible].tolist() if count)
        certified += math.comb(length - 1, copies) * sequences
    return certified


def _tables(model: Model) -> _Tables:
    W_E, W_pos, b_O, W_U, b_U = (
        model.weights[name].double()
        for name in (
            "embed.W_E",
            "pos_embed.W_pos",
            "blocks.0.attn.b_O",
            "unembed.W_U",
            "unembed.b_U",
        )
    )
    W_pos = W_pos[: model.task.length]
    W_Q, b_Q, W_K, b_V, W_O = (head_weight(model, n) for n in ("W_Q", "b_Q", "W_K", "b_V", "W_O"))
    last = W_E + W_pos[-1]
    sought = (last @ W_Q + b_Q) @ W_K.T / math.sqrt(W_Q.shape[1])
    to_logits = ov_matrix(model) @ W_U
    direct = (last + b_V @ W_O + b_O) @ W_U + b_U
    return _Tables(sought @ W_E.T, sought @ W_pos.T, W_E @ to_logits, W_pos @ to_logits, direct)


def _over_the_maximum(logits: Tensor, maxima: Tensor) -> Tensor:
    """Each output's logit less that of m, and −∞ for m itself: [m, row, output]."""
    is_maximum = torch.eye(logits.shape[1], dtype=torch.bool)[maxima, None]
    return (logits[None] - logits.T[maxima, :, None]).masked_fill(is_maximum, -math.inf)
