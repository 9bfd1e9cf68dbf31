"""The loop that a researcher writes today: TransformerLens, one seed at a time.

The speed benchmark times it, and the tests check the stacked trainer against it.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.functional import cross_entropy

from circuitclaims.model_zoo.lens import new_bridge
from circuitclaims.model_zoo.sources.recipe import Recipe
from circuitclaims.model_zoo.tasks.task import blocks
from circuitclaims.model_zoo.training.init import Weights


def trainable_bridge(recipe: Recipe, weights: Weights) -> Any:
    bridge = new_bridge(weights)
    # TransformerLens 4 keeps this bias as a frozen buffer.
    unembed = bridge.unembed.original_component
    unembed.bias = torch.nn.Parameter(unembed.bias.clone())
    for name, parameter in bridge.named_parameters():
        if name.endswith("bias"):
            parameter.requires_grad_(recipe.settings.biases)
    bridge.pos_embed.original_component.weight.requires_grad_(recipe.settings.positions)
    return bridge


def plain_steps(recipe: Recipe, bridge: Any, seed: int) -> Iterator[float]:
    """Train `bridge` with Adam or AdamW, yielding the loss after each step."""
    settings = recipe.settings
    parameters = [parameter for parameter in bridge.parameters() if parameter.requires_grad]
    kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    optimizer = kind(parameters, settings.lr, settings.betas, weight_decay=settings.weight_decay)
    schedule = None
    if settings.schedule == "onecycle":
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, settings.lr, settings.steps)
    batches = blocks(recipe.task, seed, settings.batch_size)
    for _ in range(settings.steps):
        tokens, answers = next(batches)
        loss = cross_entropy(bridge(tokens)[:, -1], answers)
        optimizer.zero_grad()
        loss.backward()
        if settings.grad_clip is not None:
            torch.nn.utils.clip_grad_norm_(parameters, settings.grad_clip)
        optimizer.step()
        if schedule is not None:
            schedule.step()
        yield loss.item()
