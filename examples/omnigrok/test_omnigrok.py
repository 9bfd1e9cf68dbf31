"""Omnigrok: a student with large weights fits its teacher's data long before it generalises."""

from collections.abc import Callable
from functools import partial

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
    about,
    at_least,
    at_most,
    between,
    claim,
    figure,
)

DECAYS = [0.1, 0.3, 1.0]
STEPS = sorted({int(step) for step in np.geomspace(20, 30_000, 150).round(-1)})
NOTEBOOKS_LIMIT, PAPERS_LIMIT = 0.001, 0.01


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Linear(5, 100), nn.Tanh(), nn.Linear(100, 100), nn.Tanh(), nn.Linear(100, 5)
    )


class Student(nn.Module):
    """It carries its own data: 100 examples to train on and 100 to test, from a random teacher."""

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self.inputs = nn.Buffer(torch.randn(2, 100, 5))
        self.targets = nn.Buffer(mlp()(self.inputs).detach())
        self.layers = mlp()
        for weight in self.layers.parameters():
            weight.data *= alpha

    def errors(self, split: int) -> Tensor:
        errors: Tensor = (self.layers(self.inputs[split]) - self.targets[split]).square().mean(1)
        return errors


def train(
    model: Student, snapshot: Callable[[int], None], steps: int, lr: float, decay: float
) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr, weight_decay=decay, fused=True)
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        model.errors(0).mean().backward()
        optimizer.step()
        snapshot(step)


STUDENT = CustomRecipe(
    "student",
    Student,
    train,
    settings={"alpha": 2.0, "decay": 0.1, "lr": 3e-4, "steps": 30_000},
    stated=["alpha", "decay", "lr"],
    baseline_seeds=10,
)
PAPER = Source(
    "Omnigrok: Grokking Beyond Algorithmic Data",
    citation="Liu, Michaud and Tegmark, 2022.",
    about="A small network learns from a random teacher. If it starts with large weights, it fits "
    "its training data long before it generalises, which is called grokking.",
    url="https://arxiv.org/abs/2210.01117",
    caveat="We test only the teacher and student, and follow the authors' notebook. It has AdamW "
    "and an error limit of 0.001, where the paper has Adam and 0.01.",
    thresholds="The thresholds are ours, and were set with a pilot in view.",
    terms={
        "α": "The factor by which the student's first weights are multiplied.",
        "Right": "An example whose mean squared error is below 0.001.",
        "Time": "The first step at which 95% of the examples are right, to within 5% or 10 steps.",
    },
)
OURS = Study("Our own test of what that result depends on")


def accuracy(model: Student, split: int, limit: float) -> Tensor:
    return (model.errors(split) < limit).double().mean()


def time(history: History, data: str, limit: float = NOTEBOOKS_LIMIT) -> float:
    measure = partial(accuracy, split=["training", "test"].index(data), limit=limit)
    return history.curve(f"{data} accuracy", measure).first(at_least(0.95))


@claim(
    "omnigrok.groks",
    on=STUDENT,
    source=PAPER,
    history=STEPS,
    expect=at_least(5),
    meanings="time to generalise, over time to fit",
    headline="With large initial weights, the student generalises long after it fits",
)
def test_groks(history: History) -> float:
    """At α = 2 and a weight decay of 0.1, the test time is at least 5 times the training time."""
    fits = time(history, "training")
    return time(history, "test") / fits


@figure(
    caption="Each line is a seed. The dashed line has the published slope of −1.",
    alt="Steps to generalise against weight decay, on log axes. The lines fall nearly straight.",
)
def inverse_law(canvas: Figure, evidence: Evidence) -> None:
    axes, times = canvas.subplots(), np.array([evidence.values(f"time at {d}") for d in DECAYS])
    axes.loglog(DECAYS, times, "o-", color="C0", alpha=0.4)
    axes.loglog(DECAYS, np.nanmedian(times[0]) * DECAYS[0] / np.array(DECAYS), "k--")
    axes.set_xticks(DECAYS, list(map(str, DECAYS)))
    axes.set(xlabel="weight decay", ylabel="steps to generalise")


@claim(
    "omnigrok.inverse_decay",
    on=STUDENT.over(decay=DECAYS),
    source=PAPER,
    history=STEPS,
    expect={"slope": between(-1.25, -0.75)},
    published={"slope": about(-1, within=0.1)},
    meanings={"slope": "slope of log time on log decay"},
    headline="The time to generalise falls as one over the weight decay",
    figures=[inverse_law],
)
def test_inverse_decay(history: tuple[History, ...]) -> dict[str, float]:
    """Over weight decays of 0.1, 0.3 and 1, the test time is inversely proportional to them."""
    times = {f"time at {d}": time(run, "test") for d, run in zip(DECAYS, history, strict=True)}
    return {"slope": np.polyfit(np.log(DECAYS), np.log([*times.values()]), 1)[0]} | times


@claim(
    "omnigrok.fit_is_unaffected",
    on=STUDENT.over(decay=DECAYS),
    source=PAPER,
    history=STEPS,
    expect=at_most(2),
    meanings="longest time to fit, over the shortest",
)
def test_fit_is_unaffected(history: tuple[History, ...]) -> float:
    """Weight decay hardly changes the time that it takes to fit the training data."""
    times = [time(run, "training") for run in history]
    return max(times) / min(times)


@claim(
    "omnigrok.small_start",
    on=STUDENT.over(alpha=[0.5, 2.0]),
    source=PAPER,
    history=STEPS,
    expect=at_least(5),
    meanings="time to generalise at α = 2, over that at 0.5",
    headline="With small initial weights, it generalises far sooner",
)
def test_small_start(history: tuple[History, History]) -> float:
    """At α = 0.5 the student generalises at least 5 times sooner than at α = 2."""
    small, large = history
    return time(large, "test") / time(small, "test")


@claim(
    "omnigrok.groks_at_the_papers_limit",
    on=STUDENT,
    source=OURS,
    history=STEPS,
    expect=at_least(5),
    meanings="time to generalise, over time to fit",
)
def test_groks_at_the_papers_limit(history: History) -> float:
    """The delay remains if an example is right below the paper's error of 0.01."""
    fits = time(history, "training", PAPERS_LIMIT)
    return time(history, "test", PAPERS_LIMIT) / fits
