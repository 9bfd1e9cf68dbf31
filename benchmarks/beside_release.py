"""The time to train each recipe's default seeds, beside an earlier commit's.

The two run at the same moment, one on each core, so that a busy machine slows both alike.

Usage: python benchmarks/beside_release.py [COMMIT]
"""

import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parent.parent
FIRST_RELEASE = "1e34dec"
ROUNDS = 3

CHILD = """
import sys, tempfile, time
from circuitclaims.cli import main
from circuitclaims.model_zoo.recipes import BUNDLED

results, sys.stdout = sys.stdout, sys.stderr
print(*BUNDLED, file=results, flush=True)
for line in sys.stdin:
    with tempfile.TemporaryDirectory() as zoo:
        started = time.process_time()
        assert main(["zoo", "train", *line.split(), f"--zoo-dir={zoo}"]) == 0
        print(time.process_time() - started, file=results, flush=True)
"""


class Trainer:
    """A process that has imported the package in `folder`."""

    def __init__(self, folder: Path) -> None:
        pipe, command = subprocess.PIPE, [sys.executable, "-c", CHILD]
        self._process = subprocess.Popen(
            command, cwd=folder, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
        )
        self.recipes = self.answer().split()

    def start(self, arguments: str) -> None:
        print(arguments, file=self._process.stdin, flush=True)

    def answer(self) -> str:
        assert self._process.stdout is not None
        return str(self._process.stdout.readline())


def assembled(checkout: Path, folder: Path) -> Path:
    shutil.copytree(checkout / "harness", folder / "circuitclaims")
    shutil.copytree(checkout / "model_zoo", folder / "circuitclaims" / "model_zoo")
    return folder


def seconds(trainers: list[Trainer], arguments: str) -> list[float]:
    for trainer in random.sample(trainers, len(trainers)):
        trainer.start(arguments)
    return [float(trainer.answer()) for trainer in trainers]


def main() -> None:
    commit = sys.argv[1] if sys.argv[1:] else FIRST_RELEASE
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        subprocess.run(["git", "archive", "-o", scratch / "then.tar", commit], cwd=ROOT, check=True)
        shutil.unpack_archive(scratch / "then.tar", scratch / "then")
        folders = [assembled(scratch / "then", scratch / "a"), assembled(ROOT, scratch / "b")]
        trainers = list(map(Trainer, folders))
        seconds(trainers, "max2 --zoo-set=steps=10")
        print(f"| recipe | {commit}, s | now, s | ratio (range) |")
        for recipe in trainers[0].recipes:
            rounds = [seconds(trainers, recipe) for _ in range(ROUNDS)]
            then, now = (median(side) for side in zip(*rounds, strict=True))
            ratios = [new / old for old, new in rounds]
            spread = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            print(f"| {recipe} | {then:.1f} | {now:.1f} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
