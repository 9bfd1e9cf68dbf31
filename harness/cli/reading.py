"""`report` and `diff`, which read results and import no torch."""

import argparse
import sys
from pathlib import Path
from typing import Any

from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.files import require_writable, write_atomically

FORMATS = {".html": "html", ".md": "markdown", ".csv": "csv"}


def add_commands(commands: Any) -> None:
    report = commands.add_parser("report", help="draw results.json or sweep.json again")
    report.add_argument("results", type=Path)
    report.add_argument(
        "--format", choices=FORMATS.values(), help="default: by the ending of --out, or else html"
    )
    report.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="default: the page beside the results, or standard output for a table",
    )
    report.set_defaults(handler=_report)

    diff = commands.add_parser("diff", help="compare the results of two runs")
    diff.add_argument("first", type=Path, metavar="A.json")
    diff.add_argument("second", type=Path, metavar="B.json")
    diff.add_argument("--format", choices=("terminal", "markdown"), default="terminal")
    diff.set_defaults(handler=_diff)


def _report(arguments: argparse.Namespace) -> int:
    from circuitclaims.judge.results import Results
    from circuitclaims.report.explain import caveats, tally
    from circuitclaims.report.page import page_body, whole_page
    from circuitclaims.report.tables import markdown_text, verdict_table
    from circuitclaims.sweep.output import Sweep, holds_sweep

    path, out = arguments.results, arguments.out
    wanted = arguments.format or FORMATS.get(out.suffix.lower() if out else "", "html")
    if holds_sweep(path):
        sweep = Sweep.read(path)
        page, page_name, table = sweep.page(), "sweep.html", sweep.table()
        warnings, summary = [] if sweep.complete else ["This sweep did not finish."], []
    else:
        results = Results.read(path)
        page, page_name = whole_page(page_body(results)), "report.html"
        table, warnings, summary = verdict_table(results), caveats(results), [tally(results)]
    if wanted == "html":
        text, out = page, out or path.with_name(page_name)
    elif wanted == "markdown":
        remarks = "".join(f"{markdown_text(line)}\n\n" for line in [*warnings, *summary])
        text = remarks + table.markdown()
    else:
        text = table.csv()
        sys.stderr.writelines(f"{line}\n" for line in warnings)
    if out is None:
        _print(text)
        return 0
    if out.is_dir() or out.resolve() == path.resolve():
        raise InputError(f"--out must name a file other than the results, got {out}")
    require_writable(out.parent, "the report")
    write_atomically(out, text)
    print(f"Wrote {out}")
    return 0


def _diff(arguments: argparse.Namespace) -> int:
    from circuitclaims.judge.results import Results
    from circuitclaims.report.diff import diff
    from circuitclaims.report.tables import markdown_text
    from circuitclaims.sweep.output import holds_sweep

    for path in filter(holds_sweep, (arguments.first, arguments.second)):
        raise InputError(f"{path} holds a sweep; diff compares the results.json of two runs")
    table, remarks = diff(Results.read(arguments.first), Results.read(arguments.second))
    if arguments.format == "markdown":
        shown, remarks = table.markdown(), [f"- {markdown_text(remark)}" for remark in remarks]
    else:
        shown = "\n".join(table.terminal()) + "\n"
    _print("\n".join([*([shown] if table.rows else []), *remarks]) + "\n")
    return 0


def _print(text: str) -> None:
    """As UTF-8 with its own line ends, which a redirect on Windows would not give."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
