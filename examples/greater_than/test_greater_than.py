"""How does GPT-2 compute greater-than? Each seed draws a sample of prompts."""

import random
from collections.abc import Set
from typing import Any

import torch
from matplotlib.figure import Figure
from year_prompts import Prompts, draw_prompts, probability_difference, signs, year_tokens

from circuitclaims import Evidence, Pretrained, Source, about, at_least, below, claim, figure
from circuitclaims.measure import MLP, Edge, Experiment, Head, Neuron, Residual, edges

GPT2 = Pretrained("gpt2", "openai-community/gpt2", seeds=4, baseline_seeds=8)
PAPER = Source(
    "How does GPT-2 compute greater-than?",
    citation="Hanna, Liu and Variengien, 2023.",
    about="GPT-2 completes “The war lasted from the year 1732 to the year 17” with a number above "
    "32. The paper traces that to seven attention heads and four MLPs.",
    url="https://arxiv.org/abs/2305.00586",
    caveat="The nouns are ours, so our values need not equal the paper's.",
    thresholds="The thresholds and margins are ours, and were set with a pilot in view.",
    terms={
        "Probability difference": "The probability of the later years, less that of the others.",
        "Reference": "The same prompt with a year that ends in 01. Ablated parts get their "
        "activations from it.",
    },
)
HEADS = [Head(5, 1), Head(5, 5), Head(6, 9), Head(7, 10), Head(8, 8), Head(8, 11), Head(9, 1)]
MLPS = [MLP(8), MLP(9), MLP(10), MLP(11)]
DIFFERENCE = "probability difference"
QUOTED = "We saw the published value only in other people's quotations."


def circuit(heads: list[Head]) -> Set[Edge]:
    """The heads read the intact stream, and reach the logits directly or through the MLPs."""
    inputs = {Edge(Residual(head.layer), head) for head in heads}
    return edges([*heads, *MLPS], [*MLPS, Residual(12)]) | inputs


@figure(
    caption="For each year in the prompt, the probability that GPT-2 gives to each next year.",
    alt="A heatmap with a bright band just above the diagonal, and nearly nothing below it.",
)
def next_years(canvas: Figure, evidence: Evidence) -> None:
    random.seed(0)
    axes, model = canvas.subplots(), next(evidence.models())
    with torch.no_grad():
        logits = model(torch.tensor(draw_prompts(model).tokens))[:, -1]
    table = logits.softmax(1)[:, year_tokens(model)].numpy()
    image = axes.imshow(table, cmap="Reds", vmax=0.25, extent=(-0.5, 99.5, 98.5, 1.5))
    canvas.colorbar(image, label="probability")
    axes.set(xlabel="predicted year", ylabel="year in the prompt")


@claim(
    "greater.intact",
    on=GPT2,
    source=PAPER,
    expect=at_least(0.7),
    published=about(0.817, within=0.05),
    meanings=DIFFERENCE,
    headline="GPT-2 predicts a later year",
    figures=[next_years],
)
def test_intact(model: Any, seed: int) -> float:
    """GPT-2 gives far more probability to the later years than to the others."""
    return probability_difference(model, draw_prompts(model)).intact()


def with_only(model: Any, heads: list[Head]) -> dict[str, float]:
    experiment = probability_difference(model, draw_prompts(model))
    kept = experiment.keep(circuit(heads), "reference")
    return {"share": kept / experiment.intact(), "difference": kept}


def random_heads(model: Any) -> dict[str, float]:
    """Seven random heads in place of the paper's, with the same MLPs."""
    return with_only(model, [Head(*divmod(index, 12)) for index in random.sample(range(144), 7)])


@claim(
    "greater.circuit",
    on=GPT2,
    source=PAPER,
    expect={"share": at_least(0.8)},
    published={"difference": about(0.727, within=0.05)},
    meanings={"share": f"share of the {DIFFERENCE} that remains", "difference": DIFFERENCE},
    control=random_heads,
    caveat=QUOTED,
    headline="Seven heads and four MLPs are enough",
)
def test_circuit(model: Any, seed: int) -> dict[str, float]:
    """With every edge outside the circuit ablated, most of the probability difference remains."""
    return with_only(model, HEADS)


@claim(
    "greater.reversed",
    on=GPT2,
    source=PAPER,
    expect=below(-0.2),
    published=about(-0.366, within=0.05),
    meanings=DIFFERENCE,
    caveat=QUOTED,
    headline="When only those parts are misled, GPT-2 fails",
)
def test_reversed(model: Any, seed: int) -> float:
    """With the circuit on the reference and the rest on the prompt, earlier years win."""
    tokens, references, years = draw_prompts(model)
    swapped = probability_difference(model, Prompts(references, tokens, years))
    return swapped.keep(circuit(HEADS), "reference")


def chosen_neurons(model: Any) -> list[int]:
    """The ten of MLP 10 that write most towards the later years, on a sample of their own."""
    tokens, references, years = draw_prompts(model)
    real, reference = (
        Experiment(model, own).activations("blocks.10.mlp.hook_post", at=-1)
        for own in (tokens, references)
    )
    unembedding = model.ln_final.weight[:, None] * model.W_U[:, year_tokens(model)]
    written = model.blocks[10].mlp.W_out @ (unembedding - unembedding.mean(1, keepdim=True))
    return list(((real - reference) * (signs(years) @ written.T)).mean(0).topk(10).indices)


def cost_of(model: Any, indices: list[int]) -> float:
    experiment = probability_difference(model, draw_prompts(model))
    return experiment.intact() - experiment.ablate([Neuron(10, i) for i in indices], "reference")


def random_neurons(model: Any) -> dict[str, float]:
    """Ten random neurons of the same MLP."""
    return {"cost": cost_of(model, random.sample(range(3072), 10))}


@claim(
    "greater.neurons",
    on=GPT2,
    source=PAPER,
    expect={"cost": at_least(0.05)},
    meanings={"cost": f"fall in the {DIFFERENCE}", "neurons": "set of chosen neurons"},
    control=random_neurons,
    headline="Ten of one MLP's 3,072 neurons carry a part of it",
)
def test_neurons(model: Any, seed: int) -> dict[str, object]:
    """Ten neurons of MLP 10, chosen on other prompts, cost at least 0.05 when they are ablated."""
    chosen = chosen_neurons(model)
    return {"cost": cost_of(model, chosen), "neurons": {Neuron(10, index) for index in chosen}}
