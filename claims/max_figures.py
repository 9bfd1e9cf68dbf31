"""The figures of the max, min and proof studies."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from circuitclaims import Evidence, figure
from circuitclaims.claims.drawing import draw_loss_curves
from circuitclaims.claims.max_measures import (
    attention_received,
    contributions,
    monotonicity,
    principal_components,
    qk_table,
)
from circuitclaims.measure import ov_circuit
from circuitclaims.model_zoo.recipes import MAX3, MAX6

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from torch import Tensor


def _heatmap(canvas: Figure, axes: Axes, table: Tensor, scale: str) -> None:
    canvas.colorbar(axes.imshow(table.numpy(), origin="lower"), ax=axes, label=scale, shrink=0.9)


@figure(
    caption="One line for each seed. Lines that fall together mean that the seeds learn alike.",
    alt="Training loss against step, on a logarithmic scale, with one line for each seed.",
    only=MAX3,
)
def training_curves(canvas: Figure, evidence: Evidence) -> None:
    draw_loss_curves(canvas, evidence)


@figure(
    caption="If attention goes by size alone, every row brightens from left to right.",
    alt="Heatmap of the QK score for every query value and key value.",
    only=MAX3,
)
def qk_heatmap(canvas: Figure, evidence: Evidence) -> None:
    axes = canvas.subplots()
    _heatmap(canvas, axes, qk_table(evidence.example()), "QK score, before scaling")
    axes.set(xlabel="key value", ylabel="query value")


@figure(
    caption="One line for each seed. Only the last position has a loss, so only there should "
    "the seeds agree. The other positions get no verdict.",
    alt="Monotonicity at each query position, with one line for each seed.",
    only=MAX6,
)
def monotonicity_by_position(canvas: Figure, evidence: Evidence) -> None:
    axes = canvas.subplots()
    for model in evidence.models():
        positions = range(model.task.length)
        axes.plot(positions, [monotonicity(model, p) for p in positions], "o-", c="C0", alpha=0.5)
    axes.set(xlabel="query position", ylabel="monotonicity", ylim=(-1.1, 1.1), xticks=positions)


@figure(
    caption="Copying shows as a bright diagonal: each token raises its own logit.",
    alt="Heatmap of the OV circuit, from the attended token to the output logit.",
    only=MAX3,
)
def ov_heatmap(canvas: Figure, evidence: Evidence) -> None:
    axes = canvas.subplots()
    _heatmap(canvas, axes, ov_circuit(evidence.example()), "logit added")
    axes.set(xlabel="output token", ylabel="attended token")


@figure(
    caption="Left: what attention adds to the correct logit, as a mean over seeds. Right: the "
    "maximum's share in each seed, which the post expects to fall from left to right.",
    alt="Bars of the logit from the maximum's position and from the others, and lines of the "
    "maximum's share, by sequence length.",
    size=(7.4, 3),
)
def decomposition_by_length(canvas: Figure, evidence: Evidence) -> None:
    left, right = canvas.subplots(1, 2)
    parts = [[contributions(member) for member in models] for models in evidence.models()]
    lengths = [str(member.task.length) for member in next(evidence.models())]
    places = np.arange(len(lengths))
    own = np.mean([[p.answer_position.item() for p in row] for row in parts], axis=0)
    rest = np.mean([[p.other_positions.item() for p in row] for row in parts], axis=0)
    left.bar_label(left.bar(places - 0.2, own, 0.4, label="the maximum's position"), fmt="%.1f")
    left.bar_label(left.bar(places + 0.2, rest, 0.4, label="all others"), fmt="%.1f")
    left.margins(y=0.3)
    left.legend(loc="upper left", ncols=2, columnspacing=1)
    left.set_ylabel("logit of the answer")
    for row in parts:
        right.plot(places, [p.share for p in row], "o-", color="C0", alpha=0.5)
    right.set_ylabel("share from the maximum's position")
    for axes in (left, right):
        axes.set(xlabel="sequence length", xticks=places, xticklabels=lengths)


@figure(
    caption="One dot for each token. A size axis shows as a steady rise in both panels.",
    alt="Scatter plots of PC1 against token value, and of attention received against PC1.",
    only=MAX3,
    size=(7.4, 3),
)
def pc1_against_value(canvas: Figure, evidence: Evidence) -> None:
    model = evidence.example()
    pc1 = principal_components(model).coordinates[0].numpy()
    left, right = canvas.subplots(1, 2)
    left.plot(pc1, ".")
    left.set(xlabel="token value", ylabel="PC1 coordinate")
    right.plot(pc1, attention_received(model).numpy(), ".")
    right.set(xlabel="PC1 coordinate", ylabel="mean QK score received")


@figure(
    caption="If min mirrors max, the QK gradient reverses and the OV diagonal stays.",
    alt="Four heatmaps: the QK and OV circuits of the max model and of the min model.",
    size=(7.4, 5.4),
)
def max_beside_min(canvas: Figure, evidence: Evidence) -> None:
    columns = canvas.subplots(2, 2).T
    for name, model, (top, bottom) in zip(("max", "min"), evidence.example(), columns, strict=True):
        _heatmap(canvas, top, qk_table(model), "QK score")
        top.set(title=f"{name}: QK", xlabel="key value", ylabel="query value")
        _heatmap(canvas, bottom, ov_circuit(model), "logit added")
        bottom.set(title=f"{name}: OV", xlabel="output token", ylabel="attended token")


@figure(
    caption="One dot for each seed. A sound bound lies below the line, and a tight one near it.",
    alt="Scatter plot of the certified bound against measured accuracy, with the line of equality.",
)
def bound_against_accuracy(canvas: Figure, evidence: Evidence) -> None:
    axes = canvas.subplots()
    accuracies = evidence.values("accuracy")
    ends = [min(accuracies) - 0.001, 1]
    axes.plot(ends, ends, "--", color="grey", label="bound = accuracy")
    axes.plot(accuracies, evidence.values("bound"), "o", alpha=0.7)
    axes.set(xlabel="measured accuracy", ylabel="certified lower bound")
    axes.locator_params(axis="x", nbins=5)
    axes.legend(loc="center left")
