"""Train a stack of seeds. A seed's weights do not depend on the seeds beside it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, OneCycleLR

from circuitclaims.model_zoo.settings import Settings
from circuitclaims.model_zoo.tasks.task import Task, blocks
from circuitclaims.model_zoo.training import forward, shortcuts
from circuitclaims.model_zoo.training.init import Weights
from circuitclaims.model_zoo.training.stack import Stack

CURVE_POINTS = 100
MOST_SILENT_STEPS = 20
EXAMPLES_PER_BLOCK = 3200
EXAMPLES_TO_COMPARE = 32

Losses = Callable[[Weights, Tensor, Tensor, Settings], Tensor]


class Trained(NamedTuple):
    weights: Weights
    loss_curve: list[tuple[int, float]]
    """Steps, each with the mean training loss since the one before."""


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

    def train(seed_losses: Losses, seeds: Sequence[int]) -> dict[int, Trained]:
        chosen = [start for start in starts if start[0] in seeds]
        trained = _train(seed_losses, task, settings, chosen, device, compiled, on_progress)
        return dict(zip(seeds, trained, strict=True))

    # An edit to forward.py must take effect, so the shortcuts answer to it before and after.
    done = {}
    if shortcuts.apply_to(task, settings) and (
        seeds := _where_shortcuts_agree(task, settings, dict(starts))
    ):
        fast = train(shortcuts.losses, seeds)
        ends = {seed: trained.weights for seed, trained in fast.items()}
        done = {seed: fast[seed] for seed in _where_shortcuts_agree(task, settings, ends)}
    if rest := [seed for seed, _ in starts if seed not in done]:
        done |= train(forward.losses, rest)
    return [done[seed] for seed, _ in starts]


def _where_shortcuts_agree(
    task: Task, settings: Settings, weights: Mapping[int, Weights]
) -> list[int]:
    """The seeds whose loss and gradient are those of forward.py, in float64."""
    stack = Stack([{n: w.double() for n, w in own.items()} for own in weights.values()], settings)
    drawn = (next(blocks(task, seed, EXAMPLES_TO_COMPARE)) for seed in weights)
    tokens, answers = map(torch.stack, zip(*drawn, strict=True))
    found = []
    with _training_arithmetic():
        for seed_losses in (forward.losses, shortcuts.losses):
            stack.gradient.zero_()
            losses = seed_losses(stack.operators, tokens, answers, settings)
            stack.differentiate(losses.sum())
            found.append(torch.cat([losses.detach()[:, None], stack.gradient], dim=1))
    general, fast = found
    differs = (general - fast).norm(dim=1) > 1e-9 + 1e-6 * general.norm(dim=1)
    # A seed that diverged is NaN either way, and gains nothing from a second training.
    differs |= general.isnan().any(1) != fast.isnan().any(1)
    return [seed for seed, is_apart in zip(weights, differs, strict=True) if not is_apart]


def _train(
    seed_losses: Losses,
    task: Task,
    settings: Settings,
    starts: Sequence[tuple[int, Weights]],
    device: str,
    compiled: bool,
    on_progress: Callable[[float], None],
) -> list[Trained]:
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
    total, counted = torch.zeros(len(starts), dtype=torch.float64, device=device), 0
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

            total += losses.detach()
            if step % steps_per_point == 0 or step in (1, settings.steps):
                curve[step], counted = (total / (step - counted)).tolist(), step
                total.zero_()
            if step in curve or step % MOST_SILENT_STEPS == 0:
                on_progress(step / settings.steps)
    return [
        Trained(stack.member(i, stack.parameter), [(step, row[i]) for step, row in curve.items()])
        for i in range(wanted)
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
