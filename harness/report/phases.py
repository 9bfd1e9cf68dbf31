"""Phase diagrams: what a claim measured, over a grid of two settings."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.sweep import Sweep
from circuitclaims.judge.sensitivity import Survival
from circuitclaims.report.label_plots import colours_of, strips
from circuitclaims.report.words import digits, phrases
from circuitclaims.report.words.phrases import fraction, meaning
from circuitclaims.report.words.plain import label_counts

MOST_SLICES = 6
MOST_COLUMNS_WITH_TEXT = 8
MOST_TICKS = 12

Grid = Mapping[tuple[str, str], ClaimResult]
"""The judged results, by the values of the two settings."""


class Tile(NamedTuple):
    text: str
    detail: str
    level: float | None = None
    """The shade of a share or a mean, from 0 to 1."""
    colour: int | None = None
    """The number of a label's colour."""


class Diagram(NamedTuple):
    title: str
    tiles: Mapping[tuple[str, str], Tile]
    ends: tuple[str, str] | None = None
    colours: Mapping[str, int] | None = None


class Phases(NamedTuple):
    x_name: str
    y_name: str
    xs: list[str]
    ys: list[str]
    slices: dict[str, list[Diagram]]
    """The diagrams, by the values of any further settings."""
    slices_left_out: int

    @property
    def has_text(self) -> bool:
        return len(self.xs) <= MOST_COLUMNS_WITH_TEXT

    @property
    def tick_every(self) -> int:
        return 1 if self.has_text else math.ceil(len(self.xs) / MOST_TICKS * 2)


def phases(sweep: Sweep, survival: Survival, beside: ClaimResult) -> Phases | None:
    """A claim's diagrams, over the first two settings that vary and apply to its models.

    Labels take the colours that they have in the history of `beside`.
    """
    applying = {axis for trial, _ in survival.outcomes for axis in trial.settings}
    axes = {a: values for a, values in sweep.axes.items() if a in applying and len(values) > 1}
    if sweep.plausible or len(axes) < 2:
        return None
    x, y, *rest = axes
    grids: dict[str, dict[tuple[str, str], ClaimResult]] = {}
    for cell in sweep.cells:
        grid = grids.setdefault(" ".join(f"{axis}={cell.settings[axis]}" for axis in rest), {})
        for claim in cell.claims:
            if claim.id == survival.claim.id and claim.usable:
                grid[cell.settings[x], cell.settings[y]] = claim
    shown = dict(list(grids.items())[:MOST_SLICES])
    everywhere = [claim for grid in shown.values() for claim in grid.values()]
    slices = {
        name: list(_diagrams(grid, everywhere, beside)) for name, grid in shown.items() if grid
    }
    return Phases(x, y, _in_order(axes[x]), _in_order(axes[y]), slices, len(grids) - len(shown))


def _in_order(values: list[str]) -> list[str]:
    with suppress(ValueError):
        return sorted(values, key=float)
    return values


def _diagrams(
    grid: Grid, everywhere: Sequence[ClaimResult], beside: ClaimResult
) -> Iterator[Diagram]:
    """One slice's diagrams. Colours go by `everywhere`, so that they mean the same in each."""
    unit, samples = everywhere[0].unit, [claim.sample() for claim in everywhere]
    shares = {
        place: Tile(fraction(c), phrases.counted(c, f" {unit}s"), c.held / c.usable)
        for place, c in grid.items()
    }
    yield Diagram(f"Share of {unit}s that pass", shares, ("0%", "100%"))
    for name in dict.fromkeys(name for sample in samples for name in sample.labels):
        winners = (label for sample in samples for label in _commonest(sample.counts(name))[:1])
        colours = colours_of(winners, strips(beside, name).colours if beside.history else {})
        tiles = {
            place: _label_tile(counts, colours, unit)
            for place, claim in grid.items()
            if (counts := claim.counts.get(name))
        }
        yield Diagram(f"Commonest {meaning(everywhere[0], name)}", tiles, colours=colours)
    for name in dict.fromkeys(name for sample in samples for name in sample.values):
        if means := [mean for sample in samples if (mean := sample.mean(name)) is not None]:
            yield _of_means(grid, name, min(means), max(means))


def _commonest(counts: Mapping[str, int]) -> list[str]:
    return [label for label, count in counts.items() if count == max(counts.values())]


def _label_tile(counts: Mapping[str, int], colours: Mapping[str, int], unit: str) -> Tile:
    first, *tied = _commonest(counts)
    detail = label_counts(counts, unit)
    if tied:
        return Tile("tie", detail, colour=0)
    return Tile(f"{counts[first]}/{sum(counts.values())}", detail, colour=colours.get(first, 0))


def _of_means(grid: Grid, name: str, low: float, high: float) -> Diagram:
    tiles = {
        # Halved, since the distance between two floats need not be one.
        place: Tile(digits.short(mean), digits.mean(sample, name), (mean / 2 - low / 2) / span)
        for span in [high / 2 - low / 2 or 1]
        for place, claim in grid.items()
        if (mean := (sample := claim.sample()).mean(name)) is not None
    }
    return Diagram(
        f"Mean {meaning(next(iter(grid.values())), name)}", tiles, digits.apart(low, high)
    )
