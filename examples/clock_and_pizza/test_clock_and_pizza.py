"""A paper checked on the weights that its authors released: two ways to add modulo 59."""

import itertools
import os
import random
from pathlib import Path

import torch
from torch import Tensor, nn

from circuitclaims import Released, Source, about, at_least, at_most, claim

MODULUS, WIDTH, HEADS, HEAD_WIDTH, HIDDEN = 59, 128, 4, 32, 512
COMMIT = "4c7f2f31d215a51522b33f3ae2ef35f9c254ef6f"
ADDRESS = f"https://raw.githubusercontent.com/fjzzq2002/pizza/{COMMIT}/code/save"
HASHES = {
    "model_p99zdpze5l.pt": "eb58a5a059f05f9f8a434f8f6d62405c6194dc353abf9843cb56382183820e25",
    "model_l8k1hzciux.pt": "9c45340a4ce253239687349f690a3687116ef14c35e64f77b69c5abdf6086929",
}


def matrices(**shapes: tuple[int, ...]) -> nn.ParameterDict:
    return nn.ParameterDict({name: torch.randn(s) / WIDTH**0.5 for name, s in shapes.items()})


class Adder(nn.Module):
    """One layer, whose attention runs from constant (alpha = 0) to the usual softmax (1)."""

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self.alpha = alpha
        self.embed = matrices(W_E=(WIDTH, MODULUS))
        self.pos_embed = matrices(W_pos=(2, WIDTH))
        self.unembed = matrices(W_U=(WIDTH, MODULUS))
        head = (HEADS, HEAD_WIDTH, WIDTH)
        attn = matrices(W_Q=head, W_K=head, W_V=head, W_O=(WIDTH, HEADS * HEAD_WIDTH))
        # The files hold a mask, though the attention does not use it.
        attn.register_buffer("mask", torch.ones(2, 2))
        mlp = matrices(W_in=(HIDDEN, WIDTH), b_in=(HIDDEN,), W_out=(WIDTH, HIDDEN), b_out=(WIDTH,))
        self.blocks = nn.ModuleList([nn.ModuleDict({"attn": attn, "mlp": mlp})])

    def embeddings(self, pairs: Tensor) -> Tensor:
        return self.embed.W_E.T[pairs]

    def logits(self, embeddings: Tensor) -> Tensor:
        """At the second position."""
        attn, mlp = self.blocks[0].attn, self.blocks[0].mlp
        stream = embeddings + self.pos_embed.W_pos
        queries, keys, values = (
            torch.einsum("hed,npd->nhpe", attn[name], stream) for name in ("W_Q", "W_K", "W_V")
        )
        scores = queries[:, :, 1:] @ keys.mT / HEAD_WIDTH**0.5
        pattern = self.alpha * scores.softmax(-1) + (1 - self.alpha)
        last = stream[:, 1] + (pattern @ values).flatten(1) @ attn.W_O.T
        last = last + (last @ mlp.W_in.T + mlp.b_in).relu() @ mlp.W_out.T + mlp.b_out
        return last @ self.unembed.W_U

    def forward(self, pairs: Tensor) -> Tensor:
        return self.logits(self.embeddings(pairs))


def released(name: str, file: str, alpha: float, note: str) -> Released:
    folder = os.environ.get("PIZZA_FOLDER")
    place = Path(folder, file) if folder else f"{ADDRESS}/{file}#sha256={HASHES[file]}"
    return Released(name, place, build=Adder, alpha=alpha, note=note)


PIZZA = released("pizza", "model_p99zdpze5l.pt", 0.0, "The paper's Model A.")
CLOCK = released("clock", "model_l8k1hzciux.pt", 1.0, "The paper's Model B.")
BOTH = [PIZZA, CLOCK]
PAPER = Source(
    "The Clock and the Pizza",
    citation="Zhong et al. 2023, arXiv 2306.17844. The figures are from the authors' notebook.",
    url="https://arxiv.org/abs/2306.17844",
)
FOUR_DECIMALS = 0.00005
PAIRS = torch.cartesian_prod(torch.arange(MODULUS), torch.arange(MODULUS))
SUMS = PAIRS.sum(1) % MODULUS


@claim("pizza.accuracy", on=BOTH, source=PAPER, expect=at_least(1), meanings="accuracy")
def test_accuracy(model: Adder) -> Tensor:
    """The model adds every pair correctly."""
    return (model(PAIRS).argmax(1) == SUMS).double().mean()


@claim(
    "pizza.gradient_symmetricity",
    on=BOTH,
    source=PAPER,
    expect={PIZZA: at_least(0.98), CLOCK: at_most(0.6)},
    published={PIZZA: about(0.9937, within=FOUR_DECIMALS)},
    meanings="gradient symmetricity",
    headline="The pizza treats its two inputs alike, and the clock does not",
)
def test_gradient_symmetricity(model: Adder) -> Tensor:
    """A logit's gradients for the two embeddings point the same way in the pizza alone."""
    triples = list(itertools.product(range(MODULUS), repeat=3))
    random.Random(42).shuffle(triples)
    sample = torch.tensor(triples[:100])
    with torch.enable_grad():
        embeddings = model.embeddings(sample[:, :2]).detach().requires_grad_()
        logits = model.logits(embeddings).gather(1, sample[:, 2:])
        (gradients,) = torch.autograd.grad(logits.sum(), embeddings)
    return torch.cosine_similarity(gradients[:, 0], gradients[:, 1]).mean()


@claim(
    "pizza.distance_irrelevance",
    on=BOTH,
    source=PAPER,
    expect={PIZZA: at_most(0.4), CLOCK: at_least(0.4)},
    published={PIZZA: about(0.1717, within=FOUR_DECIMALS)},
    meanings="distance irrelevance",
    headline="The pizza's confidence depends on a − b, and the clock's much less",
)
def test_distance_irrelevance(model: Adder) -> Tensor:
    """At a fixed a − b, the correct logit hardly varies in the pizza, and does in the clock."""
    table = torch.zeros(MODULUS, MODULUS)
    table[SUMS, (PAIRS[:, 0] - PAIRS[:, 1]) % MODULUS] = model(PAIRS)[range(len(SUMS)), SUMS]
    return table.std(0, correction=0).mean() / table.std(correction=0)


@claim(
    "pizza.circularity",
    on=BOTH,
    source=PAPER,
    expect=at_least(0.995),
    published={PIZZA: about(0.9978, within=FOUR_DECIMALS)},
    meanings="circularity",
    headline="Both embed the numbers on circles",
)
def test_circularity(model: Adder) -> Tensor:
    """Each of the embedding's first four principal components is a single wave."""
    embedding = model.embed.W_E.T.double()
    components = torch.linalg.svd(embedding - embedding.mean(0)).U[:, :4]
    power = 2 * torch.fft.fft(components, dim=0).abs().square() / MODULUS
    return power[1:].amax(0).mean()
