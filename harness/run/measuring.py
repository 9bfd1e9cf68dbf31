"""Call a claim's function on its runs."""

import copy
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from circuitclaims.common.errors import InputError, TrainingError
from circuitclaims.declare.case import SETTINGS, Case
from circuitclaims.declare.curves import History, curves_in, levels_missed
from circuitclaims.judge.band import Band
from circuitclaims.judge.records.observations import RunResult
from circuitclaims.judge.verdicts import never_reached, run_result
from circuitclaims.model_zoo.randomness import seeded
from circuitclaims.model_zoo.seeds import UNKNOWN_SEED
from circuitclaims.model_zoo.sources.run import Run
from circuitclaims.model_zoo.sources.source import SourceOfRuns
from circuitclaims.run.returned import named_values, require_fit, true_or_false

MEASURING_STREAM = 0x3EA5

Measure = Callable[..., Any]
"""A claim's function, with every argument bound but those that the engine supplies."""


@dataclass(frozen=True)
class Measuring:
    """One claim, ready to be called on any run."""

    case: Case
    measure: Measure
    settings: Any
    """The claim's `model_settings`."""
    usable: dict[tuple[object, ...], bool]
    """What `given` has answered so far. All the claims share it."""

    def of(self, run: Run, step: int | None = None) -> RunResult:
        """The claim on a run's model at a step, by default the end of training."""
        __tracebackhide__ = True
        try:
            if not self._is_usable(run, step):
                return self.unusable(run)
            return self.by(self.measure, run, step, published=self.case.declaration.published)
        except Exception as error:
            if not isinstance(error, TrainingError):
                error.add_note(f"({run})")
            raise

    def by(
        self,
        measure: Measure,
        run: Run,
        step: int | None = None,
        published: Mapping[str, Band] | None = None,
    ) -> RunResult:
        """What the claim's function, or its control, gives on one run."""
        __tracebackhide__ = True
        rule, arguments = self.case.declaration.rule, self._arguments(measure, run, step)
        given = arguments.get("history", ())
        histories = given if isinstance(given, tuple) else (given,)
        try:
            with _seeded_apart_from_training(run.draw):
                values, series = named_values(measure(**arguments), rule.over)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            # A step that never came is NaN, on which the claim's own arithmetic may fail.
            if isinstance(error, InputError) or not self._levels_missed(histories):
                raise
            values, series = dict.fromkeys(rule.expect, math.nan), {}
        if missed := self._levels_missed(histories):
            result = never_reached(run.label, values, missed, rule)
        else:
            require_fit("expect", rule.expect, values)
            require_fit("published", published or {}, values)
            result = run_result(run.label, values, rule).replaced(series=series)
        curves = [curve for place, own in enumerate(histories) for curve in curves_in(own, place)]
        return result.replaced(curves=curves)

    def unusable(self, run: Run) -> RunResult:
        return run_result(run.label, None, self.case.declaration.rule)

    def _levels_missed(self, histories: Sequence[History]) -> list[str]:
        over, missed = self.case.declaration.rule.over, list[str]()
        for place, history in enumerate(histories):
            where = f" with {over.setting}={over.values[place]}" if over else ""
            missed += [level + where for level in levels_missed(history)]
        return list(dict.fromkeys(missed))

    def _is_usable(self, run: Run, step: int | None) -> bool:
        __tracebackhide__ = True
        if (given := self.case.given) is None:
            return True
        key = given, self.case.subject, self.case.declaration.rule.history, run.label, step
        if key not in self.usable:
            # Its first parameter is the model, whatever that is called, unless it is the history.
            first = next(iter(inspect.signature(given).parameters), "")
            is_on_curves = first == "history" and self.case.takes_history
            bound = given if is_on_curves else partial(given, run.model(step))
            arguments = self._arguments(bound, run, step)
            with _seeded_apart_from_training(run.draw):
                self.usable[key] = true_or_false(bound(**arguments))
        return self.usable[key]

    def _arguments(
        self, function: Callable[..., Any], run: Run, step: int | None
    ) -> dict[str, Any]:
        """A value for each parameter of the user's function that the engine supplies."""
        __tracebackhide__ = True
        makers: dict[str, Callable[[], Any]] = {
            "model": partial(run.model, step),
            "seed": partial(self._seed, run),
            SETTINGS: partial(copy.deepcopy, self.settings),
            "history": partial(self._history, run),
        }
        supplied = self.case.supplied
        named = [name for name in inspect.signature(function).parameters if name in supplied]
        return {name: makers[name]() if name in makers else run.base(name) for name in named}

    def _seed(self, run: Run) -> int | tuple[int, ...]:
        is_group = self.case.declaration.together > 1
        return tuple(map(_known_seed, run.members)) if is_group else _known_seed(run)

    def _history(self, run: Run) -> History | tuple[History, ...]:
        members = (own.with_snapshots(self.case.history, exactly=True) for own in run.members)
        histories = tuple(History(member, partial(_at_a_step, member)) for member in members)
        return histories[0] if isinstance(self.case.subject, SourceOfRuns) else histories


def _known_seed(run: Run) -> int:
    if run.seed is None:
        raise InputError(UNKNOWN_SEED)
    return run.seed


def _at_a_step(run: Run, function: Callable[..., Any], model: Any) -> Any:
    """Call a curve's function. Each step gets the same random numbers, so they add no noise."""
    __tracebackhide__ = True
    seed = inspect.signature(function).parameters.get("seed")
    supplied = {"seed": _known_seed(run)} if seed and seed.default is seed.empty else {}
    with _seeded_apart_from_training(run.draw):
        return function(model, **supplied)


def _seeded_apart_from_training(seed: int) -> AbstractContextManager[None]:
    # With the training's own seed, random test inputs could be its first batch again.
    return seeded(int(np.random.SeedSequence([seed, MEASURING_STREAM]).generate_state(1)[0]))
