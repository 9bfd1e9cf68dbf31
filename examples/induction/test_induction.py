"""Your own task on the stacked trainer: induction in a two-layer model."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from circuitclaims import Model, Recipe, Study, Task, at_least, at_most, claim
from circuitclaims.measure import Experiment, Head, accuracy, attention_pattern, composition_drop


@dataclass(frozen=True)
class Induction(Task):
    """Distinct tokens, then one of them again. The answer is the token that followed it before."""

    d_vocab: int = 16
    length: int = 8

    def training_data(self, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rng = np.random.default_rng([seed, 0])
        while True:
            yield self._draw(rng)

    def held_out(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        return self._draw(np.random.default_rng([seed, 1]))

    def _draw(self, rng: np.random.Generator, count: int = 2048) -> tuple[np.ndarray, np.ndarray]:
        tokens = rng.random((count, self.d_vocab)).argsort(1)[:, : self.length]
        rows, repeated = np.arange(count), rng.integers(self.length - 2, size=count)
        tokens[:, -1] = tokens[rows, repeated]
        return tokens, tokens[rows, repeated + 1]


SETTINGS = {"d_model": 32, "steps": 1500, "batch_size": 64, "lr": 5e-3, "schedule": "cosine"}
TWO_LAYERS = Recipe("induction-2l", Induction(), n_layers=2, **SETTINGS)
ONE_LAYER = Recipe("induction-1l", Induction(), n_layers=1, **SETTINGS)
TWO_HEADS = TWO_LAYERS.variant("induction-2l2h", n_heads=2)

STUDY = Study("Induction on repeated tokens")


@claim("induction.accuracy", on=TWO_LAYERS, source=STUDY, expect=at_least(0.95))
def test_accuracy(model: Model) -> float:
    """Two layers learn to continue a repeated token."""
    return accuracy(model)


@claim("induction.needs_two_layers", on=ONE_LAYER, source=STUDY, expect=at_most(0.5))
def test_needs_two_layers(model: Model) -> float:
    """One layer does not."""
    return accuracy(model)


@claim("induction.attends_to_answer", on=TWO_LAYERS, source=STUDY, expect=at_least(0.5))
def test_attends_to_answer(model: Model) -> torch.Tensor:
    """Layer 1 attends to the token after the earlier occurrence."""
    tokens, answers = model.held_out()
    from_last = attention_pattern(model, tokens, layer=1)[:, 0, -1]
    return from_last[tokens == answers[:, None]].mean()


@claim("induction.k_composition", on=TWO_LAYERS, source=STUDY, expect={"k": at_least(0.5)})
def test_k_composition(model: Model) -> dict[str, float]:
    """Layer 1's keys depend on what layer 0 wrote."""
    return {path: composition_drop(model, path) for path in ("q", "k", "v")}


def circuit(model: Model) -> list[Head]:
    """Layer 0's head that attends most to the previous token, and layer 1's to the answer."""
    tokens, answers = model.held_out()
    previous = attention_pattern(model, tokens, layer=0).diagonal(-1, 2, 3).mean((0, 2))
    from_last = attention_pattern(model, tokens, layer=1)[:, :, -1].transpose(1, 2)
    to_answer = from_last[tokens == answers[:, None]].mean(0)
    return [Head(0, int(previous.argmax())), Head(1, int(to_answer.argmax()))]


@claim("induction.sufficient", on=TWO_HEADS, source=STUDY, expect={"score": at_least(0.8)})
def test_sufficient(model: Model) -> dict[str, float]:
    """With two heads to a layer, one of each keeps most of the accuracy without the others."""
    return Experiment(model).sufficient(circuit(model))


@claim("induction.necessary", on=TWO_HEADS, source=STUDY, expect={"score": at_least(0.5)})
def test_necessary(model: Model) -> dict[str, float]:
    """Without those two, most of it is lost."""
    return Experiment(model).necessary(circuit(model))


@claim("induction.minimal", on=TWO_HEADS, source=STUDY, expect={"score": at_least(0.1)})
def test_minimal(model: Model) -> dict[str, float]:
    """Neither of the two is spare."""
    return Experiment(model).minimal(circuit(model))
