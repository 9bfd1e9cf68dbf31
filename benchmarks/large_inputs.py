"""A passing run of a study that reads much data, beside an earlier commit's.

A restored zoo has the same models, and the data is a new copy, as in CI.

Usage: python benchmarks/large_inputs.py COMMIT
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from runs import ROOT, assemble, assemble_commit, beside

ROUNDS = 7
DATA = {"10,000 files of 1 kB": (10_000, 1000), "one file of 1 GB": (1, 10**9)}
STUDY = """
from pathlib import Path
import torch
from circuitclaims import CustomRecipe, above, claim

def train(model):
    model.bias.data.fill_(sum(len(file.read_bytes()) for file in Path("data").iterdir()))

@claim("reads", on=CustomRecipe("m", lambda: torch.nn.Linear(1, 1), train), expect=above(1))
def test_reads(model):
    return model.bias
"""


def seconds(side: Path, study: Path, *, is_copied: bool = False) -> float:
    if is_copied:
        shutil.rmtree(side / "zoo" / ".digests", ignore_errors=True)
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    environment |= {"PYTHONPATH": str(side), "CIRCUITCLAIMS_ZOO": str(side / "zoo")}
    started = time.perf_counter()
    command = [sys.executable, "-m", "pytest", "-q"]
    subprocess.run(command, cwd=study, env=environment, check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    print(f"| data | run | {sys.argv[1]}, s | now, s | ratio (range) |")
    for title, (count, size) in DATA.items():
        with tempfile.TemporaryDirectory() as name:
            study, sides = Path(name, "study"), [Path(name, side) for side in "ab"]
            assemble_commit(sys.argv[1], sides[0])
            assemble(ROOT, sides[1])
            (study / "data").mkdir(parents=True)
            (study / "test_study.py").write_text(STUDY)
            for index in range(count):
                (study / "data" / f"{index}.dat").write_bytes(os.urandom(size))
            for side in sides:
                seconds(side, study)
            for run, is_copied in (("same checkout", False), ("restored zoo", True)):
                rounds = [
                    [seconds(side, study, is_copied=is_copied) for side in sides]
                    for _ in range(ROUNDS)
                ]
                print(f"| {title} | {run} | {beside(rounds)} |", flush=True)


if __name__ == "__main__":
    main()
