"""Distributed alignment search, on a network that tells whether (a = b) equals (c = d)."""

from collections import OrderedDict

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from circuitclaims import CustomRecipe, Evidence, Source, about, at_least, at_most, claim, figure
from circuitclaims.measure import Experiment, accuracy

BATCH = 6400
PUBLISHED = {"layer1": 1.0, "layer2": 0.57, "layer3": 0.5}


def draw(count: int) -> Tensor:
    """Inputs [example, 16]: four vectors, where each of the two pairs is equal half of the time."""
    first, other = torch.rand(2, count, 2, 4) - 0.5
    second = torch.where(torch.rand(count, 2, 1) < 0.5, first, other)
    return torch.stack([first, second], 2).flatten(1)


def answers(left: Tensor, right: Tensor) -> Tensor:
    """The algorithm's answer, with a and b taken from `left`, and c and d from `right`."""
    a_is_b, c_is_d = (left[:, :4] == left[:, 4:8]).all(1), (right[:, 8:12] == right[:, 12:]).all(1)
    return (a_is_b == c_is_d).long()


def build() -> nn.Module:
    layers = {name: nn.Sequential(nn.Linear(16, 16), nn.ReLU()) for name in PUBLISHED}
    return nn.Sequential(OrderedDict(**layers, out=nn.Linear(16, 2)))


def train(model: nn.Module, steps: int, lr: float) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr)
    for _ in range(steps):
        inputs = draw(BATCH)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), answers(inputs, inputs)).backward()
        optimizer.step()


SETTINGS = {"steps": 1500, "lr": 0.001}
MLP = CustomRecipe("equality", build, train, settings=SETTINGS, stated=SETTINGS, baseline_seeds=8)
PAPER = Source(
    "Finding Alignments Between Interpretable Causal Variables and Distributed Neural "
    "Representations",
    citation="Geiger, Wu, Potts, Icard and Goodman, 2023.",
    about="A network with three layers of 16 tells whether (a = b) equals (c = d). The paper "
    "searches each layer for two subspaces, of 8 dimensions each, that hold those two equalities.",
    url="https://arxiv.org/abs/2303.02536",
    caveat="We saw the published values only in other people's notes.",
    thresholds="The thresholds are ours, and were set with a pilot in view.",
    terms={
        "Interchange accuracy": "How often the network gives the algorithm's answer, when either "
        "subspace or both are patched from other inputs. It is scored on held-out examples.",
    },
)


def interchange_accuracy(model: nn.Module, layer: str) -> float:
    inputs, left, right = (draw(20 * BATCH) for _ in range(3))
    # A third of the examples keep their own left equality, and a third their own right one.
    left[::3], right[1::3] = inputs[::3], inputs[1::3]
    experiment = Experiment(model, inputs, answers(left, right), batch_size=BATCH)
    first, second = experiment.find_subspace(layer, [8, 8], [left, right], steps=3000, lr=0.001)
    return experiment.patch([first, second], {first: left, second: right})


@claim(
    "equality.solves",
    on=MLP,
    source=PAPER,
    expect=at_least(0.99),
    meanings="accuracy",
    headline="The network learns the task",
)
def test_solves(model: nn.Module) -> float:
    """The network answers fresh examples correctly."""
    inputs = draw(BATCH)
    return accuracy(model, tokens=inputs, answers=answers(inputs, inputs))


def solves(model: nn.Module) -> bool:
    """The network's accuracy is at least 0.99."""
    return bool(test_solves(model) >= 0.99)


@claim(
    "equality.first_layer",
    on=MLP,
    source=PAPER,
    given=solves,
    expect=at_least(0.95),
    published=about(PUBLISHED["layer1"], within=0.02, runs=1),
    meanings="interchange accuracy",
    caveat="It depends on the training. We train as the authors' notebook does, and with ten times "
    "its learning rate for the network, 4 of 6 seeds passed in a sweep.",
    headline="Two subspaces of its first layer hold the two equalities",
)
def test_first_layer(model: nn.Module) -> float:
    """Two subspaces of layer 1 act as the algorithm's two equalities do."""
    return interchange_accuracy(model, "layer1")


def the_first_layer(model: nn.Module) -> dict[str, float]:
    """The same search in layer 1."""
    return dict.fromkeys(["layer2", "layer3"], interchange_accuracy(model, "layer1"))


@figure(
    caption="Each line is a seed. Guessing gives 0.5.",
    alt="Interchange accuracy by layer. It is high in the first, and near chance in the others.",
)
def by_layer(canvas: Figure, evidence: Evidence) -> None:
    axes = canvas.subplots()
    axes.plot([1, 2, 3], [evidence.values(name) for name in PUBLISHED], color="C0", alpha=0.5)
    axes.plot([1, 2, 3], [*PUBLISHED.values()], "D", color="C1", label="published")
    axes.set(xlabel="layer", xticks=[1, 2, 3], ylabel="interchange accuracy")
    axes.legend()


@claim(
    "equality.not_later",
    on=MLP,
    source=PAPER,
    given=solves,
    expect={"layer2": at_most(0.7), "layer3": at_most(0.7)},
    published={name: about(PUBLISHED[name], within=0.05, runs=1) for name in ("layer2", "layer3")},
    meanings={name: f"interchange accuracy in layer {name[-1]}" for name in PUBLISHED},
    control=the_first_layer,
    headline="The later layers have no such subspaces",
    figures=[by_layer],
)
def test_not_later(model: nn.Module) -> dict[str, float]:
    """The search finds no such subspaces in layers 2 and 3."""
    return {layer: interchange_accuracy(model, layer) for layer in PUBLISHED}
