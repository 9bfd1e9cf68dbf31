"""The default run, from an empty zoo and from a full one, beside an earlier commit's.

The two take turns, so that a busy hour slows both alike. Each cold run compiles anew.

Usage: python benchmarks/beside_release.py [COMMIT]
"""

import shutil
import sys
import tempfile
from pathlib import Path

from runs import ROOT, assemble, assemble_commit, beside, run_claims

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
        assemble_commit(commit, scratch / "a")
        assemble(ROOT, scratch / "b")
        print(f"| zoo | {commit}, s | now, s | ratio (range) |")
        for zoo, count in (("empty", COLD_ROUNDS), ("full", WARM_ROUNDS)):
            rounds = [
                [seconds(scratch / side, cold=zoo == "empty") for side in "ab"]
                for _ in range(count)
            ]
            print(f"| {zoo} | {beside(rounds)} |", flush=True)


if __name__ == "__main__":
    main()
