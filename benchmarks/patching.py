"""Patching each head, beside the bare passes that it needs: one for each head, and the donor's.

Usage: python benchmarks/patching.py [--gpt2]
"""

import sys
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
from torch import Tensor

from circuitclaims import Pretrained, Recipe, load_model
from circuitclaims.measure import Experiment, Head
from circuitclaims.model_zoo.recipes import IOI_1L2H
from circuitclaims.model_zoo.tasks.extremum import Extremum

STANDARD = Recipe(
    "standard", Extremum(8, 64, data="sampled"), n_layers=2, n_heads=4, d_mlp=128, norm="ln"
)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def compare(name: str, model: Any, bridge: Any, tokens: Tensor, rounds: int) -> None:
    sizes = range(bridge.cfg.n_layers), range(bridge.cfg.n_heads)
    heads = [Head(layer, head) for layer in sizes[0] for head in sizes[1]]

    @torch.no_grad()
    def bare() -> None:
        for _ in range(len(heads) + 1):
            bridge(tokens)

    def patch() -> None:
        Experiment(model, tokens, tokens[:, 0]).patch_each(heads, tokens.flip(0))

    timings = [(seconds(bare), seconds(patch)) for _ in range(rounds)]
    passes, patching = (median(side) for side in zip(*timings, strict=True))
    ratio = median(ours / theirs for theirs, ours in timings)
    print(
        f"| {name} | {len(heads)} | {len(tokens)} | {passes:.4f} | {patching:.4f} | {ratio:.2f} |"
    )


def main() -> None:
    torch.set_num_threads(1)
    print("| model | heads | examples | bare, s | patching, s | ratio |")
    for recipe in (IOI_1L2H, STANDARD):
        model = recipe.untrained(0)
        tokens, bridge = model.held_out()[0], model.lens()
        compare(f"{recipe.name}, a Model", model, bridge, tokens, rounds=21)
        compare(f"{recipe.name}, a bridge", bridge, bridge, tokens, rounds=21)
    if "--gpt2" in sys.argv:
        gpt2 = load_model(Pretrained("gpt2", "openai-community/gpt2"))
        tokens = torch.randint(50_000, (4, 14), generator=torch.Generator().manual_seed(0))
        compare("GPT-2", gpt2, gpt2, tokens, rounds=3)


if __name__ == "__main__":
    main()
