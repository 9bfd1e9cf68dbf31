"""The measurements of the max and min studies. docs/reference/measurements.md defines each.

Like the post's formulas, they read the raw weights, whether or not the model has LayerNorm.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor

from circuitclaims import Model
from circuitclaims.claims.weights import head_weight, ov_matrix, through_norm
from circuitclaims.measure import attention_pattern, ov_circuit, positive_share, spectrum

DECOMPOSED_SEQUENCES = 4096
DECOMPOSITION_STREAM = 4


def spearman(first: Tensor, rows: Tensor) -> Tensor:
    """Each row's rank correlation with `first`, or NaN for a constant. SciPy's is slower."""
    ranks = scipy.stats.rankdata(torch.vstack([first.double(), rows.double()]).numpy(), axis=1)
    return torch.corrcoef(torch.from_numpy(ranks))[0, 1:]


def rises_with_value(rows: Tensor) -> Tensor:
    return spearman(torch.arange(rows.shape[-1]), rows)


def rise_with_value(by_token: Tensor) -> float:
    return float(rises_with_value(by_token))


def used_positions(model: Model) -> Tensor:
    return model.weights["pos_embed.W_pos"][: model.task.length]


def sought_directions(model: Model, query_position: int = -1) -> Tensor:
    """The direction along which each query scores keys: [query value, d_model]."""
    queries = model.weights["embed.W_E"] + used_positions(model)[query_position]
    return queries.double() @ (head_weight(model, "W_Q") @ head_weight(model, "W_K").T)


def qk_table(model: Model, query_position: int = -1) -> Tensor:
    """The scores [query value, key value], averaged over the key positions that the query sees."""
    visible = used_positions(model).double()
    if model.architecture.attention == "causal":
        visible = visible[: query_position % len(visible) + 1]
    keys = model.weights["embed.W_E"].double() + visible.mean(0)
    return sought_directions(model, query_position) @ keys.T


def attention_received(model: Model) -> Tensor:
    return qk_table(model).mean(0)


def monotonicity(model: Model, query_position: int = -1) -> float:
    return rise_with_value(qk_table(model, query_position).mean(0))


def copying(model: Model) -> float:
    return positive_share(ov_circuit(model))


def strictly_positive_share(circuit: Tensor) -> float:
    """As `positive_share`, where a complex pair counts for nothing."""
    eigenvalues = spectrum(circuit)
    counted = (eigenvalues.imag.abs() <= 1e-9 * eigenvalues.abs()) & (eigenvalues.real > 0)
    return float(eigenvalues.real[counted].sum() / eigenvalues.abs().sum())


class Contributions(NamedTuple):
    """What each position adds to the answer's logit through attention, as means over sequences."""

    answer_position: Tensor
    other_positions: Tensor
    answer_position_gives_most: float

    @property
    def share(self) -> float:
        return float(self.answer_position / (self.answer_position + self.other_positions))

    @property
    def ratio(self) -> float:
        return float(self.answer_position / self.other_positions)


def parts_by_formula(model: Model, tokens: Tensor, answers: Tensor) -> Tensor:
    """Each position's part, [example, position]: αᵢ (W_E[tᵢ] + W_pos[i]) W_V W_O W_U[:, answer]."""
    if model.architecture.n_layers > 1:
        raise ValueError("the post's logit decomposition is for models of one layer")
    embedded = (model.weights["embed.W_E"][tokens] + used_positions(model)).double()
    direction = model.weights["unembed.W_U"].double().T[answers]
    parts = torch.zeros(tokens.shape, dtype=torch.float64)
    for head, attention in enumerate(attention_pattern(model, tokens)[:, :, -1].unbind(1)):
        read = direction @ ov_matrix(model, head=head).T
        parts += attention * (embedded * read[:, None]).sum(2)
    return parts


def parts_through_norms(model: Model, tokens: Tensor, answers: Tensor) -> Tensor:
    """Each position's part in the real pass, with each norm's divisor held at its value there."""
    names = ["blocks.0.attn.v.hook_in", "blocks.0.attn.hook_pattern", "blocks.0.hook_resid_post"]
    inputs, pattern, final = (x.double() for x in model.activations(tokens, names))
    ov = model.weights["blocks.0.attn.W_V"].double() @ model.weights["blocks.0.attn.W_O"].double()
    # The first norm's bias is the same at every position, and so belongs to none.
    inputs = inputs - model.weights.get("blocks.0.ln1.b", 0.0)
    fetched = torch.einsum("ehk,ekd,hdm->ekm", pattern[:, :, -1], inputs, ov)
    direction = model.weights["unembed.W_U"].double().T[answers, None]
    return (through_norm(model, "ln_final", fetched, final[:, -1:]) * direction).sum(2)


def contributions(
    model: Model, decompose: Callable[[Model, Tensor, Tensor], Tensor] = parts_by_formula
) -> Contributions:
    tokens, answers = model.held_out()
    rng = np.random.default_rng(DECOMPOSITION_STREAM)
    drawn = torch.from_numpy(rng.integers(len(answers), size=DECOMPOSED_SEQUENCES))
    chosen, repeated = drawn.unique(return_inverse=True)
    tokens, answers = tokens[chosen], answers[chosen]
    parts = decompose(model, tokens, answers)[repeated]
    first_occurrence = (tokens == answers[:, None]).byte().argmax(1)[repeated]
    own = parts.gather(1, first_occurrence[:, None])[:, 0]
    gives_most = float((parts.argmax(1) == first_occurrence).double().mean())
    return Contributions(own.mean(), (parts.sum(1) - own).mean(), gives_most)


class Components(NamedTuple):
    """The centred embedding's principal components, largest first. PC1 rises with the value."""

    directions: Tensor
    """The components, as [component, d_model]."""
    coordinates: Tensor
    """Each token's place along them, as [component, token]."""
    variance_shares: Tensor


def principal_components(model: Model) -> Components:
    W_E = model.weights["embed.W_E"].double()
    centred = W_E - W_E.mean(0)
    _, sizes, directions = torch.linalg.svd(centred, full_matrices=False)
    if rise_with_value(centred @ directions[0]) < 0:
        directions[0] *= -1
    return Components(directions, directions @ centred.T, sizes**2 / (sizes**2).sum())


def without_direction(model: Model, direction: Tensor) -> Model:
    """A copy with a unit `direction` projected out of the centred embedding."""
    W_E = model.weights["embed.W_E"].double()
    along = (W_E - W_E.mean(0)) @ direction
    return model.edited({"embed.W_E": W_E - along[:, None] * direction})
