"""Interventions, beside the bare passes that they need.

`patch_each` needs one for each head, and the donor's. `keep` needs one, and one over the
reference prompts.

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
from circuitclaims.measure import Experiment, Head, per_example
from circuitclaims.model_zoo.recipes import IOI_1L2H
from circuitclaims.model_zoo.tasks.extremum import Extremum

STANDARD = Recipe(
    "standard", Extremum(8, 64, data="sampled"), n_layers=2, n_heads=4, d_mlp=128, norm="ln"
)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def show(name: str, bare: Callable[[], object], ours: Callable[[], object], rounds: int) -> None:
    timings = [(seconds(torch.no_grad()(bare)), seconds(ours)) for _ in range(rounds)]
    passes, whole = (median(side) for side in zip(*timings, strict=True))
    ratio = median(own / theirs for theirs, own in timings)
    print(f"| {name} | {passes:.4f} | {whole:.4f} | {ratio:.2f} |")


def compare(name: str, model: Any, bridge: Any, tokens: Tensor, rounds: int) -> None:
    sizes = range(bridge.cfg.n_layers), range(bridge.cfg.n_heads)
    heads = [Head(layer, head) for layer in sizes[0] for head in sizes[1]]

    def bare() -> None:
        for _ in range(len(heads) + 1):
            bridge(tokens)

    def patch() -> None:
        Experiment(model, tokens, tokens[:, 0]).patch_each(heads, tokens.flip(0))

    show(f"patch_each: {name}, {len(heads)} heads, {len(tokens)} examples", bare, patch, rounds)


def compare_keep(gpt2: Any, rounds: int) -> None:
    """Time `keep` on 48 prompts of three lengths, in six groups, with 26 heads at own positions."""
    batches = [torch.randint(50_000, (16, length)) for length in (14, 15, 18)]
    prompts, reference = ([row for batch in batches for row in batch.roll(n, 0)] for n in (0, 1))
    positions = per_example([2, 9] * 24)
    circuit = {Head(index % 12, index // 12): positions for index in range(26)}

    def bare() -> None:
        for batch in batches * 2:
            gpt2(batch)

    def keep() -> None:
        experiment = Experiment(gpt2, prompts, [0] * 48, reference=reference, groups=[0, 1] * 24)
        experiment.keep(circuit, among="heads")

    show("keep: GPT-2", bare, keep, rounds)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("| case | bare, s | ours, s | ratio |")
    for recipe in (IOI_1L2H, STANDARD):
        model = recipe.untrained(0)
        tokens, bridge = model.held_out()[0], model.lens()
        compare(f"{recipe.name}, a Model", model, bridge, tokens, rounds=21)
        compare(f"{recipe.name}, a bridge", bridge, bridge, tokens, rounds=21)
    if "--gpt2" in sys.argv:
        gpt2 = load_model(Pretrained("gpt2", "openai-community/gpt2"))
        tokens = torch.randint(50_000, (4, 14))
        compare_keep(gpt2, rounds=7)
        compare("GPT-2", gpt2, gpt2, tokens, rounds=3)


if __name__ == "__main__":
    main()
