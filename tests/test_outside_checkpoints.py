"""Other people's files, as people really save them."""

import argparse
import datetime
import io
import pickle
import uuid
import zipfile
from collections import defaultdict, deque
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from built import outside, scrambled
from safetensors.torch import save

from circuitclaims import Recipe
from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.tasks.extremum import Extremum
from circuitclaims.model_zoo.weight_files import state_dicts

RECIPE = Recipe("two", Extremum(3, 7), d_model=6, n_heads=2, n_layers=2)
MODEL = scrambled(RECIPE.task, seed=0, d_model=6, n_heads=2, n_layers=2)
WEIGHTS = MODEL.weights
MASKS = {
    "blocks.0.attn.mask": torch.ones(3, 3).bool(),
    "blocks.0.attn.IGNORE": -torch.tensor(1e999),
}


def pickled(value, **options):
    buffer = io.BytesIO()
    torch.save(value, buffer, **options)
    return buffer.getvalue()


def arrays(**values):
    buffer = io.BytesIO()
    np.savez(buffer, **values)
    return buffer.getvalue()


NOTES = {
    "epoch": 3,
    "step": torch.tensor(7),
    "loss": np.float64(0.5),
    "curve": np.arange(3),
    "args": argparse.Namespace(out=Path("runs"), lr=np.float32(0.1)),
    "torch": torch.__version__,
    "when": datetime.datetime.now(datetime.UTC),
    "history": defaultdict(list, loss=[0.5]),
    "counts": [defaultdict(int), defaultdict(float), defaultdict(dict), frozenset([1])],
    "recent": deque([0.5], maxlen=9),
    "layers": [range(2), slice(1), Decimal(1), Fraction(1, 2), uuid.UUID(int=1)],
}


def prefixed(prefix):
    return {prefix + name: weight for name, weight in WEIGHTS.items()}


def loaded(tmp_path, contents, name="model.pt"):
    (tmp_path / name).write_bytes(contents)
    return outside(RECIPE, tmp_path / name).runs([0], None)[0].model().weights


FORMS = {
    "plain.safetensors": lambda: save(WEIGHTS),
    "plain.pth": lambda: pickled(WEIGHTS),
    "wrapped.pt": lambda: pickled({"epoch": 3, "state_dict": WEIGHTS}),
    "nested.PT": lambda: pickled({"model": prefixed("module._orig_mod."), "optimizer": {}}),
    "lightning.ckpt": lambda: pickled({**NOTES, "state_dict": prefixed("model.")}),
    "net.pth.tar": lambda: pickled({"optimizer": {0: {"exp_avg": torch.ones(2)}}, "net": WEIGHTS}),
    "model_state.bin": lambda: pickled({"model_state": WEIGHTS, "args": NOTES["args"]}),
    "beside.pt": lambda: pickled(WEIGHTS | NOTES),
    "defaultdict.pt": lambda: pickled(defaultdict(dict, model=WEIGHTS)),
    "second-name.pt": lambda: pickled(WEIGHTS | {"x_embed": WEIGHTS["embed.W_E"]}),
    "both-names.pt": lambda: pickled(WEIGHTS | {"embed.weight": WEIGHTS["embed.W_E"]}),
    "pair.pt": lambda: pickled((WEIGHTS, {"state": {}})),
    "snapshots.pt": lambda: pickled({"earlier": [prefixed("")], "model": WEIGHTS}),
    "parts.pt": lambda: pickled({n.replace(".W", "._orig_mod.W"): w for n, w in WEIGHTS.items()}),
    "numpy.npz": lambda: arrays(**WEIGHTS, epoch=3, loss=0.5, config={"lr": 1}),
    "any-name": lambda: save(WEIGHTS),
    "masks.safetensors": lambda: save(WEIGHTS | MASKS),
    "double.safetensors": lambda: save({n: w.double() for n, w in WEIGHTS.items()}),
    "bridge.pt": lambda: pickled(MODEL.lens().state_dict()),
    "parameters.pt": lambda: pickled(MODEL.lens().tl_parameters()),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_weights(tmp_path, name):
    torch.testing.assert_close(loaded(tmp_path, FORMS[name](), name), WEIGHTS, rtol=0, atol=0)


def test_pytorchs_old_format_loads_where_torch_can_read_it_safely(tmp_path):
    contents = pickled(WEIGHTS, _use_new_zipfile_serialization=False)
    try:
        torch.load(io.BytesIO(contents), weights_only=True)
    except pickle.UnpicklingError:
        with pytest.raises(InputError, match=r"format from before 1\.6"):
            loaded(tmp_path, contents)
    else:
        torch.testing.assert_close(loaded(tmp_path, contents), WEIGHTS, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_without_biases(tmp_path, dtype):
    saved = {name: weight.to(dtype) for name, weight in WEIGHTS.items() if ".b_" not in name}
    expected = {name: saved.get(name, 0 * weight).float() for name, weight in WEIGHTS.items()}
    torch.testing.assert_close(loaded(tmp_path, save(saved)), expected, rtol=0, atol=0)


def zipped(name, contents):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, contents)
    return buffer.getvalue()


FAULTS = {
    "LayerNorm weights": lambda: save(WEIGHTS | {"blocks.0.ln1.w": torch.ones(6)}),
    "MLP weights": lambda: save(WEIGHTS | {"blocks.0.mlp.W_in": torch.ones(6, 24)}),
    r"has shape \(7, 5\)": lambda: save(WEIGHTS | {"embed.W_E": torch.ones(7, 5)}),
    "NaN": lambda: save(WEIGHTS | {"unembed.b_U": torch.full((7,), torch.nan)}),
    "not floating-point": lambda: save(WEIGHTS | {"unembed.b_U": torch.ones(7).long()}),
    "lacks blocks.1.attn.W_V": lambda: save(
        {n: w for n, w in WEIGHTS.items() if "1.attn.W_V" not in n}
    ),
    "does not: 'extra'": lambda: save(WEIGHTS | {"extra": torch.ones(1)}),
    "does not: 'other_zeros'": lambda: save(
        WEIGHTS | {"unembed.b_U": torch.zeros(7), "other_zeros": torch.zeros(7)}
    ),
    "name one weight, and differ": lambda: save(WEIGHTS | {"embed.weight": torch.ones(7, 6)}),
    "twice": lambda: pickled(WEIGHTS | prefixed("module.")),
    "Git LFS pointer": lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "is empty": lambda: b"",
    "truncated or damaged": lambda: save(WEIGHTS)[:-10],
    "truncated, damaged": lambda: pickled(WEIGHTS)[:-200],
    "not a weight file": lambda: b"<html>Sign in</html>",
    "not a state dict": lambda: pickled([1, 2]),
    "Python object": lambda: pickled(torch.nn.Linear(2, 2)),
    "larger than the limit": lambda: zipped("data", bytes(2**20 + 1)),
    "than the limit": lambda: pickled(WEIGHTS | {"embed.W_E": torch.ones(1).expand(2**20, 2**20)}),
    "neither causal nor full": lambda: save(WEIGHTS | {"blocks.0.attn.mask": torch.eye(3)}),
    "TorchScript": lambda: zipped("model/constants.pkl", b""),
    "pickle protocol 4": lambda: pickled(WEIGHTS, pickle_protocol=4),
    "it is transposed": lambda: pickled(WEIGHTS | {"unembed.W_U": WEIGHTS["unembed.W_U"].T}),
    r"embed.W_E has shape \(6, 7\).*transposed": lambda: pickled(
        WEIGHTS | {"embed.W_E": WEIGHTS["embed.W_E"].T}
    ),
    "several models, as student and teacher": lambda: pickled(
        {"student": WEIGHTS, "teacher": prefixed("")}
    ),
    "does not: 'temperature'": lambda: pickled(WEIGHTS | {"temperature": torch.tensor(2.0)}),
    "2 positions, and the task's length is 3": lambda: save(
        WEIGHTS | {"pos_embed.W_pos": torch.ones(2, 6)}
    ),
    "not a dense tensor": lambda: pickled(WEIGHTS | {"unembed.b_U": np.zeros(7)}),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_is_named(tmp_path, cause, monkeypatch):
    monkeypatch.setattr(state_dicts, "LARGEST_FILE", 2**20)
    with pytest.raises(InputError, match=f"model.pt: .*{cause}"):
        loaded(tmp_path, FAULTS[cause]())


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.pt").open("wb") as file:
        file.truncate(state_dicts.LARGEST_FILE + 1)
    with pytest.raises(InputError, match="limit of 2 GiB"):
        outside(RECIPE, tmp_path / "huge.pt")


def test_one_model_in_two_files_is_refused(tmp_path):
    (tmp_path / "a.pt").write_bytes(pickled(WEIGHTS))
    (tmp_path / "b.safetensors").write_bytes(save(WEIGHTS))
    with pytest.raises(InputError, match=r"a\.pt and b\.safetensors hold the same model"):
        outside(RECIPE, tmp_path)


@pytest.mark.parametrize("form", ["torch", "in plain data", "numpy"])
def test_a_pickle_runs_no_code(tmp_path, form):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    contents = {
        "torch": pickled({"model": WEIGHTS, "extra": Touch()}),
        "in plain data": pickled(WEIGHTS | {"args": argparse.Namespace(a=np.array([Touch()]))}),
        "numpy": arrays(**WEIGHTS | {"embed.W_E": np.array([Touch()])}),
    }[form]
    with pytest.raises(InputError, match=r"could run code|not a dense tensor"):
        loaded(tmp_path, contents)
    assert not (tmp_path / "ran").exists()


def test_spare_positions_are_kept_and_stated(tmp_path):
    W_pos = torch.cat([WEIGHTS["pos_embed.W_pos"], torch.ones(5, 6)])
    torch.save(WEIGHTS | {"pos_embed.W_pos": W_pos}, tmp_path / "m.pt")
    files, tokens = outside(RECIPE, tmp_path / "m.pt"), MODEL.held_out()[0]
    assert files.facts.settings["n_ctx"] == 8
    torch.testing.assert_close(
        files.runs([0], None)[0].model().logits(tokens), MODEL.logits(tokens)
    )


def test_a_custom_recipe_takes_files(project):
    project.write("""
        def train(model, steps):
            raise AssertionError
        OWN = CustomRecipe("own", lambda: torch.nn.Linear(1, 1), train, settings={"steps": 1})

        @claim("t.own", on=OWN, expect=above(0))
        def test_own(model):
            return model(torch.ones(1))
    """)
    torch.save({"weight": torch.ones(1, 1), "bias": torch.ones(1)}, project.path / "m.pt")
    project.run("--zoo-checkpoint=own=m.pt").assert_outcomes(passed=1)
    claim = project.claims["t.own[own]"]
    assert (claim["seeds"][0]["values"], claim["interval"]) == ({"value": 2}, None)
    assert project.results["models"]["own"]["settings"] == {}


def test_a_folder_stands_in_for_the_seeds(project, tiny):
    project.write("""
        @claim("t.sign", on=[TINY, OTHER], expect=at_least(0))
        def test_sign(model):
            return model.weights["embed.W_E"].abs().sum() * model.weights["unembed.b_U"][0].round()

        @claim("t.pair", on=(TINY, OTHER), expect=above(0))
        def test_pair(model):
            return 1
    """)
    project.run("--claims-record", "--zoo-seeds=5")
    folder = project.pytester.mkdir("theirs")
    for name, bias in (("a.pt", 1), ("b.pt", -1)):
        torch.save(tiny.untrained(0).weights | {"unembed.b_U": torch.ones(8) * bias}, folder / name)

    project.run("--zoo-checkpoint=tiny=theirs/a.pt").assert_outcomes(passed=1, deselected=2)
    project.run("--zoo-checkpoint=tiny=theirs").assert_outcomes(failed=1, deselected=2)
    (claim,) = project.claims.values()
    assert [(seed["label"], seed["held"]) for seed in claim["seeds"]] == [
        ("a.pt", True), ("b.pt", False)
    ]  # fmt: skip
    assert not claim["regressed"]


def test_the_reference_model_is_judged_without_training(project, reference):
    checkpoint = f"--zoo-checkpoint=max2={reference / 'max2.safetensors'}"
    assert project.run("--pyargs", "circuitclaims.claims", checkpoint).ret == 0
    assert project.claims["max.copying[max2]"]["verdict"] == "replicated"
    assert project.claims["max.size_axis_variance[max2]"]["verdict"] == "not-replicated"
    assert str(reference) not in project.report.read_text(encoding="utf-8")
    assert not project.zoo.exists()
