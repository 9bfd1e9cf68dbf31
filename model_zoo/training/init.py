"""The weights that a seed starts from, under `HookedTransformer`'s names and shapes."""

import math

import numpy as np
import torch

from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.settings import Settings

INIT_STREAM = 0x1417


def weight_shapes(settings: Settings, d_vocab: int, length: int) -> dict[str, tuple[int, ...]]:
    heads, d_model, d_head = settings.n_heads, settings.d_model, settings.head_width
    norm_weights = {"ln": "wb", "rms": "w"}.get(settings.norm, "")
    shapes: dict[str, tuple[int, ...]] = {
        "embed.W_E": (d_vocab, d_model),
        "pos_embed.W_pos": (settings.n_ctx or length, d_model),
    }
    for block in (f"blocks.{layer}" for layer in range(settings.n_layers)):
        shapes |= {f"{block}.ln1.{name}": (d_model,) for name in norm_weights}
        for path in "QKV":
            shapes[f"{block}.attn.W_{path}"] = (heads, d_model, d_head)
            shapes[f"{block}.attn.b_{path}"] = (heads, d_head)
        shapes[f"{block}.attn.W_O"] = (heads, d_head, d_model)
        shapes[f"{block}.attn.b_O"] = (d_model,)
        if d_mlp := settings.d_mlp:
            shapes |= {f"{block}.ln2.{name}": (d_model,) for name in norm_weights}
            shapes |= {f"{block}.mlp.W_in": (d_model, d_mlp), f"{block}.mlp.b_in": (d_mlp,)}
            shapes |= {f"{block}.mlp.W_out": (d_mlp, d_model), f"{block}.mlp.b_out": (d_model,)}
    shapes |= {f"ln_final.{name}": (d_model,) for name in norm_weights}
    return shapes | {"unembed.W_U": (d_model, d_vocab), "unembed.b_U": (d_vocab,)}


def is_matrix(name: str) -> bool:
    return ".W_" in name


def is_bias(name: str) -> bool:
    return ".b_" in name or name.endswith(".b")


def is_frozen(name: str, settings: Settings) -> bool:
    if is_bias(name):
        return not settings.biases
    return name == "pos_embed.W_pos" and not settings.positions


def initial_weights(settings: Settings, d_vocab: int, length: int, seed: int) -> Weights:
    """A seed's first weights. TransformerLens 4 scales W_O unlike the write-ups' versions."""
    # NumPy draws the same numbers on every CPU, and torch does not.
    rng = np.random.default_rng([seed, INIT_STREAM])
    weights = {}
    for name, shape in weight_shapes(settings, d_vocab, length).items():
        if not is_matrix(name):
            values = np.zeros(shape) if is_bias(name) else np.ones(shape)
        elif settings.init == "lens":
            values = rng.normal(0, 0.8 / math.sqrt(settings.d_model), shape)
        elif settings.init != "torch":
            values = rng.normal(0, settings.init, shape)
        elif name.endswith(("W_E", "W_pos")):
            values = rng.normal(0, 1, shape)
        else:
            fan_in = shape[0] * shape[1] if name.endswith("W_O") else shape[-2]
            values = rng.uniform(-1, 1, shape) / math.sqrt(fan_in)
        # Zeroed after the draw, so that freezing W_pos leaves the other weights as they were.
        if is_frozen(name, settings):
            values = np.zeros(shape)
        weights[name] = torch.from_numpy(values).float()
    return weights
