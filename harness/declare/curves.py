"""What a claim gets as its parameter `history`: one run's models along its training."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

from circuitclaims.common.errors import InputError
from circuitclaims.declare.labels import as_value
from circuitclaims.judge.band import Band
from circuitclaims.judge.records.observations import Crossing, CurveResult
from circuitclaims.model_zoo.sources.run import Run


class Curve:
    """A number at each step of one training: `values[i]` is at `steps[i]`."""

    def __init__(self, name: str, steps: list[int], values: list[float]) -> None:
        self.name, self.steps, self.values = name, steps, values
        self._firsts: dict[Band, int | None] = {}
        self._never: list[str] = []

    def __repr__(self) -> str:
        return f"Curve({self.name!r}, {len(self.steps)} steps)"

    def first(self, band: Band, otherwise: float | None = None) -> float:
        """The first step at which the value meets a band such as `at_least(0.99)`.

        If it never does, the claim does not hold in this run, whatever it returns, and the report
        says "never". `otherwise` gives a number to use in place of that.
        """
        if not isinstance(band, Band) or not band.can_judge(0.0):
            raise InputError(f"first takes a band such as at_least(0.99), got {band!r:.60}")
        if not isinstance(otherwise, Real | None):
            raise InputError(f"otherwise takes a number, got {otherwise!r:.60}")
        meeting = (s for s, value in zip(self.steps, self.values, strict=True) if band.holds(value))
        self._firsts[band] = step = next(meeting, None)
        if step is not None:
            return step
        if otherwise is not None:
            return otherwise
        self._never.append(f"{self.name} {band}")
        # Not an exception, so that the claim goes on to read its other curves.
        return math.nan


class History:
    """One run's snapshots. Each model is loaded when it is asked for."""

    def __init__(self, run: Run, call: Callable[[Callable[..., Any], Any], Any]) -> None:
        self._run, self._call = run, call
        self._curves: dict[str, Curve] = {}

    @property
    def steps(self) -> list[int]:
        return list(self._run.steps)

    def at(self, step: float) -> Any:
        """The model at one of `steps`."""
        if isinstance(step, float) and math.isnan(step):
            raise IndexError("there is no model at a step that never came")
        if step not in (steps := self.steps):
            raise InputError(
                f"the history has no step {step!r}; its {len(steps)} steps run from {steps[0]} to "
                f"{steps[-1]}"
            )
        return self._run.model(int(step))

    def curve(self, name: str, function: Callable[..., Any]) -> Curve:
        """The number that `function(model)` gives at each step. It may also take `seed`."""
        if not isinstance(name, str) or not callable(function):
            raise InputError('curve takes a name and a function, as in curve("loss", test_loss)')
        values = [self._number(name, function, step) for step in self.steps]
        curve = self._curves.setdefault(name, Curve(name, self.steps, values))
        # By their text, in which NaN equals NaN.
        if repr(curve.values) != repr(values):
            raise InputError(f"two different curves are named {name!r}")
        return curve

    def _number(self, name: str, function: Callable[..., Any], step: int) -> float:
        returned = self._call(function, self.at(step))
        try:
            value = as_value(returned)
        except InputError:
            value = ""
        if not isinstance(value, float):
            raise InputError(
                f"the curve {name!r} needs one number at each step, got {returned!r:.60}"
            )
        return value


def curves_in(history: History, member: int) -> list[CurveResult]:
    """The curves that a claim has read, for the results."""
    return [
        CurveResult(
            name=curve.name,
            member=member,
            steps=curve.steps,
            values=[value if math.isfinite(value) else None for value in curve.values],
            firsts=[Crossing(band=band, step=step) for band, step in curve._firsts.items()],
        )
        for curve in history._curves.values()
    ]


def levels_missed(history: History) -> list[str]:
    """Each level that a curve never reached, where the claim gave no `otherwise`."""
    return [level for curve in history._curves.values() for level in curve._never]
