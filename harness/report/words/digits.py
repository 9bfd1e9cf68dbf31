"""Numbers as text, each with the digits that a reader needs and no more."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal

from circuitclaims.judge.band import Band, exact
from circuitclaims.judge.records.observations import NEVER
from circuitclaims.judge.records.sample import Sample, Summary
from circuitclaims.report.words.plain import with_aside


def number(value: float | None) -> str:
    if value is None:
        return "NaN"
    if abs(value) >= 100:
        return f"{value:.0f}" if abs(value) < 1e6 else f"{value:.2e}"
    if abs(value) >= 10:
        return f"{value:.1f}"
    if 0 < abs(value) < 0.001:
        return short(value)
    # Near 1, the fourth decimal is often the whole difference.
    return f"{value:.4f}" if 0.99 <= abs(value) <= 1 or 0 < abs(value) < 0.01 else f"{value:.3f}"


def short(value: float) -> str:
    """The value to two significant digits, as in 0.00012 or 3e-6."""
    return re.sub(r"e([-+])0", r"e\1", f"{value:.2g}") if abs(value) < 10 else number(value)


def apart(low: float, high: float) -> tuple[str, str]:
    """The ends of a range, with the digits that tell them apart."""
    ends = number(low), number(high)
    if low < high < low + abs(low) / 100 and abs(low) < 1e6:
        decimals = min(8, max(0, math.ceil(-math.log10((high - low) / 2))))
        if 10**-decimals < abs(low) and decimals > len(ends[0].partition(".")[2]):
            return f"{low:.{decimals}f}", f"{high:.{decimals}f}"
    if any("e" in end for end in ends):
        return ends
    decimals = max(len(end.partition(".")[2]) for end in ends)
    return f"{low:.{decimals}f}", f"{high:.{decimals}f}"


def span(values: Sequence[str], dash: str = " to ") -> str:
    """The range of some numbers that are already text, as in `0.93 to 0.999`."""
    try:
        low, high = min(values, key=float), max(values, key=float)
    except ValueError:  # Some are bounds or ranges themselves.
        return "; ".join(dict.fromkeys(values))
    return (dash if float(low) >= 0 else " to ").join(dict.fromkeys([low, high]))


def published_value(band: Band) -> str:
    """A published value, without our margin, which would read as the authors' error bar."""
    if band.centre is None:
        return str(band).removeprefix("= ")
    decimals = max(_decimals(band.centre), _decimals_for(band))
    figure = exact(band.centre) if "e" in exact(band.centre) else f"{band.centre:.{decimals}f}"
    return f"{figure} ± {exact(band.margin)}" if band.authors_margin else figure


def our_margin(band: Band) -> str:
    return exact(band.margin) if band.margin and not band.authors_margin else ""


def published_with_margin(band: Band) -> str:
    margin = our_margin(band)
    return with_aside(published_value(band), f"our margin: {margin}" if margin else "")


def beside(value: float | None, *bands: Band) -> str:
    """The value, with enough decimals for each band's margin and to stay on its side of it."""
    if value is None:
        return number(value)
    fewest = max(map(_decimals_for, bands), default=0)
    for text in [number(value), *(f"{value:#.{digits}g}".rstrip(".") for digits in range(4, 18))]:
        is_on_its_side = all(band.side_of(float(text)) == band.side_of(value) for band in bands)
        if is_on_its_side and _decimals(text) >= fewest:
            break
    return text


def precision(summary: Summary) -> str:
    """The seeds' standard deviation, and the mean's interval. Empty for a single value."""
    if summary.sd is None:
        return ""
    return f"sd {short(summary.sd)}" + (f", 95% {ends}" if (ends := mean_span(summary)) else "")


def mean_span(summary: Summary) -> str:
    return " to ".join(apart(*summary.interval)) if summary.interval else ""


def mean(sample: Sample, name: str, looks: int = 1, *bands: Band) -> str:
    """A named value's mean, with its spread in brackets."""
    summary, left_out = sample.summary(name, looks), sample.not_finite(name)
    if summary.mean is None and sample.never:
        return NEVER
    asides = [
        precision(summary),
        f"without {left_out} not finite" if left_out else "",
        never_aside(sample),
    ]
    return with_aside(beside(summary.mean, *bands), ", ".join(filter(None, asides)))


def never_aside(sample: Sample) -> str:
    """What must stand beside a mean that leaves out the runs which never reached a level."""
    return f"{sample.never} of {sample.usable} {NEVER}" if sample.never else ""


def _decimals_for(band: Band) -> int:
    """How many decimals a value needs beside this band."""
    # Our margin of 0.005 stands for the rounding of two decimals, so its whole width counts.
    return _decimals(band.margin if band.authors_margin else 2 * band.margin)


def _decimals(value: float | str) -> int:
    text = value if isinstance(value, str) else exact(value)
    return max(0, -int(Decimal(text).as_tuple().exponent))
