"""Where heads attend, and what the parts of a model write to its logits."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from circuitclaims.measure.norms import share_of_output
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.model import Model


class Decomposition(NamedTuple):
    """The parts add up to the logit."""

    by_position: Tensor
    """[example, position]: what the heads of all layers fetch from there."""
    direct: Tensor
    """[example], from the last position's own embedding."""
    mlps: Tensor
    biases: Tensor


def head_outputs(model: Model, tokens: Tensor, layer: int = 0, position: int = -1) -> Tensor:
    """[example, head, d_model], as the unembedding reads them. b_O belongs to no head."""
    # TransformerLens 4 never fires hook_result.
    z, final = model.activations(tokens, [f"blocks.{layer}.attn.hook_z", _final_residual(model)])
    W_O = model.weights[f"blocks.{layer}.attn.W_O"]
    outputs = torch.einsum("ehd,hdm->ehm", z[:, position].double(), W_O.double())
    return share_of_output(model, "ln_final", outputs, final[:, position, None].double())


def head_logits(model: Model, tokens: Tensor, layer: int = 0, *, position: int = -1) -> Tensor:
    """[example, head, vocabulary]: what each head writes straight to one position's logits.

    It passes through the final LayerNorm, whose divisor is held at its value in this run.
    """
    return head_outputs(model, tokens, layer, position) @ model.weights["unembed.W_U"].double()


def decompose_logit(model: Model, tokens: Tensor, outputs: Tensor) -> Decomposition:
    """Split the last position's logit for each example's token in `outputs`.

    Each part passes through the final LayerNorm, whose divisor is held at its value in this run.
    """
    weights = {name: weight.double() for name, weight in model.weights.items()}
    blocks = [f"blocks.{layer}" for layer in range(model.architecture.n_layers)]
    has_mlps = model.architecture.d_mlp > 0
    wanted = ["attn.v.hook_in", "attn.hook_pattern"] + (["hook_mlp_out"] if has_mlps else [])
    names = ["blocks.0.hook_resid_pre", _final_residual(model)]
    names += [f"{block}.{hook}" for block in blocks for hook in wanted]
    seen = {n: x.double() for n, x in zip(names, model.activations(tokens, names), strict=True)}
    embedded, final = (seen[name][:, -1:] for name in names[:2])

    fetched, mlps, constant = 0 * seen[names[0]], 0 * final, 0 * final
    for block in blocks:
        ov = weights[f"{block}.attn.W_V"] @ weights[f"{block}.attn.W_O"]
        shift = weights.get(f"{block}.ln1.b", torch.zeros_like(ov[0, 0]))
        pattern, inputs = seen[f"{block}.attn.hook_pattern"], seen[f"{block}.attn.v.hook_in"]
        fetched += torch.einsum("ehk,ekd,hdm->ekm", pattern[:, :, -1], inputs - shift, ov)
        values = torch.einsum("hd,hdm->m", *(weights[f"{block}.attn.{n}"] for n in ("b_V", "W_O")))
        constant += shift @ ov.sum(0) + values + weights[f"{block}.attn.b_O"]
        if has_mlps:
            mlps += seen[f"{block}.hook_mlp_out"][:, -1:]

    direction = weights["unembed.W_U"].T[outputs, None]
    by_position, direct, from_mlps, biases = (
        (share_of_output(model, "ln_final", part, final) * direction).sum(2)
        for part in (fetched, embedded, mlps, constant)
    )
    biases += (weights.get("ln_final.b", 0.0) * direction).sum(2)
    biases += weights["unembed.b_U"][outputs, None]
    return Decomposition(by_position, direct[:, 0], from_mlps[:, 0], biases[:, 0])


def attention_pattern(model: Model, tokens: Tensor, layer: int = 0) -> Tensor:
    """[example, head, query position, key position], from the real pass, LayerNorm included."""
    return model.activations(tokens, [f"blocks.{layer}.attn.hook_pattern"])[0].double()


def attention_by_role(pattern: Tensor, roles: Mapping[str, int], query: str) -> dict[str, Tensor]:
    """For each role, the mean attention [head] that it gets from the role `query`.

    `pattern` covers the examples of one template, and `roles` gives that template's positions.
    """
    if query not in roles:
        raise InputError(f"query must be one of the roles {list(roles)}, got {query!r}")
    mean = pattern[:, :, roles[query]].mean(0)
    return {role: mean[:, position] for role, position in roles.items()}


def total_variation(first: Tensor, second: Tensor) -> Tensor:
    """Between distributions along the last axis: the share of attention that would have to move."""
    return (first - second).abs().sum(-1) / 2


def _final_residual(model: Model) -> str:
    return f"blocks.{model.architecture.n_layers - 1}.hook_resid_post"
