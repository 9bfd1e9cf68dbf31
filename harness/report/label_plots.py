"""Labels as pictures: bars of their counts, and each seed's labels along its training."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from circuitclaims.judge.band import label_text
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.observations import RunResult
from circuitclaims.judge.records.sample import commonest_first
from circuitclaims.report import plots

MOST_BARS = 8
COLOURS = 7
"""How many colours the style sheet has, besides a grey for all rarer labels."""


class Bar(NamedTuple):
    label: str
    seeds: int
    is_expected: bool
    example: str | None
    """The first seed that gave this label."""


class Bars(NamedTuple):
    shown: list[Bar]
    others: int
    """How many rarer labels have no bar."""


class Stretch(NamedTuple):
    """Snapshots in a row at which one seed had one label."""

    left: float
    width: float
    row: int
    colour: int


class Strips(NamedTuple):
    stretches: list[Stretch]
    rows: int
    colours: dict[str, int]
    axis: plots.Axis


def label_bars(claim: ClaimResult, name: str, most: int = MOST_BARS) -> Bars:
    """A bar for each of the commonest labels, and for an expected one even if no seed gave it."""
    band = claim.rule.expect.get(name)
    expected = list(map(label_text, band.one_of)) if band else []
    firsts: dict[str, str] = {}
    for seed in claim.seeds:
        if (label := seed.counted(claim.rule).get(name)) is not None:
            firsts.setdefault(label, seed.label)
            if band and band.includes and band.holds(tuple(seed.members.get(name, ()))):
                expected.append(label)
    wanted = expected if band and band.one_of else []
    return _bars(claim.counts[name], wanted, expected, firsts, most)


def member_bars(claim: ClaimResult, name: str, most: int = MOST_BARS) -> Bars:
    band = claim.rule.expect.get(name)
    wanted = band.includes if band else ()
    firsts = {m: seed.label for seed in claim.seeds[::-1] for m in seed.members.get(name, ())}
    return _bars(claim.members[name], wanted, wanted, firsts, most)


def headline_bars(claim: ClaimResult, name: str) -> tuple[Bars, str]:
    """The few bars that show best whether a label passes, and the noun for what each counts."""
    if (band := claim.rule.expect.get(name)) and band.includes:
        return member_bars(claim, name, 5), "member"
    return label_bars(claim, name, 4), "result"


def _bars(
    counts: Mapping[str, int],
    wanted: Sequence[str],
    expected: Sequence[str],
    firsts: Mapping[str, str],
    most: int,
) -> Bars:
    labels = dict.fromkeys([*list(counts)[:most], *wanted[:most]])
    shown = [Bar(k, counts.get(k, 0), k in expected, firsts.get(k)) for k in labels]
    return Bars(sorted(shown, key=lambda bar: -bar.seeds), len(counts.keys() - labels.keys()))


def colours_of(labels: Iterable[str], earlier: Mapping[str, int]) -> dict[str, int]:
    """A colour's number for each of the commonest labels. Each keeps that of an `earlier` plot."""
    commonest = list(commonest_first(labels))[:COLOURS]
    kept = {label: earlier[label] for label in commonest if label in earlier}
    free = (colour for colour in range(1, COLOURS + 1) if colour not in kept.values())
    return {label: kept.get(label) or next(free) for label in commonest}


def strips(claim: ClaimResult, name: str) -> Strips:
    """A row for each seed, with those that change first at the top."""
    axis = plots.axis_of([snapshot.step for snapshot in claim.history], from_zero=True)
    places = [axis.place(snapshot.step) for snapshot in claim.history]
    middles = ((a + b) / 2 for a, b in pairwise(places))
    edges = [plots.LEFT, *middles, plots.RIGHT + 8]

    def label_of(seed: RunResult | None) -> str | None:
        return seed.labels.get(name) if seed else None

    rows = [list(map(label_of, own)) for own in plots.seed_histories(claim)]
    rows.sort(key=lambda row: [label == row[0] for label in row])
    # The labels in which training ends come first, so that they are never grey.
    seen = [row[-1] for row in rows] * len(places) + [label for row in rows for label in row]
    colours, stretches = colours_of((label for label in seen if label is not None), {}), []
    for index, row in enumerate(rows):
        for label, run in groupby(range(len(row)), key=row.__getitem__):
            first, *_, last = [*run] * 2
            if label is not None:
                left, width = round(edges[first], 1), round(edges[last + 1] - edges[first], 1)
                stretches.append(Stretch(left, width, index, colours.get(label, 0)))
    return Strips(stretches, len(rows), colours, axis)
