"""The stacked trainer against a plain TransformerLens loop, and against itself."""

import functools
import itertools
from dataclasses import dataclass
from typing import get_args

import numpy as np
import pytest
import torch
from built import RunningMax, train
from plain_loop import plain_loss, plain_steps, trainable_bridge
from transformer_lens.utilities.tl_checkpoint_conversion import convert_tl_checkpoint

from circuitclaims import above, claim, evaluate
from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.architecture import Activation
from circuitclaims.model_zoo.hardware import Hardware
from circuitclaims.model_zoo.recipes import BUNDLED
from circuitclaims.model_zoo.settings import Settings
from circuitclaims.model_zoo.sources.recipe import Recipe
from circuitclaims.model_zoo.tasks.extremum import Extremum
from circuitclaims.model_zoo.tasks.ioi import SymbolicIOI
from circuitclaims.model_zoo.tasks.task import Task, blocks
from circuitclaims.model_zoo.training import forward, fused, loop, shortcuts
from circuitclaims.model_zoo.training.init import is_frozen
from circuitclaims.model_zoo.training.loop import (
    make_optimizer,
    make_schedule,
    stacked_batches,
    train_stack,
)
from circuitclaims.model_zoo.training.stack import Stack

SMALL = {"batch_size": 13, "steps": 50}
ONE_LAYER = Recipe("one", Extremum(3, 7), n_heads=2, d_model=7, d_head=5, **SMALL)
TWO_LAYERS = ONE_LAYER.variant("two", n_layers=2)
EVERYWHERE = Recipe("everywhere", RunningMax(), n_heads=2, d_model=6, **SMALL)
# Between them, these take every branch of the forward pass.
RECIPES = [
    *(
        BUNDLED[name].overridden({"steps": "50"})
        for name in ("max2", "max4", "min5", "ioi-1l2h", "ioi-1l2h-nopos-clip", "ioi-2l1h")
    ),
    Recipe("deep", Extremum(3, 7), n_layers=3, n_heads=3, d_model=7, d_head=5, **SMALL),
    Recipe("long", Extremum(17, 7), n_layers=2, n_heads=2, d_model=10, **SMALL),
    Recipe("wide", Extremum(3, 301), n_heads=2, d_model=6, **SMALL),
    *(ONE_LAYER.variant(norm, norm=norm) for norm in ("ln", "lnpre", "rms")),
    *(TWO_LAYERS.variant(f"deep-{norm}", norm=norm) for norm in ("ln", "lnpre", "rms")),
    *(ONE_LAYER.variant(name, d_mlp=9, act_fn=name) for name in get_args(Activation)),
    ONE_LAYER.variant("bidirectional", attention="bidirectional"),
    TWO_LAYERS.variant("deep-bidirectional", attention="bidirectional"),
    ONE_LAYER.variant("n_ctx", n_ctx=7, weight_decay=0.1),
    TWO_LAYERS.variant("deep-n_ctx", n_ctx=7),
    ONE_LAYER.variant("sgd", optimizer="sgd", lr=0.3, weight_decay=0.01),
    ONE_LAYER.variant("sgd-onecycle", optimizer="sgd", lr=0.1, schedule="onecycle", warmup=0.3),
    ONE_LAYER.variant("onecycle-lr", schedule="onecycle-lr", lr=0.01, warmup=0.2),
    ONE_LAYER.variant("cosine", schedule="cosine", lr=0.01),
    ONE_LAYER.variant("ln-frozen", norm="ln", biases=False, positions=False, n_ctx=5, n_heads=1),
    EVERYWHERE,
    EVERYWHERE.variant("standard", n_layers=2, norm="ln", d_mlp=11, act_fn="gelu", n_ctx=9),
    EVERYWHERE.variant("encoder", n_layers=2, norm="rms", d_mlp=5, act_fn="silu", init="torch",
                       attention="bidirectional", optimizer="adamw", grad_clip=0.5),
]  # fmt: skip
each_recipe = pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.name)


def start_with_biases(recipe, seed):
    """In float64, where a wrong formula cannot hide behind rounding."""
    generator = torch.Generator().manual_seed(seed)
    return {
        name: weight.double()
        if is_frozen(name, recipe.settings)
        else weight.double() + 0.1 * torch.randn(weight.shape, generator=generator)
        for name, weight in recipe.untrained(seed).weights.items()
    }


def bridge_in_float64(recipe, weights):
    bridge = trainable_bridge(recipe, weights).double()
    bridge.load_state_dict(convert_tl_checkpoint(weights, bridge.cfg))
    return bridge


def rounding(recipe):
    """TransformerLens computes lnpre and rms in float32, whatever it is given."""
    return 1e-5 if recipe.settings.norm in ("lnpre", "rms") else 1e-11


@each_recipe
def test_logits_and_gradients_match_transformer_lens(recipe):
    settings, starts = recipe.settings, [start_with_biases(recipe, seed) for seed in (4, 5)]
    tokens, answers = next(stacked_batches(recipe.task, [4, 5], settings.batch_size))
    last, close = answers.shape[2], {"rtol": 0, "atol": rounding(recipe)}
    bridge = bridge_in_float64(recipe, starts[1])
    plain_loss(bridge, tokens[1], answers[1]).backward()
    expected = {
        name: torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        for name, parameter in bridge.state_dict(keep_vars=True).items()
    }

    logits, operators = bridge(tokens[1])[:, -last:], Stack(starts, settings).operators
    torch.testing.assert_close(
        forward.logits(operators, tokens, settings, last)[1], logits, **close
    )
    if has_shortcut := shortcuts.apply_to(recipe.task, settings):
        fast = shortcuts.last_logits(operators, tokens.mT, settings)
        torch.testing.assert_close(fast[1].T, logits[:, 0], **close)
    for module in (forward, shortcuts) if has_shortcut else (forward,):
        stack = Stack(starts, settings)
        stack.differentiate(module.losses(stack.operators, tokens, answers, settings).sum())
        gradients = convert_tl_checkpoint(stack.member(1, stack.gradient), bridge.cfg)
        torch.testing.assert_close(gradients, expected, **close)


@pytest.fixture(params=["autograd", "fused"])
def backend(request):
    if request.param == "fused":
        pytest.importorskip("numba")
    return request.param


def skip_if_the_same_as_autograd(recipe, backend):
    if backend == "fused" and not fused.applies_to(recipe.task, recipe.settings):
        pytest.skip("the fused step does not cover it")


@functools.cache
def plainly_trained(recipe):
    bridge = bridge_in_float64(recipe, start_with_biases(recipe, 5))
    return bridge, list(plain_steps(recipe, bridge, 5))


@each_recipe
def test_weights_match_transformer_lens_after_fifty_steps(recipe, backend):
    skip_if_the_same_as_autograd(recipe, backend)
    starts = [(seed, start_with_biases(recipe, seed)) for seed in (4, 5)]
    bridge, losses = plainly_trained(recipe)

    trained = train_stack(recipe.task, recipe.settings, starts, backend=backend)[1]

    assert (trained.backend, trained.fallback) == (backend, None)
    assert [loss for _, loss in trained.loss_curve] == pytest.approx(
        losses, abs=max(1e-7, rounding(recipe))
    )
    ours = convert_tl_checkpoint(trained.weights, bridge.cfg)
    torch.testing.assert_close(
        ours, dict(bridge.state_dict()), rtol=0, atol=max(1e-6, rounding(recipe))
    )
    assert (trained.weights["embed.W_E"] - starts[1][1]["embed.W_E"]).abs().max() > 0.01


ODD_WIDTHS = [
    Recipe(f"d{width}-{layers}l{heads}h", SymbolicIOI(), d_model=width, n_layers=layers,
           n_heads=heads, batch_size=60, lr=0.1, grad_clip=1.0)
    for width, (layers, heads) in itertools.product((4, 6, 12), ((1, 1), (1, 2), (2, 1)))
]  # fmt: skip


@pytest.mark.parametrize("recipe", RECIPES + ODD_WIDTHS, ids=lambda recipe: recipe.name)
def test_a_seed_trains_to_the_same_bytes_alone_and_anywhere_in_a_stack(recipe, backend):
    skip_if_the_same_as_autograd(recipe, backend)
    recipe, hardware = recipe.overridden({"steps": "12"}), Hardware(backend=backend)
    alone = train(recipe, [3], hardware)[3].to_bytes()
    stacks = [[1, 3], [3, 1, 2], [0, 1, 2, 4, 5, 3, 6], [*range(4, 22), 3]]
    # Odd widths are where a seed's place in memory could change its rounding.
    for seeds in stacks if recipe.name in {odd.name for odd in ODD_WIDTHS} else stacks[1:3]:
        assert train(recipe, seeds, hardware)[3].to_bytes() == alone


@pytest.mark.parametrize("name", BUNDLED)
def test_the_bundled_recipes_take_a_quick_route(monkeypatch, name, backend):
    recipe, general, calls = BUNDLED[name].overridden({"steps": "50"}), forward.logits, []
    monkeypatch.setattr(forward, "logits", lambda *given: calls.append(1) or general(*given))
    metadata = train(recipe, [0, 1], Hardware(backend=backend))[0].metadata
    assert len(calls) == len([1, 20, 40, 50])
    assert metadata["backend"] == ("autograd" if name == "ioi-2l1h" else backend)


def only_while_the_loss_is(low, high):
    def edit(losses):
        return lambda *given: (x := losses(*given)) * (1 + ((low < x) & (x < high)))

    return edit


EDITS = {
    "from the start": ("linear", lambda linear: lambda *given: 2 * linear(*given)),
    "by a hair": ("linear", lambda linear: lambda *given: 1.0001 * linear(*given)),
    "in the gradient alone": ("linear", lambda f: lambda *given: (y := f(*given)) * 2 - y.detach()),
    "only once values grow": ("linear", lambda linear: lambda *given: linear(*given).clamp(max=7)),
    "to the loss": ("losses", lambda losses: lambda *given: losses(*given) ** 2),
    "neither first nor last": ("losses", only_while_the_loss_is(0.02, 1)),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_to_the_general_pass_takes_effect_and_is_named(monkeypatch, edit, backend):
    recipe, hardware = ONE_LAYER.variant("quick", lr=0.1, steps=100), Hardware(backend=backend)
    before = train(recipe, [0], hardware)[0]
    name, change = EDITS[edit]
    monkeypatch.setattr(forward, name, change(getattr(forward, name)))
    edited = train(recipe, [0], hardware)[0]
    monkeypatch.setattr(loop, "quick_routes", lambda *given: [])
    expected = train(recipe, [0], hardware)[0]

    torch.testing.assert_close(edited.weights, expected.weights, rtol=0, atol=0)
    assert not torch.equal(edited.weights["embed.W_E"], before.weights["embed.W_E"])
    assert (before.metadata["fallback"], edited.metadata["backend"]) == (None, "autograd")
    quickest = "the fused step" if backend == "fused" else "shortcuts.py"
    assert edited.metadata["fallback"].startswith(f"{quickest} differed from forward.py at step")


@pytest.mark.parametrize("factor", [float("nan"), 1e12])
def test_a_diverging_seed_leaves_its_neighbour_alone(backend, factor):
    recipe = BUNDLED["ioi-1l2h-nopos-clip"].overridden({"steps": "10"})
    good = recipe.untrained(0).weights
    bad = good | {"embed.W_E": good["embed.W_E"] * factor}
    beside = train_stack(recipe.task, recipe.settings, [(1, bad), (0, good)], backend=backend)[1]
    (alone,) = train_stack(recipe.task, recipe.settings, [(0, good)], backend=backend)
    torch.testing.assert_close(beside.weights, alone.weights, rtol=0, atol=0)


@pytest.mark.parametrize("changes", [{"lr": "1e12"}, {"lr": "100"}])
def test_divergence_gives_no_checkpoint(changes, backend):
    recipe = BUNDLED["max2"].overridden(changes | {"steps": "20"})
    outcome = train(recipe, [0], Hardware(backend=backend))[0]
    assert outcome.startswith("max2 seed 0 diverged")


def test_frozen_weights_stay_zero(backend):
    recipe = BUNDLED["ioi-1l2h-nopos"].overridden({"steps": "10", "biases": "false"})
    weights = train(recipe, [0], Hardware(backend=backend))[0].weights
    zero = {name for name, weight in weights.items() if not weight.any()}
    assert zero == {name for name in weights if ".b_" in name} | {"pos_embed.W_pos"}


@pytest.mark.parametrize(
    ("init", "embedding", "output"),
    [("lens", 0.8 / 32**0.5, 0.8 / 32**0.5), ("0.02", 0.02, 0.02), ("torch", 1, 96**-0.5)],
)
def test_initial_scales(init, embedding, output):
    weights = BUNDLED["max2"].overridden({"init": init}).untrained(0).weights
    assert weights["embed.W_E"].std() == pytest.approx(embedding, rel=0.06)
    assert weights["blocks.0.attn.W_O"].std() == pytest.approx(output, rel=0.06)


def test_warmup_then_cosine():
    settings = Settings(steps=10, lr=1.0, schedule="cosine", warmup=0.2)
    optimizer = make_optimizer([torch.zeros(1)], settings)
    schedule, rates = make_schedule(optimizer, settings), []
    for _ in range(7):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    assert [rates[i] for i in (0, 1, 2, 6)] == pytest.approx([0.5, 1, 1, 0.5])


@dataclass(frozen=True)
class Faulty(Task):
    fault: str
    d_vocab: int = 4
    length: int = 2

    def training_data(self, seed):
        yield self.held_out(seed)

    def held_out(self, seed):
        tokens = {"shape": np.zeros((3, 5), int), "range": np.full((3, 2), 4)}
        return tokens.get(self.fault, np.zeros((3, 2), int)), np.zeros(3, int)


@pytest.mark.parametrize(
    ("fault", "message"), [("shape", r"shape \(n, 2\)"), ("range", "0 to 3"), ("ends", "ran out")]
)
def test_a_faulty_task_is_named(fault, message):
    with pytest.raises(InputError, match=f"Faulty.*{message}"):
        next(blocks(Faulty(fault), 0, 8))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@each_recipe
def test_cuda_matches_the_cpu(recipe):
    starts = [(seed, start_with_biases(recipe, seed)) for seed in (4, 5)]
    on_cpu = train_stack(recipe.task, recipe.settings, starts)[1]
    on_gpu = train_stack(recipe.task, recipe.settings, starts, device="cuda")[1]
    torch.testing.assert_close(on_gpu.weights, on_cpu.weights, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"optimizer": "sgd", "schedule": "onecycle"}, "gives SGD momentum"),
        ({"betas": (0.5, 0.9), "schedule": "onecycle"}, "replaces β₁"),
        ({"betas": (0.5, 0.9), "optimizer": "sgd"}, "no effect on SGD"),
    ],
)
def test_a_setting_that_does_more_or_less_than_its_name_says_is_shown(tiny, settings, warning):
    declared = claim("t.a", on=tiny.variant("odd", **settings), expect=above(0))(lambda model: 1)
    assert warning in str(evaluate(declared, seeds=1).run.warnings)
