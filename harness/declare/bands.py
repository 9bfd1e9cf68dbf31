"""The ways to write an expectation or a published figure."""

import math
from numbers import Real

from circuitclaims.judge.band import Band, tidy
from circuitclaims.model_zoo.errors import InputError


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
    low, high = tidy(centre - margin), tidy(centre + margin)
    return Band(low=low, high=high, centre=centre, authors_margin=authors_margin)


def _bound(number: float) -> float:
    if not isinstance(number, Real) or not math.isfinite(number):
        raise InputError(f"a bound must be a finite number, got {number!r}")
    return tidy(float(number))
