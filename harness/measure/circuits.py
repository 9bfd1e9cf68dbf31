"""Circuits read from the raw weights, in float64 (Elhage et al. 2021)."""

import math

import torch
from torch import Tensor

from circuitclaims.model_zoo.model import Model


def head_weight(model: Model, name: str, layer: int = 0, head: int = 0) -> Tensor:
    return model.weights[f"blocks.{layer}.attn.{name}"][head].double()


def qk_matrix(model: Model, layer: int = 0, head: int = 0) -> Tensor:
    return head_weight(model, "W_Q", layer, head) @ head_weight(model, "W_K", layer, head).T


def ov_matrix(model: Model, layer: int = 0, head: int = 0) -> Tensor:
    return head_weight(model, "W_V", layer, head) @ head_weight(model, "W_O", layer, head)


def qk_circuit(model: Model, layer: int = 0, head: int = 0) -> Tensor:
    """W_E W_Q W_Kᵀ W_Eᵀ, as [query token, key token]. It ignores biases, LayerNorm and MLPs."""
    W_E = model.weights["embed.W_E"].double()
    return W_E @ qk_matrix(model, layer, head) @ W_E.T


def ov_circuit(model: Model, layer: int = 0, head: int = 0) -> Tensor:
    """W_E W_V W_O W_U, as [attended token, output logit]. It ignores biases, LayerNorm and MLPs."""
    W_E, W_U = model.weights["embed.W_E"].double(), model.weights["unembed.W_U"].double()
    return W_E @ ov_matrix(model, layer, head) @ W_U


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
