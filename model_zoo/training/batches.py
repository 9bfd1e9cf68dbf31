"""Cut each seed's stream of examples into batches, and stack them."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.task import Examples, Task

EXAMPLES_PER_BLOCK = 3200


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


def stacked_batches(
    task: Task, seeds: Sequence[int], batch_size: int, device: str = "cpu"
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Tokens [seed, position, example] and answers [seed, example], one step at a time."""
    # Many steps are prepared at once, so that the work for each seed in Python is small.
    steps = max(1, EXAMPLES_PER_BLOCK // batch_size)
    for parts in zip(*(blocks(task, seed, steps * batch_size) for seed in seeds), strict=True):
        tokens = torch.stack([t.view(steps, batch_size, -1).mT for t, _ in parts], dim=1)
        answers = torch.stack([a.view(steps, batch_size) for _, a in parts], dim=1)
        yield from zip(tokens.to(device), answers.to(device), strict=True)
