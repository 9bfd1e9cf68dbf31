"""Does the number match? A published mean meets our mean, and one run's figure meets our seeds."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import BaseModel

from circuitclaims.judge import stats
from circuitclaims.judge.band import Band, tidy

FEWEST_MATCHING_SHARE = 0.05

Columns = Mapping[str, Sequence[float | None]]
"""For each named number, its value in each usable seed."""


class Match(BaseModel):
    side: Literal["lower", "matches", "higher", "apart"]
    """Where our value lies. `apart` means that seeds meet it, but not with the other values."""
    within: int | None = None
    """How many seeds lie within the margin of a value that was published for one run."""
    together: int | None = None
    """How many seeds lie within the margins of all the claim's values from one run."""
    percentile: float | None = None
    """The share of the seeds that lie below a value from one run."""


def matches(
    published: Mapping[str, Band], columns: Columns, elsewhere: Mapping[str, int] = {}
) -> dict[str, Match]:
    """How each published value stands to ours, where we measured anything finite.

    `elsewhere` gives `together` for the values that another claim states beside more of them.
    """
    meeting = {
        name: [band.holds(math.nan if value is None else value) for value in columns[name]]
        for name, band in published.items()
        if band.runs == 1 and name in columns
    }
    together = sum(map(all, zip(*meeting.values(), strict=True)))
    found = {}
    for name, band in published.items():
        numbers = [value for value in columns.get(name, ()) if value is not None]
        if numbers and name in meeting:
            fewest = min(together, elsewhere.get(name, together))
            found[name] = _among_seeds(band, numbers, meeting[name], fewest)
        elif numbers:
            found[name] = Match(side=band.side_of(stats.mean(numbers)))
    return found


def _among_seeds(band: Band, numbers: list[float], meeting: list[bool], together: int) -> Match:
    ends = [end for end in (band.low, band.high) if end is not None]
    figure = stats.mean(ends) if band.centre is None else band.centre
    below = stats.percentile(figure, list(map(tidy, numbers)))
    match = Match(side="matches", within=sum(meeting), together=together, percentile=below)
    if sum(meeting) / len(meeting) < FEWEST_MATCHING_SHARE:
        match.side = "lower" if stats.mean(numbers) < figure else "higher"
    elif together / len(meeting) < FEWEST_MATCHING_SHARE:
        match.side = "apart"
    return match
