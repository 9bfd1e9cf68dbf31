"""The stacked trainer beside a plain TransformerLens loop, in seed-steps a second on one core.

Usage: python benchmarks/trainer.py [--compile] [--profile] [--device cuda] [RECIPE ...]

A recipe is a bundled one, or `sorter`, the sorting example's, which takes the general pass. Where
JAX is installed, a JAX scan is timed too, on the max and min recipes.
"""

import argparse
import cProfile
import importlib
import os
import pstats
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from statistics import median

import torch
from plain_loop import plain_steps, trainable_bridge

from circuitclaims.model_zoo.hardware import Hardware
from circuitclaims.model_zoo.recipes import BUNDLED
from circuitclaims.model_zoo.sources.chunk import Chunk, Status
from circuitclaims.model_zoo.sources.recipe import Recipe
from circuitclaims.model_zoo.tasks.extremum import Extremum

SORTING = Path(__file__).parent.parent / "examples" / "sorting"
PLAIN_STEPS = 200
WARM_UP = 10
SECONDS = 1.5
ROUNDS = 5
COLUMNS = ("plain loop", "JAX scan", "autograd", "compiled", "default", "full stack")
PARTS = {
    "loss and gradient": ("fused.py", "step"),
    "optimiser": ("fused.py", "update"),
    "schedule": ("lr_scheduler.py", "step"),
    "batches": ("loop.py", "stacked_batches"),
    "comparing with autograd": ("routes.py", "require_agreement"),
}


class Enough(Exception):
    pass


def plain_rate(recipe: Recipe) -> float:
    steps = plain_steps(recipe, trainable_bridge(recipe, recipe.untrained(0).weights), 0)
    times = [time.perf_counter() for _ in islice(steps, PLAIN_STEPS)]
    return (len(times) - 1 - WARM_UP) / (times[-1] - times[WARM_UP])


def stacked_rate(recipe: Recipe, seeds: int, hardware: Hardware) -> float:
    """Steps a second at the start of a real training, with its batches and its comparisons."""
    marks: list[tuple[float, float]] = []

    def note(status: Status) -> None:
        if status.step:
            marks.append((status.step, time.perf_counter()))
        if marks[2:] and marks[-1][1] - marks[1][1] > SECONDS:
            raise Enough

    with suppress(Enough):
        recipe.train(Chunk(recipe.open(), range(seeds)), hardware, note)
    (first, started), (last, ended) = marks[1], marks[-1]
    return seeds * (last - first) / (ended - started)


def measure(recipe: Recipe, device: str, compiled: bool) -> dict[str, float]:
    usual = partial(stacked_rate, recipe, len(recipe.default_seeds()))
    contenders: dict[str, Callable[[], float]] = {
        "plain loop": partial(plain_rate, recipe),
        "autograd": partial(usual, Hardware(device, backend="autograd")),
        "default": partial(usual, Hardware(device)),
        "full stack": partial(stacked_rate, recipe, recipe.workload().chunk_size, Hardware(device)),
    }
    if compiled:
        contenders["compiled"] = partial(usual, Hardware(device, compiled=True))
    if isinstance(recipe.task, Extremum) and find_spec("jax"):
        from jax_scan import scan_timer

        contenders["JAX scan"] = scan_timer(recipe)
    # Interleaved, so that a busy moment of the machine costs every contender alike.
    rounds = [{name: rate() for name, rate in contenders.items()} for _ in range(ROUNDS)]
    return {name: median(found[name] for found in rounds) for name in contenders}


def profile(recipe: Recipe) -> None:
    """Print where the time of a default training by the fused step goes."""
    Chunk(recipe.overridden({"steps": "1"}).open(), [0]).train(Hardware())
    chunk = Chunk(recipe.open(), recipe.default_seeds())
    with cProfile.Profile() as profiler:
        chunk.train(Hardware())
    stats = vars(pstats.Stats(profiler))
    seconds = {(Path(file).name, name): row[3] for (file, _, name), row in stats["stats"].items()}
    shares = {part: seconds.get(place, 0) / stats["total_tt"] for part, place in PARTS.items()}
    print(recipe.name, *(f"{part} {share:.0%};" for part, share in shares.items()))


def row(name: str, rates: dict[str, float]) -> str:
    cells = [
        f"{rates[c]:,.0f} ({rates[c] / rates['plain loop']:.1f}×)" if c in rates else ""
        for c in COLUMNS
    ]
    return f"| {' | '.join([name, *cells])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=list(BUNDLED))
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--profile", action="store_true")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if hasattr(os, "sched_setaffinity"):
        # JAX has no other way to be kept to one core.
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    Hardware(arguments.device).require_present()

    sys.path.append(str(SORTING))
    measured, recipes = {}, BUNDLED | {"sorter": importlib.import_module("test_sorting").SORTER}
    for recipe in (recipes[name] for name in arguments.recipes):
        if arguments.profile:
            profile(recipe)
            continue
        measured[recipe] = rates = measure(recipe, arguments.device, arguments.compile)
        if len(measured) == 1:
            print("| recipe |", " | ".join(COLUMNS), "|")
        print(row(recipe.name, rates), flush=True)
    if measured:
        work = {r: r.settings.steps * len(r.default_seeds()) for r in measured}
        overall = {
            name: sum(work.values()) / sum(work[r] / measured[r][name] for r in measured)
            for name in COLUMNS
            if all(name in rates for rates in measured.values())
        }
        print(row("all, weighted as in a default run", overall))


if __name__ == "__main__":
    main()
