"""Indirect object identification (IOI) in GPT-2 small. Each seed draws a sample of prompts."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from ioi_prompts import TEMPLATES, Prompt, draw_prompts, logit_difference
from matplotlib.figure import Figure

from circuitclaims import (
    Evidence,
    Pretrained,
    Source,
    Study,
    about,
    above,
    at_least,
    at_most,
    claim,
    figure,
)
from circuitclaims.measure import Head, per_example

GPT2 = Pretrained("gpt2", "openai-community/gpt2", revision="main")
WANG = Source(
    "Interpretability in the Wild: a Circuit for Indirect Object Identification in GPT-2 small",
    citation="Wang et al., 2022.",
    about="GPT-2 completes “When Mary and John left, John gave a key to” with Mary. We measure "
    "how far her logit exceeds John's.",
    url="https://arxiv.org/abs/2211.00593",
    caveat="The eight templates are ours, so our values need not equal the paper's.",
    thresholds="The thresholds and margins are ours, and were set with a pilot in view.",
    terms={
        "IOI": "Indirect object identification: “When Mary and John left, John gave a key to” "
        "should go on with Mary, the indirect object, and not with John, the subject.",
        "Logit difference": "The indirect object's logit less the subject's.",
        "Faithfulness": "The mean logit difference with only the circuit, over the intact model's.",
        "Mean ablation": "Replacing a head's output by its mean over sentences of the same "
        "template with three unrelated names.",
    },
)
OURS = Study("Our own test of what that result depends on", caveat=WANG.caveat)


def heads(names: str) -> list[Head]:
    return [Head(*map(int, name.split("."))) for name in names.split()]


NAME_MOVERS, BACKUPS = heads("9.9 9.6 10.0"), heads("10.10 10.6 10.2 10.1 11.2 9.7 9.0 11.9")
NEGATIVE, S_INHIBITION = heads("10.7 11.10"), heads("7.3 7.9 8.6 8.10")
INDUCTION, DUPLICATE_TOKEN = heads("5.5 5.8 5.9 6.9"), heads("0.1 0.10 3.0")
PREVIOUS_TOKEN = heads("2.2 4.11")
ABLATIONS = {"mean": "Mean (the paper's)", "reference": "One other sentence", "zero": "Zero"}
SAMPLES_PLOTTED = 3


def circuit(prompts: Sequence[Prompt]) -> dict[Head, Any]:
    """The paper's 26 heads, each at the one position where it acts."""
    return (
        dict.fromkeys(NAME_MOVERS + BACKUPS + NEGATIVE + S_INHIBITION, -1)
        | dict.fromkeys(INDUCTION + DUPLICATE_TOKEN, per_example([p.s2 for p in prompts]))
        | dict.fromkeys(PREVIOUS_TOKEN, per_example([p.s1 + 1 for p in prompts]))
    )


def random_heads(model: Any, seed: int) -> float:
    """26 random heads, at the circuit's positions."""
    prompts = draw_prompts(model, seed)
    experiment, positions = logit_difference(model, prompts), circuit(prompts).values()
    drawn = [Head(*divmod(index, 12)) for index in random.sample(range(144), 26)]
    return (
        experiment.keep(dict(zip(drawn, positions, strict=True)), among="heads")
        / experiment.intact()
    )


@figure(
    caption=f"Faithfulness for each template and order of the names, on up to {SAMPLES_PLOTTED} "
    "samples of prompts. The panels differ in what replaces the heads outside the circuit. "
    "A title gives the value over all the prompts, and the dashed line is the paper's 0.87.",
    alt="Three panels of dots, with a row for each template and a colour for each order of names.",
    size=(7.4, 3.3),
)
def dependence(canvas: Figure, evidence: Evidence) -> None:
    model, totals = next(evidence.models()), np.zeros((2, len(TEMPLATES), 1 + len(ABLATIONS)))
    for seed in evidence.seeds[:SAMPLES_PLOTTED]:
        prompts = draw_prompts(model, int(seed))
        for first, template in np.ndindex(totals.shape[:2]):
            own = [p for p in prompts if (p.is_subject_first, p.template) == (first, template)]
            experiment = logit_difference(model, own)
            kept = [experiment.keep(circuit(own), how, among="heads") for how in ABLATIONS]
            totals[first, template] += [experiment.intact(), *kept]
    intact, *ablated = totals.transpose(2, 0, 1)
    panels, rows = canvas.subplots(1, 3, sharex=True, sharey=True), range(len(TEMPLATES))
    for axes, name, kept in zip(panels, ABLATIONS.values(), ablated, strict=True):
        axes.axvline(0.87, color="grey", linestyle="--")
        axes.plot((kept / intact)[1], rows, "o", label="subject named first")
        axes.plot((kept / intact)[0], rows, "s", label="subject named second")
        axes.set(title=f"{name}: {kept.sum() / intact.sum():.2f}", xlabel="faithfulness")
    panels[0].set_yticks(rows, [template.split(" {")[0] + " …" for template in TEMPLATES])
    panels[0].invert_yaxis()
    canvas.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)


@claim(
    "gpt2.faithfulness",
    on=GPT2,
    source=WANG.at("Section 4"),
    expect=at_least(0.7),
    meanings="faithfulness",
    published=about(0.87, within=0.05),
    control=random_heads,
    headline="26 heads recover most of GPT-2's performance on the task",
    figures=[dependence],
)
def test_faithfulness(model: Any, seed: int) -> float:
    """With all other heads and positions mean-ablated, most of the logit difference remains."""
    prompts = draw_prompts(model, seed)
    experiment = logit_difference(model, prompts)
    return experiment.keep(circuit(prompts), "mean", among="heads") / experiment.intact()


@claim(
    "gpt2.faithfulness_by_order",
    on=GPT2,
    source=OURS,
    expect={"gap": at_most(0.15)},
    meanings={
        "gap": "gap in faithfulness between the orders",
        "subject_first": "faithfulness with the subject named first",
        "subject_second": "faithfulness with the subject named second",
    },
    headline="The 26 heads do equally well whichever name comes first",
)
def test_faithfulness_by_order(model: Any, seed: int) -> dict[str, float]:
    """The circuit is about as faithful with the subject named first as with it named second."""
    found = {}
    for name, is_first in {"subject_first": True, "subject_second": False}.items():
        prompts = [p for p in draw_prompts(model, seed) if p.is_subject_first == is_first]
        experiment = logit_difference(model, prompts)
        found[name] = experiment.keep(circuit(prompts), among="heads") / experiment.intact()
    return {"gap": abs(found["subject_first"] - found["subject_second"])} | found


def without_backups_too(model: Any, seed: int) -> float:
    """The eight backup heads ablated as well."""
    experiment = logit_difference(model, draw_prompts(model, seed))
    return experiment.ablate(NAME_MOVERS + BACKUPS, "mean") / experiment.intact()


@claim(
    "gpt2.backup",
    on=GPT2,
    source=WANG.at("Section 3.4"),
    expect=at_least(0.8),
    meanings="share of the logit difference that remains",
    published=about(0.95, within=0.05),
    control=without_backups_too,
    headline="Backup heads take over when the three main heads are removed",
)
def test_backup(model: Any, seed: int) -> float:
    """With the three name movers mean-ablated, most of the logit difference remains."""
    experiment = logit_difference(model, draw_prompts(model, seed))
    return experiment.ablate(NAME_MOVERS, "mean") / experiment.intact()


@claim(
    "gpt2.prefers_indirect_object",
    on=GPT2,
    source=WANG.at("Section 2"),
    expect={"share": at_least(0.9)},
    meanings={"share": "share of prompts"},
    published={"share": about(0.993, within=0.01), "logit_difference": about(3.56, within=0.2)},
)
def test_prefers_indirect_object(model: Any, seed: int) -> dict[str, Any]:
    """GPT-2 gives the indirect object a higher logit than the subject."""
    differences = logit_difference(model, draw_prompts(model, seed)).scores()
    return {"share": (differences > 0).float().mean(), "logit_difference": differences.mean()}


def ranked(effects: dict[Any, float], named: list[Head]) -> dict[str, float]:
    """`lead` is how far the weakest of the named heads is ahead of every other."""
    own = {f"head_{head}": effects.pop(head) for head in named}
    return {"lead": min(own.values()) - max(effects.values())} | own


@claim(
    "gpt2.name_movers",
    on=GPT2,
    source=WANG.at("Section 3.1"),
    expect={"lead": above(0)},
    meanings={"lead": "lead of the weakest of the three over any other head"},
)
def test_name_movers(model: Any, seed: int) -> dict[str, float]:
    """Heads 9.9, 9.6 and 10.0 add more to the logit difference, directly, than any other head."""
    return ranked(logit_difference(model, draw_prompts(model, seed)).direct_effects(), NAME_MOVERS)


@claim(
    "gpt2.s_inhibition",
    on=GPT2,
    source=WANG.at("Section 3.2"),
    expect={"lead": above(0)},
    meanings={"lead": "lead of the weakest of the four over any other head"},
    caveat="Our paths skip the MLPs, where the paper's pass through them. To save time, a sample "
    "is 16 prompts of one template.",
)
def test_s_inhibition(model: Any, seed: int) -> dict[str, float]:
    """In layers 7 and 8, heads 7.3, 7.9, 8.6 and 8.10 matter most to the name movers' queries."""
    prompts = draw_prompts(model, seed, each=8)[:16]
    experiment, others = logit_difference(model, prompts), [p.reference for p in prompts]
    senders, intact = [Head(n, h) for n in (7, 8) for h in range(12)], experiment.intact()
    patched = experiment.patch_each(senders, others, at=-1, to=NAME_MOVERS, through="q")
    return ranked({head: abs(value - intact) for head, value in patched.items()}, S_INHIBITION)
