"""Running the bundled claims in a process of their own, for the benchmarks."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from circuitclaims.judge.records.results import Results

ROOT = Path(__file__).resolve().parent.parent


class Run(NamedTuple):
    results: Results
    output: str
    status: int
    seconds: float
    peak_megabytes: float
    """The peak memory of the largest single process."""


def assemble(checkout: Path, folder: Path) -> Path:
    """A copy of the package, which is the one imported when PYTHONPATH names `folder`."""
    package = shutil.copytree(checkout / "harness", folder / "circuitclaims")
    for part in ("claims", "model_zoo"):
        shutil.copytree(checkout / part, package / part)
    return package


def assemble_commit(commit: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        archive, checkout = Path(name, "then.tar"), Path(name, "then")
        subprocess.run(["git", "archive", "-o", archive, commit], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, checkout)
        assemble(checkout, folder)


def beside(rounds: Sequence[Sequence[float]]) -> str:
    """Table cells for pairs of times: both medians, and the ratio with its range."""
    then, now = (median(side) for side in zip(*rounds, strict=True))
    ratios = [new / old for old, new in rounds]
    return f"{then:.1f} | {now:.1f} | {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def run_claims(zoo: Path, *options: str, environment: Mapping[str, str] | None = None) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch) / "log"
        command = [sys.executable, "-m", "circuitclaims.cli", "run", f"--zoo-dir={zoo}", *options]
        # A user's second run finds compiled bytecode, unless this variable forbids it.
        inherited = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        started = time.perf_counter()
        with log.open("w") as output:
            process = subprocess.Popen(
                [*command, "-pno:cacheprovider"],
                cwd=scratch,
                env={**inherited, **(environment or {})},
                stdout=output,
                stderr=subprocess.STDOUT,
            )
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        results = Path(scratch) / "reports" / "results.json"
        if not results.exists():
            sys.exit(log.read_text())
        megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        exit_code = os.waitstatus_to_exitcode(status)
        return Run(Results.read(results), log.read_text(), exit_code, seconds, megabytes)
