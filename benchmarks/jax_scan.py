"""A peer for the speed benchmark: one seed's whole Adam loop under `lax.scan`.

Like the fused step, it computes the last position's query alone. Its batches are drawn beforehand,
and neither that nor compiling is timed.
"""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import torch
from plain_loop import plain_loss, trainable_bridge

from circuitclaims.model_zoo.sources.recipe import Recipe
from circuitclaims.model_zoo.tasks.task import blocks

STEPS = 2000
ATTENTION = "blocks.0.attn"


def normalise(w: Any, name: str, x: Any) -> Any:
    if f"{name}.w" not in w:
        return x
    x = x - x.mean(-1, keepdims=True)
    return x / jnp.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w[f"{name}.w"] + w[f"{name}.b"]


def loss(w: Any, tokens: Any, answers: Any) -> Any:
    W_Q, W_K, W_V, W_O, b_Q, b_V = (
        w[f"{ATTENTION}.{name}"][0] for name in ("W_Q", "W_K", "W_V", "W_O", "b_Q", "b_V")
    )
    embedded = w["embed.W_E"][tokens] + w["pos_embed.W_pos"]
    x = normalise(w, "blocks.0.ln1", embedded)
    sought = (x[:, -1] @ W_Q + b_Q) @ W_K.T / len(b_Q) ** 0.5
    pattern = jax.nn.softmax((x * sought[:, None]).sum(2))
    written = ((x * pattern[..., None]).sum(1) @ W_V + b_V) @ W_O + w[f"{ATTENTION}.b_O"]
    final = normalise(w, "ln_final", embedded[:, -1] + written)
    log_probabilities = jax.nn.log_softmax(final @ w["unembed.W_U"] + w["unembed.b_U"])
    return -jnp.take_along_axis(log_probabilities, answers, axis=1).mean()


def scan_timer(recipe: Recipe) -> Callable[[], float]:
    """A function that times the JAX loop, in steps a second. It needs one layer and one head."""
    settings, weights = recipe.settings, recipe.untrained(0).weights
    beta_1, beta_2 = settings.betas
    drawn = next(blocks(recipe.task, 0, STEPS * settings.batch_size))
    tokens, answers = (part.view(STEPS, settings.batch_size, -1) for part in drawn)

    def step(state: Any, batch: Any) -> Any:
        (w, mean, square), (count, *examples) = state, batch
        value, gradient = jax.value_and_grad(loss)(w, *examples)
        mean = jax.tree.map(lambda m, g: beta_1 * m + (1 - beta_1) * g, mean, gradient)
        square = jax.tree.map(lambda s, g: beta_2 * s + (1 - beta_2) * g * g, square, gradient)
        rate, scale = settings.lr / (1 - beta_1**count), 1 / (1 - beta_2**count)
        w = jax.tree.map(
            lambda p, m, s: p - rate * m / ((s * scale) ** 0.5 + 1e-8), w, mean, square
        )
        return (w, mean, square), value

    start = {name: jnp.asarray(weight.numpy()) for name, weight in weights.items()}
    zeros = jax.tree.map(jnp.zeros_like, start)
    batches = jnp.arange(1.0, STEPS + 1), jnp.asarray(tokens.numpy()), jnp.asarray(answers.numpy())
    train = jax.jit(lambda state, batches: jax.lax.scan(step, state, batches))
    first_loss = float(train((start, zeros, zeros), batches)[1][0])
    expected = plain_loss(trainable_bridge(recipe, weights), tokens[0], answers[0]).item()
    torch.testing.assert_close(first_loss, expected, rtol=1e-5, atol=0)

    def rate() -> float:
        started = time.perf_counter()
        jax.block_until_ready(train((start, zeros, zeros), batches))
        return STEPS / (time.perf_counter() - started)

    return rate
