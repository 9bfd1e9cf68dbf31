"""The measurements of the IOI study. docs/reference/measurements.md defines each."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from circuitclaims import Evidence, Model
from circuitclaims.claims.weights import through_norm
from circuitclaims.measure import (
    accuracy,
    attention_by_role,
    attention_pattern,
    averaged_embeddings,
    composition_drop,
)

NAMES = range(6)
ROLES = {
    "BAAB": {"BOS": 0, "IO": 1, "S1": 2, "S2": 3, "MID": 4},
    "BABA": {"BOS": 0, "IO": 2, "S1": 1, "S2": 3, "MID": 4},
}
"""The position of each role in each template."""
ROWS = {"BAAB": slice(0, 30), "BABA": slice(30, 60)}
"""Where each template's sequences stand in the data."""

PUBLISHED_DROPS = {"q": 1.0, "v": 0.9333, "k": 0.2667}
GUESSING = 0.5

Path = Literal["q", "k", "v"]
PATHS: tuple[Path, ...] = ("q", "k", "v")


def solves_task(model: Model) -> bool:
    """The model gets all 60 sequences right."""
    return accuracy(model) == 1


def with_averaged_names(model: Model) -> Model:
    return averaged_embeddings(model, NAMES)


def in_the_other_template(rows: Tensor) -> Tensor:
    """For each row, the row with the same first two names in the other template."""
    return torch.cat([rows[ROWS["BABA"]], rows[ROWS["BAAB"]]])


def total_variation(first: Tensor, second: Tensor) -> Tensor:
    """The share of attention that would have to move between two distributions on the last axis."""
    return (first - second).abs().sum(-1) / 2


class Attention:
    """One layer's attention from one role, averaged within each template."""

    def __init__(self, model: Model, layer: int = 0, query: str = "MID") -> None:
        pattern = attention_pattern(model, model.held_out()[0], layer)
        self._by_template = [
            attention_by_role(pattern[ROWS[template]], roles, query)
            for template, roles in ROLES.items()
        ]

    def to(self, role: str) -> Tensor:
        """The attention that goes to a role, as [head, template]."""
        return torch.stack([by_role[role] for by_role in self._by_template], dim=1)

    @property
    def by_position(self) -> Tensor:
        """The attention as [head, template, key position]."""
        rows = [
            torch.stack([by_role[role] for role in sorted(roles, key=roles.__getitem__)], dim=1)
            for by_role, roles in zip(self._by_template, ROLES.values(), strict=True)
        ]
        return torch.stack(rows, dim=1)

    @property
    def subject_head(self) -> int:
        """The head with more attention on S2. Heads have no fixed order, so it differs by seed."""
        if len(self.to("S2")) != 2:
            raise ValueError(f"head roles need two heads, and this model has {len(self.to('S2'))}")
        return int(self.to("S2").mean(1).argmax())

    @property
    def name_head(self) -> int:
        return 1 - self.subject_head

    def split(self, head: int, first: str, second: str) -> dict[str, float]:
        """What two roles get together, and the lesser of them, in the worse template."""
        pair = torch.stack([self.to(first)[head], self.to(second)[head]])
        return {"both": float(pair.sum(0).min()), "each": float(pair.min())}


class Lens(NamedTuple):
    """Each head's mean alignment [head] with four directions of the unembedding, by name."""

    dots: dict[str, Tensor]
    cosines: dict[str, Tensor]

    def lead(self, head: int, direction: str) -> float:
        """How far one dot product stands above the best of the other three."""
        others = [dots[head] for name, dots in self.dots.items() if name != direction]
        return float(self.dots[direction][head] - torch.stack(others).max())


def head_outputs(model: Model, tokens: Tensor) -> Tensor:
    """What layer 0 writes at <MID>, as the unembedding reads it: [example, head, d_model]."""
    names = ["blocks.0.attn.hook_z", f"blocks.{model.architecture.n_layers - 1}.hook_resid_post"]
    z, final = (activation[:, -1].double() for activation in model.activations(tokens, names))
    outputs = torch.einsum("ehd,hdm->ehm", z, model.weights["blocks.0.attn.W_O"].double())
    return through_norm(model, "ln_final", outputs, final[:, None])


def logit_lens(model: Model) -> Lens:
    tokens, answers = model.held_out()
    outputs = head_outputs(model, tokens)
    unembedding = model.weights["unembed.W_U"].double().T
    correct = unembedding[answers, None]
    incorrect = unembedding[tokens[:, ROLES["BAAB"]["S2"]], None]
    directions = {
        "correct": correct,
        "incorrect": incorrect,
        "sum": correct + incorrect,
        "difference": correct - incorrect,
    }
    return Lens(
        {name: (outputs * d).sum(2).mean(0) for name, d in directions.items()},
        {
            name: torch.cosine_similarity(outputs, d, dim=2).mean(0)
            for name, d in directions.items()
        },
    )


def drops(model: Model) -> dict[str, float]:
    """The accuracy lost without each kind of composition, under the names q, k and v."""
    return {path: composition_drop(model, path) for path in PATHS}


def one_drop(model: Model, path: Path) -> dict[str, float]:
    intact, drop = accuracy(model), composition_drop(model, path)
    towards = drop / (intact - GUESSING) if intact > GUESSING else float("nan")
    return {"drop": drop, "towards_guessing": towards}


def ordering(q: float, k: float, v: float) -> str:
    if len({q, k, v}) < 3:
        return "tie"
    return " > ".join(name for _, name in sorted(zip((q, k, v), "QKV", strict=True), reverse=True))


def drops_by_seed(evidence: Evidence) -> dict[str, dict[str, float]]:
    columns = {path: evidence.values(path) for path in PUBLISHED_DROPS}
    return {
        seed: {path: column[index] for path, column in columns.items()}
        for index, seed in enumerate(evidence.seeds)
    }


def nearest_to_published(evidence: Evidence) -> tuple[str, dict[str, float]]:
    """The seed whose worst miss of the three published drops is smallest, and its drops."""
    return min(
        drops_by_seed(evidence).items(),
        key=lambda item: max(abs(item[1][path] - drop) for path, drop in PUBLISHED_DROPS.items()),
    )
