"""Call a claim's function on its runs, and check what it returns."""

import copy
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from circuitclaims.common.errors import InputError, TrainingError
from circuitclaims.declare.case import SETTINGS, Case
from circuitclaims.declare.curves import History, curves_in, levels_missed
from circuitclaims.declare.labels import as_value
from circuitclaims.judge.band import LONE_VALUE, Band, Value, label_text
from circuitclaims.judge.records.declaration import Compared
from circuitclaims.judge.records.observations import RunResult
from circuitclaims.judge.verdicts import Measurement, never_reached, run_result
from circuitclaims.model_zoo.randomness import seeded
from circuitclaims.model_zoo.seeds import UNKNOWN_SEED
from circuitclaims.model_zoo.sources.run import Run
from circuitclaims.model_zoo.sources.source import SourceOfRuns

MEASURING_STREAM = 0x3EA5
REMEDIES = {
    float: ("a number", "at_least(), about() or the like, or with numbers in one_of()"),
    str: ("a label", 'strings in one_of(), as in one_of("pentagon")'),
    tuple: ("a set", 'includes("a"), or with one_of({"a", "b"}) for the exact set'),
}

Series = dict[str, list[float | None]]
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
                values, series = _named_values(measure(**arguments), rule.over)
            _require_fit("expect", rule.expect, values)
            _require_fit("published", published or {}, values)
        except Exception:
            # A step that does not exist is NaN, on which the claim's own arithmetic may fail.
            if not any(map(levels_missed, histories)):
                raise
            values, series = dict.fromkeys(rule.expect, math.nan), {}
        result = run_result(run.label, values, rule).replaced(series=series)
        if missed := self._levels_missed(histories):
            result = never_reached(result, missed, rule)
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
                self.usable[key] = _true_or_false(bound(**arguments))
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


def _true_or_false(answer: Any) -> bool:
    if isinstance(answer, torch.Tensor | np.generic) and answer.ndim == 0:
        answer = answer.item()
    # An accuracy of 0.02 is true too, so a number here is a slip.
    if not isinstance(answer, bool):
        raise InputError(f"given must return True or False, got {repr(answer)[:60]}")
    return answer


def _named_values(returned: Any, over: Compared | None) -> tuple[Measurement, Series]:
    """The values to judge, and the lists that a comparison returned for its plot."""
    if returned is None or (isinstance(returned, Mapping) and not returned):
        raise InputError("the claim returned nothing; return a number, a label, or a dict of them")
    values, series = dict[str, Value](), Series()
    named = returned if isinstance(returned, Mapping) else {LONE_VALUE: returned}
    for name, value in named.items():
        if not isinstance(name, str):
            raise InputError(f"the keys of the claim's dict must be strings, got {name!r}")
        try:
            if over and _is_a_list(value):
                series[name] = _as_series(value, over)
            else:
                values[name] = as_value(value)
        except InputError as error:
            raise InputError(f"the claim's {name} cannot be judged: {error}") from None
    if series and not values:
        raise InputError("a list is only plotted, so return a number to judge beside it, in a dict")
    return values, series


def _is_a_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (getattr(value, "ndim", 0) == 1 and len(value) > 1)


def _as_series(given: Any, over: Compared) -> list[float | None]:
    numbers = [value for value in map(as_value, given) if isinstance(value, float)]
    if not len(numbers) == len(given) == len(over.values):
        raise InputError(
            f"a list needs a number for each of the {len(over.values)} values of {over.setting}"
        )
    return [number if math.isfinite(number) else None for number in numbers]


def _require_fit(argument: str, bands: Mapping[str, Band], values: Measurement) -> None:
    for name, band in bands.items():
        if name not in values:
            wanted = "a single value" if name == LONE_VALUE else repr(name)
            got = "a single value" if LONE_VALUE in values else ", ".join(map(repr, values))
            raise InputError(f"{argument} names {wanted}, but the claim returned {got}")
        if not band.can_judge(value := values[name]):
            kind, remedy = REMEDIES[type(value)]
            raise InputError(
                f"the claim's {name} is {kind} ({label_text(value):.60}), and {argument} asks for "
                f"{band}; judge {kind} with {remedy}"
            )


def _seeded_apart_from_training(seed: int) -> AbstractContextManager[None]:
    # With the training's own seed, random test inputs could be its first batch again.
    return seeded(int(np.random.SeedSequence([seed, MEASURING_STREAM]).generate_state(1)[0]))
