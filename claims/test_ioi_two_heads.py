"""Adhikari's one-layer model: an additive head and a contrastive head."""

import math

from circuitclaims import Evidence, Model, about, above, at_least, at_most, between, claim
from circuitclaims.claims import ioi_figures as figures
from circuitclaims.claims.ioi_measures import (
    Attention,
    logit_lens,
    solves_task,
    total_variation,
    with_averaged_names,
)
from circuitclaims.claims.sources import ADHIKARI, SPLIT
from circuitclaims.measure import accuracy, ov_circuit, positive_share, qk_circuit
from circuitclaims.model_zoo.recipes import IOI_1L1H, IOI_1L2H, IOI_2L1H

PATTERNS = ADHIKARI.at("Attention patterns, Figures 2 and 3")
LENS = ADHIKARI.at("Logit lens, Figure 4")
SPECTRA = ADHIKARI.at("Spectral analysis, Figures 5 and 6")
AVERAGED = ADHIKARI.at("Averaged name embeddings, Figure 7")
SECOND_HAND = "The published value comes from third-party notes on the full paper."


@claim(
    "ioi.accuracy",
    on=[IOI_1L2H, IOI_2L1H],
    source=ADHIKARI.at("Both architectures"),
    expect=between(1, 1),
    meanings="accuracy",
    exists=True,
    published=about(1, within=0, runs=1),
    headline="Two heads can solve the task",
    note="The paper says that the architectures suffice, so one solving seed bears it out. It "
    "also hints that two layers train more easily than two heads: the two solve rates stand side "
    "by side here, with no verdict on that.",
    figures=[figures.training_curves],
)
def test_accuracy(model: Model) -> float:
    """Two heads in one layer, or one head in each of two, can solve all 60 sequences."""
    return accuracy(model)


def name_the_solvers(evidence: Evidence) -> str:
    solvers = [s for s, value in zip(evidence.seeds, evidence.values(), strict=True) if value == 1]
    return (
        "A seed can miss this band by doing worse, as well as better. One head solves the task in "
        f"{len(solvers)} of the {len(evidence.seeds)} seeds. {SECOND_HAND}"
    )


@claim(
    "ioi.one_head_fails",
    on=IOI_1L1H,
    source=ADHIKARI.at("Outside our excerpt"),
    expect=between(0.35, 0.70),
    meanings="accuracy",
    published=about(0.5, within=0.05, runs=1),
    note=name_the_solvers,
)
def test_one_head_fails(model: Model) -> float:
    """A single head ends up near 50%, as if guessing between the two names."""
    return accuracy(model)


@claim(
    "ioi.name_head",
    on=IOI_1L2H,
    source=PATTERNS,
    given=solves_task,
    expect={"both": at_least(0.8), "each": at_least(0.25)},
    meanings=SPLIT,
    figures=[figures.two_heads_attention],
)
def test_name_head(model: Model) -> dict[str, float]:
    """The name head splits its attention between the first two names, IO and S1."""
    attention = Attention(model)
    return attention.split(attention.name_head, "IO", "S1")


@claim(
    "ioi.subject_head",
    on=IOI_1L2H,
    source=PATTERNS,
    given=solves_task,
    expect={"both": at_least(0.8), "each": at_least(0.2)},
    meanings=SPLIT,
)
def test_subject_head(model: Model) -> dict[str, float]:
    """The subject head splits its attention between IO and S2."""
    attention = Attention(model)
    return attention.split(attention.subject_head, "IO", "S2")


@claim(
    "ioi.additive",
    on=IOI_1L2H,
    source=LENS,
    given=solves_task,
    expect=above(0),
    meanings="lead over the next best direction",
    note="The number is that dot product's lead over the best of the other three directions: the "
    "correct name, the incorrect name and their difference.",
    figures=[figures.lens_directions],
)
def test_additive(model: Model) -> float:
    """The name head's output has its largest dot product with the sum of the two names."""
    return logit_lens(model).lead(Attention(model).name_head, "sum")


def compare_by_cosine(evidence: Evidence) -> str:
    pairs = zip(
        evidence.values("cosine_correct"), evidence.values("cosine_difference"), strict=True
    )
    return (
        "We take the dot product of the head's output with each direction, and also give the "
        "cosines. The verdict reads the paper's alignment as a dot product, which favours a "
        "long direction such as a difference. By cosine, the correct name beats the difference in "
        f"{sum(correct > difference for correct, difference in pairs)} of {len(evidence.seeds)}, "
        "and there that reading of the claim fails."
    )


@claim(
    "ioi.contrastive",
    on=IOI_1L2H,
    source=LENS,
    given=solves_task,
    expect={"lead": above(0)},
    meanings={"lead": "lead over the next best direction"},
    note=compare_by_cosine,
)
def test_contrastive(model: Model) -> dict[str, float]:
    """Of four logit directions, the subject head writes most to correct minus incorrect."""
    lens, head = logit_lens(model), Attention(model).subject_head
    cosines = {f"cosine_{name}": float(values[head]) for name, values in lens.cosines.items()}
    return {"lead": lens.lead(head, "difference")} | cosines


@claim(
    "ioi.cancellation",
    on=IOI_1L2H,
    source=LENS,
    given=solves_task,
    expect=at_most(0.25),
    meanings="size of the wrong logit, relative to the right one",
)
def test_cancellation(model: Model) -> float:
    """Over both heads, the incorrect name's logit nearly cancels, relative to the correct one's."""
    dots = logit_lens(model).dots
    correct, incorrect = float(dots["correct"].sum()), float(dots["incorrect"].sum())
    return abs(incorrect) / correct if correct > 0 else math.nan


@claim(
    "ioi.ov_spectrum",
    on=IOI_1L2H,
    source=SPECTRA,
    given=solves_task,
    expect={"name_head": at_least(0.9), "subject_head_size": at_least(0.5)},
    meanings={
        "name_head": "name head's copying score",
        "subject_head": "subject head's copying score",
        "subject_head_size": "absolute copying score of the subject head",
    },
    published={
        "name_head": about(1.0, within=0.1, runs=1),
        "subject_head": about(0.55, within=0.1, runs=1),
    },
    note=SECOND_HAND,
    figures=[figures.spectra],
)
def test_ov_spectrum(model: Model) -> dict[str, float]:
    """The name head copies tokens, and the subject head leans to copying or to suppressing."""
    attention = Attention(model)
    name = positive_share(ov_circuit(model, head=attention.name_head))
    subject = positive_share(ov_circuit(model, head=attention.subject_head))
    return {"name_head": name, "subject_head": subject, "subject_head_size": abs(subject)}


@claim(
    "ioi.qk_spectrum",
    on=IOI_1L2H,
    source=SPECTRA,
    given=solves_task,
    expect={"name_head_size": at_least(0.5), "subject_head_size": at_least(0.5)},
    meanings={
        "name_head_size": "name head's |Σλ| / Σ|λ|",
        "subject_head_size": "subject head's |Σλ| / Σ|λ|",
    },
)
def test_qk_spectrum(model: Model) -> dict[str, float]:
    """The eigenvalues of both heads' QK circuits lean to one sign."""
    attention = Attention(model)
    return {
        "name_head_size": abs(positive_share(qk_circuit(model, head=attention.name_head))),
        "subject_head_size": abs(positive_share(qk_circuit(model, head=attention.subject_head))),
    }


@claim(
    "ioi.name_head_positional",
    on=IOI_1L2H,
    source=AVERAGED,
    given=solves_task,
    expect=at_most(0.05),
    meanings="change in attention",
)
def test_name_head_positional(model: Model) -> float:
    """The name head goes by position: averaging the names barely moves its attention."""
    before, after = Attention(model), Attention(with_averaged_names(model))
    return float(total_variation(before.by_position, after.by_position)[before.name_head].max())


@claim(
    "ioi.subject_head_contextual",
    on=IOI_1L2H,
    source=AVERAGED,
    given=solves_task,
    expect={"on_s2": at_least(0.5), "moved": at_least(0.2)},
    meanings={"on_s2": "attention on S2, with the names averaged", "moved": "change in attention"},
)
def test_subject_head_contextual(model: Model) -> dict[str, float]:
    """The subject head also reads the names: with them averaged, it falls back on S2."""
    before, after = Attention(model), Attention(with_averaged_names(model))
    head = before.subject_head
    moved = total_variation(before.by_position, after.by_position)[head]
    return {"on_s2": float(after.to("S2")[head].min()), "moved": float(moved.max())}
