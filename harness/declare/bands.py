"""The ways to write an expectation or a published value."""

import math
from numbers import Integral, Real

from circuitclaims.common.errors import InputError
from circuitclaims.declare.labels import as_value, members
from circuitclaims.judge.band import Band, label_text, tidy


def at_least(bound: float) -> Band:
    """Holds when the value is `bound` or more."""
    return Band(low=_bound(bound))


def at_most(bound: float) -> Band:
    """Holds when the value is `bound` or less."""
    return Band(high=_bound(bound))


def above(bound: float) -> Band:
    """Holds when the value is more than `bound`."""
    return Band(low=_bound(bound), strict=True)


def below(bound: float) -> Band:
    """Holds when the value is less than `bound`."""
    return Band(high=_bound(bound), strict=True)


def between(low: float, high: float, *, runs: int | None = None) -> Band:
    """Holds from `low` to `high`, both included. `runs` is as for `about`."""
    if _bound(low) > _bound(high):
        raise InputError(f"between({low}, {high}) is empty; put the lower number first")
    return Band(low=_bound(low), high=_bound(high), runs=_runs(runs))


def about(
    value: float, *, within: float, authors_margin: bool = False, runs: int | None = None
) -> Band:
    """Holds up to `within` from `value`.

    Set `authors_margin` only when `within` is the error bar that the write-up itself gives.
    `runs=1` marks a published value that comes from one training. It is compared with our seeds,
    and any other with our mean.
    """
    centre, margin = _bound(value), _bound(within)
    if margin < 0:
        raise InputError(f"within must not be negative, got {within}")
    low, high = tidy(centre - margin), tidy(centre + margin)
    return Band(low=low, high=high, centre=centre, authors_margin=authors_margin, runs=_runs(runs))


def one_of(*options: object) -> Band:
    """Holds when the claim returns one of these labels, or one of these numbers.

    `one_of("pentagon")`, `one_of(6, 8)`, or `one_of({"sign", "standard"})` for exactly that set.
    The report counts the seeds that gave each, in place of a mean.
    """
    values = list(map(as_value, _separate("one_of", options)))
    numbers = sorted({_bound(value) for value in values if isinstance(value, float)})
    labels = sorted({label_text(value) for value in values if not isinstance(value, float)})
    if numbers and labels:
        raise InputError("one_of takes either labels or numbers; write the numbers as strings")
    return Band(one_of=(*numbers, *labels))


def includes(*wanted: object) -> Band:
    """Holds when the claim returns a set that has all of these: `includes("sign", "standard")`."""
    if any(isinstance(member, set | frozenset) for member in wanted):
        raise InputError("includes takes each member as an argument: includes(*members)")
    # A tuple such as (9, 9) is one member.
    _separate("includes", tuple(str(m) if isinstance(m, tuple) else m for m in wanted))
    return Band(includes=members(set(wanted)))


def _separate(function: str, options: tuple[object, ...]) -> tuple[object, ...]:
    if not options or any(isinstance(option, list | tuple | range) for option in options):
        raise InputError(f'{function} takes one or more arguments, as in {function}("a", "b")')
    return options


def _runs(count: int | None) -> int | None:
    if count is not None and (
        isinstance(count, bool) or not isinstance(count, Integral) or count < 1
    ):
        raise InputError(f"runs must be a count of 1 or more, got {count!r}")
    return None if count is None else int(count)


def _bound(number: float) -> float:
    if not isinstance(number, Real) or not math.isfinite(number):
        raise InputError(f"a bound must be a finite number, got {number!r}")
    return tidy(float(number))
