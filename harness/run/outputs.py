"""The files that a run writes."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from circuitclaims.judge import baseline
from circuitclaims.judge.results import ClaimResult, Results
from circuitclaims.judge.sweep import Sweep
from circuitclaims.model_zoo.files import write_atomically
from circuitclaims.report.page import report_page, sweep_page
from circuitclaims.report.tables import sweep_table
from circuitclaims.run.privacy import shareable


def write_report(results: Results, folder: Path) -> Path:
    shared = shareable(results)
    page = report_page(shared)
    write_atomically(folder / "results.json", shared.to_json())
    write_atomically(folder / "report.html", page)
    return folder / "report.html"


def write_sweep(sweep: Sweep, folder: Path) -> None:
    write_atomically(folder / "sweep.json", sweep.model_dump_json() + "\n")
    write_atomically(folder / "sweep.csv", sweep_table(sweep).csv())
    write_atomically(folder / "sweep.html", sweep_page(sweep))


def write_baselines(results: Results, paths: Mapping[str, Path]) -> dict[Path, int]:
    """`paths` is by claim id. Returns how many claims went into each file."""
    by_file: dict[Path, list[ClaimResult]] = defaultdict(list)
    for claim in results.claims:
        if claim.judged:
            by_file[paths[claim.id]].append(claim)
    for path, claims in by_file.items():
        baseline.record(path, claims, results.models)
    return {path: len(claims) for path, claims in by_file.items()}
