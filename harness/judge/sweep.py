"""The schema of `sweep.json`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field

from circuitclaims.judge.results import ClaimResult, Record, Results
from circuitclaims.model_zoo.files import read_document, read_versioned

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


def holds_sweep(path: Path) -> bool:
    """False for a file that cannot be read, too: reading it as results will say why."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        return "cells" in json.loads(read_document(path))
    return False
