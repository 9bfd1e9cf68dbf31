"""The geometry of a claim's small plot. The template draws it as SVG: Matplotlib is too slow."""

from collections import Counter
from dataclasses import dataclass
from statistics import median
from sys import float_info

from circuitclaims.judge.band import Band
from circuitclaims.judge.results import ClaimResult, SeedResult
from circuitclaims.report.wording import number

WIDTH = 300
INSET = 8
DOT_ROW = 15
# Dots that would cover each other take these offsets in turn.
OFFSETS = (0, -4, 4, -8, 8, -2, 2, -6, 6)


@dataclass(frozen=True)
class DotPlot:
    dots: list[tuple[float, int, bool]]
    """x, y, and whether the claim holds in that seed."""
    control: list[tuple[float, int]]
    """Only a claim's own, since untrained models would stretch the axis far from the seeds."""
    band: tuple[float, float] | None
    published: list[float]
    baseline: tuple[float, float, float] | None
    """Least, median and greatest."""
    ends: tuple[str, str]


def dot_plot(claim: ClaimResult, name: str) -> DotPlot | None:
    if not (points := _points(claim.seeds, name)):
        return None
    control = _points(claim.control, name) if claim.own_control else []
    band = claim.rule.expect.get(name)
    published = _marks(claim.published.get(name))
    earlier = claim.baseline.numbers(name) if claim.baseline else []
    bounds = [bound for bound in ((band.low, band.high) if band else ()) if bound is not None]
    everything = [*(value for value, _ in points + control), *published, *earlier, *bounds]
    low, high = min(everything), max(everything)
    if low == high:
        margin = abs(low) / 2 or 0.5
        low, high = max(low - margin, -float_info.max), min(high + margin, float_info.max)

    def x(value: float) -> float:
        # Scaled first, since the distance between two floats need not be one.
        scale = max(abs(low), abs(high))
        share = (value / scale - low / scale) / (high / scale - low / scale or 1)
        return round(INSET + share * (WIDTH - 2 * INSET), 1)

    crowd: Counter[int] = Counter()
    dots = []
    for value, held in points + control:
        column = round(x(value) / 6)
        dots.append((x(value), DOT_ROW + OFFSETS[crowd[column] % len(OFFSETS)], held))
        crowd[column] += 1
    shaded = None
    if band is not None:
        left, right = (
            0 if band.low is None else x(band.low),
            WIDTH if band.high is None else x(band.high),
        )
        shaded = (left - 4.0, right + 4.0) if left == right else (float(left), float(right))
    return DotPlot(
        dots=dots[: len(points)],
        control=[dot[:2] for dot in dots[len(points) :]],
        band=shaded,
        published=[x(mark) for mark in published],
        baseline=(x(min(earlier)), median(map(x, earlier)), x(max(earlier))) if earlier else None,
        ends=(number(low), number(high)),
    )


def _points(seeds: list[SeedResult], name: str) -> list[tuple[float, bool]]:
    return [(v, s.held) for s in seeds if s.usable and (v := s.values.get(name)) is not None]


def _marks(band: Band | None) -> list[float]:
    if band is None:
        return []
    marks = (band.low, band.high) if band.centre is None else (band.centre,)
    return [mark for mark in marks if mark is not None]
