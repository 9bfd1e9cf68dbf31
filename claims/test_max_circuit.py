"""The max post's mechanism: rank the keys by size, and copy the winner."""

import torch

from circuitclaims import Model, about, above, at_least, between, claim
from circuitclaims.claims import max_figures as figures
from circuitclaims.claims.layer_norm import also_with_ln, same_with_ln
from circuitclaims.claims.max_measures import (
    contributions,
    copying,
    monotonicity,
    parts_through_norms,
    qk_table,
    rises_with_value,
    strictly_positive_share,
)
from circuitclaims.claims.sources import BLOG
from circuitclaims.measure import accuracy, ov_circuit
from circuitclaims.model_zoo.recipes import MAX2, MAX3, MAX5, MAX6

DECOMPOSITION = BLOG.at("The max mechanism, settled by one decomposition")
QK = BLOG.at("QK attention is monotone in token value")
OV = BLOG.at("OV copies")
# The post decomposes the logits of seed 123 alone. Its other values are means over five seeds.
PUBLISHED_RATIO = between(20, 140, runs=1)


@claim(
    "max.accuracy",
    on=also_with_ln(MAX2, MAX3, MAX6),
    source=BLOG.at("Setup"),
    expect=same_with_ln({MAX2: at_least(0.97), MAX3: at_least(0.995), MAX6: at_least(0.995)}),
    meanings="accuracy",
    published=same_with_ln(
        {
            MAX2: about(0.980, within=0.003, authors_margin=True),
            MAX3: about(1.0, within=0.001),
            MAX6: about(1.0, within=0.001),
        }
    ),
    figures=[figures.training_curves],
)
def test_accuracy(model: Model) -> float:
    """One attention head learns to name the maximum of sequences that it has not seen."""
    return accuracy(model)


@claim(
    "max.monotonicity",
    on=also_with_ln(MAX2, MAX3, MAX5, MAX6),
    source=QK,
    expect=at_least(0.98),
    meanings="rank correlation of score and token",
    published=same_with_ln({MAX5: about(0.996, within=0.003)}),
    headline="For max, larger tokens get more attention",
    caveat="From length 5 up, it rests on the initialisation that we assume.",
    figures=[figures.qk_heatmap, figures.monotonicity_by_position],
)
def test_monotonicity(model: Model) -> float:
    """The larger a token is, the higher its attention score."""
    return monotonicity(model)


@claim(
    "max.query_independent",
    on=[MAX2, MAX3, MAX6],
    source=QK,
    expect=at_least(0.98),
    meanings="lowest rank correlation over the queries",
)
def test_query_independent(model: Model) -> float:
    """Larger tokens get higher attention scores, whatever the query token is."""
    return float(rises_with_value(qk_table(model)).min())


@claim(
    "max.copying",
    on=also_with_ln(MAX2, MAX3, MAX5, MAX6),
    source=OV,
    expect={"score": at_least(0.90)},
    meanings={"score": "copying score", "strict": "copying score, by the strict reading"},
    published=same_with_ln(
        {
            recipe: {"score": about(score, within=0.01)}
            for recipe, score in ((MAX2, 0.999), (MAX3, 0.95), (MAX5, 0.93), (MAX6, 0.95))
        }
    ),
    headline="The head copies what it attends to",
    note="The post's words also allow a strict reading of this score, which drops the complex "
    "eigenvalues. The details show it.",
    figures=[figures.ov_heatmap],
)
def test_copying(model: Model) -> dict[str, float]:
    """Attending to a token raises that token's own logit."""
    return {"score": copying(model), "strict": strictly_positive_share(ov_circuit(model))}


@claim(
    "max.copying_diagonal",
    on=[MAX2, MAX3, MAX6],
    source=OV,
    expect=at_least(0.75),
    meanings="share of tokens",
)
def test_copying_diagonal(model: Model) -> float:
    """Most tokens, when attended to, raise their own logit more than any other."""
    circuit = ov_circuit(model)
    return float((circuit.argmax(1) == torch.arange(len(circuit))).double().mean())


@claim(
    "max.logit_share",
    on=also_with_ln(MAX2, MAX3, MAX6),
    source=DECOMPOSITION,
    expect={"share": at_least(0.96)},
    meanings={
        "share": "share of the logit",
        "ratio": "ratio to all other positions",
        "share_through_norm": "share of the logit, through LayerNorm",
    },
    published=same_with_ln(
        {
            MAX2: {"share": about(0.99, within=0.01, runs=1), "ratio": PUBLISHED_RATIO},
            MAX3: {"ratio": PUBLISHED_RATIO},
            MAX6: {"share": about(0.96, within=0.01, runs=1), "ratio": PUBLISHED_RATIO},
        }
    ),
    headline="The maximum's position supplies the logit",
    note="The ratio sets that position against all the others together. The post's formula "
    "ignores LayerNorm, so for a model that has it we also give the share after LayerNorm. The "
    "claim can “hold” in an untrained model, whose parts nearly cancel: a ratio of two sums near "
    "zero can be anything.",
)
def test_logit_share(model: Model) -> dict[str, float]:
    """Nearly all that attention adds to the correct logit comes from the maximum's position."""
    parts = contributions(model)
    numbers = {"share": parts.share, "ratio": parts.ratio}
    if model.architecture.norm != "none":
        numbers["share_through_norm"] = contributions(model, parts_through_norms).share
    return numbers


@claim(
    "max.share_decays",
    on=(MAX2, MAX3, MAX6),
    source=DECOMPOSITION,
    expect={"fall_2_to_3": above(0), "fall_3_to_6": above(0)},
    meanings={
        "fall_2_to_3": "fall in the share from length 2 to 3",
        "fall_3_to_6": "fall in the share from length 3 to 6",
    },
    figures=[figures.decomposition_by_length],
)
def test_share_decays(model: tuple[Model, Model, Model]) -> dict[str, float]:
    """The share of the logit that the maximum's position supplies falls as the sequence grows."""
    two, three, six = (contributions(member).share for member in model)
    return {"fall_2_to_3": two - three, "fall_3_to_6": three - six}


@claim(
    "max.top_contributor",
    on=[MAX2, MAX3, MAX6],
    source=DECOMPOSITION,
    expect=at_least(0.95),
    meanings="share of sequences",
)
def test_top_contributor(model: Model) -> float:
    """In nearly every sequence, the maximum's position adds most to the correct logit."""
    return contributions(model).answer_position_gives_most
