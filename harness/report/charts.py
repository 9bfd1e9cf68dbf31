"""What to draw of a claim's curves and of its comparison: a line for each run.

plots.py places these on the page, and run/figure_files.py draws them for a paper.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from circuitclaims.judge.band import Band
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.declaration import Compared
from circuitclaims.judge.records.observations import RunResult
from circuitclaims.report.words.phrases import meaning
from circuitclaims.report.words.vocabulary import MOST_SEEDS_DRAWN

Thread = list[tuple[float, float | None]]
"""One run's points. None is a gap."""


@dataclass
class Chart:
    title: str
    x_name: str
    threads: dict[str, list[Thread]]
    """Each run's line, by its entry in the legend."""
    control: list[Thread]
    levels: list[Band] = field(default_factory=list)
    """The bands whose first steps the claim asks for."""
    firsts: list[int] = field(default_factory=list)
    """The steps at which the lines met those."""
    x_labels: Sequence[str] = ()
    """The names of the places 0, 1, 2, …, for a setting that is no number."""
    never: dict[float, int] = field(default_factory=dict)
    """At each x, how many runs never reached the level."""

    @property
    def points(self) -> list[tuple[float, float | None]]:
        groups = [*self.threads.values(), self.control]
        return [point for group in groups for thread in group for point in thread]


def curve_charts(claim: ClaimResult) -> list[Chart]:
    """A chart with all the curves, or one for each of the models that the claim compares."""
    titles = claim.models if len(claim.models) > 1 else [""]
    if over := claim.rule.over:
        titles = [f"{over.setting} = {value}" for value in over.values]
    charts = [Chart(title, "training step", {}, []) for title in titles]
    for runs, is_control in ((claim.seeds, False), (claim.control, True)):
        for curve in (curve for run in runs[:MOST_SEEDS_DRAWN] for curve in run.curves):
            # The members of a pair are runs of one source, and share its chart.
            chart = charts[curve.member % len(charts)]
            threads = chart.control if is_control else chart.threads.setdefault(curve.name, [])
            threads.append(list(zip(curve.steps, curve.values, strict=True)))
            chart.levels += [own.band for own in curve.firsts if own.band not in chart.levels]
            chart.firsts += [own.step for own in curve.firsts if own.step]
    return [chart for chart in charts if chart.threads]


def comparison_charts(claim: ClaimResult) -> list[Chart]:
    """Against the setting: each first step that the claim asked for, and each list it returned."""
    if not (over := claim.rule.over):
        return []
    return [*_charts(claim, over, _first_steps), *_charts(claim, over, _lists)]


ByTitle = dict[str, dict[int, float | None]]
"""For each chart's title, one run's number at each place among the setting's values."""


def _first_steps(claim: ClaimResult, run: RunResult) -> ByTitle:
    found: ByTitle = {}
    for curve in run.curves:
        for first in curve.firsts:
            title = f"first step with {curve.name} {first.band}"
            found.setdefault(title, {})[curve.member] = first.step
    return found


def _lists(claim: ClaimResult, run: RunResult) -> ByTitle:
    return {meaning(claim, name): dict(enumerate(numbers)) for name, numbers in run.series.items()}


def _charts(
    claim: ClaimResult, over: Compared, read: Callable[[ClaimResult, RunResult], ByTitle]
) -> Iterator[Chart]:
    places = _as_numbers(over.values)
    xs = places or list(map(float, range(len(over.values))))
    seeds, control = ([read(claim, run) for run in runs] for runs in (claim.seeds, claim.control))

    def threads(runs: list[ByTitle], title: str) -> list[Thread]:
        drawn = (own[title] for own in runs if title in own)
        return [sorted((xs[place], y) for place, y in own.items()) for own in drawn]

    for title in dict.fromkeys(title for own in seeds for title in own):
        ours = threads(seeds, title)
        gaps = Counter(x for thread in ours for x, y in thread if y is None)
        yield Chart(
            title,
            over.setting,
            {"": ours[:MOST_SEEDS_DRAWN]},
            threads(control, title)[:MOST_SEEDS_DRAWN],
            x_labels=() if places else over.values,
            never=dict(gaps) if read is _first_steps else {},
        )


def _as_numbers(values: Sequence[str]) -> list[float] | None:
    with suppress(ValueError):
        numbers = list(map(float, values))
        if all(map(math.isfinite, numbers)) and len(set(numbers)) == len(numbers):
            return numbers
    return None


def unbroken(thread: Thread) -> list[list[tuple[float, float]]]:
    """The stretches of a line between its gaps."""
    stretches: list[list[tuple[float, float]]] = [[]]
    for x, y in thread:
        if y is None:
            stretches.append([])
        else:
            stretches[-1].append((x, y))
    return list(filter(None, stretches))
