"""What the stacked trainer needs to know about a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from circuitclaims.common.errors import InputError

TokensAndAnswers = tuple[Any, Any]
"""Integer tokens and answers, as NumPy arrays or tensors."""

NO_ANSWER = -100
LONGEST_SEQUENCE = 8192


class Task(ABC):
    """Sequences of `length` tokens below `d_vocab`, and their answers.

    Tokens are [example, position]. Answers are [example], for the last position, or [example,
    position], with -100 where there is no loss. They are not shifted: each is what its own
    position should output.

    Write a task as a frozen dataclass. Its fields are settings that `--zoo-set` can override.
    """

    if TYPE_CHECKING:
        # A subclass may give these as fields, constants or properties.
        @property
        def d_vocab(self) -> int: ...
        @property
        def length(self) -> int: ...

    def training_data(self, seed: int) -> Iterator[TokensAndAnswers]:
        """Yield examples without end, any number at a time. The trainer cuts them into batches."""
        raise InputError(f"{type(self).__name__} needs a training_data method to be trained on")

    @abstractmethod
    def held_out(self, seed: int) -> TokensAndAnswers:
        """The examples on which claims measure the model of this seed."""


def checked(task: Task, examples: TokensAndAnswers) -> tuple[torch.Tensor, torch.Tensor]:
    """A task's examples as tensors, or an error that says how they break its own description."""
    name = type(task).__name__
    tokens, answers = (np.asarray(part) for part in examples)
    per_position = answers.ndim == 2
    fits = answers.shape in (tokens.shape, tokens.shape[:1]) and tokens.shape[1:] == (task.length,)
    if not fits or not len(tokens):
        raise InputError(
            f"{name} must give tokens of shape (n, {task.length}) and answers of shape (n,) or "
            f"(n, {task.length}), got {tokens.shape} and {answers.shape}"
        )
    for part in (tokens, answers[answers != NO_ANSWER] if per_position else answers):
        if part.dtype.kind not in "iu" or (
            part.size and (part.min() < 0 or part.max() >= task.d_vocab)
        ):
            span = f" from {part.min()} to {part.max()}" if part.size else ""
            blank = f", or {NO_ANSWER} for no answer" if per_position and part is not tokens else ""
            raise InputError(
                f"{name} must give integers from 0 to {task.d_vocab - 1}{blank}, "
                f"got {part.dtype}{span}"
            )
    return torch.from_numpy(tokens.astype(np.int64)), torch.from_numpy(answers.astype(np.int64))


def require_answers(task: Task, method: str, answers: torch.Tensor) -> None:
    if (answers == NO_ANSWER).all():
        raise InputError(f"{type(task).__name__}.{method} gives {NO_ANSWER} for every answer")


def answered_positions(task: Task) -> int:
    """How many of the last positions training has answers for: one, or all."""
    return next(blocks(task, 0, 1))[1].numel()


def blocks(task: Task, seed: int, size: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """One seed's examples, exactly `size` at a time. Answers always have a position axis."""
    name, count = type(task).__name__, 0
    pending: list[tuple[torch.Tensor, torch.Tensor]] = []
    for examples in task.training_data(seed):
        tokens, answers = checked(task, examples)
        pending.append((tokens, answers.reshape(len(tokens), -1)))
        if pending[-1][1].shape[1] != pending[0][1].shape[1]:
            raise InputError(f"{name}.training_data must keep to one shape of answers")
        count += len(tokens)
        if count >= size:
            tokens, answers = (torch.cat(parts) for parts in zip(*pending, strict=True))
            while len(answers) >= size:
                yield tokens[:size], answers[:size]
                tokens, answers = tokens[size:], answers[size:]
            pending, count = [(tokens, answers)], len(answers)
    raise InputError(f"{name}.training_data ran out; it must yield without end")
