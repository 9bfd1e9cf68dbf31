"""What snapshots add to training, with storing them, on one core.

Usage: python benchmarks/history.py

Whole runs on a shared machine differ by more than snapshots cost. So beside the fastest run with
and without them, it gives the time inside the code that takes and stores them, against the rest.
"""

import importlib
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import torch

from circuitclaims.model_zoo.recipes import IOI_1L2H, IOI_2L1H, MAX2
from circuitclaims.model_zoo.sources import chunk
from circuitclaims.model_zoo.sources.custom import CustomRecipe
from circuitclaims.model_zoo.sources.snapshots import ModuleWatcher, StackWatcher
from circuitclaims.model_zoo.sources.trainable import TrainableSource
from circuitclaims.model_zoo.spacing import USUAL_SNAPSHOTS, Logarithmic
from circuitclaims.model_zoo.store.zoo import Zoo
from circuitclaims.run.options import Options
from circuitclaims.run.scheduler import Scheduler

EXAMPLE = Path(__file__).parent.parent / "examples" / "modular_addition"
ROUNDS = 5
INSIDE: list[float] = []


def build() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(1, 32), torch.nn.GELU(), torch.nn.Linear(32, 1))


def train(model: torch.nn.Module, snapshot: Callable[[int], None], every: int) -> None:
    """Train by about the cheapest step that torch can take: the worst case for a snapshot."""
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(1, 2001):
        x = torch.rand(64, 1)
        optimizer.zero_grad()
        (model(x) - x**2).square().mean().backward()
        optimizer.step()
        if step % every == 0:
            snapshot(step)


def timed(owner: object, name: str, applies: Callable[..., bool] = lambda *_: True) -> None:
    original = getattr(owner, name)

    def wrapper(*arguments: Any, **named: Any) -> Any:
        started = time.perf_counter()
        result = original(*arguments, **named)
        INSIDE.append((time.perf_counter() - started) * applies(*arguments))
        return result

    setattr(owner, name, wrapper)


def time_the_snapshots() -> None:
    for name in ("__call__", "of_member"):
        timed(StackWatcher, name)
    for name in ("__call__", "taken"):
        timed(ModuleWatcher, name)
    timed(chunk, "bundles")
    timed(Zoo, "add", lambda zoo, entry, contents: entry.endswith(".history"))


def seconds(source: TrainableSource, backend: str, count: int) -> tuple[float, float]:
    """The time of the whole training, and the time of its snapshots."""
    snapshots = Logarithmic(count) if count else None
    with tempfile.TemporaryDirectory() as folder:
        scheduler = Scheduler(Options(zoo_dir=folder, backend=backend), lambda event: None)
        chunks = (models := source.open()).chunks(
            source.default_seeds(), [snapshots] if snapshots else []
        )
        INSIDE.clear()
        started = time.perf_counter()
        scheduler.provide(chunks)
        took = time.perf_counter() - started
        if (
            snapshots
            and not models.runs(chunks[0].seeds, scheduler.zoo)[0].with_snapshots(snapshots).steps
        ):
            sys.exit(f"{source.name} stored no snapshots")
        return took, sum(INSIDE)


def main() -> None:
    torch.set_num_threads(1)
    time_the_snapshots()
    sys.path.append(str(EXAMPLE))
    adder = importlib.import_module("test_modular_addition").ADDER.variant("adder", seeds=1)
    tiny = CustomRecipe("tiny-mlp", build, train, settings={"every": 1}, seeds=2)
    print("| models | back end | fastest without | fastest with | inside snapshots |")
    for source, backend in [
        (MAX2, "fused"),
        (IOI_1L2H, "fused"),
        (IOI_2L1H, "autograd"),
        (adder, "auto"),
        (tiny, "auto"),
        (tiny.variant("tiny-mlp-every-10", every=10), "auto"),
    ]:
        # Interleaved, so that a busy moment of the machine costs both alike.
        pairs = [[seconds(source, backend, n) for n in (0, USUAL_SNAPSHOTS)] for _ in range(ROUNDS)]
        without, taking = (min(runs)[0] for runs in zip(*pairs, strict=True))
        added = median(inside / (whole - inside) for _, (whole, inside) in pairs)
        cells = [source.name, backend, f"{without:.2f} s", f"{taking:.2f} s", f"{added:.1%}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
