"""The stacked trainer beside a plain TransformerLens loop, in seed-steps a second on one core.

Usage: python benchmarks/trainer.py [--compile] [--profile] [--device cuda] [RECIPE ...]

A recipe is a bundled one, or `sorter`, the sorting example's, which takes the general pass.
"""

import argparse
import importlib
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from plain_loop import plain_steps, trainable_bridge
from torch.utils._python_dispatch import TorchDispatchMode

from circuitclaims.model_zoo.recipes import BUNDLED
from circuitclaims.model_zoo.sources.recipe import Recipe
from circuitclaims.model_zoo.sources.trainable import Hardware

SORTING = Path(__file__).parent.parent / "examples" / "sorting"
STEPS = 100
WARM_UP = 10
ROUNDS = 5


def plain_rate(recipe: Recipe) -> float:
    bridge = trainable_bridge(recipe, recipe.untrained(0).weights)
    return _rate([time.perf_counter() for _ in plain_steps(recipe, bridge, 0)])


def stacked_rate(recipe: Recipe, seeds: int, hardware: Hardware) -> float:
    times: list[float] = []
    recipe.train(range(seeds), hardware, lambda _: times.append(time.perf_counter()))
    return seeds * _rate(times)


def floor_rate(recipe: Recipe) -> float:
    """The step's own matrix products, replayed with nothing between them."""
    products: list[Callable[[], object]] = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            # The shortcuts are checked in float64, which is no part of a step.
            if "bmm" in func.__name__ and args[0].dtype == torch.float32:
                inputs = [argument.detach() for argument in args]
                products.append(partial(func, *inputs, **(kwargs or {})))
            return func(*args, **(kwargs or {}))

    with Recorder():  # type: ignore[no-untyped-call]
        recipe.overridden({"steps": "1"}).train(range(recipe.chunk_size), Hardware())
    times = []
    for _ in range(STEPS):
        for product in products:
            product()
        times.append(time.perf_counter())
    return recipe.chunk_size * _rate(times)


def _rate(times: list[float]) -> float:
    return (len(times) - 1 - WARM_UP) / (times[-1] - times[WARM_UP])


def measure(recipe: Recipe, device: str, compiled: bool) -> dict[str, float]:
    short, hardware = recipe.overridden({"steps": str(STEPS)}), Hardware(device)
    contenders = {
        "plain loop": partial(plain_rate, short),
        "default seeds": partial(stacked_rate, short, len(recipe.choose_seeds(None)), hardware),
        "full stack": partial(stacked_rate, short, recipe.chunk_size, hardware),
    }
    if compiled:
        contenders["compiled"] = partial(
            stacked_rate, short, recipe.chunk_size, Hardware(device, True)
        )
    contenders["matmul floor"] = partial(floor_rate, short)
    # Interleaved, so that a busy moment of the machine costs every contender alike.
    rounds = [{name: rate() for name, rate in contenders.items()} for _ in range(ROUNDS)]
    return {name: median(found[name] for found in rounds) for name in contenders}


def profile(recipe: Recipe) -> None:
    with torch.profiler.profile() as profiler:
        recipe.overridden({"steps": "200"}).train(range(recipe.chunk_size), Hardware())
    events = sorted(profiler.key_averages(), key=lambda event: -event.self_cpu_time_total)
    total = sum(event.self_cpu_time_total for event in events)
    print(recipe.name, *(f"{e.key} {e.self_cpu_time_total / total:.0%};" for e in events[:8]))


def row(name: str, rates: dict[str, float]) -> str:
    plain, *others = rates.values()
    return (
        " | ".join(
            [f"| {name}", f"{plain:,.0f}", *(f"{r:,.0f} ({r / plain:.1f}×)" for r in others)]
        )
        + " |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=list(BUNDLED))
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--profile", action="store_true")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    Hardware(arguments.device).require_present()

    sys.path.append(str(SORTING))
    measured, recipes = {}, BUNDLED | {"sorter": importlib.import_module("test_sorting").SORTER}
    for recipe in (recipes[name] for name in arguments.recipes):
        if arguments.profile:
            profile(recipe)
            continue
        measured[recipe] = rates = measure(recipe, arguments.device, arguments.compile)
        if len(measured) == 1:
            print("| recipe |", " | ".join(rates), "|")
        print(row(recipe.name, rates), flush=True)
    if measured:
        work = {r: r.settings.steps * len(r.choose_seeds(None)) for r in measured}
        overall = {
            name: sum(work.values()) / sum(work[r] / measured[r][name] for r in measured)
            for name in rates
        }
        print(row("all, weighted as in a default run", overall))


if __name__ == "__main__":
    main()
