"""Copies of the weights along a training run. Taking them changes nothing in it."""

import copy
import operator
from collections.abc import Callable, Collection, Sequence

from torch import Tensor, nn

from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.module_state import storable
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
    """The trainer's `after_step`."""

    def __init__(self, steps: Collection[int]) -> None:
        self._wanted = set(steps)
        self._rows: dict[int, Tensor] = {}

    def __call__(self, step: int, stack: Stack) -> None:
        if step in self._wanted:
            self._stack, self._rows[step] = stack, stack.parameter.to("cpu", copy=True)

    def of_member(self, index: int) -> Snapshots:
        return {step: self._stack.member(index, rows) for step, rows in self._rows.items()}


class ModuleWatcher:
    """The `snapshot` that a user's `train` calls. Nobody knows which call will be the last."""

    def __init__(self, model: nn.Module, count: int, on_step: Callable[[int], None]) -> None:
        self._model, self._count, self._on_step = model, count, on_step
        self._states: dict[int, dict[str, object]] = {}
        self._fault: str | None = None

    def __call__(self, step: int) -> None:
        # Raising would end the training, and so asking for a history would change a verdict.
        self._fault = self._fault or self._fault_in(step)
        if self._fault:
            return
        self._on_step(int(step))
        if not self._count:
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
