"""Tables as terminal text, Markdown or CSV. In each, a cell's text stays text."""

import csv
import io
import re
import textwrap
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, Literal

import rich.table
from rich.console import Console
from rich.text import Text

from circuitclaims.judge.band import exact
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.observations import NEVER, RunResult
from circuitclaims.judge.records.results import Results
from circuitclaims.judge.records.sweep import Sweep
from circuitclaims.report.sweep_view import survival_sentence, survivals_for
from circuitclaims.report.words import phrases
from circuitclaims.report.words.phrases import comparisons, counted, interval, means, whole_rule
from circuitclaims.report.words.plain import single_line

TableValue = str | int | float | None

NUMBER = re.compile(r"-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
UNLIMITED_WIDTH = 10_000
YES_OR_NO = {True: "yes", False: "no", None: ""}
SWEEP_COLUMNS = (
    *("claim", "verdict", "held", "usable", "seeds", "number", "mean", "error", "not_finite"),
    *("sd", "mean_low", "mean_high", "settled"),
)
SEED_COLUMNS = ("claim", "model", "verdict", "seed", "usable", "held", "number", "value")
LABEL_COLUMNS = ("label", "label_seeds")
FIT = ("matched", "published")
COLOURS = {
    "replicated": "green",
    "seed-dependent": "yellow",
    "not-replicated": "red",
    "error": "bold red",
    "regressed": "bold red",
}


class Detail(str):
    """A cell that belongs to the row above, and is indented in a terminal."""


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[TableValue]]
    notes: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """Lines that a terminal shows under the row with this index."""
    headings: Mapping[int, str] = field(default_factory=dict)
    """The line that a terminal shows above the row with this index."""

    def terminal(self, width: int = UNLIMITED_WIDTH, *, colour: bool = False) -> list[str]:
        """The table's lines, without empty columns. The widest cells wrap to fit `width`."""
        # An empty line after each row shows where it ends, however it wraps.
        drawn = rich.table.Table(box=None, pad_edge=False, highlight=False, padding=(0, 1, 1, 1))
        rows = [[_styled(cell) for cell in row] for row in self.rows]
        shown = [i for i in range(len(self.header)) if any(row[i] for row in rows)]
        # The first column holds ids, which people copy, so it gives way last.
        are_short = all(row[0].cell_len <= width // 2 for row in rows)
        for i in shown:
            drawn.add_column(Text(self.header[i]), overflow="fold", no_wrap=i == 0 and are_short)
        for row in rows:
            drawn.add_row(*(row[i] for i in shown))
        buffer = io.StringIO()
        colours: Literal["standard"] | None = "standard" if colour else None
        console = Console(file=buffer, color_system=colours, force_jupyter=False)
        indent = "  " if self.headings else ""
        console.size = (width - len(indent), len(rows))
        console.print(drawn)
        lines, row_index = [], -1
        for line in [*buffer.getvalue().splitlines(), ""]:
            if Text.from_ansi(line).plain.strip():
                lines.append(indent + line.rstrip())
                continue
            for note in map(single_line, self.notes.get(row_index, ())):
                lines += textwrap.wrap(note, width, initial_indent="    ", subsequent_indent="    ")
            row_index += 1
            if row_index in self.headings:
                lines += textwrap.wrap(single_line(self.headings[row_index]), width)
        return lines

    def markdown(self) -> str:
        header, *rows = ([markdown_text(cell) for cell in row] for row in (self.header, *self.rows))
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))

    def csv(self) -> str:
        buffer = io.StringIO()
        are_labels = [name == "label" for name in self.header]
        rows = (map(_as_cell, row, are_labels) for row in (self.header, *self.rows))
        csv.writer(buffer).writerows(rows)
        return buffer.getvalue()


def markdown_text(cell: TableValue) -> str:
    # An underscore inside a word is no emphasis.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", single_line(cell))


VERDICT_COLUMNS: dict[str, Callable[[ClaimResult], str]] = {
    "claim": lambda claim: claim.id,
    "verdict": lambda claim: claim.verdict,
    "holds in": lambda claim: counted(claim) if claim.judged else "",
    "95% interval": interval,
    "baseline": lambda claim: counted(claim.baseline) if claim.baseline else "",
    "number": lambda claim: "; ".join(map(str, comparisons(claim))),
    "remarks": lambda claim: "; ".join(filter(None, [*phrases.remarks(claim), claim.error])),
    "mean": lambda claim: "; ".join(means(claim)),
    "expectation": lambda claim: whole_rule(claim.rule),
    "statement": lambda claim: claim.statement,
    "settled": lambda claim: YES_OR_NO[claim.settled],
}


def verdict_table(results: Results, sweep: Sweep | None = None) -> Table:
    """A row for each check, for Markdown and CSV."""
    survivals = survivals_for(results, sweep) if sweep else {}
    depends = {i: survival_sentence(s) for i, s in survivals.items() if s.is_varied}
    columns = dict(VERDICT_COLUMNS)
    if sweep:
        columns["sweep"] = lambda claim: depends.get(claim.id, "")
    rows = [[cell(claim) for cell in columns.values()] for claim in results.claims]
    return Table(list(columns), rows)


def seed_table(cells: Sequence[tuple[Mapping[str, str], Sequence[ClaimResult]]]) -> Table:
    """A row for each seed and named value, after the settings of its cell, if it has any."""
    rows = [
        {_unshadowed(axis, row, "setting"): value for axis, value in settings.items()} | row
        for settings, claims in cells
        for claim in claims
        for row in seed_rows(claim)
    ]
    header = list(dict.fromkeys([*SEED_COLUMNS, *(name for row in rows for name in row)]))
    return Table(header, [[row.get(name) for name in header] for row in rows])


def seed_rows(claim: ClaimResult) -> list[dict[str, Any]]:
    start = (
        claim.id,
        claim.rule.over.source if claim.rule.over else "+".join(claim.models),
        claim.verdict,
    )
    names = claim.sample().names or list(claim.rule.expect)
    rows: list[tuple[Any, ...]] = []
    for seed in claim.seeds:
        own = (int(seed.label) if seed.label.isdecimal() else seed.label, seed.usable, seed.held)
        labels = dict.fromkeys(names, NEVER) if seed.never else seed.counted(claim.rule)
        rows += [(*start, *own, name, seed.values.get(name), labels.get(name)) for name in names]
        rows += [(*start, *own, *each) for each in _by_setting(claim, seed)]
    has_labels = claim.counts or any(seed.never for seed in claim.seeds)
    columns = (*SEED_COLUMNS, "label") if has_labels else SEED_COLUMNS
    parameters = {
        _unshadowed(name, columns, "parameter"): value for name, value in claim.parameters.items()
    }
    return [dict(zip_longest(columns, row[: len(columns)])) | parameters for row in rows or [start]]


def _by_setting(claim: ClaimResult, seed: RunResult) -> Iterator[tuple[str, float | None]]:
    """Each number in the lists that a comparison returned, named as in `loss with lr=0.1`."""
    if over := claim.rule.over:
        for name, numbers in seed.series.items():
            for value, number in zip(over.values, numbers, strict=True):
                yield f"{name} with {over.setting}={value}", number


def _unshadowed(name: str, taken: Container[str], kind: str) -> str:
    return f"{name}_{kind}" if name in taken else name


def sweep_table(sweep: Sweep) -> Table:
    """A row for each cell, claim and named number, and one for each label."""
    axes = list(sweep.axes)
    last = LABEL_COLUMNS if any(c.counts for cell in sweep.cells for c in cell.claims) else ()
    rows = [
        [
            *map(cell.settings.get, axes),
            *map(row.get, SWEEP_COLUMNS),
            *map(fit.get, FIT),
            *map(row.get, last),
        ]
        for cell in sweep.cells
        for fit in [dict(cell.fit or {})]
        for row in [row for claim in sweep.claims_of(cell) for row in _sweep_rows(claim)]
        or [{"claim": "", "verdict": "error" if cell.error else "not-run", "error": cell.error}]
    ]
    return Table([*axes, *SWEEP_COLUMNS, *(f"fit_{name}" for name in FIT), *last], rows)


def _sweep_rows(claim: ClaimResult) -> Iterator[dict[str, TableValue]]:
    sample = claim.sample()
    start = (claim.id, claim.verdict, claim.held, claim.usable, sample.seeds)
    row: dict[str, TableValue] = dict(zip(SWEEP_COLUMNS, start, strict=False))
    row |= {"error": claim.error, "settled": YES_OR_NO[claim.settled]}
    for name in sample.labels:
        for label, count in sample.counts(name).items():
            yield row | {"number": name, "label": label, "label_seeds": count}
    for name in sample.values if sample.names else [""]:
        summary = sample.summary(name)
        low, high = summary.interval or (None, None)
        spread = {"sd": summary.sd, "mean_low": low, "mean_high": high}
        yield (
            row
            | {
                "number": name,
                "mean": summary.mean,
                "not_finite": sample.values.get(name, []).count(None),
            }
            | spread
        )


def _styled(cell: TableValue) -> Text:
    text = single_line(cell)
    return Text(f"  {text}") if isinstance(cell, Detail) else Text(text, COLOURS.get(text, ""))


def _as_cell(cell: TableValue, is_label: bool) -> TableValue:
    """A CSV cell. An apostrophe keeps text from being a formula, and head 9.10 from being 9.1."""
    if not isinstance(cell, str):
        return cell
    if NUMBER.fullmatch(cell):
        is_kept = not is_label or cell in (exact(float(cell)), repr(float(cell)))
        return cell if is_kept else f"'{cell}"
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
