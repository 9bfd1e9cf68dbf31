"""The loop that a researcher writes today: TransformerLens, one seed at a time.

The speed benchmark times it, and the tests check the stacked trainer against it.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.optim.lr_scheduler import CosineAnnealingLR, LRScheduler, OneCycleLR

from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.lens import new_bridge
from circuitclaims.model_zoo.sources.recipe import Recipe
from circuitclaims.model_zoo.tasks.task import blocks


def trainable_bridge(recipe: Recipe, weights: Weights) -> Any:
    bridge = new_bridge(weights, recipe.settings.operations)
    # TransformerLens 4 keeps this bias as a frozen buffer.
    unembed = bridge.unembed.original_component
    unembed.bias = torch.nn.Parameter(unembed.bias.clone())
    for name, parameter in bridge.named_parameters():
        if name.endswith("bias"):
            parameter.requires_grad_(recipe.settings.biases)
    bridge.pos_embed.original_component.weight.requires_grad_(recipe.settings.positions)
    return bridge


def plain_loss(bridge: Any, tokens: Tensor, answers: Tensor) -> Tensor:
    """The cross-entropy. `answers` are [example, position], for the last position or for all."""
    logits = bridge(tokens)[:, -answers.shape[1] :]
    return cross_entropy(logits.flatten(0, 1), answers.flatten())


def plain_steps(recipe: Recipe, bridge: Any, seed: int) -> Iterator[float]:
    """Train `bridge`, yielding the loss after each step."""
    settings = recipe.settings
    parameters = [parameter for parameter in bridge.parameters() if parameter.requires_grad]
    kinds = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}
    betas = {} if settings.optimizer == "sgd" else {"betas": settings.betas}
    optimizer = kinds[settings.optimizer](
        parameters, settings.lr, weight_decay=settings.weight_decay, **betas
    )
    schedule: LRScheduler | None = None
    if settings.schedule == "cosine":
        schedule = CosineAnnealingLR(optimizer, settings.steps)
    elif settings.schedule.startswith("onecycle"):
        schedule = OneCycleLR(
            optimizer,
            settings.lr,
            settings.steps,
            pct_start=settings.warmup,
            cycle_momentum=settings.schedule == "onecycle",
        )
    batches = blocks(recipe.task, seed, settings.batch_size)
    for _ in range(settings.steps):
        loss = plain_loss(bridge, *next(batches))
        optimizer.zero_grad()
        loss.backward()
        if settings.grad_clip is not None:
            torch.nn.utils.clip_grad_norm_(parameters, settings.grad_clip)
        optimizer.step()
        if schedule is not None:
            schedule.step()
        yield loss.item()
