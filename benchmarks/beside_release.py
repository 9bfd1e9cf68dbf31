"""The default run, from an empty zoo and from a full one, beside an earlier commit's.

The two take turns, so that a busy hour slows both alike. Each cold run compiles anew.

Usage: python benchmarks/beside_release.py [COMMIT]
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from runs import ROOT, assemble, run_claims

FIRST_RELEASE = "1e34dec"
COLD_ROUNDS = 3
WARM_ROUNDS = 5


def seconds(side: Path, *, cold: bool) -> float:
    if cold:
        shutil.rmtree(side / "kept", ignore_errors=True)
    environment = {"PYTHONPATH": str(side), "NUMBA_CACHE_DIR": str(side / "kept" / "numba")}
    run = run_claims(side / "kept" / "zoo", "-q", environment=environment)
    if not all(claim.judged for claim in run.results.claims):
        sys.exit(run.output)
    return run.seconds


def main() -> None:
    commit = sys.argv[1] if sys.argv[1:] else FIRST_RELEASE
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        subprocess.run(["git", "archive", "-o", scratch / "then.tar", commit], cwd=ROOT, check=True)
        shutil.unpack_archive(scratch / "then.tar", scratch / "then")
        assemble(scratch / "then", scratch / "a")
        assemble(ROOT, scratch / "b")
        print(f"| zoo | {commit}, s | now, s | ratio (range) |")
        for zoo, count in (("empty", COLD_ROUNDS), ("full", WARM_ROUNDS)):
            rounds = [
                [seconds(scratch / side, cold=zoo == "empty") for side in "ab"]
                for _ in range(count)
            ]
            then, now = (median(side) for side in zip(*rounds, strict=True))
            ratios = [new / old for old, new in rounds]
            spread = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            print(f"| {zoo} | {then:.1f} | {now:.1f} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
