"""From a run's events and pytest's reports to its results: the one judge of whether it is complete.

Every planned claim gets a row, whatever became of it.
"""

import platform
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from circuitclaims.common.files import printable
from circuitclaims.common.installed import is_bundled, versions_of
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.results import Invocation, Results
from circuitclaims.judge.records.sources import ModelFile, SourceResult
from circuitclaims.report.words.phrases import checks
from circuitclaims.run.events import (
    Concluded,
    CutShort,
    Event,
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
    """Gathers the events of every worker, and makes `Results` of them at any moment."""

    def __init__(self, known_origin: dict[str, Any] | None = None) -> None:
        self._origin = known_origin
        self.plan: Planned | None = None
        self.refusal: str | None = None
        self.retiring: dict[str, Path] = {}
        self.claims: dict[str, ClaimResult] = {}
        self._files: dict[str, dict[str, list[ModelFile]]] = {}
        """The files that each claim measured, by claim id and then by source."""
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
            case Concluded():
                self.claims[event.claim.id] = event.claim
                self._files[event.claim.id] = event.files
                self._overrule(event.claim.id)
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
        if self.claims[claim_id].verdict == "not-run":
            self._change(claim_id, error=reason)

    def note_fault(self, claim_id: str, reason: str) -> None:
        """Note a failure that the engine did not see, as in a fixture. It overrules any verdict."""
        self._faults.setdefault(claim_id, reason)
        self._overrule(claim_id)

    def excuse_failure(self, claim_id: str) -> None:
        """Note that a claim's failure was expected, as by the user's `xfail` marker."""
        self._change(claim_id, fails_for=None, failure=None)

    def _overrule(self, claim_id: str) -> None:
        claim = self.claims[claim_id]
        if claim_id not in self._faults or claim.verdict == "error":
            return
        if claim.judged:
            self.problems.append(f"{claim_id} was judged, but its test broke.")
        self._change(claim_id, verdict="error", error=self._faults[claim_id], settled=None)
        self.excuse_failure(claim_id)

    def _change(self, claim_id: str, **changes: object) -> None:
        self.claims[claim_id] = self.claims[claim_id].replaced(**changes)

    @property
    def has_only_skips(self) -> bool:
        """Whether every claim was skipped, and nothing else went wrong."""
        claims = self.claims.values()
        return not self.problems and all(
            c.verdict == "not-run" and c.error is not None for c in claims
        )

    def results(self, command: str, options: Options, ending: str | None = None) -> Results:
        """The results so far. `ending` says how an unusual run ended: "was interrupted"."""
        assert self.plan is not None
        claims = list(self.claims.values())
        problems, failures = list(dict.fromkeys(self.problems)), list(self.failures)
        if unreached := {c.id for c in claims if c.verdict == "not-run" and c.error is None}:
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
        claims = [c.replaced(error=NEVER_REACHED) if c.id in unreached else c for c in claims]
        models = {name: self._with_files(name, model) for name, model in self.plan.models.items()}
        run = Invocation(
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
        results = Results(complete=not problems, run=run, models=models, claims=claims)
        return Results.model_validate(printable(results.model_dump()))

    def _with_files(self, name: str, model: SourceResult) -> SourceResult:
        """The source with each file that a claim measured, in the order of the claims."""
        by_claim = (self._files.get(claim_id, {}).get(name, ()) for claim_id in self.claims)
        files = list({file.label: file for own in by_claim for file in own}.values())
        return model.with_reads_of(files).replaced(files=files)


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
