"""What a model is, apart from the values of its weights. It needs no torch."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

if TYPE_CHECKING:
    from torch import Tensor

Weights = dict[str, "Tensor"]
NormKind = Literal["none", "ln", "lnpre", "rms"]
Activation = Literal["relu", "gelu", "gelu_new", "silu", "solu"]
Attention = Literal["causal", "bidirectional"]
Positional = Literal["standard", "shortformer"]


@dataclasses.dataclass(frozen=True)
class Operations:
    """The parts of an architecture that its tensors cannot show."""

    norm: NormKind = "none"
    act_fn: Activation = "relu"
    attention: Attention = "causal"
    positional_embedding_type: Positional = "standard"
    """How positions enter. `shortformer`, which only files have, adds them to Q and K alone."""

    @classmethod
    def of_checkpoint(cls, metadata: Mapping[str, Any]) -> Self:
        """The operations that a checkpoint states.

        Format 1 states none, and had the default ones.
        """
        stated = metadata.get("architecture", {})
        return cls(**{name: stated[name] for name in vars(cls()) if name in stated})


@dataclasses.dataclass(frozen=True)
class Architecture:
    n_layers: int
    n_heads: int
    d_model: int
    d_head: int
    d_vocab: int
    n_ctx: int
    d_mlp: int
    d_vocab_out: int
    norm: NormKind
    act_fn: Activation
    attention: Attention
    positional_embedding_type: Positional

    @classmethod
    def of(cls, weights: Weights, operations: Operations) -> Self:
        n_layers = sum(name.endswith("W_Q") for name in weights)
        n_heads, d_model, d_head = weights["blocks.0.attn.W_Q"].shape
        d_vocab, n_ctx = len(weights["embed.W_E"]), len(weights["pos_embed.W_pos"])
        d_mlp = len(weights.get("blocks.0.mlp.W_out", ()))
        sizes = n_layers, n_heads, d_model, d_head, d_vocab, n_ctx, d_mlp
        return cls(*sizes, weights["unembed.W_U"].shape[1], **vars(operations))
