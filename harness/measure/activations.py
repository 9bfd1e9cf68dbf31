"""Where heads attend, and what the parts of a model write to its logits."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from circuitclaims.measure.examples import among, as_tensor
from circuitclaims.measure.networks import AnyModel, transformer_of
from circuitclaims.measure.networks.base import Transformer
from circuitclaims.measure.norms import Norm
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


def head_outputs(model: AnyModel, tokens: Tensor, layer: int = 0, position: int = -1) -> Tensor:
    """[example, head, d_model], as the unembedding reads them. b_O belongs to no head."""
    network, tokens = transformer_of(model), as_tensor("tokens", tokens)
    network.require_layer(layer)
    network.require_fit(tokens)
    network.require_no_padding_at(tokens, position, f"position {position}")
    network.require_plain_stream()
    return _head_outputs(network, tokens, [layer], position)[0]


def _head_outputs(
    network: Transformer, tokens: Tensor, layers: Sequence[int], position: int
) -> list[Tensor]:
    # TransformerLens 4 never fires hook_result.
    names = [network.final_residual, *(f"blocks.{layer}.attn.hook_z" for layer in layers)]
    final, *zs = (x[:, position].double() for x in network.activations(tokens, names))
    W_Os = (network.weight(f"blocks.{layer}.attn.W_O").double() for layer in layers)
    outputs = (torch.einsum("ehd,hdm->ehm", z, W_O) for z, W_O in zip(zs, W_Os, strict=True))
    return [network.norm("ln_final").share(output, final[:, None]) for output in outputs]


def head_logits(model: AnyModel, tokens: Tensor, layer: int = 0, *, position: int = -1) -> Tensor:
    """[example, head, vocabulary]: what each head writes straight to one position's logits.

    It passes through the final LayerNorm, whose divisor is held at its value in this run.
    """
    W_U = transformer_of(model).weight("unembed.W_U")
    return head_outputs(model, tokens, layer, position) @ W_U.double()


def direct_logit_differences(
    network: Transformer, tokens: Tensor, right: Tensor, wrong: Tensor
) -> Tensor:
    """[layer, head]: the mean of `head_logits` for one token less another, in one pass."""
    network.require_plain_stream()
    rows_of = network.weight("unembed.W_U").T
    right, wrong = among("answers", right, len(rows_of)), among("wrong", wrong, len(rows_of))
    totals = []
    for rows in network.batches(tokens):
        outputs = torch.stack(_head_outputs(network, tokens[rows], range(network.n_layers), -1))
        direction = rows_of[right[rows]].double() - rows_of[wrong[rows]].double()
        totals.append(torch.einsum("lehm,em->lh", outputs, direction))
    return torch.stack(totals).sum(0) / len(tokens)


def decompose_logit(model: Model, tokens: Tensor, outputs: Tensor) -> Decomposition:
    """Split the last position's logit for each example's token in `outputs`.

    Each part passes through the final LayerNorm, whose divisor is held at its value in this run.
    """
    weights = {name: weight.double() for name, weight in model.weights.items()}
    blocks = [f"blocks.{layer}" for layer in range(model.architecture.n_layers)]
    has_mlps = model.architecture.d_mlp > 0
    wanted = ["attn.v.hook_in", "attn.hook_pattern"] + (["hook_mlp_out"] if has_mlps else [])
    names = ["blocks.0.hook_resid_pre", transformer_of(model).final_residual]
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
        (Norm.of(model, "ln_final").share(part, final) * direction).sum(2)
        for part in (fetched, embedded, mlps, constant)
    )
    biases += (weights.get("ln_final.b", 0.0) * direction).sum(2)
    biases += weights["unembed.b_U"][outputs, None]
    return Decomposition(by_position, direct[:, 0], from_mlps[:, 0], biases[:, 0])


def attention_pattern(model: AnyModel, tokens: Tensor, layer: int = 0) -> Tensor:
    """[example, head, query position, key position], from the real pass, LayerNorm included."""
    network, tokens = transformer_of(model), as_tensor("tokens", tokens)
    network.require_layer(layer)
    network.require_fit(tokens)
    return network.activations(tokens, [f"blocks.{layer}.attn.hook_pattern"])[0].double()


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
