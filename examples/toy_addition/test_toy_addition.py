"""Towards Understanding Grokking: how many sums it takes to put ten numbers on a line."""

from collections.abc import Callable
from itertools import combinations_with_replacement, product

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from circuitclaims import (
    CustomRecipe,
    Evidence,
    History,
    Source,
    Study,
    above,
    at_most,
    claim,
    figure,
)

PAIRS = torch.tensor(list(combinations_with_replacement(range(10), 2)))
PARALLELOGRAMS = torch.tensor(
    [(i, n, j, m) for i, j, m, n in product(range(10), repeat=4) if i < j <= m < n == j + m - i]
)
STRUCTURE = 0.95
STEPS = range(100, 10_001, 100)


class Adder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.rand(10, 1) - 0.5)
        self.decoder = nn.Sequential(
            nn.Linear(1, 200), nn.Tanh(), nn.Linear(200, 200), nn.Tanh(), nn.Linear(200, 30)
        )

    def forward(self, pairs: Tensor) -> Tensor:
        decoded: Tensor = self.decoder(self.embedding[pairs].sum(1))
        return decoded


def train(model: Adder, snapshot: Callable[[int], None], pairs: int, steps: int) -> None:
    chosen = PAIRS[torch.randperm(len(PAIRS))[:pairs]]
    targets = torch.randn(19, 30)[chosen.sum(1)]
    rates = [{"params": [model.embedding], "lr": 1e-3}, {"params": model.decoder.parameters()}]
    optimizer = torch.optim.Adam(rates, lr=1e-4, fused=True)
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        (model(chosen) - targets).square().mean().backward()
        optimizer.step()
        snapshot(step)


def adder(pairs: int) -> CustomRecipe:
    settings = {"pairs": pairs, "steps": 10_000}
    return CustomRecipe(
        f"pairs-{pairs}",
        Adder,
        train,
        settings=settings,
        stated=["steps"],
        seeds=10,
        baseline_seeds=20,
    )


ADDERS = {pairs: adder(pairs) for pairs in (15, 25, 35, 45)}
PAPER = Source(
    "Towards Understanding Grokking: An Effective Theory of Representation Learning",
    citation="Liu, Kitouni, Nolte, Michaud, Tegmark and Williams, 2022.",
    about="A network adds the numbers 0 to 9, and sees only some of the 55 pairs. It can "
    "generalise once it has put the numbers on a line, evenly spaced.",
    url="https://arxiv.org/abs/2205.10343",
    thresholds="The 0.95 for structure is the authors'. The numbers of pairs are ours, and were "
    "chosen with a pilot in view.",
    terms={
        "Quality": "The share of the equations i + n = j + m that the embeddings obey too.",
        "Structure": "A quality above 0.95 at any time in training. We look every 100 steps.",
    },
)
OURS = Study("Our own, stronger tests")
BEST = "best quality in training"


def quality(model: Adder) -> Tensor:
    standardised = (model.embedding - model.embedding.mean()) / model.embedding.std()
    i, n, j, m = standardised[PARALLELOGRAMS.T]
    return ((i + n - j - m).square() < 0.01).double().mean()


def best_quality(history: History) -> float:
    return max(history.curve("quality", quality).values)


@claim(
    "addition.structure",
    on=ADDERS[45],
    source=PAPER,
    history=STEPS,
    expect=above(STRUCTURE),
    meanings=BEST,
    headline="With 82% of the pairs, the numbers fall into line",
)
def test_structure(history: History) -> float:
    """With 45 of the 55 pairs, the embeddings gain structure."""
    return best_quality(history)


@claim(
    "addition.too_few",
    on=ADDERS[15],
    source=PAPER,
    history=STEPS,
    expect=at_most(STRUCTURE),
    meanings=BEST,
    headline="With 27% of the pairs, they never fall into line",
)
def test_too_few(history: History) -> float:
    """With 15 pairs, the embeddings never gain structure."""
    return best_quality(history)


@claim(
    "addition.past_the_threshold",
    on=[ADDERS[25], ADDERS[35]],
    source=OURS,
    history=STEPS,
    expect=above(STRUCTURE),
    meanings=BEST,
    headline="Past the threshold of 40% of the pairs, training finds the line",
    caveat="The paper's threshold is where the data first determine the line. We test the stronger "
    "statement that training then finds it. One in three of the authors' stored runs does.",
)
def test_past_the_threshold(history: History) -> float:
    """With 25 or 35 pairs, which is 45% or 64%, the embeddings gain structure."""
    return best_quality(history)


def determines_the_line(pairs: Tensor) -> bool:
    """Whether equal sums among these pairs leave the embeddings only a shift and a scale."""
    counts = nn.functional.one_hot(pairs, 10).sum(1).double()
    first, second = (pairs.sum(1) == pairs.sum(1)[:, None]).nonzero().T
    return bool(torch.linalg.matrix_rank(counts[first] - counts[second]) == 8)


@figure(
    caption="The curve is the share of 200 random training sets that determine the line. The dots "
    "are the share of our seeds that found it.",
    alt="Both shares rise with the share of pairs. The curve jumps near 40%, and the dots lag.",
)
def transition(canvas: Figure, evidence: Evidence) -> None:
    axes, sizes = canvas.subplots(), np.arange(5, 56, 2)
    orders = [torch.randperm(55, generator=torch.Generator().manual_seed(n)) for n in range(200)]
    determined = [np.mean([determines_the_line(PAIRS[o[:n]]) for o in orders]) for n in sizes]
    found = [np.mean(np.array(evidence.values(f"{n} pairs")) > STRUCTURE) for n in ADDERS]
    axes.plot(sizes / 55, determined, label="the data determine it")
    axes.plot(np.array([*ADDERS]) / 55, found, "o", label="training finds it")
    axes.axvline(0.4, color="grey", linestyle="--", label="the paper's threshold")
    axes.set(xlabel="share of the pairs in training", ylabel="share with structure")
    axes.legend()


@claim(
    "addition.more_pairs_help",
    on=tuple(ADDERS.values()),
    source=OURS,
    history=STEPS,
    expect={"gain": above(0)},
    meanings={"gain": "gain in the best quality"},
    figures=[transition],
)
def test_more_pairs_help(history: tuple[History, ...]) -> dict[str, float]:
    """A seed reaches a better quality with 45 pairs than with 15."""
    best = {f"{n} pairs": best_quality(run) for n, run in zip(ADDERS, history, strict=True)}
    return {"gain": best["45 pairs"] - best["15 pairs"]} | best
