"""A study written against commit 4d8d5f6, with the API that its docs list. Never edit it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

from circuitclaims import CustomRecipe, Recipe, Source, Task, about, at_least, at_most, claim
from circuitclaims import includes, one_of
from circuitclaims.measure import Experiment, Head, accuracy

SLOPES = Path(__file__).parent / "slopes.txt"


@dataclass(frozen=True)
class Last(Task):
    d_vocab: int = 4
    length: int = 2

    def training_data(self, seed):
        rng = np.random.default_rng([seed, 0])
        while True:
            yield self.draw(rng)

    def held_out(self, seed):
        return self.draw(np.random.default_rng([seed, 1]))

    def draw(self, rng):
        tokens = rng.integers(self.d_vocab, size=(64, self.length))
        return tokens, tokens[:, -1]


TRAINING = {"batch_size": 32, "steps": 60, "lr": 0.03, "seeds": 2, "baseline_seeds": 32}
LAST = Recipe("last", Last(), d_model=8, n_heads=2, plausible={"steps": [1]}, **TRAINING)
PAPER = Source("Repeating", about="A model that repeats a token.")


def build():
    return torch.nn.Linear(3, 1, bias=False)


def train(model, snapshot, steps):
    slopes = torch.tensor([float(word) for word in SLOPES.read_text().split()])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for step in range(1, steps + 1):
        inputs = torch.randn(32, 3)
        optimizer.zero_grad()
        (model(inputs)[:, 0] - inputs @ slopes).square().mean().backward()
        optimizer.step()
        snapshot(step)


LINE = CustomRecipe("line", build, train, settings={"steps": 20}, seeds=2, inputs=[SLOPES])


def solves(model):
    """It gets nine in ten right."""
    return accuracy(model) > 0.9


@claim(
    "third.accuracy",
    on=LAST,
    source=PAPER,
    expect=at_least(0.95),
    published=about(1, within=0.01),
    headline="It repeats",
    meanings="accuracy",
    history=[0, 10, 60],
)
def test_accuracy(model):
    """The model names the last token."""
    return accuracy(model)


@pytest.mark.parametrize("head", [Head(0, 0), Head(0, 1)])
@claim("third.spare", on=LAST, source=PAPER, expect=at_least(0.2), given=solves)
def test_spare(model, head):
    """Something is left without a head."""
    return Experiment(model).ablate(head)


@claim("third.largest", on=LINE, expect=one_of("input 0"), always=True, history=[0, 10, 20])
def test_largest(model):
    """The first input always counts most."""
    return f"input {model.weight.abs().argmax()}"


@claim("third.used", on=LINE, expect={"used": includes(0, 1), "steps": at_most(20)})
def test_used(model, model_settings):
    """It uses the first two inputs."""
    used = {index for index, weight in enumerate(model.weight[0]) if weight.abs() > 0.5}
    return {"used": used, "steps": model_settings["steps"]}
