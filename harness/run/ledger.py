"""From a run's events to its results. Every planned claim gets a row, whatever became of it."""

import platform
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from circuitclaims.judge.results import ClaimResult, ModelFile, Results, RunInfo
from circuitclaims.model_zoo.seeds import CANONICAL_SEED
from circuitclaims.run.events import Event, Judged, Planned, Refused, Warned
from circuitclaims.run.options import Options

LIBRARIES = "circuitclaims torch transformer-lens numpy scipy safetensors pytest"
NEVER_REACHED = "The run ended before this claim was measured."


class Ledger:
    def __init__(self) -> None:
        self.plan: Planned | None = None
        self.refusal: str | None = None
        self.claims: dict[str, ClaimResult] = {}
        self._files: dict[str, dict[int, ModelFile]] = defaultdict(dict)
        self._warnings: list[str] = []

    def __call__(self, event: Event) -> None:
        match event:
            case Planned() if self.plan is None:
                self.plan = event
                self.claims = {claim.id: claim for claim in event.claims}
            case Judged():
                self.claims[event.claim.id] = event.claim
                for name, files in event.files.items():
                    self._files[name] |= files
            case Refused():
                self.refusal = event.reason
            case Warned() if event.text not in self._warnings:
                self._warnings.append(event.text)

    def explain_absence(self, claim_id: str, reason: str, *, failed: bool) -> None:
        """Say why the engine gave no result, as after a skip or a crash."""
        claim = self.claims[claim_id]
        if claim.verdict == "not-run":
            claim.error, claim.verdict = reason, "error" if failed else "not-run"

    def results(
        self, command: str, options: Options, problems: Sequence[str] = (), ending: str = "stopped"
    ) -> Results:
        assert self.plan is not None
        claims, problems = list(self.claims.values()), list(dict.fromkeys(problems))
        if unreached := [c for c in claims if c.verdict == "not-run" and c.error is None]:
            count = f"{len(unreached)} of {len(claims)} claims"
            problems.append(f"The run {ending} with {count} not yet measured.")
        for claim in unreached:
            claim.error = NEVER_REACHED
        for name, files in self._files.items():
            order = sorted(files, key=lambda seed: (seed != CANONICAL_SEED, seed))
            self.plan.models[name].files = [files[seed] for seed in order]
        versions = {name: version(name) for name in LIBRARIES.split()}
        run = RunInfo(
            date=datetime.now(UTC).date().isoformat(),
            command=command,
            commit=_commit(self.plan.file),
            versions={"python": platform.python_version()} | versions,
            overrides=list(map(str, options.overrides)),
            partial=self.plan.partial,
            problems=problems,
            warnings=self._warnings,
        )
        return Results(complete=not problems, run=run, models=self.plan.models, claims=claims)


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
