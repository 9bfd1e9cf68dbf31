"""The optimiser and learning-rate schedule that a recipe names."""

import math

import torch
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, OneCycleLR

from circuitclaims.model_zoo.settings import Settings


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
