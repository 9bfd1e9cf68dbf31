"""A claim gets the module that `train` left, or an error that says what differs."""

import copy
import functools
import types

import numpy as np
import pytest
import torch
from torch import nn

from circuitclaims import CustomRecipe, Released, above, claim, evaluate, load_model
from circuitclaims.common.errors import InputError

X = torch.linspace(-1, 1, 12).view(4, 3)


def judged(source, measure, **options):
    declared = claim("t.x", on=source, expect=above(-1e9))(lambda model: measure(model))
    return evaluate(declared, **({"seeds": 2} | options))


def values(source, measure):
    (result,) = judged(source, measure).claims
    assert result.error is None
    return [seed.values["value"] for seed in result.seeds]


def error_of(source):
    return judged(source, lambda model: 0).claims[0].error or ""


def fit(model, forward=None, steps=3):
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        x = torch.randn(8, 3).to(next(model.parameters()).dtype)
        ((forward or model)(x) - 1).square().mean().backward()
        optimizer.step()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)
        self.scale, self.table, self._tau = None, np.zeros(1), 1.0
        self.config = types.SimpleNamespace(shift=0.0)
        self.steps = [torch.tanh, 0.0]
        self.register_buffer("mask", torch.ones(3), persistent=False)

    def forward(self, x):
        x = self.steps[0](self.layer(x) * self.mask.to(x.dtype) / self._tau) + self.steps[1]
        return x + (self.scale or 0) + float(self.table[0]) + self.config.shift


class Merging(nn.Linear):
    """It folds an adapter into its weights in eval mode, as LoRA does. Its `train` returns None."""

    def __init__(self):
        super().__init__(3, 3)
        self.adapter, self.is_merged = nn.Parameter(torch.zeros(3, 3)), False

    def train(self, mode=True):
        super().train(mode)
        if self.is_merged == mode:
            self.weight.data += -self.adapter.data if mode else self.adapter.data
            self.is_merged = not mode

    def forward(self, x):
        return super().forward(x) + (0 if self.is_merged else x @ self.adapter.T)


def tied():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    model[1].weight = model[0].weight
    return model


def frozen():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    model[0].requires_grad_(False)
    return model


def averaged(model):
    average = torch.optim.swa_utils.AveragedModel(model)
    for _ in range(2):
        fit(model)
        average.update_parameters(model)
    model.load_state_dict(average.module.state_dict())


def in_mixed_precision(model):
    model.forward = torch.autocast("cpu", torch.bfloat16)(model.forward)
    fit(model)


def then(edit):
    def train(model):
        fit(model)
        edit(model)

    return train


KEPT = {
    "None": (Net, then(lambda m: setattr(m, "scale", 1.0))),
    "array": (Net, then(lambda m: setattr(m, "table", np.ones(1)))),
    "private": (Net, then(lambda m: setattr(m, "_tau", np.float64(0.1)))),
    "config": (Net, then(lambda m: setattr(m.config, "shift", 1.0))),
    "item": (Net, then(lambda m: m.steps.__setitem__(1, 2.0))),
    "mask": (Net, then(lambda m: m.mask[1:].zero_())),
    "dtype": (Net, lambda m: fit(m.double())),
    "optimizer": (Net, then(lambda m: setattr(m, "o", torch.optim.Adam(m.parameters())))),
    "trainer": (
        Net,
        lambda m: (setattr(m, "trainer", types.SimpleNamespace(log=print)), fit(m, m.layer))[1],
    ),
    "logging hook": (Net, then(lambda m: m.register_forward_hook(lambda *_: None))),
    "adapter": (Merging, fit),
    "merged adapter": (Merging, then(lambda m: m.eval())),
    "dropout": (lambda: nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.5)), fit),
    "batch norm": (lambda: nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)), fit),
    "weight norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(3, 3)), fit),
    "spectral norm": (lambda: nn.utils.spectral_norm(nn.Linear(3, 3)), fit),
    "scripted": (lambda: torch.jit.script(tied()), fit),
    "tied": (tied, fit),
    "frozen": (frozen, fit),
    "average": (Net, averaged),
    "compiled": (tied, lambda m: fit(m, torch.compile(m, backend="eager"))),
    "compiled in place": (tied, lambda m: (m.compile(backend="eager"), fit(m))[1]),
    "never called whole": (Net, lambda m: fit(m, m.layer)),
}


def output(model):
    return model(X.to(next(model.parameters()).dtype)).square().sum().item()


@pytest.mark.parametrize(("build", "train"), KEPT.values(), ids=KEPT)
def test_a_claim_measures_what_plain_torch_does(build, train):
    expected = []
    for seed in (123, 0):
        torch.manual_seed(seed)
        train(model := build())
        model.eval()
        expected.append(output(model))
    assert values(CustomRecipe("m", build, train), output) == expected


def test_a_wrapper_for_mixed_precision_is_no_other_model():
    assert error_of(CustomRecipe("m", Net, in_mixed_precision)) == ""


@pytest.mark.parametrize("runs_it", [fit, lambda model: nn.init.normal_(model.layer.weight)])
@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (lambda m: m.steps.__setitem__(0, torch.relu), "model.steps.0"),
        (lambda m: m.layer.register_forward_hook(lambda _, i, o: o + 1), "layer._forward_hooks"),
        (lambda m: setattr(m, "forward", functools.partial(torch.mul, 2)), "model.forward"),
    ],
)
def test_code_that_train_puts_in_is_named(edit, named, runs_it):
    def train(model):
        runs_it(model)
        edit(model)

    assert named in error_of(CustomRecipe("m", Net, train))


def test_a_snapshot_has_the_attributes_of_its_step():
    def train(model, snapshot):
        for step in (1, 2, 3):
            fit(model)
            model.mask[step - 1] = 0
            snapshot(step)

    results = judged(CustomRecipe("m", Net, train), lambda m: m.mask.sum(), history=[1, 2, 3])
    assert [snapshot.means["value"] for snapshot in results.claims[0].history] == [2, 1, 0]


def test_a_checkpoint_opens_by_its_path_with_its_attributes_and_without_private_text(tmp_path):
    def train(model):
        fit(model)
        model.scale, model.folder, model.hub_token = 5.0, "/home/ada/runs/7", "hunter22"

    load_model(CustomRecipe("m", Net, train), zoo_dir=tmp_path)
    (file,) = tmp_path.glob("m-*/*.safetensors")
    assert load_model(Released("theirs", file, build=Net)).scale == 5
    assert not any(text in file.read_bytes() for text in (b"/home/ada", b"hunter22"))


def test_released_weights_are_loaded_before_eval(tmp_path):
    fit(theirs := Merging())
    torch.save(theirs.state_dict(), file := tmp_path / "a.pt")
    assert values(Released("a", file, build=Merging), output) == pytest.approx([output(theirs)])


class WithLambdas(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.out = nn.Linear(3, 3), nn.Linear(3, 3)
        self.steps = [lambda x: self.layer(x), lambda x, out=self.out: out(x)]

    def forward(self, x):
        return self.steps[1](self.steps[0](x))


def test_a_shared_modules_lambdas_run_the_loaded_weights(tmp_path):
    shared, theirs = WithLambdas(), WithLambdas()
    before = output(shared)
    torch.save(theirs.state_dict(), file := tmp_path / "a.pt")
    assert values(Released("a", file, build=lambda: shared), output) == [output(theirs)]
    assert output(shared) == before


def test_training_that_changes_nothing_is_refused_unless_it_was_switched_off():
    def on_a_copy(model, weight_decay):
        fit(copy.deepcopy(model))

    def train(model, rounds):
        fit(model, steps=rounds)

    copies = CustomRecipe("copies", Net, on_a_copy, settings={"weight_decay": 0})
    assert "train changed no weight" in error_of(copies)
    assert "pass train=None" in error_of(copies.variant("decayed", weight_decay=1))
    real = CustomRecipe("m", Net, train, settings={"rounds": 3})
    untrained = values(CustomRecipe("none", Net, None), output)
    assert values(real.variant("off", rounds=0), output) == untrained != values(real, output)
    assert values(real.overridden({"rounds": "0"}), output) == untrained


LOADING = """
def train(model, level):
    model.weight.data[0, 0] = level

A = CustomRecipe("a", lambda: torch.nn.Linear(2, 1), train, settings={"level": 1.0}, seeds=2)
B = A.variant("b")

@claim("t.own", on=A, expect=above(0))
def test_own(model, seed):
    return load_model(A, seed).weight[0, 0]

@claim("t.other", on=TINY.variant("small", seeds=2), expect=above(0))
def test_other(model, seed):
    return load_model(B, seed).weight[0, 0]
"""


def test_load_model_inside_a_claim_gives_the_runs_own_model(project, command):
    project.write(LOADING)
    project.run("--zoo-set=level=3", "--zoo-dir=elsewhere")
    assert [c["summaries"]["value"]["mean"] for c in project.claims.values()] == [3, 3]
    assert not project.checkpoints
    command("sweep", "--claims=.", "--vary=level=4,5", "--workers=1")
    rows = project.report.with_name("sweep.csv").read_text().splitlines()[1:]
    assert [float(row.split(",")[7]) for row in rows] == [4, 4, 5, 5]


def test_a_source_cannot_be_compared_with_itself(tiny):
    with pytest.raises(InputError, match="compared with itself"):
        claim("t.x", on=(tiny, tiny), expect=above(0))


def test_an_optimiser_of_ones_own_does_not_change_the_key_by_being_used():
    class Own(torch.optim.SGD):
        def step(self):
            super().step()

    def train(model):
        Own(model.parameters())
        fit(model)

    recipe = CustomRecipe("m", Net, train)
    before = recipe.open().facts.key
    load_model(recipe)
    assert recipe.open().facts.key == before
