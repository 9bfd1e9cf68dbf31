"""A standard transformer on the stacked trainer: it sorts a list, with a loss at every position."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from circuitclaims import Model, Recipe, Study, Task, at_least, claim
from circuitclaims.measure import accuracy


@dataclass(frozen=True)
class Sorting(Task):
    """The answer at position i is the list's i-th smallest token."""

    d_vocab: int = 16
    length: int = 6

    def training_data(self, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rng = np.random.default_rng([seed, 0])
        while True:
            yield self._draw(rng)

    def held_out(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        return self._draw(np.random.default_rng([seed, 1]))

    def _draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        tokens = rng.integers(self.d_vocab, size=(2048, self.length))
        return tokens, np.sort(tokens, axis=1)


MODEL = {"n_layers": 2, "n_heads": 2, "d_model": 32, "d_mlp": 128, "act_fn": "gelu", "norm": "ln"}
TRAINING = {"steps": 1500, "batch_size": 32, "lr": 5e-3, "schedule": "cosine", "warmup": 0.05}
SORTER = Recipe("sorter", Sorting(), attention="bidirectional", **MODEL, **TRAINING)

STUDY = Study("Sorting a list")


@claim("sorting.accuracy", on=SORTER, source=STUDY, expect={"lists": at_least(0.9)})
def test_accuracy(model: Model) -> dict[str, float]:
    """Two layers learn to sort whole lists."""
    tokens, answers = model.held_out()
    right = model.logits(tokens, every_position=True).argmax(2) == answers
    return {"lists": float(right.all(1).double().mean()), "positions": accuracy(model)}


@claim("sorting.needs_mlps", on=SORTER, source=STUDY, expect=at_least(0.2))
def test_needs_mlps(model: Model) -> float:
    """The MLPs do part of the work: this is the accuracy lost when their outputs are zeroed."""
    silenced = {f"blocks.{layer}.hook_mlp_out": lambda output: output * 0 for layer in (0, 1)}
    return accuracy(model) - accuracy(model, silenced)
