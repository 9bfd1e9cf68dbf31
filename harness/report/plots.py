"""The geometry of the small plots. The templates draw them as SVG: Matplotlib is too slow."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from sys import float_info
from typing import NamedTuple

from circuitclaims.judge.band import Band
from circuitclaims.judge.history import replicates_at
from circuitclaims.judge.results import ClaimResult, SeedResult
from circuitclaims.report.wording import apart, number

WIDTH = 300
INSET = 8
DOT_ROW = 15
# Dots that would cover each other take these offsets in turn.
OFFSETS = (0, -4, 4, -8, 8, -2, 2, -6, 6)
LEFT, RIGHT, TOP, BOTTOM = 52, 284, 8, 92
MOST_LINES = 6
LOGARITHMIC_RATIO = 10

Tick = tuple[float, str]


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
    ticks: list[Tick]


class Point(NamedTuple):
    x: float
    mean: float
    sd: float | None
    replicated: bool


class Line(NamedTuple):
    label: str
    dots: list[tuple[float, float, bool]]
    spread: list[tuple[float, float]]
    """The outline of one standard deviation on either side."""


@dataclass(frozen=True)
class Curve:
    lines: list[Line]
    band: tuple[float, float] | None
    published: list[float]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    is_logarithmic: bool
    description: str


def dot_plot(claim: ClaimResult, name: str) -> DotPlot | None:
    if not (points := _points(claim.seeds, name)):
        return None
    control = _points(claim.control, name) if claim.own_control else []
    band, published = claim.rule.expect.get(name), _marks(claim.published.get(name))
    earlier = claim.baseline.numbers(name) if claim.baseline else []
    everything = [*(value for value, _ in points + control), *published, *earlier, *_bounds(band)]
    low, high = _range(everything)
    x = _scale(low, high, INSET, WIDTH - INSET)
    crowd: Counter[int] = Counter()
    dots = []
    for value, held in points + control:
        column = round(x(value) / 6)
        dots.append((x(value), DOT_ROW + OFFSETS[crowd[column] % len(OFFSETS)], held))
        crowd[column] += 1
    return DotPlot(
        dots=dots[: len(points)],
        control=[dot[:2] for dot in dots[len(points) :]],
        band=_shaded(band, x, 0, WIDTH),
        published=[x(mark) for mark in published],
        baseline=(x(min(earlier)), median(map(x, earlier)), x(max(earlier))) if earlier else None,
        ticks=_value_ticks(band, low, high, x, room=62),
    )


def history_curve(claim: ClaimResult, name: str) -> Curve | None:
    points = [
        Point(snapshot.step, mean, snapshot.sds.get(name), replicates_at(snapshot, claim))
        for snapshot in claim.history
        if (mean := snapshot.means.get(name)) is not None
    ]
    return curve({"": points}, claim, name, from_zero=True)


def curve(
    lines: Mapping[str, Sequence[Point]], claim: ClaimResult, name: str, *, from_zero: bool = False
) -> Curve | None:
    """With `from_zero`, as for steps, a logarithmic axis may also hold 0."""
    if not (points := [point for line in lines.values() for point in line]):
        return None
    band, published = claim.rule.expect.get(name), _marks(claim.published.get(name))
    edges = [edge for point in points for edge in _edges(point)]
    low, high = _range([*edges, *published, *_bounds(band)])
    y = _scale(low, high, BOTTOM, TOP)
    places, shift = sorted({point.x for point in points}), int(from_zero)
    is_logarithmic = 0 < LOGARITHMIC_RATIO * (places[0] + shift) <= places[-1]

    def along(value: float) -> float:
        return math.log(value + shift) if is_logarithmic else value

    across = _scale(*_range(map(along, places)), LEFT + 6, RIGHT)
    drawn = []
    for label, line in lines.items():
        placed = [(across(along(p.x)), p) for p in sorted(line, key=lambda point: point.x)]
        under, over = ([(x, y(_edges(p)[side])) for x, p in placed] for side in (0, 1))
        dots = [(x, y(point.mean), point.replicated) for x, point in placed]
        drawn.append(Line(label, dots, under + over[::-1]))
    x_ticks = [(across(along(x)), f"{x:,g}") for x in (places[0], places[-1], *places)]
    return Curve(
        lines=drawn,
        band=_shaded(band, y, BOTTOM + 4, TOP - 4),
        published=[y(mark) for mark in published],
        x_ticks=_with_room(x_ticks, 46),
        y_ticks=_value_ticks(band, low, high, y, room=12),
        is_logarithmic=is_logarithmic,
        description=", ".join(f"{number(point.mean)} at {point.x:g}" for point in points),
    )


def _edges(point: Point) -> tuple[float, float]:
    sd = point.sd or 0.0
    return max(point.mean - sd, -float_info.max), min(point.mean + sd, float_info.max)


def _range(values: Iterable[float]) -> tuple[float, float]:
    low, *_, high = sorted([*values] * 2)
    if low < high:
        return low, high
    margin = abs(low) / 2 or 0.5
    return max(low - margin, -float_info.max), min(high + margin, float_info.max)


def _scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    # Scaled first, since the distance between two floats need not be one.
    size = max(abs(low), abs(high))

    def place(value: float) -> float:
        share = (value / size - low / size) / (high / size - low / size or 1)
        return round(start + share * (end - start), 1)

    return place


def _shaded(
    band: Band | None, place: Callable[[float], float], start: float, end: float
) -> tuple[float, float] | None:
    if band is None:
        return None
    near, far = sorted(
        [
            start if band.low is None else place(band.low),
            end if band.high is None else place(band.high),
        ]
    )
    return (near - 4.0, far + 4.0) if near == far else (near, far)


def _value_ticks(
    band: Band | None, low: float, high: float, place: Callable[[float], float], room: float
) -> list[Tick]:
    """The thresholds, and then the ends."""
    ends = zip((low, high), apart(low, high), strict=True)
    labelled = [*((bound, f"{bound:g}") for bound in _bounds(band)), *ends]
    return _with_room([(place(value), text) for value, text in labelled], room)


def _with_room(ticks: Sequence[Tick], room: float) -> list[Tick]:
    kept: list[Tick] = []
    for tick in ticks:
        kept += [tick] if all(abs(tick[0] - other[0]) >= room for other in kept) else []
    return kept


def _points(seeds: list[SeedResult], name: str) -> list[tuple[float, bool]]:
    return [(v, s.held) for s in seeds if s.usable and (v := s.values.get(name)) is not None]


def _bounds(band: Band | None) -> list[float]:
    return [bound for bound in ((band.low, band.high) if band else ()) if bound is not None]


def _marks(band: Band | None) -> list[float]:
    return [band.centre] if band and band.centre is not None else _bounds(band)
