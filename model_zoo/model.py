"""The model that a claim on a `Recipe` receives. It runs through TransformerLens."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.architecture import Architecture, Operations
from circuitclaims.model_zoo.hooks import Hooks, activations_of, hooked_logits
from circuitclaims.model_zoo.lens import borrowed_bridge, new_bridge
from circuitclaims.model_zoo.seeds import UNKNOWN_SEED
from circuitclaims.model_zoo.tasks.task import Task, checked, require_answers

# All of max3's held-out set at once would take 900 MB.
EXAMPLES_PER_PASS = 4096


@dataclasses.dataclass(eq=False)
class Model:
    """One seed's weights, under `HookedTransformer`'s names. They are the claim's own to edit.

    A claim on a `Recipe` receives this. Run it with `logits` or `activations`, on the tokens that
    `held_out` gives, or get a TransformerLens model from `lens`.
    """

    weights: dict[str, Tensor]
    task: Task
    draw: int
    """The seed, or a number that stands in for it where a file's is not known."""
    loss_curve: Sequence[tuple[int, float]] = ()
    operations: Operations = dataclasses.field(default_factory=Operations)
    knows_seed: bool = True

    def __repr__(self) -> str:
        return f"Model({self.task!r}, seed={self.draw if self.knows_seed else 'unknown'})"

    @property
    def seed(self) -> int:
        """The seed of its training."""
        if not self.knows_seed:
            raise InputError(UNKNOWN_SEED)
        return self.draw

    @property
    def architecture(self) -> Architecture:
        return Architecture.of(self.weights, self.operations)

    def held_out(self) -> tuple[Tensor, Tensor]:
        """Tokens [example, position], and answers [example] or [example, position]."""
        tokens, answers = checked(self.task, self.task.held_out(self.draw))
        require_answers(self.task, "held_out", answers)
        return tokens, answers

    def logits(
        self, tokens: Tensor, hooks: Hooks | None = None, *, every_position: bool = False
    ) -> Tensor:
        """The last position's logits [example, vocabulary], or [example, position, vocabulary].

        `hooks` maps a TransformerLens hook's name to a function of the activation, which may
        return a replacement, and may have TransformerLens's `hook` parameter. It sees at most
        4,096 examples at a time.
        """
        hooked = partial(borrowed_bridge, self.weights, self.operations)
        return hooked_logits(hooked, tokens.split(EXAMPLES_PER_PASS), hooks, every_position)

    def activations(self, tokens: Tensor, names: Sequence[str]) -> list[Tensor]:
        """The activation at each of these hooks, in order."""
        return activations_of(partial(self.logits, tokens), names)

    def edited(self, changes: Mapping[str, Tensor]) -> "Model":
        """A copy with some weights replaced."""
        for name, weight in changes.items():
            if name not in self.weights or weight.shape != self.weights[name].shape:
                raise InputError(f"the model has no {name} of shape {tuple(weight.shape)}")
        weights = {n: changes.get(n, w).to(w.dtype, copy=True) for n, w in self.weights.items()}
        return dataclasses.replace(self, weights=weights)

    def lens(self) -> Any:
        """A new `TransformerBridge` with a copy of the weights."""
        return new_bridge(self.weights, self.operations)
