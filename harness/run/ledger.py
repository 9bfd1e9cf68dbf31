"""From a run's events and pytest's reports to its results: the one judge of whether it is complete.

Every planned claim gets a row, whatever became of it.
"""

import platform
import subprocess
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from circuitclaims.judge.results import ClaimResult, ModelFile, Results, RunInfo
from circuitclaims.model_zoo.files import printable
from circuitclaims.model_zoo.installed import is_bundled, versions_of
from circuitclaims.model_zoo.seeds import CANONICAL_SEED
from circuitclaims.report.wording import checks
from circuitclaims.run.events import (
    CutShort,
    Event,
    Judged,
    Planned,
    Refused,
    Rekeyed,
    Retiring,
    Warned,
)
from circuitclaims.run.options import Options

LIBRARIES = "circuitclaims torch transformer-lens numpy scipy safetensors pytest"
NEVER_REACHED = "The run ended before this claim was measured."
ALL_SKIPPED = "Every claim was skipped, so nothing was judged."


class Ledger:
    def __init__(self, known_origin: dict[str, Any] | None = None) -> None:
        self._origin = known_origin
        self.plan: Planned | None = None
        self.refusal: str | None = None
        self.retiring: dict[str, Path] = {}
        self.claims: dict[str, ClaimResult] = {}
        self._files: dict[str, dict[int, ModelFile]] = defaultdict(dict)
        self._warnings: list[str] = []
        self._faults: dict[str, str] = {}
        self.problems: list[str] = []
        self.failures: list[str] = []

    def __call__(self, event: Event) -> None:
        match event:
            case Planned() if self.plan is None:
                self.plan = event
                self.claims = {claim.id: claim for claim in event.claims}
            case Rekeyed() if self.plan:
                self.plan.models |= event.models
            case Judged():
                self.claims[event.claim.id] = event.claim
                for name, files in event.files.items():
                    self._files[name] |= files
                self._overrule(event.claim)
            case CutShort():
                self.note_fault(event.claim_id, event.reason)
                self.problems.append(f"{event.claim_id} was measured, and then cut short.")
            case Retiring():
                self.retiring = event.entries
            case Refused():
                self.refusal = event.reason
            case Warned() if event.text not in self._warnings:
                self._warnings.append(event.text)

    def note_skip(self, claim_id: str, reason: str) -> None:
        if (claim := self.claims[claim_id]).verdict == "not-run":
            claim.error = reason

    def note_fault(self, claim_id: str, reason: str) -> None:
        """A failure that the engine did not see, as in a fixture. It overrules any verdict."""
        self._faults.setdefault(claim_id, reason)
        self._overrule(self.claims[claim_id])

    def _overrule(self, claim: ClaimResult) -> None:
        if claim.id in self._faults and claim.verdict != "error":
            if claim.judged:
                self.problems.append(f"{claim.id} was judged, but its test broke.")
            claim.verdict, claim.error = "error", self._faults[claim.id]
            claim.settled = claim.fails_for = claim.failure = None

    @property
    def has_only_skips(self) -> bool:
        """Whether every claim was skipped, and nothing else went wrong."""
        claims = self.claims.values()
        return not self.problems and all(
            c.verdict == "not-run" and c.error is not None for c in claims
        )

    def results(self, command: str, options: Options, ending: str | None = None) -> Results:
        """`ending` says how the run ended, if not in the usual way: "was interrupted"."""
        assert self.plan is not None
        claims = [claim.model_copy() for claim in self.claims.values()]
        problems, failures = list(dict.fromkeys(self.problems)), list(self.failures)
        if unreached := [c for c in claims if c.verdict == "not-run" and c.error is None]:
            count = f"{len(unreached)} of {checks(self.claims)}"
            problems.append(f"The run {ending or 'stopped'} with {count} not yet measured.")
        elif ending and not problems:
            problems.append(f"The run {ending}.")
        elif self.has_only_skips:
            problems.append(ALL_SKIPPED)
        reached = {c.id for c in claims if c.verdict != "not-run" or c.error is None}
        missing = [claim_id for claim_id in self.plan.recorded if claim_id not in reached]
        if missing:
            failures.append("The run fails, because recorded claims are missing.")
        elif "missing" in options.fail_on and self.has_only_skips:
            failures.append("No claim was judged, and --claims-fail-on=missing is set.")
        for claim in unreached:
            claim.error = NEVER_REACHED
        for name, files in self._files.items():
            order = sorted(files, key=lambda seed: (seed != CANONICAL_SEED, seed))
            self.plan.models[name] = self.plan.models[name].with_reads_of(files.values())
            self.plan.models[name].files = [files[seed] for seed in order]
        run = RunInfo(
            **(self._origin or origin(self.plan.file)),
            command=command,
            repository=options.repository,
            title=options.title,
            intro=options.intro,
            overrides=list(map(str, options.overrides)),
            partial=self.plan.partial,
            problems=problems,
            missing=missing,
            has_pinned_seeds=options.has_pinned_seeds,
            failures=failures,
            warnings=self._warnings,
        )
        results = Results(complete=not problems, run=run, models=self.plan.models, claims=claims)
        return Results.model_validate(printable(results.model_dump()))


def origin(file: Path) -> dict[str, Any]:
    """The date, commit and versions of a run of the study that has this file."""
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "bundled": is_bundled(file),
        "commit": _commit(file),
        "versions": {"python": platform.python_version()} | versions_of(*LIBRARIES.split()),
    }


def _commit(file: Path) -> str | None:
    """The commit of the repository that tracks the claims, if one does."""

    def git(*arguments: str) -> str:
        done = subprocess.run(
            ["git", *arguments], cwd=file.parent, capture_output=True, check=True, timeout=10
        )
        return done.stdout.decode(errors="replace").strip()

    try:
        git("ls-files", "--error-unmatch", "--", file.name)
        edited = git("status", "--porcelain", "--untracked-files=no")
        return git("rev-parse", "HEAD") + (" with uncommitted changes" if edited else "")
    except (OSError, subprocess.SubprocessError):
        return None
