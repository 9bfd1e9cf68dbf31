"""Try the settings that tensors cannot show, where a file does badly under the assumed ones."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product

from torch import Tensor

from circuitclaims.model_zoo.model import Model
from circuitclaims.model_zoo.randomness import seeded
from circuitclaims.model_zoo.tasks.task import NO_ANSWER, Task, checked

EXAMPLES = 512
LEAST_GAIN = 0.03


def examples_of(task: Task | None, seed: int) -> tuple[Tensor, Tensor] | None:
    """A task's held-out examples. None for a study that has no task, or makes its own examples."""
    with suppress(NotImplementedError), seeded(0):
        if task is not None and (examples := task.held_out(seed)) is not None:
            return checked(task, examples)
    return None


def far_better(
    model: Model, choices: Mapping[str, Sequence[str]]
) -> tuple[dict[str, str], float, float] | None:
    """The fewest other settings that at least halve its errors, with its accuracy then and now."""
    if (examples := examples_of(model.task, 0)) is None:
        return None
    tokens, answers = (part[:: 1 + len(part) // EXAMPLES] for part in examples)
    if (assumed := _accuracy(model, tokens, answers)) > 1 - LEAST_GAIN:
        return None
    tried = []
    for values in product(*choices.values()):
        chosen = zip(choices, values, strict=True)
        others = {name: value for name, value in chosen if value != getattr(model.operations, name)}
        operations = dataclasses.replace(model.operations, **others)  # type: ignore[arg-type]
        accuracy = _accuracy(dataclasses.replace(model, operations=operations), tokens, answers)
        tried.append((others, accuracy))
    others, best = max(tried, key=lambda pair: pair[1] - LEAST_GAIN / 10 * len(pair[0]))
    is_far_better = best - assumed >= max(LEAST_GAIN, (1 - assumed) / 2)
    return (others, best, assumed) if is_far_better else None


def _accuracy(model: Model, tokens: Tensor, answers: Tensor) -> float:
    guesses = model.logits(tokens, every_position=answers.ndim > 1).argmax(-1)
    return float((guesses == answers)[answers != NO_ANSWER].double().mean())
