"""Call a claim's function on its runs, and check what it returns."""

import copy
import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from circuitclaims.common.errors import InputError, TrainingError
from circuitclaims.declare.case import Case
from circuitclaims.declare.claim import SETTINGS
from circuitclaims.declare.labels import as_value
from circuitclaims.judge.band import LONE_VALUE, Band, Value, label_text
from circuitclaims.judge.records.observations import RunResult
from circuitclaims.judge.verdicts import Measurement, run_result
from circuitclaims.model_zoo.randomness import seeded
from circuitclaims.model_zoo.seeds import UNKNOWN_SEED
from circuitclaims.model_zoo.sources.run import Run

MEASURING_STREAM = 0x3EA5
REMEDIES = {
    float: ("a number", "at_least(), about() or the like, or with numbers in one_of()"),
    str: ("a label", 'strings in one_of(), as in one_of("pentagon")'),
    tuple: ("a set", 'includes("a"), or with one_of({"a", "b"}) for the exact set'),
}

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

    def of(self, run: Run, step: int | None = None) -> Measurement | None:
        """The claim's values on a run's model at a step, by default the end of training.

        None for a model that `given` leaves out.
        """
        __tracebackhide__ = True
        try:
            if not self._is_usable(run, step):
                return None
            values = self.measurement(self.measure, run.model(step), run)
            _require_fit("published", self.case.declaration.published, values)
            return values
        except Exception as error:
            if not isinstance(error, TrainingError):
                error.add_note(f"({run})")
            raise

    def measurement(self, measure: Measure, model: Any, run: Run) -> Measurement:
        """The values that a claim's function, or its control, gives on one model."""
        __tracebackhide__ = True
        values = _named_values(self._call(partial(measure, model=model), run))
        _require_fit("expect", self.case.declaration.rule.expect, values)
        return values

    def result(self, run: Run, values: Measurement | None) -> RunResult:
        return run_result(run.label, values, self.case.declaration.rule)

    def _is_usable(self, run: Run, step: int | None) -> bool:
        __tracebackhide__ = True
        if (given := self.case.given) is None:
            return True
        if (key := (given, self.case.subject, run.label, step)) not in self.usable:
            self.usable[key] = _true_or_false(self._call(partial(given, run.model(step)), run))
        return self.usable[key]

    def _call(self, function: Callable[..., Any], run: Run) -> Any:
        """Call a function of the user's, with the `seed` and `model_settings` that it names."""
        __tracebackhide__ = True
        parameters, supplied = inspect.signature(function).parameters, dict[str, Any]()
        if "seed" in parameters:
            if run.seed is None:
                raise InputError(UNKNOWN_SEED)
            supplied["seed"] = run.seed
        if SETTINGS in parameters:
            supplied[SETTINGS] = copy.deepcopy(self.settings)
        with _seeded_apart_from_training(run.draw):
            return function(**supplied)


def _true_or_false(answer: Any) -> bool:
    if isinstance(answer, torch.Tensor | np.generic) and answer.ndim == 0:
        answer = answer.item()
    # An accuracy of 0.02 is true too, so a number here is a slip.
    if not isinstance(answer, bool):
        raise InputError(f"given must return True or False, got {repr(answer)[:60]}")
    return answer


def _named_values(returned: Any) -> dict[str, Value]:
    if returned is None or (isinstance(returned, Mapping) and not returned):
        raise InputError("the claim returned nothing; return a number, a label, or a dict of them")
    values = {}
    for name, value in (
        returned if isinstance(returned, Mapping) else {LONE_VALUE: returned}
    ).items():
        if not isinstance(name, str):
            raise InputError(f"the keys of the claim's dict must be strings, got {name!r}")
        try:
            values[name] = as_value(value)
        except InputError as error:
            raise InputError(f"the claim's {name} cannot be judged: {error}") from None
    return values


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
