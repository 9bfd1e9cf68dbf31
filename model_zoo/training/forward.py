"""The transformer that every recipe trains, and its loss, for many seeds at once.

Edit this to change the model: quicker code is used only while it agrees with this file. Claims are
measured through TransformerLens, which model_zoo/lens.py must then set up to match.

Every tensor's first axis is the seed. A matrix is [seed, output, input] with its heads side by
side, a bias or gain is [seed, output, 1], and the residual stream is [seed, example, position,
d_model].
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.settings import Settings
from circuitclaims.model_zoo.tasks.task import NO_ANSWER
from circuitclaims.model_zoo.training.stack import in_whole_vectors

EPSILON = 1e-5
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_new": in_whole_vectors(partial(functional.gelu, approximate="tanh")),
    "silu": in_whole_vectors(functional.silu),
    "solu": lambda x: x * x.softmax(-1),
}


def losses(weights: Weights, tokens: Tensor, answers: Tensor, settings: Settings) -> Tensor:
    """Each seed's mean loss over its answers, which are [seed, example, last or every position]."""
    by_answer = logits(weights, tokens, settings, answers.shape[2]).flatten(0, 2)
    each = functional.cross_entropy(by_answer, answers.flatten(), reduction="none")
    return each.view(len(answers), -1).sum(1) / (answers != NO_ANSWER).sum((1, 2)).clamp(min=1)


def logits(weights: Weights, tokens: Tensor, settings: Settings, last: int) -> Tensor:
    """The logits [seed, example, `last` positions, vocabulary] for [seed, example, position]."""
    residual = embed(weights, tokens)
    for block in (f"blocks.{layer}" for layer in range(settings.n_layers)):
        normalised = normalise(weights, f"{block}.ln1", residual, settings)
        residual = residual + attention(weights, f"{block}.attn", normalised, settings)
        if settings.d_mlp:
            normalised = normalise(weights, f"{block}.ln2", residual, settings)
            residual = residual + mlp(weights, f"{block}.mlp", normalised, settings)
    final = normalise(weights, "ln_final", residual[:, :, -last:], settings)
    return linear(weights, "unembed", "U", final)


def embed(weights: Weights, tokens: Tensor) -> Tensor:
    W_E, W_pos = weights["embed.W_E"].mT, weights["pos_embed.W_pos"].mT
    # All the seeds' tables, one below the other.
    first_rows = torch.arange(len(W_E), device=tokens.device)[:, None, None] * W_E.shape[1]
    embedded = functional.embedding(first_rows + tokens, W_E.flatten(0, 1))
    return embedded + W_pos[:, None, : tokens.shape[2]].contiguous()


def normalise(weights: Weights, name: str, x: Tensor, settings: Settings) -> Tensor:
    if settings.norm == "none":
        return x
    if settings.norm == "rms":
        x = x / (x.square().mean(-1, keepdim=True) + EPSILON).sqrt()
    else:
        x = functional.layer_norm(x, x.shape[-1:], eps=EPSILON)
    if (gain := weights.get(f"{name}.w")) is not None:
        x = x * gain.mT[:, None]
    if (bias := weights.get(f"{name}.b")) is not None:
        x = x + bias.mT[:, None]
    return x


def attention(weights: Weights, name: str, x: Tensor, settings: Settings) -> Tensor:
    by_head = (-1, x.shape[2], settings.n_heads, settings.head_width)
    # Each is [seed × example, head, position, d_head].
    q, k, v = (linear(weights, name, path, x).view(by_head).transpose(1, 2) for path in "QKV")
    # softmax(q kᵀ / √d_head + mask) v
    z = functional.scaled_dot_product_attention(q, k, v, is_causal=settings.attention == "causal")
    return linear(weights, name, "O", z.transpose(1, 2).reshape(*x.shape[:3], -1))


def mlp(weights: Weights, name: str, x: Tensor, settings: Settings) -> Tensor:
    hidden = ACTIVATIONS[settings.act_fn](linear(weights, name, "in", x))
    return linear(weights, name, "out", hidden)


def linear(weights: Weights, name: str, suffix: str, x: Tensor) -> Tensor:
    W, b = weights[f"{name}.W_{suffix}"], weights[f"{name}.b_{suffix}"]
    return torch.baddbmm(b.mT, x.flatten(1, 2), W.mT).view(*x.shape[:3], -1)
