"""What the stacked trainer needs to know about a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from circuitclaims.model_zoo.errors import InputError

Examples = tuple[Any, Any]
"""Integer tokens [example, position] and answers [example], as NumPy arrays or tensors."""


class Task(ABC):
    """Sequences of `length` tokens below `d_vocab`, each with one answer at its last position.

    Write a task as a frozen dataclass. Its fields are settings that `--zoo-set` can override.
    """

    if TYPE_CHECKING:
        # A subclass may give these as fields, constants or properties.
        @property
        def d_vocab(self) -> int: ...
        @property
        def length(self) -> int: ...

    @abstractmethod
    def training_data(self, seed: int) -> Iterator[Examples]:
        """Yield examples without end, any number at a time. The trainer cuts them into batches."""

    @abstractmethod
    def held_out(self, seed: int) -> Examples:
        """The examples on which claims measure the model of this seed."""


def checked(task: Task, examples: Examples) -> tuple[torch.Tensor, torch.Tensor]:
    """A task's examples as tensors, or an error that says how they break its own description."""
    name = type(task).__name__
    tokens, answers = (np.asarray(part) for part in examples)
    if answers.ndim != 1 or not len(answers) or tokens.shape != (len(answers), task.length):
        raise InputError(
            f"{name} must give tokens of shape (n, {task.length}) and answers of shape (n,), "
            f"got {tokens.shape} and {answers.shape}"
        )
    for part in (tokens, answers):
        if part.dtype.kind not in "iu" or part.min() < 0 or part.max() >= task.d_vocab:
            raise InputError(
                f"{name} must give integers from 0 to {task.d_vocab - 1}, "
                f"got {part.dtype} from {part.min()} to {part.max()}"
            )
    return torch.from_numpy(tokens.astype(np.int64)), torch.from_numpy(answers.astype(np.int64))


def blocks(task: Task, seed: int, size: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """One seed's examples, exactly `size` at a time."""
    pending: list[tuple[torch.Tensor, torch.Tensor]] = []
    count = 0
    for examples in task.training_data(seed):
        pending.append(checked(task, examples))
        count += len(pending[-1][1])
        if count >= size:
            tokens, answers = (torch.cat(parts) for parts in zip(*pending, strict=True))
            while len(answers) >= size:
                yield tokens[:size], answers[:size]
                tokens, answers = tokens[size:], answers[size:]
            pending, count = [(tokens, answers)], len(answers)
    raise InputError(f"{type(task).__name__}.training_data ran out; it must yield without end")
