"""Round numbers for the ticks of an axis."""

import math
from decimal import Decimal
from itertools import count
from sys import float_info

MOST_INTERVALS = 4
NARROWEST = Decimal("1e-6")
"""The least width of an axis, as a share of its values. Below that they differ by rounding."""


def round_ticks(low: float, high: float, *, logarithmic: bool) -> list[float]:
    """Three to five round numbers, evenly spaced, whose ends enclose the range."""
    if logarithmic:
        first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
        step = math.ceil((last - first) / MOST_INTERVALS)
        ticks = [Decimal(10) ** power for power in range(first, last + step, step)]
    else:
        ticks = _evenly(Decimal(repr(low)), Decimal(repr(high)))
    smallest = math.ulp(0) if logarithmic else -float_info.max
    return [max(smallest, min(float(tick), float_info.max)) for tick in ticks]


def _evenly(low: Decimal, high: Decimal) -> list[Decimal]:
    width = max(high - low, NARROWEST * max(abs(low), abs(high)))
    steps = (Decimal(size).scaleb(p) for p in count(width.adjusted() - 1) for size in (1, 2, 5))
    for step in steps:
        first, last = math.floor(low / step), math.ceil(high / step)
        if last - first <= MOST_INTERVALS:
            break
    return [place * step for place in range(min(first, last - 2), last + 1)]


def tick_text(value: float) -> str:
    is_plain = 1e-4 <= abs(value) < 1e7 or not value
    text = f"{value:,.9g}" if is_plain else f"{Decimal(f'{value:.8e}').normalize():e}"
    return text.replace("-", "−").replace("e+", "e")
