"""A recipe that is trained on another source's models."""

import json

import clocks
import pytest
import torch

from circuitclaims import CustomRecipe, evaluate, load_model
from circuitclaims.common.errors import InputError

STAGES = """
def noted(model, seed, rate):
    print(seed, file=open("trained.log", "a"))
    model.bias.data.fill_(rate * int(open("data.txt").read()))

def like(base):
    return torch.nn.Linear(base.in_features, 1).double()

def add_one(model, base):
    model.bias.data = base.bias.data + 1
    model.source = base.weight.sum().item()

BASE = CustomRecipe("base", build, noted, settings={"rate": 2.0})
SECOND = CustomRecipe("second", like, add_one, needs={"base": BASE})
THIRD = CustomRecipe("third", like, add_one, needs={"base": SECOND.seed(0)})

@claim("t.stage", on=[SECOND, THIRD], expect={"is_its_base": one_of(1)})
def test_stage(model, base):
    source = base.weight.sum().item()
    is_its_base = getattr(model, "source", None) == source
    return {"is_its_base": is_its_base, "bias": model.bias, "source": source}
"""


@pytest.fixture
def stages(project):
    (project.path / "data.txt").write_text("10")
    clocks.write(project, STAGES)
    return project


def biases(claims):
    return [set(clocks.values(claim, "bias").values()) for claim in claims]


def trainings(project):
    return sorted((project.path / "trained.log").read_text().split())


def test_the_base_is_trained_first_and_once(stages):
    for _ in range(2):
        stages.run_apart("-n2", "--zoo-seeds=4,5").assert_outcomes(passed=2)
        assert trainings(stages) == ["0", "4", "5"]
    assert biases(stages.claims.values()) == [{21}, {22}]
    sources = [set(clocks.values(own, "source").values()) for own in stages.claims.values()]
    assert list(map(len, sources)) == [2, 1]
    assert "Every seed has the same base: seed 0 of second." in stages.report.read_text("utf-8")
    assert load_model(stages.load().THIRD, seed=9).bias.item() == 22


def test_any_change_to_the_base_retrains_what_needs_it(stages):
    def run(*options):
        stages.run("--zoo-seeds=2", *options).assert_outcomes(passed=2)
        return biases(stages.claims.values())

    assert run("--claims-record") == [{21}, {22}]
    assert run("--zoo-set=base.rate=3") == [{31}, {32}]
    (stages.path / "data.txt").write_text("100")
    assert run() == [{201}, {202}]
    assert [own["of"] for own in stages.claims["t.stage[third]"]["differing"]] == ["reads"]
    clocks.write(stages, STAGES.replace("rate * int", "-rate * int"))
    assert run() == [{-199}, {-198}]
    assert "third: the model named base changed" in stages.claims["t.stage[third]"]["differences"]


def test_a_base_that_trains_to_other_weights_outdates_what_needs_it(stages):
    unrepeatable = "model.weight.data += int.from_bytes(os.urandom(4)) / 2**32; print(seed"
    clocks.write(stages, STAGES.replace("print(seed", unrepeatable))
    for _ in range(2):
        stages.run("--zoo-seeds=1").assert_outcomes(passed=2)
        for path in stages.zoo.glob("base-*/*.safetensors"):
            path.unlink()


def test_a_sweep_of_the_base_reaches_what_needs_it(stages, command):
    assert command("sweep", "--claims=.", "--vary", "rate=1,4", "--zoo-seeds=2")[0] == 0
    cells = json.loads((stages.path / "reports/sweep.json").read_bytes())["cells"]
    assert [biases(cell["results"]["claims"]) for cell in cells] == [[{11}, {12}], [{41}, {42}]]
    assert cells[0]["reached"] == ["base", "second", "third"]
    assert len(trainings(stages)) == 4


def test_a_base_that_fails_is_named(stages):
    (stages.path / "data.txt").write_text("ten")
    for claim in evaluate(stages.load(), seeds=1).claims:
        assert "lacks a model that it needs: training base failed: ValueError" in claim.error


def test_the_base_may_be_a_recipe_or_existing_runs(project):
    clocks.save_runs(project.path / "runs", [3, 4])
    clocks.write(
        project,
        """
        def from_runs(model, base):
            model.bias.data = base.bias.data + 1

        def from_recipe(model, base):
            model.bias.data.fill_(base.seed)

        @claim("t.c", expect=at_least(0), on=[
            CustomRecipe("a", build, from_runs, needs={"base": RUNS}, seeds=[3, 4]),
            CustomRecipe("b", build, from_recipe, needs={"base": TINY}, seeds=2).together(2),
            CustomRecipe("c", build, from_runs, needs={"base": RUNS}),
        ])
        def test(model):
            return sum(own.bias for own in model) if isinstance(model, tuple) else model.bias
        """,
    )
    a, b, c = evaluate(project.load()).claims
    assert (a.sample().numbers("value"), b.sample().numbers("value")) == ([101, 101], [123, 3])
    assert "no run of mine is known to have the seed 123" in c.error


def test_faulty_needs_are_named():
    def recipe(name, needs=None):
        return CustomRecipe(name, torch.nn.Identity, None, needs=needs)

    second = recipe("b", {"base": recipe("a")})
    for needs, cause in [
        ({"base": second}, "needs has a cycle: a needs b needs a"),
        ({"base": "b"}, "needs takes sources by name"),
        ([second], "needs takes sources by name"),
        ({"model": second}, "cannot use the name 'model'"),
    ]:
        with pytest.raises(InputError, match=cause):
            recipe("a", needs)
