"""`report` and `diff`, which read results and import no torch."""

import argparse
import sys

from circuitclaims.common.errors import InputError
from circuitclaims.common.files import require_writable, write_atomically
from circuitclaims.common.privacy import shareable
from circuitclaims.judge.records.kinds import kind_of
from circuitclaims.judge.records.results import Results
from circuitclaims.judge.records.sweep import Sweep
from circuitclaims.report.diff import diff
from circuitclaims.report.latex import latex
from circuitclaims.report.page import report_page, sweep_page
from circuitclaims.report.tables import Table, markdown_text, seed_table, sweep_table, verdict_table
from circuitclaims.report.words.notices import alarms, caveats, tally

FORMATS = {
    ".html": "html",
    ".htm": "html",
    ".md": "markdown",
    ".markdown": "markdown",
    ".csv": "csv",
    ".tex": "latex",
}


def report(arguments: argparse.Namespace) -> int:
    path, out = arguments.results, arguments.out
    wanted = arguments.format or (FORMATS.get(out.suffix.lower()) if out else "html")
    inputs = [file.resolve() for file in (path, arguments.sweep) if file]
    if out and (out.is_dir() or out.resolve() in inputs):
        raise InputError(f"--out must name a file other than the results, got {out}")
    if wanted is None:
        raise InputError(f"{out.name} does not end in {', '.join(FORMATS)}; give --format")
    # Masked again, since an earlier release masked less.
    if kind_of(path) != "sweep":
        sweep = shareable(Sweep.read(arguments.sweep)) if arguments.sweep else None
        text, page_name = _of_results(shareable(Results.read(path)), sweep, wanted), "report.html"
    elif arguments.sweep:
        raise InputError(f"{path} holds a sweep; name results.json first, and this after --with")
    else:
        text, page_name = _of_sweep(shareable(Sweep.read(path)), wanted), "sweep.html"
    if wanted == "html":
        out = out or path.with_name(page_name)
    if out is None:
        _print(text)
        return 0
    require_writable(out.parent, "the report")
    write_atomically(out.resolve(), text)
    print(f"Wrote {out}")
    return 0


def _of_results(results: Results, sweep: Sweep | None, wanted: str) -> str:
    if wanted == "html":
        return report_page(results, sweep)
    if sweep and wanted in ("seeds", "latex"):
        raise InputError(f"the format {wanted} has no place for a sweep; drop --with")
    warnings = [*alarms(results), *caveats(results)]
    if wanted == "latex":
        _warn(warnings)
        return latex(results, warnings)
    table = (
        seed_table([({}, results.claims)]) if wanted == "seeds" else verdict_table(results, sweep)
    )
    return _of_table(table, wanted, warnings, tally(results))


def _of_sweep(sweep: Sweep, wanted: str) -> str:
    if wanted == "html":
        return sweep_page(sweep)
    if wanted == "latex":
        raise InputError("the format latex takes the results.json of a run, and not a sweep")
    cells = [(cell.settings, sweep.claims_of(cell)) for cell in sweep.cells]
    table = seed_table(cells) if wanted == "seeds" else sweep_table(sweep)
    return _of_table(table, wanted, [] if sweep.complete else ["This sweep did not finish."])


def _of_table(table: Table, wanted: str, warnings: list[str], *summary: str) -> str:
    if wanted == "markdown":
        remarks = (f"{markdown_text(line)}\n\n" for line in [*warnings, *summary])
        return "".join(remarks) + table.markdown()
    _warn(warnings)
    return table.csv()


def _warn(warnings: list[str]) -> None:
    sys.stderr.writelines(f"{line}\n" for line in warnings)


def compare(arguments: argparse.Namespace) -> int:
    for path in (arguments.first, arguments.second):
        if (kind := kind_of(path)) != "results":
            raise InputError(f"{path} holds a {kind}; diff compares the results.json of two runs")
    table, remarks = diff(
        *shareable([Results.read(arguments.first), Results.read(arguments.second)])
    )
    if arguments.format == "markdown":
        shown, remarks = table.markdown(), [f"- {markdown_text(remark)}" for remark in remarks]
    else:
        shown = "\n".join(table.terminal()) + "\n"
    _print("\n".join([*([shown] if table.rows else []), *remarks]) + "\n")
    return 0


def _print(text: str) -> None:
    """Print as UTF-8 with the text's own line ends, which a redirect on Windows would change."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
