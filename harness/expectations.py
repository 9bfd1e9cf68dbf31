"""Expectations and published figures, as data that can be printed, stored and compared."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Literal

from pydantic import BaseModel, ConfigDict

from circuitclaims.model_zoo.errors import InputError

LONE_VALUE = "value"
"""The name of a measurement that is a single number."""


class Band(BaseModel):
    """A range of numbers, made by `at_least`, `about` or one of the other functions here."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    low: float | None = None
    high: float | None = None
    strict: bool = False
    centre: float | None = None
    authors_margin: bool = False

    def side_of(self, value: float) -> Literal["lower", "matches", "higher"]:
        value = _tidy(value)
        if self.low is not None and (value <= self.low if self.strict else value < self.low):
            return "lower"
        if self.high is not None and (value >= self.high if self.strict else value > self.high):
            return "higher"
        return "matches"

    def holds(self, value: float) -> bool:
        return not math.isnan(value) and self.side_of(value) == "matches"

    @property
    def margin(self) -> float:
        return 0.0 if self.centre is None or self.high is None else _tidy(self.high - self.centre)

    def __str__(self) -> str:
        if self.low == self.high:
            return f"= {self.low:g}"
        if self.high is None:
            return f"{'>' if self.strict else '≥'} {self.low:g}"
        if self.low is None:
            return f"{'<' if self.strict else '≤'} {self.high:g}"
        if self.centre is not None:
            return f"within {self.margin:g} of {self.centre:g}"
        return f"{self.low:g} to {self.high:g}"


def at_least(bound: float) -> Band:
    return Band(low=_bound(bound))


def at_most(bound: float) -> Band:
    return Band(high=_bound(bound))


def above(bound: float) -> Band:
    return Band(low=_bound(bound), strict=True)


def below(bound: float) -> Band:
    return Band(high=_bound(bound), strict=True)


def between(low: float, high: float) -> Band:
    """Both ends are included."""
    if _bound(low) > _bound(high):
        raise InputError(f"between({low}, {high}) is empty; put the lower number first")
    return Band(low=_bound(low), high=_bound(high))


def about(value: float, *, within: float, authors_margin: bool = False) -> Band:
    """Set `authors_margin` only when `within` is the error bar that the write-up itself gives."""
    centre, margin = _bound(value), _bound(within)
    if margin < 0:
        raise InputError(f"within must not be negative, got {within}")
    low, high = _tidy(centre - margin), _tidy(centre + margin)
    return Band(low=low, high=high, centre=centre, authors_margin=authors_margin)


def describe(bands: Mapping[str, Band]) -> str:
    return ", ".join(named(name, str(band)) for name, band in bands.items())


def named(name: str, text: str) -> str:
    return text if name == LONE_VALUE else f"{name} {text}"


def _bound(number: float) -> float:
    if not isinstance(number, Real) or not math.isfinite(number):
        raise InputError(f"a bound must be a finite number, got {number!r}")
    return _tidy(float(number))


def _tidy(number: float) -> float:
    """Drops binary dust, so that 1 − 0.1 and 54/60 fall on the same side of a bound."""
    return float(f"{number:.12g}")
