"""A study written against commit 1e34dec, with the API that its docs list. Never edit it."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

from circuitclaims import (
    CustomRecipe,
    Evidence,
    Model,
    Recipe,
    Source,
    Task,
    about,
    above,
    at_least,
    at_most,
    below,
    between,
    claim,
    figure,
    load_model,
    measure,
)
from circuitclaims.model_zoo.recipes import MAX2


@dataclass(frozen=True)
class Pick(Task):
    d_vocab: int = 6
    length: int = 3
    place: int = 0

    def training_data(self, seed):
        rng = np.random.default_rng([seed, 0])
        while True:
            yield self.draw(rng)

    def held_out(self, seed):
        return self.draw(np.random.default_rng([seed, 1]))

    def draw(self, rng):
        tokens = rng.integers(self.d_vocab, size=(200, self.length))
        return tokens, tokens[:, self.place]


SMALL = {"d_model": 8, "batch_size": 32, "steps": 150, "lr": 0.02, "baseline_seeds": 32}
FIRST = Recipe("first", Pick(), stated=["d_model"], note="Names the first token.", **SMALL)
DEEP = Recipe("deep", Pick(place=1), n_layers=2, n_heads=2, schedule="cosine", seeds=5, **SMALL)
PAPER = Source("Picking", citation="Made up.", url="https://example.org", caveat="All is assumed.")
OURS = Source("Ours", extension=True)


def build(width):
    return torch.nn.Linear(width, 1)


def train(model, seed, device, width, lr):
    optimizer = torch.optim.SGD(model.parameters(), lr=lr)
    inputs = torch.randn(64, width, generator=torch.Generator().manual_seed(seed)).to(device)
    for _ in range(60):
        loss = (model(inputs)[:, 0] - inputs.sum(1)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


ADDER = CustomRecipe("adder", build, train, settings={"width": 3, "lr": 0.2}, stated=["width"])


@figure(caption="The first loss curve.", alt="A falling line.", only=FIRST, size=(1.5, 1.2))
def curve(canvas, evidence):
    canvas.subplots().plot(*zip(*evidence.example().loss_curve, strict=True))


def census(evidence: Evidence):
    models = list(evidence.models())
    return f"{len(models)} models, {len(evidence.values())} values, from seed {evidence.seeds[0]}."


@claim(
    "old.accuracy",
    on=[FIRST, DEEP],
    source=PAPER.at("Table 1"),
    expect={FIRST: at_least(0.95), DEEP: between(0.9, 1)},
    published={FIRST: about(1, within=0.01, authors_margin=True)},
    headline="It picks",
    note=census,
    figures=[curve],
)
def test_accuracy(model: Model):
    """The model names the token."""
    return measure.accuracy(model)


@claim("old.instruments", on=DEEP, source=OURS, expect={"ablated": below(0.9)}, exists=True)
def test_instruments(model):
    """Every instrument gives a number."""
    tokens, _ = model.held_out()
    pattern = measure.attention_pattern(model, tokens, layer=1)
    roles = measure.attention_by_role(pattern, {"picked": 1, "last": 2}, "last")
    zeroed = {f"blocks.{layer}.attn.hook_z": lambda z, hook: z * 0 for layer in (0, 1)}
    doubled = model.edited({"unembed.W_U": 2 * model.weights["unembed.W_U"]})
    return {
        "ablated": measure.accuracy(model, zeroed),
        "attention": roles["picked"][0],
        "direct": measure.head_logits(model, tokens, layer=1).abs().mean(),
        "qk": measure.spectrum(measure.qk_circuit(model, layer=1, head=1)).abs().max(),
        "ov": measure.positive_share(measure.ov_circuit(model)),
        "averaged": measure.averaged_embeddings(model, [0, 1]).logits(tokens).std(),
        "drop": measure.composition_drop(model, "v", writer=0, reader=1),
        "doubled": doubled.logits(tokens).max(),
        "residual": model.activations(tokens, ["blocks.1.hook_resid_pre"])[0].norm(),
        "lens": model.lens()(tokens)[:, -1].max(),
        "length": model.task.length,
    }


@claim("old.rare", on=FIRST, expect=above(0), given=lambda model, seed: seed != 1, chance=0.5)
def test_rare(model, seed):
    """A claim that does not replicate."""
    return -abs(model.seed - seed)


@pytest.fixture
def inputs():
    return torch.eye(3)


class TestOthers:
    @claim("old.adds", on=ADDER, expect=at_most(0.01))
    def test_adds(self, model, inputs):
        """Each input counts once."""
        return (model(inputs) - 1).abs().max()

    @claim("old.pair", on=(FIRST, DEEP), expect=between(0, 0))
    def test_pair(self, model):
        """Models that are measured together share their seed."""
        return model[0].seed - model[1].seed


def test_loading(tmp_path):
    bridge = load_model(FIRST, 0, zoo_dir=tmp_path)
    model = load_model(FIRST, seed=0, zoo_dir=tmp_path, lens=False)
    assert torch.equal(bridge.W_E, model.weights["embed.W_E"])
    assert torch.equal(load_model(next(tmp_path.glob("*/*.safetensors"))).W_E, bridge.W_E)
    assert isinstance(load_model(ADDER, zoo_dir=tmp_path), torch.nn.Linear)
    assert MAX2.name == "max2"
