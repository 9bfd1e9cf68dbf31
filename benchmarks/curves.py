"""Time and memory of a claim with a curve, as the runs and their snapshots grow.

Usage: python benchmarks/curves.py

Each row is a process of its own, on a model of 1 MB. A recipe's models are trained beforehand.
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from circuitclaims import CustomRecipe, History, Released, at_least, claim, evaluate

SIZES = [(20, 20), (20, 200), (2, 200)]


def build() -> torch.nn.Linear:
    return torch.nn.Linear(512, 512)


def train(model: torch.nn.Linear, snapshot: Callable[[int], None], steps: int) -> None:
    for step in range(1, steps + 1):
        model.bias.data.fill_(step)
        snapshot(step)


def save_run(folder: Path, seed: int, steps: int) -> None:
    model = build()
    train(model, lambda step: torch.save(model.state_dict(), folder / f"{seed}-{step}.pt"), steps)


def judge(kind: str, folder: Path, runs: int, steps: int) -> None:
    """Print the processor seconds that judging takes, and this process's peak memory."""
    files = Released("files", folder / "{seed}-{step}.pt", build=build)
    recipe = CustomRecipe("recipe", build, train, settings={"steps": steps}, seeds=runs)
    source = files if kind == "files" else recipe

    @claim("rises", on=source, history=range(1, steps + 1), expect=at_least(steps))
    def rises(history: History) -> float:
        return history.curve("bias", lambda model: model.bias[0]).first(at_least(steps))

    started = time.process_time()
    (result,) = evaluate(rises, zoo_dir=folder / "zoo").claims
    if result.held != runs:
        sys.exit(f"the claim held in {result.held} of {runs} runs: {result.error}")
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{time.process_time() - started:.1f} s | {megabytes:.0f} MB")


def in_a_process(*arguments: object) -> str:
    command = [sys.executable, __file__, *map(str, arguments)]
    return subprocess.check_output(command, text=True).strip()


def main() -> None:
    print("| Runs | Snapshots | Files | Memory | Recipe | Memory | While training | Memory |")
    for runs, steps in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            for seed in range(runs):
                save_run(Path(folder), seed, steps)
            kinds = ("files", "recipe", "recipe")
            files, cold, warm = (in_a_process(kind, folder, runs, steps) for kind in kinds)
            print(f"| {runs} | {steps} | {files} | {warm} | {cold} |", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    if sys.argv[1:]:
        judge(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
    else:
        main()
