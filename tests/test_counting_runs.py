"""Each run counts once, and a claim gets a seed only where it is the run's own."""

import os
from dataclasses import dataclass

import pytest
import torch
from test_trained_module import error_of, fit, judged
from torch import nn

from circuitclaims import CustomRecipe, Recipe, Released, Task, above, claim, evaluate, load_model
from circuitclaims.common.errors import InputError
from circuitclaims.measure import accuracy


def build():
    return nn.Sequential(nn.Linear(3, 40), nn.Linear(40, 3))


def fixed():
    torch.manual_seed(1)
    return build()


def with_rounding(model):
    model[0].bias.data += 1 + int.from_bytes(os.urandom(1)) * 2**-23


def starting_again(model):
    torch.manual_seed(0)
    model.load_state_dict(build().state_dict())
    fit(model)


@pytest.mark.parametrize(
    ("build", "train"), [(fixed, with_rounding), (fixed, fit), (build, starting_again)]
)
def test_one_model_is_not_counted_twice(build, train):
    assert "so they are one model" in error_of(CustomRecipe("m", build, train))


def solving(model):
    """Least squares, which ends in the same optimum to the last bit."""
    first = model(torch.ones(3)).square().sum()
    for weight in model.parameters():
        weight.data.fill_(0.5)
    return [first, 0.0]


def own_batches(model, seed):
    batches = torch.randn(8, 3, generator=torch.Generator().manual_seed(seed))
    fit(model, lambda _: model(batches))


def seeded_afterwards(model):
    fit(model)
    torch.manual_seed(0)


def from_zero():
    for weight in (model := nn.Linear(3, 3)).parameters():
        nn.init.zeros_(weight)
    return model


@pytest.mark.parametrize(
    ("build", "train"),
    [(build, solving), (fixed, own_batches), (from_zero, fit), (build, seeded_afterwards)],
)
def test_runs_that_only_look_alike_are_seeds(build, train):
    (result,) = judged(CustomRecipe("m", build, train), lambda model: 1).claims
    assert (result.error, result.unit, result.usable) == (None, "seed", 2)


def test_seeds_that_see_the_same_batches_are_called_initialisations(tmp_path):
    def reseeding(model):
        torch.manual_seed(42)
        fit(model)

    def passing_it_on(model, seed):
        torch.manual_seed(seed)
        fit(model)

    results = judged(CustomRecipe("m", build, reseeding), lambda model: 1)
    page = results.save(tmp_path).read_text(encoding="utf-8")
    assert all(text in page for text in ("2 of 2 initialisations", "TrainingArguments(seed=seed)"))
    assert "2 seeds" not in page
    assert judged(CustomRecipe("m", build, passing_it_on), id).claims[0].unit == "seed"


def save_run(folder, names, *, base=None):
    model = base or build()
    for name in names:
        fit(model)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), folder / name)


@pytest.mark.parametrize(
    "names",
    [
        [f"epoch={n}-val_loss=0.{90 - n}.ckpt" for n in range(20)],
        ["checkpoint-100/model.pt", "checkpoint-200/model.pt"],
        ["seed0/best.pt", "seed0/last.pt"],
        [f"model_{n}.pt" for n in range(8)],
    ],
)
def test_snapshots_of_one_run_are_refused(tmp_path, names):
    torch.manual_seed(0)
    save_run(tmp_path, names)
    with pytest.raises(InputError, match=r"snapshots of one training run.*seeds="):
        load_model(Released("theirs", tmp_path, build=build))


@pytest.mark.parametrize(
    ("name", "is_fine_tuned"),
    [
        ("model_{}.pt", False),
        ("model_{}.pt", True),
        ("epoch={}.ckpt", False),
        ("seed{}/last.pt", True),
    ],
)
def test_files_that_are_runs_of_their_own_open(tmp_path, name, is_fine_tuned):
    for seed in range(6):
        base = fixed() if is_fine_tuned else None
        torch.manual_seed(seed + 2)
        save_run(tmp_path, [name.format(seed)], base=base)
    assert judged(Released("theirs", tmp_path, build=build), id).claims[0].usable == 6


def test_a_claim_gets_a_files_seed_only_where_it_is_known(tmp_path):
    for name in ("run_9.pt", "run_10.pt"):
        save_run(tmp_path, [name])

    def result(**seeds):
        source = Released("theirs", tmp_path, build=build, **seeds)
        return evaluate(claim("t.x", on=source, expect=above(0))(lambda model, seed: seed)).claims[
            0
        ]

    assert "give Released the seeds=" in result().error
    assert [seed.values["value"] for seed in result(seeds=[9, 10]).seeds] == [9, 10]
    for seeds, message in (([9], "in this order: run_9.pt, run_10.pt"), ([9, 9], "different")):
        with pytest.raises(InputError, match=message):
            result(seeds=seeds)


@dataclass(frozen=True)
class Reverse(Task):
    d_vocab: int = 4
    length: int = 3

    def training_data(self, seed):
        generator = torch.Generator().manual_seed(seed)
        while True:
            yield (tokens := torch.randint(4, (256, 3), generator=generator)), tokens.flip(1)

    def held_out(self, seed):
        return next(self.training_data(seed + 99))


@pytest.fixture
def reversing(tmp_path):
    settings = {"steps": 150, "lr": 0.02, "d_model": 16, "batch_size": 32}
    model = load_model(Recipe("m", Reverse(), attention="bidirectional", **settings), lens=False)
    torch.save(model.weights, tmp_path / "theirs.pt")
    return lambda **given: Released("theirs", tmp_path / "theirs.pt", task=Reverse(), **given)


def test_an_assumed_setting_that_does_far_worse_is_named(reversing):
    with pytest.raises(InputError, match='pass attention="bidirectional", or'):
        judged(reversing(), accuracy)
    for attention, is_solved in (("bidirectional", True), ("causal", False)):
        (result,) = judged(reversing(attention=attention), accuracy).claims
        assert (result.summaries["value"].mean > 0.99) == is_solved


def test_examples_are_not_called_held_out_where_the_seed_is_unknown(reversing):
    unknown, known = (reversing(attention="bidirectional", **s) for s in ({}, {"seeds": [123]}))
    results = judged(unknown, lambda model: model.seed)
    assert "this file's is not known" in results.claims[0].error
    assert "examples are not held out" in results.run.warnings[0]
    results = judged(known, lambda model: model.seed)
    assert (results.claims[0].summaries["value"].mean, results.run.warnings) == (123, [])
