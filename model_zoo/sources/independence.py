"""Are two seeds two runs? A fixed seed in the user's code, or in a library, can make them one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.keys.code import digest
from circuitclaims.model_zoo.randomness import global_states
from circuitclaims.model_zoo.store.checkpoint import Checkpoint, identity, state_dict_of

SAME_BATCHES = (
    "its training sets a seed of its own, so all seeds see the same batches, and count as "
    "initialisations; give train a parameter seed and pass it on, as in "
    "TrainingArguments(seed=seed)"
)
# Rounding that varies from call to call stays below this share of the largest weight.
ROUNDING = 1e-4
SAMPLED = 256


@contextmanager
def noting_draws() -> Iterator[dict[str, str]]:
    """A digest for each global generator that was used or seeded meanwhile."""
    before, draws = global_states(), dict[str, str]()
    yield draws
    after = global_states()
    # torch remembers its seed, which stays the same however many numbers are drawn.
    marks = (repr(after[0]), repr(after[1]), torch.initial_seed())
    for name, old, new, mark in zip(
        ("random", "numpy", "torch"), before, after, marks, strict=True
    ):
        if old != new:
            draws[name] = digest(mark)


class Trace(NamedTuple):
    """What tells one seed's training from another's."""

    end: str
    sample: torch.Tensor
    """Some of the final weights."""
    first_loss: Any
    start: str | None = None
    """A digest of the first weights. This field and the later ones are for a `CustomRecipe`."""
    batch: str | None = None
    draws: Mapping[str, str] | None = None
    takes_seed: bool = False

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Trace":
        weights, metadata = state_dict_of(checkpoint.weights), checkpoint.metadata
        first_loss = metadata["loss_curve"][:1]
        return cls(identity(weights), _sample(weights), first_loss, **metadata.get("run", {}))

    def is_one_model_with(self, other: "Trace") -> bool:
        """Whether the two are one training. Two that merely reach the same optimum are not."""
        has_own_draws = self.draws != other.draws
        if self.start != other.start:
            return (
                self.end == other.end and self.first_loss == other.first_loss and not has_own_draws
            )
        if self.start is None or has_own_draws:
            return self.end == other.end
        # Rounding can grow large in a long training, and is still no second run.
        return (bool(self.draws) and not self.takes_seed) or self._is_close_to(other)

    def has_the_batches_of(self, other: "Trace") -> bool:
        """Whether something seeded both trainings alike."""
        return bool(self.draws) and (self.draws, self.batch) == (other.draws, other.batch)

    def _is_close_to(self, other: "Trace") -> bool:
        if self.sample.shape != other.sample.shape or not self.sample.numel():
            return self.end == other.end
        return bool((self.sample - other.sample).abs().max() <= ROUNDING * self.sample.abs().max())


def _sample(weights: Weights) -> torch.Tensor:
    flat = [weight.flatten() for _, weight in sorted(weights.items())]
    parts = [w[:: 1 + len(w) // SAMPLED].double() for w in flat if w.is_floating_point()]
    return torch.cat([torch.zeros(0), *parts]).nan_to_num(0, 0, 0)
