"""Every check as a row of text, under its claim's statement."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.cells import cell_len

from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.report import wording
from circuitclaims.report.tables import Detail, Table, single_line

HEADER = ("Check", "Verdict", "Holds", "Published", "Measured", "95% interval", "Baseline")
USUAL_COLUMNS = 5
SIDES = {"matches": "matches", "lower": "lower", "higher": "higher", "apart": "matches alone"}
ALONE = "Matches alone: some seeds match this published value, but few match the others with it."


def listing(
    claims: Sequence[ClaimResult], width: int, *, verbosity: int = 0, colour: bool = False
) -> list[str]:
    """A `verbosity` of 1 adds seed noise, and of 2 the spreads and intervals."""
    rows, notes, headings = list[list[str]](), {}, {}
    for earlier, claim in zip([None, *claims], claims, strict=False):
        if not earlier or earlier.name != claim.name:
            headings[len(rows)] = claim.statement
        rows += _rows(claim)
        spreads = _spreads(claim) if verbosity > 1 else []
        notes[len(rows) - 1] = [*spreads, *_remarks(claim, verbosity)]

    def first(columns: int) -> Table:
        return Table(HEADER[:columns], [row[:columns] for row in rows])

    # The last columns go, before any id is folded.
    kept = len(HEADER) if verbosity > 1 else USUAL_COLUMNS
    while kept > USUAL_COLUMNS and max(map(cell_len, first(kept).terminal()), default=0) > width:
        kept -= 1
    lines = replace(first(kept), notes=notes, headings=headings).terminal(width, colour=colour)
    keys = dict.fromkeys(text for claim in claims for text in _keys(claim))
    return lines + [line for key in keys for line in textwrap.wrap(single_line(key), width)]


def _keys(claim: ClaimResult) -> Iterator[str]:
    """What a reader needs in order to read the claim's row."""
    if claim.usable < len(claim.seeds):
        share = f"{claim.usable} of {wording.plural(len(claim.seeds), claim.unit)}"
        yield f"{' + '.join(claim.models)}: only the {share} that meet {claim.rule.given} count."
    if any(match.side == "apart" for match in claim.matches.values()):
        yield ALONE


def _rows(claim: ClaimResult) -> list[list[str]]:
    values = {line.name: [line.published, _ours(line)] for line in wording.shown_values(claim)}
    holds = f"{claim.held}/{claim.usable}" if claim.judged else ""
    then = f"{claim.baseline.held}/{claim.baseline.usable}" if claim.baseline else ""
    lone = values.popitem()[1] if len(values) == 1 else ["", ""]
    rows = [[claim.id, claim.verdict, holds, *lone, wording.interval(claim), then]]
    return rows + [[Detail(name), "", "", *cells, "", ""] for name, cells in values.items()]


def _ours(line: wording.Comparison) -> str:
    """A mean need not be near a value that was published for one run."""
    if line.met_by and line.side == "matches":
        return f"{line.ours}; {line.met_by} match"
    return f"{line.ours} {SIDES[line.side]}" if line.side else line.ours


def _spreads(claim: ClaimResult) -> list[str]:
    shown = [line.name for line in wording.shown_values(claim)]
    spreads = {name: summary for name, summary in claim.summaries.items() if name in shown}
    parts = {name: [wording.precision(own), _one_run(claim, name)] for name, own in spreads.items()}
    texts = {name: "; ".join(filter(None, own)) for name, own in parts.items() if any(own)}
    return [f"{name}: {text}" if shown[1:] else text for name, text in texts.items()]


def _one_run(claim: ClaimResult, name: str) -> str:
    """Where a value that was published for one run stands among our seeds."""
    if (match := claim.matches.get(name)) is None or match.percentile is None:
        return ""
    near = f"{match.within} of {claim.usable} {claim.unit}s are within its margin"
    joint = f" ({match.together} for all its values)" * (match.together != match.within)
    return f"the published run is at percentile {100 * match.percentile:.0f}, and {near}{joint}"


def _remarks(claim: ClaimResult, verbosity: int) -> list[str]:
    remarks = [wording.formation(claim), *wording.oddities(claim)]
    if claim.weak_evidence:
        control = "the control passes" if claim.own_control else "untrained models pass"
        count = f"{claim.control_held} of {claim.control_measured}"
        remarks.append(f"weak evidence: {control} too ({count})")
    if claim.afterwards:
        remarks.append("post hoc")
    if verbosity > 1 or claim.is_overruled:
        remarks.append(wording.doubt(claim))
    if claim.change and (verbosity > 0 or claim.change.kind != "noise"):
        remarks.append(wording.CHANGES[claim.change.kind])
    return ["; ".join(filter(None, remarks))]
