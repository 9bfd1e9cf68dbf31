"""Transformers represent belief state geometry: one released run, and seeds of our own."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from circuitclaims import (
    Evidence,
    History,
    Model,
    Recipe,
    Released,
    Source,
    Study,
    Task,
    about,
    at_most,
    below,
    claim,
    figure,
)
from circuitclaims.measure import Experiment, Residual, probe

REPOSITORY = "adamimos/epsilon-transformers"
COMMIT = "5c318cdf9f23f017879e0a94187f046686ca39f1"
MOVES = np.full((3, 3), 0.05) + 0.85 * np.eye(3)
EMITS = np.full((3, 3), 0.075) + 0.775 * np.eye(3)


@dataclass(frozen=True)
class Mess3(Task):
    """Three hidden states. Each stays with probability 0.9, and emits its own token with 0.85."""

    d_vocab: int = 3
    length: int = 10

    def training_data(self, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rng = np.random.default_rng([seed, 0])
        while True:
            yield self.draw(rng)

    def held_out(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        return self.draw(np.random.default_rng([seed, 1]))

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        shape = (4096, self.length + 1)
        moves = rng.choice(3, shape, p=MOVES[0]).cumsum(1)
        states = rng.integers(3, size=(shape[0], 1)) + moves
        tokens = (states + rng.choice(3, shape, p=EMITS[0])) % 3
        return tokens[:, :-1], tokens[:, 1:]


def place(sha256: str, path: str) -> str | Path:
    if folder := os.environ.get("MESS3_FOLDER"):
        return Path(folder, path)
    return f"https://raw.githubusercontent.com/{REPOSITORY}/{COMMIT}/{path}#sha256={sha256}"


LISTED = Path(__file__).with_name("files.sha256").read_text(encoding="utf-8").splitlines()
RELEASED = Released(
    "released",
    [place(*line.split()) for line in LISTED],
    layout="{step}.pt",
    task=Mess3(),
    norm="ln",
    act_fn="relu",
    attention="causal",
    positional_embedding_type="standard",
    note="Six checkpoints of the authors' one run, numbered by the tokens trained on. They are "
    f"downloaded, unless MESS3_FOLDER names a git clone of github.com/{REPOSITORY}.",
)
SIZES = {"n_layers": 4, "d_model": 64, "n_heads": 1, "d_head": 8, "d_mlp": 256, "norm": "ln"}
RETRAINED = Recipe(
    "retrained",
    Mess3(),
    **SIZES,
    batch_size=64,
    steps=4000,
    stated=[*SIZES, "batch_size"],
    baseline_seeds=8,
    note="Trained by Adam for 4,000 steps, where the authors took SGD for a million.",
)
PAPER = Source(
    "Transformers represent belief state geometry in their residual stream",
    citation="Shai, Marzen, Teixeira, Gietelink Oldenziel and Riechers, 2024.",
    about="A transformer predicts tokens that come from three hidden states. The best guesses "
    "about that state form a fractal, which a linear probe finds inside the model.",
    url="https://arxiv.org/abs/2405.15943",
    caveat="The model “released” is the authors' one run. “retrained” is our own seeds, which "
    "train for only 4,000 steps, against their million.",
    thresholds="The thresholds are ours, and were set with a pilot in view.",
    terms={
        "Belief": "The probability of each hidden state, given the tokens so far.",
        "Error": "A linear probe's mean squared error on held-out sequences. It reads the last "
        "residual stream, at every position.",
    },
)
OURS = Study("Our own control for that result", caveat=PAPER.caveat)


def sequences() -> Tensor:
    """Uniform ones, since the authors take every sequence once."""
    return torch.randint(3, (6000, 10))


def beliefs(tokens: Tensor) -> Tensor:
    belief, found = torch.ones(len(tokens), 3, dtype=torch.float64), []
    for token in tokens.T:
        belief = belief @ torch.tensor(MOVES) * torch.tensor(EMITS)[token]
        found.append(belief := belief / belief.sum(1, keepdim=True))
    return torch.stack(found, 1)


def stream(model: Model, tokens: Tensor) -> Tensor:
    return Experiment(model, tokens).activations(Residual(4))


@figure(
    caption="Each dot is a sequence so far, coloured by its true belief. This probe is fitted to "
    "other sequences than it shows.",
    alt="Two triangular fractals: the true beliefs, and a blurred copy from the model.",
    size=(6.4, 3),
)
def fractal(canvas: Figure, evidence: Evidence) -> None:
    tokens = torch.randint(3, (2, 6000, 10), generator=torch.Generator().manual_seed(0))
    model = evidence.example()
    fitted, shown = (nn.functional.pad(stream(model, own), (0, 1), value=1) for own in tokens)
    targets, true = (beliefs(own).flatten(0, 1).numpy() for own in tokens)
    read = shown.flatten(0, 1).numpy() @ np.linalg.lstsq(fitted.flatten(0, 1), targets)[0]
    panels = {"True beliefs": true, "Read from the model": read}
    for axes, (title, points) in zip(canvas.subplots(1, 2), panels.items(), strict=True):
        x, y = (points @ [[0, 0], [1, 0], [0.5, 0.866]]).T
        axes.scatter(x, y, c=true, s=0.3, linewidths=0, rasterized=True)
        axes.set(title=title, aspect="equal", xlim=(-0.05, 1.05), ylim=(-0.05, 0.92))
        axes.axis("off")


@claim(
    "beliefs.linear",
    on=[RELEASED, RETRAINED],
    source=PAPER.at("Figure 6"),
    expect={"mse": at_most(0.001)},
    published={RELEASED: {"mse": about(0.00039, within=0.0001)}},
    meanings={"mse": "the probe's error"},
    caveat="Our own seeds end close to the threshold, with an R² of about 0.99, so they fall on "
    "either side of it.",
    headline="A linear probe reads the beliefs from the residual stream",
    figures=[fractal],
)
def test_linear(model: Model) -> dict[str, float]:
    """The belief about the hidden state is a linear function of the last residual stream."""
    tokens = sequences()
    return probe(stream(model, tokens), beliefs(tokens))


@claim(
    "beliefs.sharpens",
    on=RELEASED,
    source=PAPER.at("Figure 6"),
    history=[64_000, 640_000, 3_187_200, 629_209_600],
    expect={"ratio": below(1)},
    meanings={"ratio": "largest ratio of an error to the one before"},
    note="The published errors are 0.0118, 0.0084, 0.0025 and 0.00039.",
    headline="The picture sharpens as training goes on",
)
def test_sharpens(history: History) -> dict[str, float]:
    """The probe's error falls from each of the paper's four checkpoints to the next."""
    curve = history.curve("the probe's error", lambda model: test_linear(model)["mse"])
    errors = {f"at {step}": error for step, error in zip(curve.steps, curve.values, strict=True)}
    return {"ratio": max(later / earlier for earlier, later in pairwise(curve.values))} | errors


def last_ten(tokens: Tensor) -> Tensor:
    """[example, position, 30]: the tokens so far as one-hot vectors, counted back from the last."""
    padded = nn.functional.pad(nn.functional.one_hot(tokens, 3), (0, 0, 9, 0))
    return padded.unfold(1, 10, 1).flatten(2)


@claim(
    "beliefs.beats_the_tokens",
    on=[RELEASED, RETRAINED],
    source=OURS,
    expect={"ratio": at_most(0.5)},
    meanings={"ratio": "error from the model, over error from the tokens"},
    headline="The model holds more of the beliefs than the tokens themselves do",
)
def test_beats_the_tokens(model: Model) -> dict[str, float]:
    """The error is at most half that of a probe on the last ten tokens."""
    tokens = sequences()
    from_model, from_tokens = (
        probe(inputs, beliefs(tokens))["mse"]
        for inputs in (stream(model, tokens), last_ten(tokens))
    )
    return {"ratio": from_model / from_tokens, "from the tokens": from_tokens}
