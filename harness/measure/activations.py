"""Where heads attend, and what the parts of a model write to its logits."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.measure.examples import Examples, among
from circuitclaims.measure.networks import AnyModel, transformer_of
from circuitclaims.measure.networks.base import Transformer
from circuitclaims.measure.sequences import Sequences, as_tensor


def _head_outputs(
    network: Transformer, tokens: Tensor, layers: Sequence[int], position: int
) -> list[Tensor]:
    """Each layer's head outputs [example, head, d_model], as the unembedding reads them."""
    # TransformerLens 4 never fires hook_result.
    names = [network.final_residual, *(f"blocks.{layer}.attn.hook_z" for layer in layers)]
    final, *zs = (x[:, position].double() for x in network.activations(tokens, names))
    W_Os = (network.weight(f"blocks.{layer}.attn.W_O").double() for layer in layers)
    outputs = (torch.einsum("ehd,hdm->ehm", z, W_O) for z, W_O in zip(zs, W_Os, strict=True))
    return [network.norm("ln_final").share(output, final[:, None]) for output in outputs]


def head_logits(model: AnyModel, tokens: Tensor, layer: int = 0, *, position: int = -1) -> Tensor:
    """What each head writes straight to one position's logits: [example, head, vocabulary].

    It passes through the final LayerNorm, whose divisor is held at its value in this run.
    """
    network, tokens = transformer_of(model), as_tensor("tokens", tokens)
    network.require_layer(layer)
    network.require_fit(tokens)
    network.require_no_padding_at(tokens, position, f"position {position}")
    network.require_plain_stream()
    W_U = network.weight("unembed.W_U")
    return _head_outputs(network, tokens, [layer], position)[0] @ W_U.double()


def direct_logit_differences(network: Transformer, examples: Examples, others: Sequences) -> Tensor:
    """The mean of `head_logits` for one token less another, in one pass: [layer, head]."""
    network.require_plain_stream()
    rows_of = network.weight("unembed.W_U").T
    right = among("answers", examples.answers.padded, len(rows_of))
    wrong = among("wrong", others.padded, len(rows_of))
    tokens, totals = examples.inputs, []
    for rows in examples.batches(network):
        outputs = torch.stack(_head_outputs(network, tokens[rows], range(network.n_layers), -1))
        direction = rows_of[right[rows]].double() - rows_of[wrong[rows]].double()
        totals.append(torch.einsum("lehm,em->lh", outputs, direction))
    return torch.stack(totals).sum(0) / len(tokens)


def attention_pattern(model: AnyModel, tokens: Tensor, layer: int = 0) -> Tensor:
    """One layer's attention on these tokens, as [example, head, query position, key position]."""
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
