"""Progress measures for grokking: modular addition is learnt late, through a few frequencies."""

import torch
from matplotlib.figure import Figure
from modular_transformer import MOD53, WEAK_DECAY, P, Transformer, split, sums
from torch import Tensor

from circuitclaims import Evidence, History, Source, at_least, at_most, below, claim, figure
from circuitclaims.measure import Experiment, Subspace, accuracy

STEPS = [*range(20, 400, 20), *range(400, 10_001, 100)]
PAPER = Source(
    "Progress measures for grokking via mechanistic interpretability",
    citation="Nanda, Chan, Lieberum, Smith and Steinhardt, 2023.",
    about="A one-layer transformer adds two numbers modulo a prime. It memorises its training "
    "pairs at once, and much later generalises, which is called grokking.",
    url="https://arxiv.org/abs/2301.05217",
    caveat="We use the prime 53, from the paper's appendix, and stop at 10,000 steps. The main "
    "model has 113, and trains for longer.",
    thresholds="The thresholds are ours, and were set with a pilot in view.",
    terms={
        "Power": "The square of a Fourier coefficient of the map from the neurons to the logits.",
        "Key frequency": "One that has over 1% of the power.",
    },
)


def on_training_pairs(model: Transformer, seed: int) -> float:
    pairs, _ = split(seed)
    return accuracy(model, tokens=pairs, answers=sums(pairs))


def on_test_pairs(model: Transformer, seed: int) -> float:
    _, pairs = split(seed)
    return accuracy(model, tokens=pairs, answers=sums(pairs))


def groks(model: Transformer, seed: int) -> bool:
    """The model ends with a test accuracy of at least 0.99."""
    return on_test_pairs(model, seed) >= 0.99


def waves(model: Transformer) -> Tensor:
    """[frequency, neuron]: what each neuron writes to the logits. A constant changes nothing."""
    coefficients: Tensor = torch.fft.rfft(model.neurons_to_logits().detach()[:, :P]).T
    coefficients[0] = 0
    return coefficients


def power(model: Transformer) -> Tensor:
    squares = waves(model).abs().square().sum(1)
    return squares / squares.sum()


def is_key(model: Transformer) -> Tensor:
    return power(model) > 0.01


@claim(
    "grok.late",
    on=MOD53,
    source=PAPER,
    history=STEPS,
    expect=at_least(5),
    meanings="steps to generalise, over steps to memorise",
    headline="The model generalises long after it memorises",
)
def test_late(history: History) -> float:
    """99% test accuracy takes at least 5 times as long as 99% training accuracy."""
    memorises = history.curve("training accuracy", on_training_pairs).first(at_least(0.99))
    generalises = history.curve("test accuracy", on_test_pairs).first(at_least(0.99))
    return generalises / memorises


@claim(
    "grok.needs_decay",
    on=WEAK_DECAY,
    source=PAPER.at("Appendix C.2.2"),
    history=STEPS,
    expect=below(0.5),
    meanings="best test accuracy in training",
    headline="With a fifth of the weight decay, it has not generalised by step 10,000",
)
def test_needs_decay(history: History) -> float:
    """With a weight decay of 1 in place of 5, the test accuracy stays below 0.5."""
    return max(history.curve("test accuracy", on_test_pairs).values)


@figure(
    caption="Each row is a seed that groks. It puts nearly all its power in a few frequencies.",
    alt="A heatmap of the power by seed and frequency, with a few dark cells in each row.",
    size=(6.4, 2.6),
)
def frequencies(canvas: Figure, evidence: Evidence) -> None:
    axes, table = canvas.subplots(), torch.stack([power(model) for model in evidence.models()])
    canvas.colorbar(axes.imshow(table.numpy(), cmap="Blues", aspect="auto"), label="share of power")
    axes.set(xlabel="frequency", xlim=(0.5, P // 2 + 0.5), ylabel="seed")
    axes.set_yticks(range(len(table)), evidence.seeds)


@claim(
    "grok.few_frequencies",
    on=MOD53,
    source=PAPER,
    given=groks,
    expect={"count": at_most(8), "power": at_least(0.95)},
    meanings={
        "count": "number of key frequencies",
        "power": "their share of the power",
        "frequencies": "set of key frequencies",
    },
    note="At the prime 113, the paper finds 5 in its main model, and 4, 3, 4 and 4 in other seeds.",
    headline="A model that generalises adds by means of a few frequencies",
    figures=[frequencies],
)
def test_few_frequencies(model: Transformer) -> dict[str, object]:
    """At most 8 key frequencies hold 95% of the power in the map from neurons to logits."""
    key = is_key(model).nonzero()[:, 0]
    return {"count": len(key), "power": power(model)[key].sum(), "frequencies": set(key.tolist())}


def with_and_without(model: Transformer, seed: int, directions: Tensor) -> dict[str, float]:
    _, pairs = split(seed)
    experiment, subspace = Experiment(model, pairs, sums(pairs)), Subspace("neurons", directions)
    return {
        "with": experiment.keep(subspace, "zero"),
        "without": experiment.ablate(subspace, "zero"),
    }


def random_directions(model: Transformer, seed: int) -> dict[str, float]:
    """A random subspace of the same dimension."""
    return with_and_without(model, seed, torch.randn(2 * int(is_key(model).sum()), 512))


@claim(
    "grok.frequencies_suffice",
    on=MOD53,
    source=PAPER,
    given=groks,
    expect={"with": at_least(0.99), "without": at_most(0.1)},
    meanings={"with": "test accuracy with only those", "without": "test accuracy without them"},
    control=random_directions,
    caveat="The limit of 10% is ours. Some of the answer goes round the MLP: with no MLP at all, "
    "seeds 123 and 2 still get 20% and 17% right.",
    headline="Those frequencies suffice, and without them it gets at most 10% right",
)
def test_frequencies_suffice(model: Transformer, seed: int) -> dict[str, float]:
    """The key frequencies' subspace of the MLP's activations is sufficient and necessary."""
    key = waves(model)[is_key(model)]
    return with_and_without(model, seed, torch.cat([key.real, key.imag]))
