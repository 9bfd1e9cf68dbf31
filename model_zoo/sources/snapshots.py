"""Copies of the weights along a training run. Taking them changes nothing in it."""

import copy
import operator
from collections.abc import Callable, Collection

from torch import Tensor, nn

from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.modules.attributes import Attributes, attributes_of
from circuitclaims.model_zoo.modules.state import storable, storable_changes
from circuitclaims.model_zoo.spacing import Spacing
from circuitclaims.model_zoo.training.stack import Stack

Snapshots = dict[Spacing, dict[int, Weights]] | str
"""For each spacing, the weights at its steps in order. Or the reason that there are none."""


class StackWatcher:
    """Keeps a stack's weights at the wanted steps. The trainer calls it after each step."""

    def __init__(self, spacings: Collection[Spacing], last: int) -> None:
        self._steps = {spacing: spacing.steps(last) for spacing in spacings}
        self._wanted = {step for steps in self._steps.values() for step in steps}
        self._rows: dict[int, Tensor] = {}

    def __call__(self, step: int, stack: Stack) -> None:
        if step in self._wanted:
            self._stack, self._rows[step] = stack, stack.parameter.to("cpu", copy=True)

    def of_member(self, index: int, start: Weights) -> Snapshots:
        weights = {step: self._stack.member(index, rows) for step, rows in self._rows.items()}
        weights[0] = start
        return {spacing: {s: weights[s] for s in steps} for spacing, steps in self._steps.items()}


class ModuleWatcher:
    """The `snapshot` that a user's `train` calls. Nobody knows which call will be the last."""

    def __init__(
        self, model: nn.Module, spacings: Collection[Spacing], on_step: Callable[[int], None]
    ) -> None:
        self._model, self._on_step = model, on_step
        self._steps: dict[Spacing, list[int]] = {spacing: [] for spacing in spacings}
        self._states: dict[int, dict[str, object]] = {}
        self._attributes: dict[int, Attributes] = {}
        self._fault: str | None = None

    def __call__(self, step: int) -> None:
        # Raising would end the training, and so asking for a history would change a verdict.
        self._fault = self._fault or self._fault_in(step)
        if self._fault:
            return
        self._on_step(int(step))
        if not self._steps:
            return
        step, state = int(step), self._model.state_dict()
        if any(map(nn.parameter.is_lazy, state.values())):
            return
        self._states[step] = {
            name: value.clone() if isinstance(value, Tensor) else copy.deepcopy(value)
            for name, value in state.items()
        }
        self._attributes[step] = attributes_of(self._model)
        for spacing, steps in self._steps.items():
            if step not in steps[-1:]:
                steps.append(step)
            if (spare := spacing.spare(steps)) is not None:
                steps.remove(spare)
                if not any(spare in own for own in self._steps.values()):
                    del self._states[spare], self._attributes[spare]

    def taken(self, built: Attributes) -> Snapshots:
        """The snapshots that are kept. `built` is what the module held before training."""
        return self._fault or {
            spacing: {step: self._weights(step, built) for step in steps and spacing.kept(steps)}
            for spacing, steps in self._steps.items()
        }

    def _weights(self, step: int, built: Attributes) -> Weights:
        return storable(self._states[step]) | storable_changes(self._attributes[step], built)

    def _fault_in(self, given: int) -> str | None:
        try:
            step = operator.index(given)
        except TypeError:
            return f"snapshot takes the step, got {repr(given)[:60]}"
        if step < (latest := max(self._states, default=0)):
            return f"snapshot got step {step} after {latest}; count from the start of training"
        return None
