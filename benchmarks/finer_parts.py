"""Edges and the search for a subspace, beside other tools. One case runs in each process.

Usage: python benchmarks/finer_parts.py CASE

    keep-some, keep-all                    `keep` on edges of GPT-2 small, on 96 prompts
    auto-circuit-some, auto-circuit-all    the same, which must print the same value
    search, pyvene                         ten steps of the search in GPT-2, on 48 prompts
    search-small, plain-loop               1,000 steps in a small MLP, on batches of 1,024

auto-circuit needs TransformerLens 2, so give it and pyvene an environment of their own.
"""

import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

GPT2 = "openai-community/gpt2"
HEADS = [(0, 1), (0, 3), (0, 5), (5, 1), (5, 5), (6, 9), (7, 10), (8, 8), (8, 11), (9, 1)]
MLPS = [0, 1, 10, 11]
TOKENS, OTHER = torch.randint(50_000, (2, 96, 13), generator=torch.Generator().manual_seed(0))
ANSWERS = TOKENS[:, 0]
Work = Callable[[], object]


def our_gpt2() -> Any:
    from circuitclaims import Pretrained, load_model

    return load_model(Pretrained("gpt2", GPT2))


def keep(is_whole: bool) -> Work:
    from circuitclaims.measure import MLP, Experiment, Head, Residual, edges

    heads = [(layer, head) for layer in range(12) for head in range(12)] if is_whole else HEADS
    mlps = range(12) if is_whole else MLPS
    parts: list[Any] = [Residual(0), *(Head(*at) for at in heads), *map(MLP, mlps), Residual(12)]
    gpt2, circuit = our_gpt2(), edges(parts, parts)
    print(len(circuit), "edges")

    def work() -> float:
        experiment = Experiment(gpt2, TOKENS, ANSWERS, metric="loss", reference=OTHER)
        return experiment.keep(circuit, "reference")

    return work


def auto_circuit(is_whole: bool) -> Work:
    from auto_circuit.experiment_utils import load_tl_model
    from auto_circuit.utils.ablation_activations import src_ablations
    from auto_circuit.utils.graph_utils import patch_mode, patchable_model

    lens = load_tl_model("gpt2", torch.device("cpu"))
    model = patchable_model(lens, factorized=True, separate_qkv=True)
    names = {"Resid Start", "Resid End", *(f"MLP {layer}" for layer in MLPS)}
    names |= {f"A{layer}.{head}{end}" for layer, head in HEADS for end in ("", ".Q", ".K", ".V")}
    for edge in model.edges:
        is_kept = is_whole or {edge.src.name, edge.dest.name} <= names
        edge.patch_mask(model).data[edge.patch_idx] = float(not is_kept)

    def work() -> float:
        total = 0.0
        for rows in torch.arange(96).split(48):
            with torch.no_grad(), patch_mode(model, src_ablations(model, OTHER[rows])):
                logits = model(TOKENS[rows])[:, -1]
            total += float(nn.functional.cross_entropy(logits, ANSWERS[rows]))
        return total / 2

    return work


def search() -> Work:
    from circuitclaims.measure import Experiment, Residual

    # A quarter are held out, which leaves 48.
    experiment = Experiment(our_gpt2(), TOKENS[:64], ANSWERS[:64])
    return partial(experiment.find_subspace, Residual(9), 2, OTHER[:64], at=-1, steps=10)


def pyvene() -> Work:
    import pyvene as pv
    from transformers import AutoModelForCausalLM

    config = pv.IntervenableConfig(
        [{"layer": 9, "component": "block_input", "low_rank_dimension": 2}],
        intervention_types=pv.LowRankRotatedSpaceIntervention,
    )
    model = pv.IntervenableModel(config, AutoModelForCausalLM.from_pretrained(GPT2))
    model.disable_model_gradients()

    def work() -> None:
        optimiser = torch.optim.Adam(model.get_trainable_parameters(), lr=0.01)
        for _ in range(10):
            base, source = {"input_ids": TOKENS[:48]}, {"input_ids": OTHER[:48]}
            logits = model(base, [source], {"sources->base": 12})[1].logits[:, -1]
            optimiser.zero_grad()
            nn.functional.cross_entropy(logits, ANSWERS[:48]).backward()
            optimiser.step()

    return work


def small_task() -> tuple[nn.Sequential, torch.Tensor, torch.Tensor, torch.Tensor]:
    layers = [layer for _ in range(3) for layer in (nn.Linear(16, 16), nn.ReLU())]
    inputs, other = torch.randn(2, 16_384, 16)
    return nn.Sequential(*layers, nn.Linear(16, 2)), inputs, other, torch.randint(2, (16_384,))


def search_small() -> Work:
    from circuitclaims.measure import Experiment

    model, inputs, other, answers = small_task()
    experiment = Experiment(model, inputs, answers, batch_size=1024)
    return partial(experiment.find_subspace, "1", 8, other)


def plain_loop() -> Work:
    model, inputs, other, answers = small_task()
    below, above = model[:2].requires_grad_(False), model[2:].requires_grad_(False)

    def work() -> None:
        rotation = nn.utils.parametrizations.orthogonal(nn.Linear(16, 8, bias=False))
        optimiser = torch.optim.Adam(rotation.parameters(), lr=0.01)
        for _ in range(1000):
            rows, basis = torch.randint(len(inputs), (1024,)), rotation.weight
            hidden = below(inputs[rows])
            patched = hidden + (below(other[rows]) - hidden) @ basis.T @ basis
            optimiser.zero_grad()
            nn.functional.cross_entropy(above(patched), answers[rows]).backward()
            optimiser.step()

    return work


CASES: dict[str, Callable[[], Work]] = {
    "keep-some": partial(keep, is_whole=False),
    "keep-all": partial(keep, is_whole=True),
    "auto-circuit-some": partial(auto_circuit, is_whole=False),
    "auto-circuit-all": partial(auto_circuit, is_whole=True),
    "search": search,
    "pyvene": pyvene,
    "search-small": search_small,
    "plain-loop": plain_loop,
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    # torch imports its compiler when the first optimiser is made.
    torch.optim.Adam([nn.Parameter(torch.zeros(1))])
    work = CASES[sys.argv[1]]()
    started = time.perf_counter()
    value = work()
    seconds = time.perf_counter() - started
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{sys.argv[1]}: {seconds:.2f} s, {gigabytes:.1f} GB, {value}")
