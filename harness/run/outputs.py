"""The files that a run writes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from circuitclaims.common.files import printable, sole_writer, write_together
from circuitclaims.common.grouping import grouped
from circuitclaims.common.privacy import shareable
from circuitclaims.judge import baseline
from circuitclaims.judge.records.results import Results
from circuitclaims.judge.records.sweep import Sweep
from circuitclaims.report.page import report_page, sweep_page
from circuitclaims.report.tables import sweep_table


def write_report(results: Results, folder: Path, secrets: Sequence[str] = ()) -> Path:
    shared = shareable(results, secrets)
    _write(folder, {"results.json": shared.to_json(), "report.html": report_page(shared)})
    return folder / "report.html"


def write_sweep(sweep: Sweep, folder: Path, secrets: Sequence[str]) -> None:
    sweep = Sweep.model_validate(printable(shareable(sweep, secrets).model_dump()))
    data, table = sweep.model_dump_json() + "\n", sweep_table(sweep).csv()
    _write(folder, {"sweep.json": data, "sweep.csv": table, "sweep.html": sweep_page(sweep)})


def _write(folder: Path, files: Mapping[str, str]) -> None:
    with sole_writer(folder / next(iter(files))):
        write_together({(folder / name).resolve(): text for name, text in files.items()})


def write_baselines(results: Results, paths: Mapping[str, Path]) -> dict[Path, list[str]]:
    """Record each claim in the file that `paths` gives for its id. Returns the ids in each file."""
    judged = (claim for claim in results.claims if claim.judged)
    by_file = grouped(judged, lambda claim: paths[claim.id])
    for path, claims in by_file.items():
        baseline.record(path, claims, results.models)
    return {path: [claim.id for claim in claims] for path, claims in by_file.items()}


def retire_entries(entries: Mapping[str, Path]) -> dict[Path, list[str]]:
    """Remove each claim id from the baseline that it maps to.

    Returns the ids that left each file.
    """
    by_file = grouped(entries, lambda claim_id: entries[claim_id])
    for path, claim_ids in by_file.items():
        baseline.retire(path, claim_ids)
    return by_file
