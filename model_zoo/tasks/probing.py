"""Try a task before any training: its examples must depend on the seed alone."""

from collections.abc import Iterator
from contextlib import suppress

import torch
from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.randomness import global_states, seeded
from circuitclaims.model_zoo.tasks.task import Task, blocks, checked, require_answers

SEED, OTHER_SEED = 0, 1
# If a task seeds a global generator, that must show.
UNLIKELY_SEED = 0x9E3779B9
BLOCK = 1024
MOST_BLOCKS = 10_000
ADVICE = "draw from a generator made from the seed, such as np.random.default_rng(seed)"


def first_examples(task: Task, needed: int) -> tuple[Tensor, Tensor]:
    """The task's first examples, once it is shown to work. Training takes `needed` for a seed."""
    name = type(task).__name__
    with seeded(UNLIKELY_SEED):
        before = global_states()
        first = next(blocks(task, SEED, BLOCK))
        shares_generators = global_states() != before
        require_answers(task, "training_data", first[1])
        if not _same(first, next(blocks(task, SEED, BLOCK))):
            raise InputError(
                f"{name}.training_data gives other examples for the same seed; {ADVICE}"
            )
        _check_held_out(task)
        # A task that has a global generator to hand may come back to it at any later epoch.
        count = min(MOST_BLOCKS, 1 + needed // BLOCK) if shares_generators else 0
        if list(_hashes(task, count, beside=False)) != list(_hashes(task, count, beside=True)):
            raise InputError(
                f"{name}.training_data draws from a generator that all seeds share, so a seed's "
                f"weights would depend on the seeds beside it; {ADVICE}"
            )
    return first


def _hashes(task: Task, count: int, *, beside: bool) -> Iterator[int]:
    """Hashes of two or more draws of one seed. Another seed draws between them, as in a stack."""
    ours, theirs = (iter(task.training_data(seed)) for seed in (SEED, OTHER_SEED))
    examples = 0
    for draws, drawn in enumerate(ours, start=1):
        tokens, answers = checked(task, drawn)
        yield hash((tokens.numpy().tobytes(), answers.numpy().tobytes()))
        if (examples := examples + len(tokens)) >= count * BLOCK and draws > 1:
            return
        if beside:
            next(theirs, None)


def _check_held_out(task: Task) -> None:
    """Try the task's `held_out`. A study that makes its own test data may leave it empty."""
    with suppress(NotImplementedError):
        if (examples := task.held_out(SEED)) is not None:
            first = checked(task, examples)
            require_answers(task, "held_out", first[1])
            if not _same(first, checked(task, task.held_out(SEED))):
                name = type(task).__name__
                raise InputError(
                    f"{name}.held_out gives other examples for the same seed; {ADVICE}"
                )


def _same(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]) -> bool:
    return all(map(torch.equal, first, second))
