"""A Toy Model of Universality, on the 50 models that its authors released."""

import hashlib
import math
import os
from functools import cache
from pathlib import Path

import torch
from matplotlib.figure import Figure
from sympy.combinatorics import Permutation, SymmetricGroup
from torch import Tensor, nn

from circuitclaims import (
    Evidence,
    Released,
    Source,
    Study,
    about,
    above,
    at_least,
    at_most,
    claim,
    figure,
    includes,
    one_of,
)

REPOSITORY = "bilal-chughtai/rep-theory-mech-interp"
COMMIT = "01b20634fa26dd878d121700497c4607cd945551"
ORDER_OF_THE_ELEMENTS = "d30adbb6729489fa"
REPRESENTATIONS = ("sign", "standard", "standard_sign", "5d_a", "5d_b", "6d")
KEY = 0.005


class Composer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        shapes = {"W_x": (120, 256), "W_y": (120, 256), "W": (512, 128), "W_U": (128, 120)}
        for name, shape in shapes.items():
            self.register_parameter(name, nn.Parameter(torch.randn(shape) / 16))

    def forward(self) -> Tensor:
        """The logits [a, b, c] for every pair of elements a and b."""
        left, right = self.W_x @ self.W[:256], self.W_y @ self.W[256:]
        return (left[:, None] + right[None]).relu() @ self.W_U


def place(sha256: str, path: str) -> str | Path:
    if folder := os.environ.get("S5_FOLDER"):
        return Path(folder, path)
    return f"https://raw.githubusercontent.com/{REPOSITORY}/{COMMIT}/{path}#sha256={sha256}"


LISTED = Path(__file__).with_name("files.sha256").read_text(encoding="utf-8").splitlines()
FILES = [place(*line.split()) for line in LISTED]
WHERE = f"They are downloaded, unless S5_FOLDER names a git clone of github.com/{REPOSITORY}."
S5 = Released("s5", FILES, build=Composer, note=f"The authors' weights for 50 seeds. {WHERE}")
MAIN = Released("s5-main", FILES[1], build=Composer, note=f"The weights of their seed 2. {WHERE}")
PAPER = Source(
    "A Toy Model of Universality: Reverse Engineering How Networks Learn Group Operations",
    citation="Chughtai, Chan and Nanda, 2023.",
    about="The authors' 50 networks compose two permutations of five things. They can do so by "
    "any of six representations, which are ways to write permutations as matrices.",
    url="https://arxiv.org/abs/2302.03025",
    thresholds="The 0.005 that makes a representation key is the authors'. The other thresholds "
    "are ours, and were set with a pilot in view.",
    terms={
        "S5": "The 120 permutations of five things. A model gets two, and gives their product.",
        "Representation": "A way to write them as matrices. Besides the trivial one, S5 has six.",
        "Similarity": "The cosine between the logits and those that a representation predicts.",
        "Key": "A representation whose similarity is above 0.005, so that the model uses it.",
    },
)
OURS = Study("Our own tests on the authors' models")


def characters_of(g: Permutation) -> list[int]:
    """In the order of REPRESENTATIONS."""
    fixed, swaps = (g.cycle_structure.get(length, 0) for length in (1, 2))
    sign, standard = g.signature(), fixed - 1
    five = math.comb(fixed, 2) + swaps - fixed
    return [sign, standard, standard * sign, five * sign, five, standard * (fixed - 2) // 2 - swaps]


@cache
def group() -> tuple[Tensor, Tensor]:
    """The products [a, b], and each representation's character of a b c⁻¹, as a unit vector."""
    elements = list(SymmetricGroup(5).generate())
    order = hashlib.sha256(str([g.array_form for g in elements]).encode()).hexdigest()
    if not order.startswith(ORDER_OF_THE_ELEMENTS):
        raise RuntimeError("this sympy numbers S5 otherwise than the authors' did; install 1.14")
    number = {g: index for index, g in enumerate(elements)}
    products = torch.tensor([[number[a * b] for b in elements] for a in elements])
    quotients = products[:, [number[~c] for c in elements]][products]
    characters = torch.tensor(list(map(characters_of, elements))).double().T
    return products, nn.functional.normalize(characters[:, quotients.flatten()])


def similarities(model: Composer) -> dict[str, float]:
    logits = model().detach().double()
    centred = (logits - logits.mean(2, keepdim=True)).flatten()
    return dict(zip(REPRESENTATIONS, (group()[1] @ centred / centred.norm()).tolist(), strict=True))


def key_similarities(model: Composer) -> dict[str, float]:
    return {name: value for name, value in similarities(model).items() if value > KEY}


@claim("s5.accuracy", on=S5, source=PAPER, expect=at_least(0.99), meanings="accuracy")
def test_accuracy(model: Composer) -> Tensor:
    """The model multiplies pairs of permutations correctly."""
    return (model().argmax(2) == group()[0]).double().mean()


@claim(
    "s5.similarity",
    on=MAIN,
    source=PAPER.at("Section 5.1"),
    expect={"sign": above(KEY), "standard": above(KEY)},
    meanings={"sign": "similarity to sign", "standard": "similarity to standard"},
    published={"sign": about(0.509, within=0.001), "standard": about(0.767, within=0.001)},
)
def test_similarity(model: Composer) -> dict[str, float]:
    """The paper's main model uses the sign and the standard representations."""
    return similarities(model)


@figure(
    caption="Each column is one model. A blank cell is a representation that it does not use.",
    alt="A heatmap of six representations by 50 models. Sign and standard are nearly always used.",
    size=(7.4, 2.3),
)
def usage(canvas: Figure, evidence: Evidence) -> None:
    table = torch.tensor([evidence.values(name) for name in REPRESENTATIONS])
    axes, edges = canvas.subplots(), (0.5, table.shape[1] + 0.5, len(table) - 0.5, -0.5)
    image = axes.imshow(table.where(table > KEY, torch.nan).numpy(), aspect="auto", extent=edges)
    axes.set(xlabel="the authors' seed", yticks=range(len(table)), yticklabels=REPRESENTATIONS)
    canvas.colorbar(image, label="similarity")


@claim(
    "s5.key_representations",
    on=S5,
    source=PAPER.at("Figure 7"),
    expect={"key_representations": includes("sign", "standard")},
    meanings={"key_representations": "set of representations in use"},
    headline="Models nearly all use the same two representations, and differ in what they add",
    note="The paper reports that these two are the commonest, and that the whole set varies.",
    figures=[usage],
)
def test_key_representations(model: Composer) -> dict[str, object]:
    """The key representations include sign and standard."""
    return {"key_representations": set(key_similarities(model))} | similarities(model)


@claim(
    "s5.pairs_agree",
    on=S5.together(2),
    source=OURS,
    expect=one_of("the same"),
    meanings="comparison of their representations",
    caveat="The paper expects the sets to vary, so a miss here agrees with it.",
    headline="Two models use exactly the same representations",
)
def test_pairs_agree(model: tuple[Composer, Composer]) -> str:
    """Two models have the same set of key representations."""
    first, second = map(key_similarities, model)
    return "the same" if first.keys() == second.keys() else "different"


@claim(
    "s5.never_six",
    on=S5,
    source=PAPER.at("Figure 7"),
    expect={"similarity": at_most(KEY)},
    meanings={"similarity": "similarity to the 6-dimensional one"},
    always=True,
    headline="None uses the largest representation",
)
def test_never_six(model: Composer) -> dict[str, float]:
    """The 6-dimensional representation is never key."""
    return {"similarity": similarities(model)["6d"]}


@claim(
    "s5.explained",
    on=S5,
    source=OURS,
    expect=at_least(0.5),
    meanings="share of the variance explained",
    published=about(0.848, within=0.02, runs=1),
    headline="The representations explain most of the logits' variance",
    caveat="The 0.848 is the main model's, and the paper does not call it typical. Asking for half "
    "in every model is our own test.",
)
def test_explained(model: Composer) -> float:
    """The key representations explain at least half of the variance of the logits."""
    return sum(value**2 for value in key_similarities(model).values())
