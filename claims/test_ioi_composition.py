"""Adhikari's two-layer model: how layer 1 reads what layer 0 wrote."""

from circuitclaims import Evidence, Model, about, above, at_least, claim
from circuitclaims.claims import ioi_figures as figures
from circuitclaims.claims.ioi_measures import (
    ORDERINGS,
    PUBLISHED_DROPS,
    drops,
    one_drop,
    orderings,
    solves_task,
)
from circuitclaims.claims.sources import ADHIKARI
from circuitclaims.model_zoo.recipes import IOI_2L1H

COMPOSITION = ADHIKARI.at("Ablating Q, K and V composition")
BELOW_GUESSING = (
    "A drop of 1 means accuracy 0, far below guessing between the two names. So “towards "
    "guessing” gives the drop as a share of the way down to 50%."
)


@claim(
    "ioi.composes",
    on=IOI_2L1H,
    source=COMPOSITION,
    given=solves_task,
    expect=at_least(0.25),
    note="A drop is the accuracy lost when layer 0's output is subtracted from the input of layer "
    "1's Q, K or V.",
)
def test_composes(model: Model) -> float:
    """Layer 1 relies on layer 0: the largest of the three drops is substantial."""
    return max(drops(model).values())


def count_orderings(evidence: Evidence) -> str:
    found = orderings(evidence)
    counts = "; ".join(f"{name} in {found.count(name)}" for name in ORDERINGS)
    seeds = [seed for seed, name in zip(evidence.seeds, found, strict=True) if name == "Q > V > K"]
    return (
        "The numbers q, k and v are the three drops. "
        f"Orderings among the {len(found)} that solve the task: {counts}. "
        f"Q > V > K holds in these seeds: {', '.join(seeds) or 'none'}. The paper's own abstract "
        "changed between versions, from query-value to query-key composition."
    )


@claim(
    "ioi.composition_order",
    on=IOI_2L1H,
    source=COMPOSITION,
    given=solves_task,
    expect={"q_minus_v": above(0), "v_minus_k": above(0)},
    chance=1 / 6,
    published={path: about(drop, within=0.05, runs=1) for path, drop in PUBLISHED_DROPS.items()},
    headline="Composition ranks Q > V > K",
    caveat="It is judged on a width and a training length that we assume.",
    note=count_orderings,
    figures=[figures.composition_drops, figures.composition_orderings],
)
def test_composition_order(model: Model) -> dict[str, float]:
    """Removing Q-composition costs most accuracy, then V, then K."""
    drop = drops(model)
    return {"q_minus_v": drop["q"] - drop["v"], "v_minus_k": drop["v"] - drop["k"]} | drop


@claim(
    "ioi.composition_k_least",
    on=IOI_2L1H,
    source=COMPOSITION,
    given=solves_task,
    expect=above(0),
    chance=1 / 3,
)
def test_composition_k_least(model: Model) -> float:
    """Removing K-composition costs least: this is how far its drop lies below the next."""
    drop = drops(model)
    return min(drop["q"], drop["v"]) - drop["k"]


@claim(
    "ioi.composition_q",
    on=IOI_2L1H,
    source=COMPOSITION,
    given=solves_task,
    expect={"drop": about(PUBLISHED_DROPS["q"], within=0.10)},
    published={"drop": about(PUBLISHED_DROPS["q"], within=0.05, runs=1)},
    note=BELOW_GUESSING,
)
def test_composition_q(model: Model) -> dict[str, float]:
    """Removing Q-composition costs about all of the accuracy."""
    return one_drop(model, "q")


@claim(
    "ioi.composition_v",
    on=IOI_2L1H,
    source=COMPOSITION,
    given=solves_task,
    expect={"drop": about(PUBLISHED_DROPS["v"], within=0.10)},
    published={"drop": about(PUBLISHED_DROPS["v"], within=0.05, runs=1)},
)
def test_composition_v(model: Model) -> dict[str, float]:
    """Removing V-composition costs about 93 points of accuracy."""
    return one_drop(model, "v")


@claim(
    "ioi.composition_k",
    on=IOI_2L1H,
    source=COMPOSITION,
    given=solves_task,
    expect={"drop": about(PUBLISHED_DROPS["k"], within=0.10)},
    published={"drop": about(PUBLISHED_DROPS["k"], within=0.05, runs=1)},
)
def test_composition_k(model: Model) -> dict[str, float]:
    """Removing K-composition costs about 27 points of accuracy."""
    return one_drop(model, "k")
