"""The geometry of the small plots. The templates draw them as SVG: Matplotlib is too slow."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from sys import float_info
from typing import NamedTuple

from circuitclaims.common.grouping import grouped
from circuitclaims.judge.band import Band
from circuitclaims.judge.history import replicates_at
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.observations import RunResult
from circuitclaims.report.charts import Chart, Thread, unbroken
from circuitclaims.report.ticks import round_ticks, tick_text
from circuitclaims.report.words import plain
from circuitclaims.report.words.digits import number
from circuitclaims.report.words.vocabulary import MOST_SEEDS_DRAWN

WIDTH = 300
INSET = 6
DOT_ROW = 10
# Dots that would cover each other take these offsets in turn.
OFFSETS = (0, -3, 3, -6, 6, -2, 2, -5, 5)
LEFT, RIGHT, TOP, BOTTOM = 60, 284, 8, 92
MOST_LINES = 6
MOST_PLACES_LABELLED = 24
"""With more steps or settings than this, an axis gets round ticks in place of theirs."""
LOGARITHMIC_RATIO = 10
STEEP_RATIO = 50

Tick = tuple[float, str]


class DotRow(NamedTuple):
    """One value of one model. Places are in percent of the width."""

    dots: list[tuple[float, int, bool]]
    """Each seed's x and y, and whether it passes."""
    control: list[tuple[float, int]]
    beyond: list[int]
    """The ends of the axis, 0 or 100, past which untrained models lie. They do not stretch it."""
    band: tuple[float, float] | None
    published: list[float]


class DotPlot(NamedTuple):
    rows: dict[tuple[str, str], DotRow]
    """The rows, by the result's id and the value's name. They share one axis."""
    ticks: list[Tick]
    is_logarithmic: bool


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


class Axis(NamedTuple):
    place: Callable[[float], float]
    ticks: list[Tick]
    is_logarithmic: bool


@dataclass(frozen=True)
class Curve:
    lines: list[Line]
    threads: list[list[tuple[float, float]]]
    """The points of each seed's own line."""
    ends: list[tuple[float, float, bool]]
    """Where each thread ends, and whether the value passes there."""
    band: tuple[float, float] | None
    published: list[float]
    axis: Axis
    y_ticks: list[Tick]
    is_steep: bool
    """Whether the values have a logarithmic axis."""
    description: str

    @property
    def thread_opacity(self) -> float:
        return _opacity(len(self.threads))


class Panel(NamedTuple):
    """A chart, placed on axes."""

    chart: Chart
    threads: dict[str, list[list[tuple[float, float]]]]
    control: list[list[tuple[float, float]]]
    levels: list[float]
    never: list[Tick]
    axis: Axis
    y_ticks: list[Tick]
    is_steep: bool
    opacity: float


def panels(charts: Sequence[Chart]) -> list[Panel]:
    """The charts on the same axes, so that they can be compared."""
    if not (points := [point for chart in charts for point in chart.points]):
        return []
    bounds = [bound for chart in charts for band in chart.levels for bound in bounds_of(band)]
    values = [value for _, value in points if value is not None]
    # The words "2 never" stand above the lines.
    top = TOP + 14 if any(chart.never for chart in charts) else TOP
    y, y_ticks, is_steep = _value_axis(values, bounds, BOTTOM, top)
    xs = [x for x, _ in points]
    firsts = [step for chart in charts for step in chart.firsts]
    axis = axis_of(xs, from_zero=min(xs) == 0 and all(x == int(x) for x in xs), events=firsts)
    if labels := charts[0].x_labels:
        ticks = [(axis.place(x), plain.label(text, 10)) for x, text in enumerate(labels)]
        axis = axis._replace(ticks=_with_room(ticks, 40))

    def placed(threads: list[Thread]) -> list[list[tuple[float, float]]]:
        stretches = (stretch for thread in threads for stretch in unbroken(thread))
        return [[(axis.place(x), y(value)) for x, value in stretch] for stretch in stretches]

    return [
        Panel(
            chart=chart,
            threads={name: placed(threads) for name, threads in chart.threads.items()},
            control=placed(chart.control),
            levels=[y(bound) for band in chart.levels for bound in bounds_of(band)],
            never=[(axis.place(x), f"{count} never") for x, count in chart.never.items()],
            axis=axis,
            y_ticks=y_ticks if values else [],
            is_steep=is_steep,
            opacity=_opacity(max(map(len, chart.threads.values()))),
        )
        for chart in charts
    ]


def _opacity(threads: int) -> float:
    """How strongly each thread is drawn: the more there are, the fainter."""
    return round(max(0.3, math.pow(threads, -0.25)), 2)


def dot_plot(claims: Sequence[ClaimResult], names: Sequence[str], pooled: bool = False) -> DotPlot:
    """A row for each result and value. If `pooled`, the first result's row has all their dots."""
    shown = [(c, n) for c in claims for n in names if n not in c.counts and _points(c.seeds, n)]
    bounds = [bound for c, n in shown for bound in bounds_of(c.rule.expect.get(n))]
    marks = [mark for c, n in shown for mark in marks_of(c.published.get(n))]
    values = [v for c, n in shown for v, _ in _points([*c.seeds, *own_control_runs(c)], n)]
    axis = _value_axis([*values, *marks], bounds, INSET, 100 - INSET)
    by_row = grouped(shown, lambda pair: ((claims[0] if pooled else pair[0]).id, pair[1]))
    rows = {key: _dot_row([c for c, _ in own], key[1], axis) for key, own in by_row.items()}
    return DotPlot(rows, axis.ticks if rows else [], axis.is_logarithmic)


def _dot_row(claims: Sequence[ClaimResult], name: str, axis: Axis) -> DotRow:
    def x(value: float) -> float:
        return -1 if axis.is_logarithmic and value <= 0 else axis.place(value)

    points = [(x(v), held) for claim in claims for v, held in _points(claim.seeds, name)]
    control = [x(value) for claim in claims for value, _ in _points(claim.control, name)]
    within = [(place, False) for place in control if INSET <= place <= 100 - INSET]
    crowd, dots = Counter[int](), []
    for place, held in points + within:
        column = round(place / 2.5)
        dots.append((place, DOT_ROW + OFFSETS[crowd[column] % len(OFFSETS)], held))
        crowd[column] += 1
    beyond = {0 for place in control if place < INSET}
    beyond |= {100 for place in control if place > 100 - INSET}
    marks = (mark for claim in claims for mark in marks_of(claim.published.get(name)))
    return DotRow(
        dots=dots[: len(points)],
        control=[dot[:2] for dot in dots[len(points) :]],
        beyond=sorted(beyond),
        band=_shaded(claims[0].rule.expect.get(name), x, 0, 100),
        published=list(dict.fromkeys(map(x, marks))),
    )


def own_control_runs(claim: ClaimResult) -> list[RunResult]:
    return claim.control if claim.own_control else []


def seed_histories(claim: ClaimResult) -> list[list[RunResult | None]]:
    """For each of the first seeds, its result at each snapshot where it is usable."""
    by_step = [{s.label: s for s in snapshot.seeds if s.usable} for snapshot in claim.history]
    seeds = [seed.label for seed in claim.seeds if any(seed.label in own for own in by_step)]
    return [[own.get(seed) for own in by_step] for seed in seeds[:MOST_SEEDS_DRAWN]]


def history_curve(claim: ClaimResult, name: str) -> Curve | None:
    """A value over training, with a line for each seed: a mean of jumps would be a false slope."""
    threads = [
        [
            (snapshot.step, value)
            for snapshot, seed in zip(claim.history, own, strict=True)
            if seed and (value := seed.values.get(name)) is not None
        ]
        for own in seed_histories(claim)
    ]
    # The results of earlier releases have only means.
    means = [
        Point(snapshot.step, mean, snapshot.sds.get(name), replicates_at(snapshot, claim))
        for snapshot in claim.history
        if not snapshot.seeds and (mean := snapshot.means.get(name)) is not None
    ]
    return curve({"": means}, claim, name, threads=threads, from_zero=True)


def curve(
    lines: Mapping[str, Sequence[Point]],
    claim: ClaimResult,
    name: str,
    *,
    threads: Sequence[Sequence[tuple[int, float]]] = (),
    from_zero: bool = False,
) -> Curve | None:
    points, singles = [p for line in lines.values() for p in line], [p for t in threads for p in t]
    if not points and not singles:
        return None
    band, published = claim.rule.expect.get(name), marks_of(claim.published.get(name))
    values = [*(edge for point in points for edge in _edges(point)), *(v for _, v in singles)]
    y, y_ticks, is_steep = _value_axis([*values, *published], bounds_of(band), BOTTOM, TOP)
    axis = axis_of([p.x for p in points] + [x for x, _ in singles], from_zero=from_zero)
    drawn = []
    for label, line in ((label, line) for label, line in lines.items() if line or label):
        placed = [(axis.place(p.x), p) for p in sorted(line, key=lambda point: point.x)]
        under, over = ([(x, y(_edges(p)[side])) for x, p in placed] for side in (0, 1))
        dots = [(x, y(point.mean), point.replicated) for x, point in placed]
        drawn.append(Line(label, dots, under + over[::-1]))
    extent = f"{len(threads)} lines, between {number(min(values))} and {number(max(values))}"
    return Curve(
        lines=drawn,
        threads=[[(axis.place(x), y(value)) for x, value in own] for own in threads if own],
        ends=[(axis.place(x), y(v), not band or band.holds(v)) for t in threads for x, v in t[-1:]],
        band=None if band and band.is_counted else _shaded(band, y, BOTTOM + 4, TOP - 4),
        published=[y(mark) for mark in published],
        axis=axis,
        y_ticks=y_ticks,
        is_steep=is_steep,
        description=", ".join(f"{number(p.mean)} at {p.x:g}" for p in points) or extent,
    )


def axis_of(
    values: Iterable[float], *, from_zero: bool = False, events: Iterable[float] = ()
) -> Axis:
    """An axis, logarithmic if the values are spaced that way or one of `events` comes early.

    With `from_zero` it may hold 0.
    """
    places, shift = sorted(set(values)), int(from_zero)
    first, middle, last = (
        x + shift for x in (places[0], places[(len(places) - 1) // 2], places[-1])
    )
    is_wide = 0 < LOGARITHMIC_RATIO * first <= places[-1]
    is_early = any(LOGARITHMIC_RATIO * event < last for event in events)
    is_logarithmic = is_wide and (is_early or middle - first < (last - first) / 4)
    scale = _log_scale if is_logarithmic else _scale
    across = scale(*_range([first, last]), LEFT + 6, RIGHT)
    roundest_first = sorted(places, key=lambda x: len(f"{x:g}".strip("0.")))
    labelled = [places[0], places[-1], *roundest_first]
    if len(places) > MOST_PLACES_LABELLED:
        start = first if is_logarithmic else places[0]
        rounded = round_ticks(start, places[-1], logarithmic=is_logarithmic)
        labelled = [x for x in rounded if places[0] <= x <= places[-1]] + labelled[:2]
    ticks = [(across(x + shift), f"{x:,g}") for x in labelled]
    return Axis(lambda x: across(x + shift), _with_room(ticks, 50), is_logarithmic)


def _log_scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    place = _scale(math.log(low), math.log(high), start, end)
    return lambda value: place(math.log(value))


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
    return (near - 2.0, far + 2.0) if near == far else (near, far)


def _value_axis(values: Sequence[float], bounds: Sequence[float], start: float, end: float) -> Axis:
    """An axis of measured values, from one round number to another."""
    low, high = _range([*values, *bounds] or [0])
    # On a log scale, an accuracy's rise to its threshold would hardly show.
    is_a_share = high <= 1 and any(bound >= 0.5 for bound in bounds)
    is_steep = 0 < STEEP_RATIO * low <= high and not is_a_share
    ticks = round_ticks(low, high, logarithmic=is_steep)
    place = (_log_scale if is_steep else _scale)(ticks[0], ticks[-1], start, end)
    return Axis(place, [(place(tick), tick_text(tick)) for tick in ticks], is_steep)


def _with_room(ticks: Sequence[Tick], room: float) -> list[Tick]:
    kept: list[Tick] = []
    for tick in ticks:
        kept += [tick] if all(abs(tick[0] - other[0]) >= room for other in kept) else []
    return kept


def _points(seeds: list[RunResult], name: str) -> list[tuple[float, bool]]:
    return [(v, s.held) for s in seeds if s.usable and (v := s.values.get(name)) is not None]


def bounds_of(band: Band | None) -> list[float]:
    bounds = (band.low, band.high, *band.one_of) if band else ()
    return [bound for bound in bounds if isinstance(bound, float)]


def marks_of(band: Band | None) -> list[float]:
    return [band.centre] if band and band.centre is not None else bounds_of(band)
