"""Where heads attend, and what they write to the last position's logits."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from circuitclaims.measure.circuits import head_weight
from circuitclaims.model_zoo.model import Model


class Decomposition(NamedTuple):
    """The three parts add up to the logit."""

    by_position: Tensor
    """[example, position], through attention."""
    direct: Tensor
    """[example], from the last position's own embedding."""
    biases: Tensor


def head_outputs(model: Model, tokens: Tensor, layer: int = 0) -> Tensor:
    """[example, head, d_model] at the last position. b_O belongs to no head."""
    # TransformerLens 4 never fires hook_result.
    (z,) = model.activations(tokens, [f"blocks.{layer}.attn.hook_z"])
    W_O = model.weights[f"blocks.{layer}.attn.W_O"]
    return torch.einsum("ehd,hdm->ehm", z[:, -1].double(), W_O.double())


def head_logits(model: Model, tokens: Tensor, layer: int = 0) -> Tensor:
    """[example, head, vocabulary]: what each head writes straight to the logits."""
    return head_outputs(model, tokens, layer) @ model.weights["unembed.W_U"].double()


def decompose_logit(model: Model, tokens: Tensor, outputs: Tensor) -> Decomposition:
    """Split a one-layer model's logit for each example's token in `outputs`."""
    if "blocks.1.attn.W_Q" in model.weights:
        raise ValueError("the logit decomposition is for models of one layer")
    residual, pattern = (
        activation.double()
        for activation in model.activations(
            tokens, ["blocks.0.hook_resid_pre", "blocks.0.attn.hook_pattern"]
        )
    )
    direction = model.weights["unembed.W_U"].double().T[outputs]
    by_position = torch.zeros(tokens.shape, dtype=torch.float64)
    constant = model.weights["blocks.0.attn.b_O"].double()
    for head in range(pattern.shape[1]):
        W_V, W_O, b_V = (head_weight(model, name, head=head) for name in ("W_V", "W_O", "b_V"))
        read = direction @ (W_V @ W_O).T
        by_position += pattern[:, head, -1] * (residual * read[:, None]).sum(2)
        constant = constant + b_V @ W_O
    biases = direction @ constant + model.weights["unembed.b_U"].double()[outputs]
    return Decomposition(by_position, (residual[:, -1] * direction).sum(1), biases)


def attention_pattern(model: Model, tokens: Tensor, layer: int = 0) -> Tensor:
    """[example, head, query position, key position]."""
    return model.activations(tokens, [f"blocks.{layer}.attn.hook_pattern"])[0].double()


def attention_by_role(pattern: Tensor, roles: Mapping[str, int], query: str) -> dict[str, Tensor]:
    """For each role, the mean attention [head] that it gets from the role `query`.

    `pattern` covers the examples of one template, and `roles` gives that template's positions.
    """
    mean = pattern[:, :, roles[query]].mean(0)
    return {role: mean[:, position] for role, position in roles.items()}


def total_variation(first: Tensor, second: Tensor) -> Tensor:
    """Between distributions along the last axis: the share of attention that would have to move."""
    return (first - second).abs().sum(-1) / 2
