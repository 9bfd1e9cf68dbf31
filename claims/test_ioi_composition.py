"""Adhikari's two-layer model: how layer 1 reads what layer 0 wrote."""

from circuitclaims import Evidence, Model, about, above, at_least, claim
from circuitclaims.claims import ioi_figures as figures
from circuitclaims.claims.ioi_measures import (
    PUBLISHED_DROPS,
    drops,
    drops_by_seed,
    nearest_to_published,
    one_drop,
    ordering,
    solves_task,
)
from circuitclaims.claims.sources import ADHIKARI
from circuitclaims.model_zoo.recipes import IOI_2L1H

COMPOSITION = ADHIKARI.at("Ablating Q, K and V composition")
DROP = {"drop": "drop in accuracy", "towards_guessing": "share of the way down to guessing"}
BELOW_GUESSING = (
    "A drop of 1 means an accuracy of 0, which is far below guessing between the two names."
)


@claim(
    "ioi.composes",
    on=IOI_2L1H,
    source=COMPOSITION,
    given=solves_task,
    expect=at_least(0.25),
    meanings="largest drop in accuracy",
    note="To cut layer 0 off, we subtract its output from one of layer 1's three inputs.",
)
def test_composes(model: Model) -> float:
    """Layer 1 relies on layer 0, through at least one of its queries, keys and values."""
    return max(drops(model).values())


def compare_with_paper(evidence: Evidence) -> str:
    seed, nearest = nearest_to_published(evidence)
    ours, theirs = (
        ", ".join(f"{path.upper()} {drop[path]:.2f}" for path in PUBLISHED_DROPS)
        for drop in (nearest, PUBLISHED_DROPS)
    )
    largest = [max(drop.values()) for drop in drops_by_seed(evidence).values()]
    return (
        "A cut subtracts layer 0's output from one of layer 1's three inputs. "
        f"Layer 1 does rely on layer 0: one of the three cuts costs at least {min(largest):.2f} of "
        f"the accuracy in all {len(largest)} seeds. But which one costs most differs from seed to "
        f"seed. Seed {seed} comes nearest to the paper, with {ours}. The paper has {theirs}."
    )


@claim(
    "ioi.composition_order",
    on=IOI_2L1H,
    source=COMPOSITION,
    given=solves_task,
    expect={"q_minus_v": above(0), "v_minus_k": above(0)},
    meanings={
        "q_minus_v": "drop without Q, less that without V",
        "v_minus_k": "drop without V, less that without K",
        "q": "drop in accuracy without Q",
        "v": "drop without V",
        "k": "drop without K",
        "order": "order of the three drops",
    },
    chance=1 / 6,
    published={path: about(drop, within=0.05, runs=1) for path, drop in PUBLISHED_DROPS.items()},
    headline="Queries need layer 0 most, and keys least",
    caveat="We check arXiv v1, with assumed settings. We assume the width and the training length, "
    "and no set-up that we tried gives the paper's values. A later version's abstract stresses Q "
    "and K, so its claim may have changed.",
    note=compare_with_paper,
    figures=[figures.composition_drops],
)
def test_composition_order(model: Model) -> dict[str, float | str]:
    """Cutting layer 0 off from layer 1's queries (Q) costs most, then values (V), then keys (K)."""
    drop = drops(model)
    gaps = {"q_minus_v": drop["q"] - drop["v"], "v_minus_k": drop["v"] - drop["k"]}
    return {**gaps, **drop, "order": ordering(**drop)}


@claim(
    "ioi.composition_k_least",
    on=IOI_2L1H,
    source=COMPOSITION,
    given=solves_task,
    expect=above(0),
    meanings="gap to the next smallest drop",
    chance=1 / 3,
)
def test_composition_k_least(model: Model) -> float:
    """Cutting layer 0 off from layer 1's keys costs the least accuracy."""
    drop = drops(model)
    return min(drop["q"], drop["v"]) - drop["k"]


@claim(
    "ioi.composition_v_least",
    on=IOI_2L1H,
    source=ADHIKARI.at("Abstract of the later version"),
    given=solves_task,
    expect=above(0),
    meanings="gap to the next smallest drop",
    chance=1 / 3,
    caveat="This is our reading of the later version's abstract, which names query and key "
    "composition (ACL 2026 Student Research Workshop, 2026.acl-srw.4). We have seen only that "
    "abstract.",
)
def test_composition_v_least(model: Model) -> float:
    """Cutting layer 0 off from layer 1's values costs the least accuracy."""
    drop = drops(model)
    return min(drop["q"], drop["k"]) - drop["v"]


@claim(
    "ioi.composition_q",
    on=IOI_2L1H,
    source=COMPOSITION,
    given=solves_task,
    expect={"drop": about(PUBLISHED_DROPS["q"], within=0.10)},
    meanings=DROP,
    published={"drop": about(PUBLISHED_DROPS["q"], within=0.05, runs=1)},
    note=BELOW_GUESSING,
)
def test_composition_q(model: Model) -> dict[str, float]:
    """Cutting layer 0 off from layer 1's queries costs about all of the accuracy."""
    return one_drop(model, "q")


@claim(
    "ioi.composition_v",
    on=IOI_2L1H,
    source=COMPOSITION,
    given=solves_task,
    expect={"drop": about(PUBLISHED_DROPS["v"], within=0.10)},
    meanings=DROP,
    published={"drop": about(PUBLISHED_DROPS["v"], within=0.05, runs=1)},
)
def test_composition_v(model: Model) -> dict[str, float]:
    """Cutting layer 0 off from layer 1's values costs about 93 points of accuracy."""
    return one_drop(model, "v")


@claim(
    "ioi.composition_k",
    on=IOI_2L1H,
    source=COMPOSITION,
    given=solves_task,
    expect={"drop": about(PUBLISHED_DROPS["k"], within=0.10)},
    meanings=DROP,
    published={"drop": about(PUBLISHED_DROPS["k"], within=0.05, runs=1)},
)
def test_composition_k(model: Model) -> dict[str, float]:
    """Cutting layer 0 off from layer 1's keys costs about 27 points of accuracy."""
    return one_drop(model, "k")
