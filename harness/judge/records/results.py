"""The whole of results.json, which holds all that the report needs."""

from collections import Counter
from pathlib import Path
from typing import Self

from pydantic import (
    model_validator,
)

from circuitclaims.common.files import read_versioned
from circuitclaims.common.privacy import Name, Typed, Written
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.fit import with_one_answer_each
from circuitclaims.judge.records.record import Record
from circuitclaims.judge.records.sources import SourceResult
from circuitclaims.judge.records.upgrade import upgraded

FORMAT = 2


class Invocation(Record):
    """How the claims were run, by one command or one call of `evaluate`, and how that ended."""

    date: Name[str] = ""
    title: Written[str] = ""
    intro: Written[str] = ""
    command: Typed[str] = ""
    folder: Typed[str] = ""
    """Where the command runs, from the top of the study's code."""
    repository: Written[str | None] = None
    bundled: bool = False
    """Whether the claims are those that ship with circuitclaims."""
    commit: Name[str | None] = None
    versions: Name[dict[str, str]] = {}
    overrides: Typed[list[str]] = []
    partial: str | None = None
    """Why the run does not cover all of its study's claims."""
    problems: list[str] = []
    """Why the run is not complete."""
    missing: Name[list[str]] = []
    """The baseline's claims that were skipped or are gone."""
    retire: Typed[str] = ""
    """The command that removes the missing claims from the baseline."""
    has_pinned_seeds: bool = False
    failures: list[str] = []
    """Why the run failed, besides its claims' own errors and failures."""
    warnings: list[str] = []


class Results(Record):
    format: int = FORMAT
    complete: bool
    run: Invocation = Invocation()
    models: dict[str, SourceResult] = {}
    claims: list[ClaimResult]

    @model_validator(mode="after")
    def _ids_differ(self) -> Self:
        for claim_id, times in Counter(claim.id for claim in self.claims).most_common(1):
            if times > 1:
                raise ValueError(f"the claim {claim_id} appears twice")
        return self

    @model_validator(mode="after")
    def _published_values_have_one_answer(self) -> Self:
        self.claims = with_one_answer_each(self.claims)
        return self

    @property
    def sound(self) -> bool:
        """Whether it is complete, and nothing failed. Only such results are recorded."""
        failed = any(claim.verdict == "error" or claim.failure for claim in self.claims)
        return self.complete and not failed

    @classmethod
    def read(cls, path: Path) -> "Results":
        return read_versioned(cls, path, "results file", FORMAT, upgraded)

    def to_json(self) -> str:
        return self.model_dump_json(indent=1) + "\n"
