"""Copies of the weights along a training run. Taking them changes nothing in it."""

import copy
import operator
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.hooks import RemovableHandle

from circuitclaims.model_zoo.settings import Settings
from circuitclaims.model_zoo.sources.module_state import storable
from circuitclaims.model_zoo.training.init import Weights
from circuitclaims.model_zoo.training.stack import Stack

Snapshots = dict[int, Weights] | str
"""By step, in order; or the reason that there are none."""

# The last step is about this many times the first that is worth a snapshot.
SPAN = 1000


def snapshot_steps(last: int, count: int) -> list[int]:
    """Evenly spaced on a log scale, as far as whole numbers allow."""
    steps = [max(1, last // SPAN)]
    for left in range(count - 1, 0, -1):
        steps.append(max(steps[-1] + 1, round(steps[-1] * (last / steps[-1]) ** (1 / left))))
    return [*(step for step in steps[:-1] if step < last), last]


class StackWatcher:
    """It watches the optimiser from outside, since any change to the trainer retrains every zoo."""

    def __init__(self, start: Weights, settings: Settings, count: int) -> None:
        layout = Stack([start], settings)
        self._width = layout.parameter.shape[1]
        self._places = layout.member(0, torch.arange(self._width)[None])
        self._wanted = set(snapshot_steps(settings.steps, count))
        self._optimizer: torch.optim.Optimizer | None = None
        self._step = 0
        self._rows: dict[int, Tensor] = {}

    def watching(self) -> RemovableHandle:
        return register_optimizer_step_post_hook(self._after_step)

    def of_member(self, index: int) -> Snapshots:
        if not self._rows:
            return {}
        rows = torch.stack([rows[index] for rows in self._rows.values()])
        series = [rows[:, places].unbind() for places in self._places.values()]
        return {
            step: dict(zip(self._places, weights, strict=True))
            for step, *weights in zip(self._rows, *series, strict=True)
        }

    def _after_step(self, optimizer: torch.optim.Optimizer, *arguments: object) -> None:
        stack = optimizer.param_groups[0]["params"][0]
        if stack.shape[1:] != (self._width,):
            return
        # Training starts again when a quick route is given up.
        if optimizer is not self._optimizer:
            self._optimizer, self._step = optimizer, 0
        self._step += 1
        if self._step in self._wanted:
            self._rows[self._step] = stack.to("cpu", copy=True)


class ModuleWatcher:
    """The `snapshot` that a user's `train` calls. Nobody knows which call will be the last."""

    def __init__(self, model: nn.Module, count: int) -> None:
        self._model, self._count = model, count
        self._states: dict[int, dict[str, object]] = {}
        self._fault: str | None = None

    def __call__(self, step: int) -> None:
        if not self._count:
            return
        # Raising would end the training, and so asking for a history would change a verdict.
        self._fault = self._fault or self._fault_in(step)
        if self._fault:
            return
        step, state = int(step), self._model.state_dict()
        if any(map(nn.parameter.is_lazy, state.values())):
            return
        self._states[step] = {
            name: value.clone() if isinstance(value, Tensor) else copy.deepcopy(value)
            for name, value in state.items()
        }
        if len(self._states) > self._count:
            del self._states[_most_crowded(list(self._states))]

    def taken(self) -> Snapshots:
        return self._fault or {step: storable(state) for step, state in self._states.items()}

    def _fault_in(self, given: int) -> str | None:
        try:
            step = operator.index(given)
        except TypeError:
            return f"snapshot takes the step, got {repr(given)[:60]}"
        if step < (latest := max(self._states, default=0)):
            return f"snapshot got step {step} after {latest}; count from the start of training"
        return None


def _most_crowded(steps: Sequence[int]) -> int:
    """The step whose neighbours lie closest on a log scale. The first and the last stay."""
    offset = 1 + steps[-1] / SPAN
    inner = zip(steps, steps[1:], steps[2:], strict=False)
    return min(inner, key=lambda three: (three[2] + offset) / (three[0] + offset))[1]
