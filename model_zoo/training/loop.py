"""Train a stack of seeds. A seed's weights do not depend on the seeds beside it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, OneCycleLR

from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.settings import Settings
from circuitclaims.model_zoo.tasks.task import Task, blocks
from circuitclaims.model_zoo.training import fused
from circuitclaims.model_zoo.training.routes import (
    Backend,
    GivenUp,
    Referee,
    Route,
    general_route,
    quick_routes,
)
from circuitclaims.model_zoo.training.stack import Stack

CURVE_POINTS = 100
EXAMPLES_PER_BLOCK = 3200
COMPARISONS = 10
FEWEST_STEPS_BETWEEN_COMPARISONS = 20

AfterStep = Callable[[int, Stack], None]
"""Is told the number of steps so far. That starts again at 1 when a quick route is given up."""


class Trained(NamedTuple):
    weights: Weights
    loss_curve: list[tuple[int, float]]
    """Steps, each with the mean training loss since the one before."""
    backend: Backend = "autograd"
    fallback: str | None = None
    """Why a quicker route was given up."""


def train_stack(
    task: Task,
    settings: Settings,
    starts: Sequence[tuple[int, Weights]],
    *,
    device: str = "cpu",
    backend: Backend = "autograd",
    compiled: bool = False,
    after_step: AfterStep = lambda step, stack: None,
) -> list[Trained]:
    """Train each (seed, initial weights) on that seed's own batches."""
    # torch drops an axis of size one and then picks other kernels, which round differently.
    padded = [*starts, *starts] if len(starts) == 1 else starts
    faults: list[str] = []

    def train(route: Route, referee: Referee | None) -> list[Trained]:
        with _training_arithmetic(), route.arithmetic():
            trained = _train(route, referee, task, settings, padded, device, compiled, after_step)
        fallback = ", and ".join(faults) or None
        return [own._replace(fallback=fallback) for own in trained[: len(starts)]]

    # An edit to forward.py must take effect, so each quicker route answers to it as it trains.
    for route in quick_routes(task, settings, backend):
        try:
            return train(route, Referee(route, [weights for _, weights in padded], settings))
        except GivenUp as fault:
            faults.append(str(fault))
    return train(general_route(), None)


def _train(
    route: Route,
    referee: Referee | None,
    task: Task,
    settings: Settings,
    starts: Sequence[tuple[int, Weights]],
    device: str,
    compiled: bool,
    after_step: AfterStep,
) -> list[Trained]:
    stack = Stack([weights for _, weights in starts], settings, device)
    batches = stacked_batches(task, [seed for seed, _ in starts], settings.batch_size, device)
    optimizer = make_optimizer([stack.parameter], settings)
    if route.backend == "fused":
        fused.take_over(optimizer)
    schedule = make_schedule(optimizer, settings)
    how = {"compiled": compiled} if route.backend == "autograd" else {}
    losses_and_gradient = route.make_step(stack, settings, **how)
    steps_per_point = max(1, settings.steps // CURVE_POINTS)
    steps_per_comparison = max(FEWEST_STEPS_BETWEEN_COMPARISONS, settings.steps // COMPARISONS)
    total, counted = torch.zeros(len(starts), dtype=torch.float64, device=device), 0
    curve: dict[int, list[float]] = {}
    for step in range(1, settings.steps + 1):
        tokens, answers = next(batches)
        if referee and (step % steps_per_comparison == 0 or step in (1, settings.steps)):
            referee.require_agreement(stack, tokens, answers, step)
        total += losses_and_gradient(tokens, answers)
        if settings.grad_clip is not None:
            norms = stack.gradient.norm(dim=1, keepdim=True)
            stack.gradient *= (settings.grad_clip / (norms + 1e-6)).clamp(max=1)
        optimizer.step()
        if step < settings.steps:
            schedule.step()

        if step % steps_per_point == 0 or step in (1, settings.steps):
            curve[step], counted = (total / (step - counted)).tolist(), step
            total.zero_()
        after_step(step, stack)
    curves = [[(step, row[i]) for step, row in curve.items()] for i in range(len(starts))]
    return [
        Trained(stack.member(i, stack.parameter), own, route.backend)
        for i, own in enumerate(curves)
    ]


def stacked_batches(
    task: Task, seeds: Sequence[int], batch_size: int, device: str = "cpu"
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Tokens and answers [seed, example, position], one step at a time."""
    # Many steps are prepared at once, so that the work for each seed in Python is small.
    steps = max(1, EXAMPLES_PER_BLOCK // batch_size)
    for parts in zip(*(blocks(task, seed, steps * batch_size) for seed in seeds), strict=True):
        tokens, answers = (
            torch.stack([block.view(steps, batch_size, -1) for block in of_seeds], dim=1)
            for of_seeds in zip(*parts, strict=True)
        )
        yield from zip(tokens.to(device), answers.to(device), strict=True)


def make_optimizer(parameters: list[torch.Tensor], settings: Settings) -> torch.optim.Optimizer:
    lr, decay = settings.lr, settings.weight_decay
    if settings.optimizer == "sgd":
        return torch.optim.SGD(parameters, lr=lr, weight_decay=decay)
    kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return kind(parameters, lr=lr, betas=settings.betas, weight_decay=decay, fused=True)


def make_schedule(optimizer: torch.optim.Optimizer, settings: Settings) -> LRScheduler:
    rising_steps = settings.warmup * settings.steps
    if settings.schedule.startswith("onecycle"):
        return OneCycleLR(
            optimizer,
            max_lr=settings.lr,
            total_steps=settings.steps,
            # OneCycleLR divides by zero when the rise lasts exactly one step.
            pct_start=0.0 if rising_steps == 1 else settings.warmup,
            cycle_momentum=settings.schedule == "onecycle",
        )

    def factor(step: int) -> float:
        if step < rising_steps:
            return min(1.0, (step + 1) / rising_steps)
        if settings.schedule == "constant":
            return 1.0
        return (1 + math.cos(math.pi * (step - rising_steps) / (settings.steps - rising_steps))) / 2

    return LambdaLR(optimizer, factor)


@contextmanager
def _training_arithmetic() -> Iterator[None]:
    """A context in which training is repeatable and quick.

    One thread fixes the order of sums. A loss near zero makes denormals, which are slow.
    """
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
