"""Assemble `Results` from the inbox. Every planned claim gets a row, whatever became of it."""

import platform
import subprocess
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import pytest

from circuitclaims.judge.results import ClaimResult, ModelFile, Results, RunInfo, SourceResult
from circuitclaims.model_zoo.seeds import CANONICAL_SEED
from circuitclaims.plugin import Inbox
from circuitclaims.session.commands import repeating_command

LIBRARIES = (
    "circuitclaims",
    "torch",
    "transformer-lens",
    "numpy",
    "scipy",
    "safetensors",
    "pytest",
)
NEVER_REACHED = "The run ended before this claim was measured."


def gather(session: pytest.Session, inbox: Inbox) -> Results:
    plan = inbox.events["plan"][0]
    measured = {sent["id"]: sent for sent in inbox.events.get("result", [])}
    claims = []
    for node, blank in plan["claims"].items():
        claim = ClaimResult.model_validate(measured.get(blank["id"], blank))
        if claim.verdict == "not-run":
            _explain_absence(claim, reports_of(node, inbox))
        claims.append(claim)

    models = {name: SourceResult.model_validate(sent) for name, sent in plan["models"].items()}
    files = {(name, seed): file for name, seed, file in inbox.events.get("file", [])}
    for name, seed in sorted(files, key=lambda key: (key[1] != CANONICAL_SEED, key[1])):
        models[name].files.append(ModelFile.model_validate(files[name, seed]))

    problems = _problems(session, inbox, claims)
    run = RunInfo(
        date=datetime.now(UTC).date().isoformat(),
        command=repeating_command(session.config),
        commit=_commit(Path(plan["file"])),
        versions={"python": platform.python_version()} | {n: version(n) for n in LIBRARIES},
        overrides=session.config.option.zoo_set or [],
        partial=plan["partial"],
        problems=problems,
        warnings=inbox.events.get("warning", []),
    )
    return Results(complete=not problems, run=run, models=models, claims=claims)


def reports_of(node: str, inbox: Inbox) -> list[pytest.TestReport]:
    # `--dist loadgroup` appends the group's name to a node id.
    return [
        report
        for report in inbox.reports
        if isinstance(report, pytest.TestReport)
        and (report.nodeid == node or report.nodeid.startswith(f"{node}@"))
    ]


def message_of(report: pytest.TestReport | pytest.CollectReport) -> str:
    """Why a test did not pass, without the traceback."""
    if isinstance(report.longrepr, tuple | list):
        return str(report.longrepr[2])
    if crash := getattr(report.longrepr, "reprcrash", None):
        return str(crash.message)
    lines = report.longreprtext.strip().splitlines() or [""]
    raised = [line[1:].strip() for line in lines if line.startswith("E ")]
    return " ".join(raised) or lines[-1]


def _explain_absence(claim: ClaimResult, reports: list[pytest.TestReport]) -> None:
    claim.error = NEVER_REACHED
    for report in reports:
        if not report.passed:
            claim.error = message_of(report)
        # An xfail marker turns a crash into a skip.
        if report.failed or hasattr(report, "wasxfail"):
            claim.verdict = "error"
            return


def _problems(session: pytest.Session, inbox: Inbox, claims: list[ClaimResult]) -> list[str]:
    problems = [
        f"{report.nodeid or 'A file'} could not be collected, so any claims in it are missing: "
        f"{message_of(report)}"
        for report in inbox.reports
        if isinstance(report, pytest.CollectReport)
    ]
    if "crash" in inbox.events:
        problems.append("A worker process crashed or was stopped.")
    if unreached := sum(claim.error == NEVER_REACHED for claim in claims):
        how = "was interrupted" if session.exitstatus == pytest.ExitCode.INTERRUPTED else "stopped"
        problems.append(f"The run {how} with {unreached} of {len(claims)} claims not yet measured.")
    return list(dict.fromkeys(problems))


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
