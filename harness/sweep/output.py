"""A sweep's results, and its JSON, CSV and HTML files."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field

from circuitclaims.judge.results import ClaimResult, Record, Results
from circuitclaims.model_zoo.files import write_atomically
from circuitclaims.model_zoo.formats import read_versioned
from circuitclaims.report.page import render, whole_page
from circuitclaims.report.tables import Cell as TableCell
from circuitclaims.report.tables import Table

FORMAT = 1


class Cell(Record):
    settings: dict[str, str]
    error: str | None = None
    results: Results | None = None

    @property
    def label(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.settings.items())

    @property
    def claims(self) -> list[ClaimResult]:
        return self.results.claims if self.results else []

    def faults(self) -> list[str]:
        errors = [claim.error for claim in self.claims if claim.verdict == "error"]
        problems = self.results.run.problems if self.results else []
        return list(dict.fromkeys(filter(None, [self.error, *problems, *errors])))


class Sweep(Record):
    format: int = FORMAT
    complete: bool = False
    command: str
    cells: Annotated[list[Cell], Field(min_length=1)]

    @classmethod
    def read(cls, path: Path) -> "Sweep":
        return read_versioned(cls, path, "sweep", FORMAT)

    def rows(self) -> dict[str, list[ClaimResult | None]]:
        by_cell = [{claim.id: claim for claim in cell.claims} for cell in self.cells]
        ids = dict.fromkeys(claim_id for claims in by_cell for claim_id in claims)
        return {claim_id: [claims.get(claim_id) for claims in by_cell] for claim_id in ids}

    def write(self, folder: Path) -> None:
        write_atomically(folder / "sweep.json", self.model_dump_json() + "\n")
        write_atomically(folder / "sweep.csv", self.table().csv())
        write_atomically(folder / "sweep.html", self.page())

    def page(self) -> str:
        return whole_page(render("sweep.html.jinja", sweep=self), "Sensitivity sweep")

    def table(self) -> Table:
        """A row for each cell, claim and named number."""
        rows: list[list[TableCell]] = []
        for cell in self.cells:
            start = list(cell.settings.values())
            if not cell.claims:
                rows.append(
                    [*start, "", "error" if cell.error else "not-run", *[None] * 5, cell.error]
                )
            for claim in cell.claims:
                sample = claim.sample()
                counts: list[TableCell] = [
                    claim.id,
                    claim.verdict,
                    claim.held,
                    claim.usable,
                    sample.seeds,
                ]
                for name in sample.values or [""]:
                    rows.append([*start, *counts, name, sample.mean(name), claim.error])
        columns = ["claim", "verdict", "held", "usable", "seeds", "number", "mean", "error"]
        return Table([*self.cells[0].settings, *columns], rows)


def holds_sweep(path: Path) -> bool:
    """False for a file that cannot be read, too: reading it as results will say why."""
    with suppress(OSError, ValueError, TypeError):
        return "cells" in json.loads(path.read_bytes())
    return False
