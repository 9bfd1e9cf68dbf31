"""The max post's min model, which should reverse the ranking and keep the copying."""

from circuitclaims import Model, about, at_least, at_most, claim
from circuitclaims.claims import max_figures as figures
from circuitclaims.claims.layer_norm import also_with_ln
from circuitclaims.claims.max_measures import copying, monotonicity
from circuitclaims.claims.sources import BLOG
from circuitclaims.measure import accuracy
from circuitclaims.model_zoo.recipes import MAX5, MIN5

MIRROR = BLOG.at("Min is max mirrored")


@claim("min.accuracy", on=MIN5, source=MIRROR, expect=at_least(0.995), meanings="accuracy")
def test_accuracy(model: Model) -> float:
    """One attention head also learns to name the minimum."""
    return accuracy(model)


@claim(
    "min.monotonicity",
    on=also_with_ln(MIN5),
    source=MIRROR,
    expect=at_most(-0.98),
    meanings="rank correlation of score and token",
    published=about(-0.996, within=0.003),
    headline="For min, smaller tokens do",
)
def test_monotonicity(model: Model) -> float:
    """The min model's QK circuit scores a key higher the smaller its value."""
    return monotonicity(model)


@claim(
    "min.copying",
    on=also_with_ln(MIN5),
    source=MIRROR,
    expect=at_least(0.90),
    meanings="copying score",
    published=about(0.93, within=0.01),
)
def test_copying(model: Model) -> float:
    """The min model's OV circuit still copies."""
    return copying(model)


@claim(
    "min.mirror",
    on=(MAX5, MIN5),
    source=MIRROR,
    expect={
        "max_monotonicity": at_least(0.98),
        "monotonicity_sum": about(0, within=0.02),
        "copying_gap": at_most(0.03),
    },
    meanings={
        "max_monotonicity": "max model's rank correlation",
        "monotonicity_sum": "sum of the two models' rank correlations",
        "copying_gap": "gap between their copying scores",
    },
    figures=[figures.max_beside_min],
)
def test_mirror(model: tuple[Model, Model]) -> dict[str, float]:
    """From the same seed, min's ranking is the reverse of max's, and the two copy equally well."""
    for_max, for_min = model
    return {
        "max_monotonicity": monotonicity(for_max),
        "monotonicity_sum": monotonicity(for_max) + monotonicity(for_min),
        "copying_gap": abs(copying(for_max) - copying(for_min)),
    }
