"""Train a stack of seeds. A seed's weights do not depend on the seeds beside it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from circuitclaims.model_zoo.settings import Settings
from circuitclaims.model_zoo.task import Task
from circuitclaims.model_zoo.training.batches import stacked_batches
from circuitclaims.model_zoo.training.forward import last_logits
from circuitclaims.model_zoo.training.init import Weights
from circuitclaims.model_zoo.training.optimizers import make_optimizer, make_schedule
from circuitclaims.model_zoo.training.stack import Stack

CURVE_POINTS = 100


class Trained(NamedTuple):
    weights: Weights
    loss_curve: list[tuple[int, float]]
    """Steps, each with the mean training loss since the one before."""


def seed_losses(operators: Weights, tokens: Tensor, answers: Tensor, settings: Settings) -> Tensor:
    logits = last_logits(operators, tokens, settings)
    return cross_entropy(logits, answers, reduction="none").mean(1)


def train_stack(
    task: Task,
    settings: Settings,
    starts: Sequence[tuple[int, Weights]],
    *,
    device: str = "cpu",
    compiled: bool = False,
    on_progress: Callable[[float], None] = lambda share: None,
) -> list[Trained]:
    """Train each (seed, initial weights) on that seed's own batches."""
    wanted = len(starts)
    if wanted == 1:
        # torch drops an axis of size one and then picks other kernels, which round differently.
        starts = [*starts, *starts]
    stack = Stack([weights for _, weights in starts], settings, device)
    batches = stacked_batches(task, [seed for seed, _ in starts], settings.batch_size, device)
    optimizer = make_optimizer([stack.parameter], settings)
    schedule = make_schedule(optimizer, settings)
    compute_losses = _compile(seed_losses) if compiled else seed_losses
    steps_per_point = max(1, settings.steps // CURVE_POINTS)
    recent: list[Tensor] = []
    curve: dict[int, list[float]] = {}
    with _training_arithmetic():
        for step in range(1, settings.steps + 1):
            losses = compute_losses(stack.operators, *next(batches), settings)
            # The sum gives each seed the gradient of its own loss.
            stack.differentiate(losses.sum())
            if settings.grad_clip is not None:
                norms = stack.gradient.norm(dim=1, keepdim=True)
                stack.gradient *= (settings.grad_clip / (norms + 1e-6)).clamp(max=1)
            optimizer.step()
            if step < settings.steps:
                schedule.step()

            recent.append(losses.detach())
            if step % steps_per_point == 0 or step in (1, settings.steps):
                curve[step] = torch.stack(recent, dim=1).mean(1).tolist()
                recent.clear()
                on_progress(step / settings.steps)
    return [
        Trained(stack.member(i, stack.parameter), [(step, row[i]) for step, row in curve.items()])
        for i in range(wanted)
    ]


def _compile(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    # Without a reset, torch stops compiling after the eighth shape of stack.
    torch.compiler.reset()
    return torch.compile(function, dynamic=False)


@contextmanager
def _training_arithmetic() -> Iterator[None]:
    """One thread fixes the order of sums. A loss near zero makes denormals, which are slow."""
    # Freeing one large block makes glibc keep its memory, where it would otherwise return each
    # step's activations to the system and fault them in again.
    torch.empty(30 * 2**20, dtype=torch.uint8)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
