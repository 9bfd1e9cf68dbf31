"""Every check as a row of text, under its claim's statement."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace

from rich.cells import cell_len

from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.report.tables import Detail, Table
from circuitclaims.report.words import phrases
from circuitclaims.report.words.phrases import footnotes, fraction, fuller_remarks, spreads
from circuitclaims.report.words.plain import single_line

HEADER = ("Check", "Verdict", "Holds", "Published", "Measured", "95% interval", "Baseline")
USUAL_COLUMNS = 5


def listing(
    claims: Sequence[ClaimResult], width: int, *, verbosity: int = 0, colour: bool = False
) -> list[str]:
    """The lines of the table. `verbosity` 1 adds seed noise, and 2 the spreads and intervals."""
    rows, notes, headings = list[list[str]](), {}, {}
    for earlier, claim in zip([None, *claims], claims, strict=False):
        if not earlier or earlier.name != claim.name:
            headings[len(rows)] = claim.statement
        rows += _rows(claim)
        spread = spreads(claim) if verbosity > 1 else []
        notes[len(rows) - 1] = [*spread, fuller_remarks(claim, verbosity)]

    def first(columns: int) -> Table:
        return Table(HEADER[:columns], [row[:columns] for row in rows])

    # The last columns go, before any id is folded.
    kept = len(HEADER) if verbosity > 1 else USUAL_COLUMNS
    while kept > USUAL_COLUMNS and max(map(cell_len, first(kept).terminal()), default=0) > width:
        kept -= 1
    lines = replace(first(kept), notes=notes, headings=headings).terminal(width, colour=colour)
    keys = dict.fromkeys(text for claim in claims for text in footnotes(claim))
    return lines + [line for key in keys for line in textwrap.wrap(single_line(key), width)]


def _rows(claim: ClaimResult) -> list[list[str]]:
    values = {
        line.name: [line.published, line.ours_and_side] for line in phrases.shown_values(claim)
    }
    holds = fraction(claim) if claim.judged else ""
    then = fraction(claim.baseline) if claim.baseline else ""
    lone = values.popitem()[1] if len(values) == 1 else ["", ""]
    rows = [[claim.id, claim.verdict, holds, *lone, phrases.interval(claim), then]]
    return rows + [[Detail(name), "", "", *cells, "", ""] for name, cells in values.items()]
