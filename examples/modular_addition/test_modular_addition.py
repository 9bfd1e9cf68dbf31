"""Your own training function: modular addition with an MLP."""

from collections.abc import Callable

import torch
from matplotlib.figure import Figure
from torch import nn

from circuitclaims import (
    CustomRecipe,
    Evidence,
    History,
    Study,
    above,
    at_least,
    claim,
    figure,
)


class Adder(nn.Module):
    def __init__(self, modulus: int, width: int) -> None:
        super().__init__()
        self.modulus = modulus
        self.embed = nn.Embedding(modulus, 32)
        self.hidden = nn.Linear(2 * 32, width)
        self.unembed = nn.Linear(width, modulus)

    def forward(self, pairs: torch.Tensor) -> torch.Tensor:
        return self.unembed(self.hidden(self.embed(pairs).flatten(1)).relu())


def split(modulus: int, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    pairs = torch.cartesian_prod(torch.arange(modulus), torch.arange(modulus))
    pairs = pairs[torch.randperm(len(pairs), generator=torch.Generator().manual_seed(seed))]
    cut = int(0.8 * len(pairs))
    return pairs[:cut], pairs[cut:]


def train(
    model: Adder,
    seed: int,
    snapshot: Callable[[int], None],
    steps: int,
    lr: float,
    weight_decay: float,
) -> list[float]:
    pairs, _ = split(model.modulus, seed)
    optimizer = torch.optim.AdamW(model.parameters(), lr, (0.9, 0.98), weight_decay=weight_decay)
    losses = []
    for step in range(1, steps + 1):
        loss = nn.functional.cross_entropy(model(pairs), pairs.sum(1) % model.modulus)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        snapshot(step)
    return losses


ADDER = CustomRecipe(
    "adder",
    build=Adder,
    train=train,
    settings={"modulus": 31, "width": 128, "steps": 1500, "lr": 0.01, "weight_decay": 1.0},
    plausible={"weight_decay": [0.0], "width": [64]},
)
STEPS = range(20, 1501, 20)
STUDY = Study("Modular addition")


def neuron_power(model: Adder) -> torch.Tensor:
    """[frequency, neuron]: how each neuron's input varies with the first operand."""
    response = model.embed.weight @ model.hidden.weight[:, :32].T
    return torch.fft.rfft(response.detach(), dim=0)[1:].abs() ** 2


@figure(
    caption="A neuron that is a pure wave shows as one bright cell in its column.",
    alt="Heatmap of each neuron's power at each frequency, with neurons sorted by their peak.",
)
def spectrum(canvas: Figure, evidence: Evidence) -> None:
    power = neuron_power(evidence.example()).numpy()
    axes = canvas.subplots()
    edges = (0, power.shape[1], 0.5, len(power) + 0.5)
    image = axes.imshow(
        power[:, power.argmax(0).argsort()], aspect="auto", origin="lower", extent=edges
    )
    canvas.colorbar(image, label="power")
    axes.set(xlabel="neuron", ylabel="frequency")


def accuracy(model: Adder, pairs: torch.Tensor) -> torch.Tensor:
    return (model(pairs).argmax(1) == pairs.sum(1) % model.modulus).float().mean()


def train_accuracy(model: Adder, seed: int) -> torch.Tensor:
    return accuracy(model, split(model.modulus, seed)[0])


def held_out_accuracy(model: Adder, seed: int) -> torch.Tensor:
    return accuracy(model, split(model.modulus, seed)[1])


@claim("adder.generalises", on=ADDER, source=STUDY, expect=at_least(0.95))
def test_generalises(model: Adder, seed: int) -> torch.Tensor:
    """The MLP adds pairs that it never saw."""
    return held_out_accuracy(model, seed)


@claim(
    "adder.late",
    on=ADDER,
    source=STUDY,
    history=STEPS,
    expect=at_least(2),
    meanings="ratio of the steps",
)
def test_late(history: History) -> float:
    """It takes at least twice as long to generalise as to memorise."""
    fits = history.curve("train accuracy", train_accuracy).first(at_least(0.95))
    groks = history.curve("held-out accuracy", held_out_accuracy).first(at_least(0.95))
    return groks / fits


@claim(
    "adder.decay",
    on=ADDER.over(weight_decay=[0.5, 1.0, 2.0]),
    source=STUDY,
    history=STEPS,
    expect=above(1),
    meanings="steps with the least decay, over those with the most",
)
def test_decay(history: tuple[History, ...]) -> float:
    """More weight decay makes it generalise sooner."""
    curves = [own.curve("held-out accuracy", held_out_accuracy) for own in history]
    steps = [curve.first(at_least(0.95)) for curve in curves]
    return steps[0] / steps[-1]


@claim("adder.one_frequency", on=ADDER, source=STUDY, expect=at_least(0.8), figures=[spectrum])
def test_one_frequency(model: Adder) -> torch.Tensor:
    """Each neuron reads its operand at one frequency, whichever that is, by share of the power."""
    power = neuron_power(model)
    return power.amax(0).sum() / power.sum()
