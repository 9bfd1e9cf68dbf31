"""A study written against commit 88a1897, with the API that its docs list. Never edit it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

from circuitclaims import CustomRecipe, Recipe, Released, Source, Task, about, above, at_least
from circuitclaims import at_most, claim
from circuitclaims.measure import MLP, Experiment, Head, Residual, accuracy


@dataclass(frozen=True)
class Pick(Task):
    d_vocab: int = 5
    length: int = 3

    def training_data(self, seed):
        rng = np.random.default_rng([seed, 0])
        while True:
            yield self.draw(rng)

    def held_out(self, seed):
        return self.draw(np.random.default_rng([seed, 1]))

    def draw(self, rng):
        tokens = rng.integers(self.d_vocab, size=(100, self.length))
        return tokens, tokens[:, 0]


SIZES = {"d_model": 8, "n_heads": 2, "d_mlp": 4, "norm": "ln"}
TRAINING = {"batch_size": 32, "steps": 150, "lr": 0.02, "seeds": 2, "baseline_seeds": 32}
PICK = Recipe("pick", Pick(), plausible={"steps": [1]}, **SIZES, **TRAINING)
CLIPPED = PICK.variant("clipped", grad_clip=1.0, afterwards="with clipping")
PAPER = Source("Picking", thresholds="Chosen beforehand.", terms={"pick": "The first token."})


def build():
    return torch.nn.Linear(2, 1)


def train(model, snapshot, steps):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for step in range(1, steps + 1):
        inputs = torch.randn(32, 2)
        optimizer.zero_grad()
        (model(inputs)[:, 0] - inputs.sum(1)).square().mean().backward()
        optimizer.step()
        snapshot(step)


ADDER = CustomRecipe("adder", build, train, settings={"steps": 40}, seeds=2)
THEIRS = Released("theirs", Path(__file__).parent / "theirs.safetensors", build=build)


@claim(
    "second.accuracy",
    on=[PICK, CLIPPED],
    source=PAPER,
    expect=at_least(0.95),
    published=about(1, within=0.01, runs=1),
    headline="It picks",
    caveat="The width is assumed.",
)
def test_accuracy(model):
    """The model names the first token."""
    return accuracy(model)


def another_position(model):
    """The same ablation at position 1."""
    return Experiment(model).ablate(Residual(0), at=1)


@claim("second.reads", on=PICK, source=PAPER, expect=at_most(0.5), control=another_position)
def test_reads(model):
    """Without the first position, it guesses."""
    return Experiment(model).ablate(Residual(0), at=0)


@pytest.mark.parametrize("head", [Head(0, 0), Head(0, 1)])
@claim("second.instruments", on=PICK, expect={"zero": above(0)})
def test_instruments(model, head):
    """Every intervention gives a number."""
    experiment, other = Experiment(model, metric="loss"), model.held_out()[0].flip(0)
    return {
        "zero": experiment.ablate(head, "zero"),
        "named": experiment.ablate("blocks.0.hook_mlp_out", "mean", at=-1),
        "path": experiment.patch(head, other, to=MLP(0)),
        "sufficient": experiment.sufficient([head, MLP(0)])["score"],
    }


@claim("second.adds", on=[ADDER, THEIRS], expect=at_most(0.01))
def test_adds(model):
    """Each input counts once."""
    return (model(torch.eye(2)) - 1).abs().max()
