"""Circuits read from the raw weights, in float64 (Elhage et al. 2021)."""

import math
from collections.abc import Iterable
from itertools import islice

import torch
from torch import Tensor

from circuitclaims.measure.examples import among, as_tensor
from circuitclaims.measure.networks import AnyModel, transformer_of
from circuitclaims.model_zoo.errors import InputError

# A table of 2 GB. GPT-2's whole vocabulary would take 20.
MOST_TOKENS = 2**14


def head_weight(model: AnyModel, name: str, layer: int = 0, head: int = 0) -> Tensor:
    network = transformer_of(model)
    network.require_layer(layer)
    if not -network.n_heads <= head < network.n_heads:
        raise InputError(f"the model has n_heads={network.n_heads}, so no head {head}")
    return network.weight(f"blocks.{layer}.attn.{name}")[head].double()


def qk_matrix(model: AnyModel, layer: int = 0, head: int = 0) -> Tensor:
    return head_weight(model, "W_Q", layer, head) @ head_weight(model, "W_K", layer, head).T


def ov_matrix(model: AnyModel, layer: int = 0, head: int = 0) -> Tensor:
    return head_weight(model, "W_V", layer, head) @ head_weight(model, "W_O", layer, head)


def qk_circuit(
    model: AnyModel, layer: int = 0, head: int = 0, *, tokens: Iterable[int] | None = None
) -> Tensor:
    """W_E W_Q W_Kᵀ W_Eᵀ, as [query token, key token]. It ignores biases, LayerNorm and MLPs."""
    network = transformer_of(model)
    network.require_one_width()
    W_E = _rows(network.weight("embed.W_E"), tokens)
    return W_E @ qk_matrix(model, layer, head) @ W_E.T


def ov_circuit(
    model: AnyModel, layer: int = 0, head: int = 0, *, tokens: Iterable[int] | None = None
) -> Tensor:
    """W_E W_V W_O W_U, as [attended token, output logit]. It ignores biases, LayerNorm and MLPs."""
    network, tokens = transformer_of(model), None if tokens is None else _listed(tokens)
    network.require_one_width()
    W_E, W_U = network.weight("embed.W_E"), network.weight("unembed.W_U")
    return _rows(W_E, tokens) @ ov_matrix(model, layer, head) @ _rows(W_U.T, tokens).T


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


def strictly_positive_share(circuit: Tensor) -> float:
    """The same, where a complex pair counts for nothing."""
    eigenvalues = spectrum(circuit)
    counted = (eigenvalues.imag.abs() <= 1e-9 * eigenvalues.abs()) & (eigenvalues.real > 0)
    return float(eigenvalues.real[counted].sum() / eigenvalues.abs().sum())
