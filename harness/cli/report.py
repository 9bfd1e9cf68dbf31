"""`report` and `diff`, which read results and import no torch."""

import argparse
import sys

from circuitclaims.judge.results import Results
from circuitclaims.judge.sweep import Sweep, holds_sweep
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.files import require_writable, write_atomically
from circuitclaims.report.diff import diff
from circuitclaims.report.page import report_page, sweep_page
from circuitclaims.report.tables import markdown_text, sweep_table, verdict_table
from circuitclaims.report.terminal import alarms, caveats, tally

FORMATS = {
    ".html": "html",
    ".htm": "html",
    ".md": "markdown",
    ".markdown": "markdown",
    ".csv": "csv",
}


def report(arguments: argparse.Namespace) -> int:
    path, out = arguments.results, arguments.out
    wanted = arguments.format or (FORMATS.get(out.suffix.lower()) if out else "html")
    inputs = [file.resolve() for file in (path, arguments.sweep) if file]
    if out and (out.is_dir() or out.resolve() in inputs):
        raise InputError(f"--out must name a file other than the results, got {out}")
    if wanted is None:
        raise InputError(f"{out.name} does not end in {', '.join(FORMATS)}; give --format")
    if holds_sweep(path):
        if arguments.sweep:
            raise InputError(
                f"{path} holds a sweep; name results.json first, and the sweep after --with"
            )
        sweep = Sweep.read(path)
        page, page_name, table = sweep_page(sweep), "sweep.html", sweep_table(sweep)
        warnings, summary = [] if sweep.complete else ["This sweep did not finish."], []
    else:
        results = Results.read(path)
        beside = Sweep.read(arguments.sweep) if arguments.sweep else None
        page, page_name = report_page(results, beside), "report.html"
        table, summary = verdict_table(results, beside), [tally(results)]
        warnings = [*alarms(results), *caveats(results)]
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
    require_writable(out.parent, "the report")
    write_atomically(out, text)
    print(f"Wrote {out}")
    return 0


def compare(arguments: argparse.Namespace) -> int:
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
