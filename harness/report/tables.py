"""Tables as terminal text, Markdown or CSV. In each, a cell's text stays text."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

from circuitclaims.judge.band import named
from circuitclaims.judge.results import ClaimResult, Results
from circuitclaims.judge.sweep import Sweep
from circuitclaims.report import wording

Cell = str | int | float | None


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def terminal(self) -> list[str]:
        rows = [self.header, *([_one_line(cell) for cell in row] for row in self.rows)]
        shown = [i for i in range(len(self.header)) if any(row[i] for row in rows[1:])]
        widths = {i: max(len(row[i]) for row in rows) for i in shown}
        return ["  ".join(row[i].ljust(widths[i]) for i in shown).rstrip() for row in rows]

    def markdown(self) -> str:
        header, *rows = ([markdown_text(cell) for cell in row] for row in (self.header, *self.rows))
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))

    def csv(self) -> str:
        buffer = io.StringIO()
        csv.writer(buffer).writerows(map(_no_formula, row) for row in (self.header, *self.rows))
        return buffer.getvalue()


def markdown_text(cell: Cell) -> str:
    # An underscore inside a word is no emphasis.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(cell))


def verdict_table(results: Results, *, brief: bool = False) -> Table:
    """`brief` keeps to the width of a terminal."""
    header = ["claim", "verdict", "holds in", "95% interval", "baseline", "number", "remarks"]
    rows = []
    for claim in results.claims:
        compared = wording.comparisons(claim)
        number = "; ".join(
            named(c.name, f"{c.ours} against {c.published}: {c.side}") for c in compared
        )
        row = [
            claim.id,
            claim.verdict,
            wording.counted(claim) if claim.judged else "",
            wording.interval(claim),
            wording.counted(claim.baseline) if claim.baseline else "",
            ", ".join(dict.fromkeys(c.side for c in compared)) if brief else number,
            "; ".join(_remarks(claim) + ([claim.error] if claim.error and not brief else [])),
        ]
        rows.append(
            row if brief else [*row, wording.means(claim), str(claim.rule), claim.statement]
        )
    return Table(header if brief else [*header, "mean", "expectation", "statement"], rows)


def sweep_table(sweep: Sweep) -> Table:
    """A row for each cell, claim and named number."""
    rows: list[list[Cell]] = []
    for cell in sweep.cells:
        start = list(cell.settings.values())
        if not cell.claims:
            rows.append([*start, "", "error" if cell.error else "not-run", *[None] * 5, cell.error])
        for claim in cell.claims:
            sample = claim.sample()
            counts: list[Cell] = [claim.id, claim.verdict, claim.held, claim.usable, sample.seeds]
            for name in sample.values or [""]:
                rows.append([*start, *counts, name, sample.mean(name), claim.error])
    columns = ["claim", "verdict", "held", "usable", "seeds", "number", "mean", "error"]
    return Table([*sweep.cells[0].settings, *columns], rows)


def _remarks(claim: ClaimResult) -> list[str]:
    remarks = [
        wording.CHANGES[claim.change.kind] if claim.change else "",
        "stale baseline" if claim.stale_baseline else "",
        "weak evidence" if claim.weak_evidence else "",
    ]
    return [remark for remark in remarks if remark]


def _one_line(cell: Cell) -> str:
    return "" if cell is None else re.sub(r"[\s\x00-\x1f\x7f]+", " ", str(cell)).strip()


def _no_formula(cell: Cell) -> Cell:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    return cell
