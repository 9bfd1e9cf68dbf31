"""Circuits read from the raw weights, in float64 (Elhage et al. 2021)."""

import math
from collections.abc import Iterable
from itertools import islice

import torch
from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.measure.examples import among
from circuitclaims.measure.networks import AnyModel, transformer_of
from circuitclaims.measure.networks.base import Transformer
from circuitclaims.measure.sequences import as_tensor

# A table of 2 GB. GPT-2's whole vocabulary would take 20.
MOST_TOKENS = 2**14


def _head_weights(network: Transformer, layer: int, head: int, *names: str) -> list[Tensor]:
    network.require_layer(layer)
    if not -network.n_heads <= head < network.n_heads:
        raise InputError(f"the model has n_heads={network.n_heads}, so no head {head}")
    return [network.weight(f"blocks.{layer}.attn.{name}")[head].double() for name in names]


def qk_circuit(
    model: AnyModel, layer: int = 0, head: int = 0, *, tokens: Iterable[int] | None = None
) -> Tensor:
    """W_E W_Q W_Kᵀ W_Eᵀ, as [query token, key token]. It ignores biases, LayerNorm and MLPs."""
    network = transformer_of(model)
    network.require_one_width()
    W_E = _rows(network.weight("embed.W_E"), tokens)
    W_Q, W_K = _head_weights(network, layer, head, "W_Q", "W_K")
    return W_E @ (W_Q @ W_K.T) @ W_E.T


def ov_circuit(
    model: AnyModel, layer: int = 0, head: int = 0, *, tokens: Iterable[int] | None = None
) -> Tensor:
    """W_E W_V W_O W_U, as [attended token, output logit]. It ignores biases, LayerNorm and MLPs."""
    network, tokens = transformer_of(model), None if tokens is None else _listed(tokens)
    network.require_one_width()
    W_E, W_U = network.weight("embed.W_E"), network.weight("unembed.W_U")
    W_V, W_O = _head_weights(network, layer, head, "W_V", "W_O")
    return _rows(W_E, tokens) @ (W_V @ W_O) @ _rows(W_U.T, tokens).T


def _listed(tokens: Iterable[int]) -> list[int]:
    if len(listed := list(islice(tokens, MOST_TOKENS + 1))) > MOST_TOKENS:
        raise InputError(f"a table can have at most {MOST_TOKENS:,} tokens; choose fewer")
    return listed


def _rows(table: Tensor, tokens: Iterable[int] | None) -> Tensor:
    if tokens is not None:
        return table[among("tokens", as_tensor("tokens", _listed(tokens)), len(table))].double()
    if len(table) > MOST_TOKENS:
        raise InputError(
            f"a table of all {len(table):,} tokens is too large; choose some by tokens="
        )
    return table.double()


def spectrum(circuit: Tensor) -> Tensor:
    """The complex eigenvalues, largest first, without those that are zero for lack of rank."""
    eigenvalues: Tensor = torch.linalg.eigvals(circuit)
    rank = int(torch.linalg.matrix_rank(circuit))
    return eigenvalues[eigenvalues.abs().argsort(descending=True)[:rank]]


def positive_share(circuit: Tensor) -> float:
    """Σλ / Σ|λ|: 1 when every eigenvalue is positive, and −1 when every one is negative."""
    eigenvalues = spectrum(circuit)
    return float(eigenvalues.real.sum() / eigenvalues.abs().sum()) if len(eigenvalues) else math.nan
