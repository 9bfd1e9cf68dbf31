"""What snapshots add to training, with storing them, on one core.

Usage: python benchmarks/history.py
"""

import importlib
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch

from circuitclaims.model_zoo.recipes import IOI_1L2H, IOI_2L1H, MAX2
from circuitclaims.model_zoo.sources.custom import CustomRecipe
from circuitclaims.model_zoo.sources.trainable import TrainableSource
from circuitclaims.run.options import USUAL_SNAPSHOTS, Options
from circuitclaims.run.scheduler import Scheduler

EXAMPLE = Path(__file__).parent.parent / "examples" / "modular_addition"
ROUNDS = 5


def build() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(1, 32), torch.nn.GELU(), torch.nn.Linear(32, 1))


def train(model: torch.nn.Module, snapshot: Callable[[int], None], every: int) -> None:
    """About the cheapest step that torch can take, so the worst case for a snapshot."""
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(1, 2001):
        x = torch.rand(64, 1)
        optimizer.zero_grad()
        (model(x) - x**2).square().mean().backward()
        optimizer.step()
        if step % every == 0:
            snapshot(step)


def seconds(source: TrainableSource, backend: str, snapshots: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        scheduler = Scheduler(Options(zoo_dir=folder, backend=backend), lambda event: None)
        chunks = source.chunks(source.choose_seeds(None), snapshots)
        started = time.perf_counter()
        scheduler.provide(chunks)
        took = time.perf_counter() - started
        if snapshots and not source.snapshots(chunks[0].seeds[0], scheduler.zoo, snapshots):
            sys.exit(f"{source.name} stored no snapshots")
        return took


def main() -> None:
    torch.set_num_threads(1)
    sys.path.append(str(EXAMPLE))
    adder = importlib.import_module("test_modular_addition").ADDER.variant("adder", seeds=1)
    tiny = CustomRecipe("tiny-mlp", build, train, settings={"every": 1}, seeds=2)
    print("| models | back end | without | with | added |")
    for source, backend in [
        (MAX2, "fused"),
        (MAX2.variant("max2-brief", steps=1000), "autograd"),
        (IOI_1L2H, "fused"),
        (IOI_2L1H, "autograd"),
        (adder, "auto"),
        (tiny, "auto"),
        (tiny.variant("tiny-mlp-every-10", every=10), "auto"),
    ]:
        seconds(source, backend, 0)
        # Interleaved, so that a busy moment of the machine costs both alike.
        pairs = [[seconds(source, backend, n) for n in (0, USUAL_SNAPSHOTS)] for _ in range(ROUNDS)]
        without, taking = map(median, zip(*pairs, strict=True))
        added = median(after / before - 1 for before, after in pairs)
        print(
            f"| {source.name} | {backend} | {without:.2f} s | {taking:.2f} s | {added:.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
