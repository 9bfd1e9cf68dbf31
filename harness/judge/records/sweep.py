"""The whole of sweep.json: the results under each choice of settings."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, computed_field

from circuitclaims.common.files import read_versioned
from circuitclaims.common.privacy import Name, Typed
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.fit import Fit
from circuitclaims.judge.records.record import Record
from circuitclaims.judge.records.results import Invocation, Results
from circuitclaims.judge.records.sources import SourceResult
from circuitclaims.judge.records.upgrade import upgraded

FORMAT = 2


class Cell(Record):
    """One choice of settings, with the results that it gave or the error that stopped it."""

    settings: Name[dict[str, str]]
    reached: Name[list[str]] = []
    """The sources to which the settings apply."""
    error: str | None = None
    results: Results | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def fit(self) -> Fit | None:
        return Fit.of(self.claims) if self.results else None

    @property
    def label(self) -> str:
        """Its settings, as a command line writes them."""
        return " ".join(f"{key}={value}" for key, value in self.settings.items())

    def reaches(self, source: str) -> bool:
        return source in self.reached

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
    command: Typed[str]
    plausible: bool = False
    """Whether the cells are the sources' plausible values, one at a time, and not a grid."""
    run: Invocation = Invocation()
    models: dict[str, SourceResult] = Field(default_factory=dict)
    """The sources as they are before any setting is varied."""
    cells: Annotated[list[Cell], Field(min_length=1)]

    @classmethod
    def read(cls, path: Path) -> "Sweep":
        return read_versioned(cls, path, "sweep", FORMAT, upgraded)

    def claims_of(self, cell: Cell) -> list[ClaimResult]:
        """The cell's claims that are worth showing."""
        # A plausible cell holds the claims that it does not reach only to complete its fit.
        is_narrow = self.plausible and cell.settings
        return [c for c in cell.claims if not is_narrow or any(map(cell.reaches, c.models))]

    @property
    def warnings(self) -> list[str]:
        runs = (cell.results.run for cell in self.cells if cell.results)
        return list(dict.fromkeys(warning for run in runs for warning in run.warnings))

    @property
    def axes(self) -> dict[str, list[str]]:
        """The values of each setting that is varied."""
        values: dict[str, dict[str, None]] = {}
        for axis, value in (item for cell in self.cells for item in cell.settings.items()):
            values.setdefault(axis, {})[value] = None
        return {axis: list(found) for axis, found in values.items()}


def setting_of(axis: str, source: str) -> str | None:
    """The setting's name, unless the axis is for another source."""
    recipe, _, setting = axis.rpartition(".")
    # A comparison's variants are named as in `grok(lr=0.1)`.
    return setting.replace("-", "_") if recipe in ("", source.partition("(")[0]) else None
