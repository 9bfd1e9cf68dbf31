"""Where heads attend."""

from collections.abc import Mapping

from torch import Tensor

from circuitclaims.measure.model import Model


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
