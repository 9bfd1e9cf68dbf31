"""The measurements of the IOI study. docs/methods.md defines each."""

from itertools import permutations
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from circuitclaims import Evidence, Model
from circuitclaims.measure import (
    accuracy,
    attention_by_role,
    attention_pattern,
    averaged_embeddings,
)
from circuitclaims.measure.activations import head_outputs
from circuitclaims.measure.behaviour import without_composition
from circuitclaims.model_zoo.reuse import reused
from circuitclaims.model_zoo.tasks.ioi import NAMES, ROLES, ROWS

ORDERINGS = [" > ".join(order) for order in permutations("QVK")] + ["tie"]
PUBLISHED_DROPS = {"q": 1.0, "v": 0.9333, "k": 0.2667}
GUESSING = 0.5


def solves_task(model: Model) -> bool:
    """The model gets all 60 sequences right."""
    return accuracy(model) == 1


def with_averaged_names(model: Model) -> Model:
    return averaged_embeddings(model, NAMES)


def in_the_other_template(rows: Tensor) -> Tensor:
    """For each sequence's row, that of the one with the same first two names."""
    return torch.cat([rows[ROWS["BABA"]], rows[ROWS["BAAB"]]])


@reused
def _mean_patterns(model: Model, layer: int) -> NDArray[np.float64]:
    """[template, head, query position, key position]"""
    pattern = attention_pattern(model, model.held_out()[0], layer)
    return torch.stack([pattern[rows].mean(0) for rows in ROWS.values()]).numpy()


class Attention:
    """One layer's attention from one role, averaged within each template."""

    def __init__(self, model: Model, layer: int = 0, query: str = "MID") -> None:
        patterns = torch.from_numpy(_mean_patterns(model, layer))
        self._by_template = [
            attention_by_role(pattern[None], roles, query)
            for pattern, roles in zip(patterns, ROLES.values(), strict=True)
        ]

    def to(self, role: str) -> Tensor:
        """[head, template]"""
        return torch.stack([by_role[role] for by_role in self._by_template], dim=1)

    @property
    def by_position(self) -> Tensor:
        """[head, template, key position]"""
        rows = [
            torch.stack([by_role[role] for role in sorted(roles, key=roles.__getitem__)], dim=1)
            for by_role, roles in zip(self._by_template, ROLES.values(), strict=True)
        ]
        return torch.stack(rows, dim=1)

    @property
    def subject_head(self) -> int:
        """Heads have no fixed order: the subject head is the one with more attention on S2."""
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


@reused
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


@reused
def _accuracy_without(model: Model, path: str | None) -> float:
    return accuracy(model, None if path is None else without_composition(model, path))


def drops(model: Model) -> dict[str, float]:
    """The accuracy lost without each kind of composition, under the names q, k and v."""
    return {path: one_drop(model, path)["drop"] for path in "qkv"}


def one_drop(model: Model, path: str) -> dict[str, float]:
    intact = _accuracy_without(model, None)
    drop = intact - _accuracy_without(model, path)
    towards = drop / (intact - GUESSING) if intact > GUESSING else float("nan")
    return {"drop": drop, "towards_guessing": towards}


def ordering(q: float, k: float, v: float) -> str:
    if len({q, k, v}) < 3:
        return "tie"
    return " > ".join(name for _, name in sorted(zip((q, k, v), "QKV", strict=True), reverse=True))


def orderings(evidence: Evidence) -> list[str]:
    return list(map(ordering, *(evidence.values(path) for path in "qkv")))
