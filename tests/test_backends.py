"""The fused step against autograd, and how a run chooses between them."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from built import train
from hypothesis import given, settings
from hypothesis import strategies as st

from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.hardware import Hardware
from circuitclaims.model_zoo.settings import Settings
from circuitclaims.model_zoo.store.checkpoint import Checkpoint
from circuitclaims.model_zoo.training import forward, fused, kernel, loop
from circuitclaims.model_zoo.training.init import is_frozen, weight_shapes
from circuitclaims.model_zoo.training.routes import general_route
from circuitclaims.model_zoo.training.stack import Stack

needs_numba = pytest.mark.skipif(not find_spec("numba"), reason="needs the fast extra")

STUDY = """
DEEP = TINY.variant("deep", n_layers=2)

@claim("t.trained", on=[TINY, DEEP], expect=at_least(1))
def test_trained(model):
    return len(model.loss_curve)
"""

MODELS = st.builds(
    Settings,
    d_model=st.integers(2, 70),
    n_heads=st.integers(1, 5),
    d_head=st.integers(1, 33),
    n_ctx=st.integers(12, 14),
    norm=st.sampled_from(["none", "ln", "lnpre", "rms"]),
    attention=st.sampled_from(["causal", "bidirectional"]),
    biases=st.booleans(),
    positions=st.booleans(),
    batch_size=st.integers(1, 70),
)


def outcome(make_step, members, model, batch, dtype):
    stack = Stack([{n: w.to(dtype) for n, w in own.items()} for own in members], model)
    return torch.cat([make_step(stack, model)(*batch)[:, None], stack.gradient], 1).double()


@needs_numba
@settings(derandomize=True, deadline=None, database=None, max_examples=120)
@given(
    MODELS,
    st.integers(2, 12),
    st.sampled_from([2, 7, 64, 301]),
    st.sampled_from([("W_Q", 1), ("W_Q", 30), ("W_Q", 1e4), ("W_U", 1e3)]),
    st.integers(0, 1000),
)
def test_the_fused_gradient_is_autograds(model, length, d_vocab, extreme, seed):
    generator, (enlarged, factor) = torch.Generator().manual_seed(seed), extreme
    members = [
        {
            name: torch.randn(shape, generator=generator)
            * (0 if is_frozen(name, model) else 0.4 * (factor if name.endswith(enlarged) else 1))
            for name, shape in weight_shapes(model, d_vocab, length).items()
        }
        for _ in range(2)
    ]
    batch = [
        torch.randint(d_vocab, (2, model.batch_size, n), generator=generator) for n in (length, 1)
    ]
    expected = outcome(general_route().make_step, members, model, batch, torch.float64)
    # In float32, a score of 10,000 is itself uncertain in its third decimal.
    for dtype, tolerance in ((torch.float64, 1e-11), (torch.float32, 1e-4)):
        found = outcome(fused.make_step, members, model, batch, dtype)
        assert (found - expected).norm() <= tolerance * factor * expected.norm()


def test_the_kernels_own_exp_is_right_to_float32s_precision():
    points = np.linspace(-87, 0, 5001, dtype=np.float32)
    found = [kernel.exp(x) for x in points]
    np.testing.assert_allclose(found, np.exp(points.astype(np.float64)), rtol=2e-7)
    assert [kernel.exp(np.float32(x)) for x in (0, -88, -1e30, -np.inf)] == [1, 0, 0, 0]
    assert np.isnan(kernel.exp(np.float32("nan")))


def recorded(project, field):
    return {
        (metadata := Checkpoint.from_bytes(path.read_bytes()).metadata)["recipe"]: metadata[field]
        for path in project.checkpoints
    }


@needs_numba
@pytest.mark.parametrize(
    ("choice", "used", "warns"),
    [("auto", "fused", False), ("fused", "fused", True), ("autograd", "autograd", False)],
)
def test_the_option_chooses_and_the_checkpoint_records(project, choice, used, warns):
    project.write(STUDY)
    run = project.run(f"--zoo-backend={choice}")
    run.assert_outcomes(passed=2)
    assert recorded(project, "backend") == {"tiny": used, "deep": "autograd"}
    assert ("cannot train a model like deep" in run.stdout.str()) == warns
    assert ("--zoo-backend" in project.results["run"]["command"]) == (choice != "auto")


@needs_numba
def test_a_run_says_when_an_edit_sent_it_back_to_autograd(project, monkeypatch):
    losses = forward.losses
    monkeypatch.setattr(forward, "losses", lambda *given: 2 * losses(*given))
    project.write(STUDY)
    run = project.run("-k", "tiny")
    warning = "tiny: the fused step differed from forward.py at step 1"
    assert warning in run.stdout.str()
    assert warning in project.report.read_text(encoding="utf-8")
    assert recorded(project, "backend") == {"tiny": "autograd"}


@needs_numba
@pytest.mark.parametrize(
    "edited",
    [
        partial(torch.optim.Adam, eps=1e-3, weight_decay=0.1, betas=(0.5, 0.9)),
        partial(torch.optim.AdamW, eps=1e-3),
        partial(torch.optim.Adam, betas=(0.5, 0.6), amsgrad=True),
        partial(torch.optim.Adam, maximize=True),
        partial(torch.optim.RAdam),
    ],
    ids=["adam", "adamw", "amsgrad", "maximize", "radam"],
)
def test_an_edit_to_the_optimiser_takes_effect_on_the_fused_route(monkeypatch, tiny, edited):
    starts = [(0, {name: weight.double() for name, weight in tiny.untrained(0).weights.items()})]

    def trained(backend):
        (member,) = loop.train_stack(tiny.task, tiny.settings, starts, backend=backend)
        assert member.backend == backend
        return member.weights

    unedited = trained("fused")
    monkeypatch.setattr(loop, "make_optimizer", lambda parameters, _: edited(parameters))
    found = trained("fused")
    torch.testing.assert_close(found, trained("autograd"), rtol=0, atol=1e-8)
    assert (found["embed.W_E"] - unedited["embed.W_E"]).abs().max() > 1e-4


@needs_numba
def test_a_kernel_that_cannot_be_compiled_costs_only_time(monkeypatch, tiny):
    def refuse(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr(fused, "make_step", lambda *_: refuse)
    metadata = train(tiny, [0])[0].metadata
    assert metadata["backend"] == "autograd"
    assert metadata["fallback"] == "the fused step raised OSError: No space left on device"


def test_without_the_extra_keys_are_the_same_and_only_an_explicit_request_fails(
    project, monkeypatch
):
    monkeypatch.setenv("AFRESH", "numba circuitclaims")
    project.write(STUDY)
    project.pytester.makeconftest("import sys; sys.modules['numba'] = None")
    project.run_apart().assert_outcomes(passed=2)
    assert set(recorded(project, "backend").values()) == {"autograd"}
    (project.path / "conftest.py").unlink()
    trained = project.checkpoints
    project.run().assert_outcomes(passed=2)
    assert project.checkpoints == trained

    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.raises(InputError, match=r"install circuitclaims\[fast\]"):
        Hardware(backend="fused").require_present()


@needs_numba
def test_a_damaged_cache_is_built_again_without_a_compiler_and_rounds_alike_once_kept(
    tmp_path, quick_processes
):
    program = """
import hashlib, json, pathlib, sys, numba, torch
from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.hardware import Hardware
from circuitclaims.model_zoo.recipes import IOI_1L1H, MAX6_LN
from circuitclaims.model_zoo.training import fused
fused.build.cache_clear()
# This build makes no weights, so it may come from the usual cache.
fused.build(torch.float64)
numba.config.CACHE_DIR = sys.argv[1]
build = fused.build(torch.float32)
# The first process finds it empty, as a full disk would leave it.
pathlib.Path(build._cache._cache_file._index_path).touch()
chunks = [r.variant("brief", steps=50).open().chunks([0])[0] for r in (IOI_1L1H, MAX6_LN)]
hashes = [hashlib.sha256(chunk.train(Hardware())[0].checkpoint).hexdigest() for chunk in chunks]
print(json.dumps([len(build.stats.cache_hits), hashes]))
"""
    command, bare = [sys.executable, "-c", program, tmp_path], os.environ | {"PATH": ""}
    first, second = (json.loads(subprocess.check_output(command, env=bare)) for _ in range(2))
    assert (first[0], second[0]) == (0, 1)
    assert first[1] == second[1]


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_compiling_trains_the_same_models_but_for_rounding(project):
    project.write(STUDY)
    weights = []
    for options in (["--zoo-backend=autograd"], ["--zoo-compile", "--zoo-retrain"]):
        project.run_apart("-k", "tiny", *options).assert_outcomes(passed=1)
        weights.append([Checkpoint.from_bytes(p.read_bytes()).weights for p in project.checkpoints])
    assert recorded(project, "compiled") == {"tiny": True}
    torch.testing.assert_close(*weights, rtol=0, atol=1e-5)


def test_compiling_is_really_asked_for(monkeypatch, tiny):
    asked = []
    monkeypatch.setattr(torch, "compile", lambda function, **_: asked.append(1) or function)
    assert train(tiny, [0], Hardware(compiled=True))[0].metadata["backend"] == "autograd"
    assert asked == [1]
