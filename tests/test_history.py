"""When a finding forms: snapshots along training, which change nothing in it."""

import os
import subprocess
import sys
from itertools import pairwise

import pytest
import torch
from browsing import visit
from built import train
from hypothesis import given, settings
from hypothesis import strategies as st

from circuitclaims import CustomRecipe, Recipe, evaluate, load_model
from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.hardware import Hardware
from circuitclaims.model_zoo.sources.chunk import Chunk
from circuitclaims.model_zoo.sources.snapshots import ModuleWatcher
from circuitclaims.model_zoo.spacing import Logarithmic
from circuitclaims.model_zoo.tasks.extremum import Extremum
from circuitclaims.model_zoo.training import forward, fused

BACKENDS = [
    "autograd",
    pytest.param("fused", marks=pytest.mark.skipif(bool(fused.why_unavailable()), reason="Numba")),
]
STUDY = """
from pathlib import Path

def build():
    return torch.nn.Linear(1, 1)

def train(model, seed, snapshot, steps):
    if os.environ.get("PYTEST_KILL_AT") == str(seed):
        os.kill(os.getpid(), 9)
    for step in range(1, steps + 1):
        model.bias.data.fill_(step)
        snapshot(step)

OWN = CustomRecipe("own", build, train, settings=dict(steps=6))

@claim("t.grown", on=OWN, expect=at_least(4))
def test_grown(model):
    return model.bias

@claim("t.moved", on=TINY, expect=above(0))
def test_moved(model):
    return model.weights["unembed.b_U"].abs().max()
"""


def files(project, pattern):
    return {path: path.read_bytes() for path in project.zoo.glob(f"*/*.{pattern}")}


def with_snapshots(models, seeds, hardware, count):
    runs = models.source.train(
        Chunk(models, seeds, [Logarithmic(count)]), hardware, lambda status: None
    )
    return {
        seed: (run.trained, *run.snapshots.values()) for seed, run in zip(seeds, runs, strict=True)
    }


def only(project, extra, **options):
    """The result of one more claim, which is named `test_more`."""
    project.write(STUDY + extra)
    return evaluate(project.load().test_more, **{"history": True} | options).claims[0]


@settings(derandomize=True, max_examples=200)
@given(st.integers(1, 10**15), st.integers(2, 200))
def test_the_steps_are_as_many_as_asked_and_end_with_the_last(last, count):
    steps = Logarithmic(count).steps(last)
    assert (len(steps), steps[-1], steps) == (min(last, count), last, sorted(set(steps)))


@pytest.mark.parametrize("every", [1, 25])
def test_snapshots_are_denser_early_on(every):
    watcher = ModuleWatcher(torch.nn.Linear(1, 1), [Logarithmic(12)], lambda step: None)
    for step in range(every, 5001, every):
        watcher(step)
    for steps in list(watcher.taken({})[Logarithmic(12)]), Logarithmic(12).steps(5000):
        assert (len(steps), steps[-1]) == (12, 5000)
        assert steps[6] < 1000
        assert all(later < 4 * (step + 5) for step, later in pairwise(steps))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("seeds", [[3], [0, 3, 5]])
def test_a_snapshot_is_the_model_that_fewer_steps_give(tiny, backend, seeds):
    recipe, hardware = tiny.variant("long", steps=40), Hardware(backend=backend)
    final, snapshots = with_snapshots(recipe.open(), seeds, hardware, 4)[3]
    torch.testing.assert_close(
        final.weights, train(recipe, seeds, hardware)[3].weights, rtol=0, atol=0
    )
    assert (list(snapshots), final.backend) == ([1, 3, 11, 40], backend)
    for step, weights in snapshots.items():
        shorter = train(recipe.variant("short", steps=step), [3], hardware)[3]
        torch.testing.assert_close(weights, shorter.weights, rtol=0, atol=0)


def test_snapshots_come_from_the_route_that_finished(tiny, monkeypatch):
    losses, calls = forward.losses, []

    def differing_late(*arguments):
        calls.append(1)
        return losses(*arguments) * (1 if len(calls) == 1 else 2)

    models = tiny.open()
    monkeypatch.setattr(forward, "losses", differing_late)
    hardware = Hardware(backend="autograd")
    final, snapshots = with_snapshots(models, [0], hardware, 5)[0]
    assert "differed from forward.py at step 5" in final.fallback
    torch.testing.assert_close(snapshots[5], final.weights, rtol=0, atol=0)


def test_history_changes_no_weight_and_no_verdict_and_a_second_run_trains_nothing(project, browser):
    project.write(STUDY)
    project.run("--zoo-backend=autograd")
    plain, weights = project.claims, files(project, "safetensors")

    # Snapshots for stored models, which need the back end that made them; then from nothing.
    for options in [], ["--zoo-retrain", "--zoo-backend=autograd"]:
        run = project.run("--claims-history", ".", *options)
        run.stdout.fnmatch_lines(["Training *tiny*", "*it holds from step 4, and not yet at 3*"])
        assert (files(project, "safetensors"), len(files(project, "history"))) == (weights, 10)
        for name, claim in project.claims.items():
            assert claim | {"history": [], "holds_from": None} == plain[name]
            assert claim["history"][-1]["means"] == {"value": claim["summaries"]["value"]["mean"]}
    for n, snapshot in zip(range(1, 7), project.claims["t.grown[own]"]["history"], strict=True):
        assert [seed["values"] for seed in snapshot.pop("seeds")] == [{"value": n}] * 5
        summary = {"means": {"value": n}, "sds": {"value": 0}, "counts": {}}
        assert snapshot == {"step": n, "held": 5 * (n >= 4), "usable": 5} | summary
    assert "Training" not in project.run("--claims-history").stdout.str()
    assert "--claims-history" in project.results["run"]["command"].split()

    page = visit(browser, project.report, javascript=False)
    assert page.locator(".history > p:first-child").all_inner_texts() == [
        "In training: it holds from step 4, and not yet at 3.",
        "In training: it holds from step 1, the first snapshot.",
    ]
    curve = page.locator(".history svg").first
    assert curve.locator(".threads polyline").count() == 5


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_killed_run_goes_on(project):
    project.write(STUDY)
    arguments = ["-kt.grown", "--claims-history=3"]
    pytest_apart = [sys.executable, "-m", "pytest", *arguments]
    killed = subprocess.run(
        pytest_apart, env=os.environ | {"PYTEST_KILL_AT": "1"}, capture_output=True
    )
    assert (killed.returncode, len(files(project, "history"))) == (-9, 2)
    # As if it had also been killed between a seed's two files.
    next(project.zoo.glob("*/seed-0.safetensors")).unlink()
    assert "4 models ready" in project.run(*arguments).stdout.str()
    assert [snapshot["usable"] for snapshot in project.claims["t.grown[own]"]["history"]] == [5] * 3


def test_snapshots_of_another_run_are_never_shown(project, monkeypatch):
    # pytest's variables retrain nothing, so this one can stand for another processor.
    study = STUDY.replace("fill_(step)", 'fill_(step * int(os.environ["PYTEST_ROUNDING"]))')
    project.write(study)
    monkeypatch.setenv("PYTEST_ROUNDING", "1")
    project.run("-kt.grown", "--claims-history")
    monkeypatch.setenv("PYTEST_ROUNDING", "2")
    project.run("-kt.grown", "--zoo-retrain")
    weights = files(project, "safetensors")

    monkeypatch.setenv("PYTEST_ROUNDING", "3")
    project.run("-kt.grown", "--claims-history").assert_outcomes(passed=1)
    claim = project.claims["t.grown[own]"]
    assert (claim["history"], files(project, "safetensors")) == ([], weights)
    assert "does not give the stored weights" in claim["history_error"]

    monkeypatch.setenv("PYTEST_ROUNDING", "2")
    project.run("-kt.grown", "--claims-history")
    assert project.claims["t.grown[own]"]["holds_from"] == 2


def test_the_zoo_looks_after_snapshots(project, command):
    project.write(STUDY)
    project.run("-kt.moved", "--claims-history")
    next(project.zoo.glob("*/seed-0.12.history")).write_bytes(b"cut short")
    assert "9 of 10 checkpoints are sound" in command("zoo", "verify")[1]
    assert command("zoo", "list")[1].split()[-6:-4] == [next(project.zoo.iterdir()).name[5:], "5"]
    project.run("-kt.moved", "--claims-history").stdout.fnmatch_lines(["1 model ready*"])
    assert "Removed 1 files" in command("zoo", "prune", "--yes")[1]
    folder = next(project.zoo.iterdir())
    project.run(f"--zoo-checkpoint=tiny={folder}", "--claims-history").assert_outcomes(passed=1)
    claim = project.claims["t.moved[tiny]"]
    assert (claim["usable"], "its path has no {step}" in claim["history_error"]) == (5, True)


@pytest.mark.parametrize(
    ("measured", "start"),
    [
        ("model.bias != 3", 4),
        ("model.bias < 6", None),
        ("1 / (int(model.bias) - 2) ** 2", 3),
    ],
)
def test_it_holds_from_where_it_holds_for_good(project, measured, start):
    more = f'@claim("t.more", on=OWN, expect=above(0))\ndef test_more(model): return {measured}'
    assert only(project, more).holds_from == start


def test_a_few_quick_seeds_do_not_date_a_claim(project):
    claim = only(
        project,
        """
def is_ready(model, seed):
    return bool(model.bias >= (1 if seed == 0 else 5))

@claim("t.more", on=OWN, expect=above(0), given=is_ready)
def test_more(model):
    return model.bias
""",
    )
    assert ([s.usable for s in claim.history], claim.holds_from) == ([1, 1, 1, 1, 5, 5], 5)


def test_seeds_that_stop_early_and_models_measured_together(project):
    claim = only(
        project,
        """
def stop_early(model, seed, snapshot):
    train(model, seed, snapshot, 2 if seed else 4)

@claim("t.more", on=(CustomRecipe("early", build, stop_early), OWN), expect=dict(a=above(0)))
def test_more(model):
    values = dict(a=model[0].bias.item(), b=model[1].bias.item())
    model[0].bias.data += 100
    return values
""",
        seeds=2,
    )
    assert [s.means["a"] for s in claim.history] == [1, 2, 2.5, 3, 3, 3]
    assert [s.means["b"] for s in claim.history] == [1, 2, 3, 4, 5, 6]


def test_extra_state_of_changing_size_is_kept(project):
    claim = only(
        project,
        """
class Noting(torch.nn.Linear):
    _notes = []

    def get_extra_state(self):
        return self._notes

    def set_extra_state(self, notes):
        self._notes = notes

def note(model, snapshot):
    model._notes = []
    for step in range(3):
        model._notes += [step] * 100
        snapshot(step)

@claim("t.more", on=CustomRecipe("noting", lambda: Noting(1, 1), note), expect=above(0))
def test_more(model):
    return len(model._notes)
""",
    )
    assert [(s.step, s.means["value"]) for s in claim.history] == [(0, 100), (1, 200), (2, 300)]


def test_settling_gives_every_seed_its_snapshots(project):
    more = '@claim("t.more", on=TINY, expect=above(0))\ndef test_more(model): return 1'
    claim = only(project, more, settle=20, history=2)
    assert [(s.step, s.usable) for s in claim.history] == [(1, 20), (5, 20)]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("lambda model: None", "has no parameter snapshot"),
        ("lambda model, snapshot=None: None", "never called snapshot"),
        ("lambda model, snapshot: snapshot(model)", "snapshot takes the step"),
        ("lambda model, snapshot: snapshot(2) or snapshot(1)", "step 1 after 2"),
    ],
)
def test_a_train_function_without_snapshots(project, function, cause):
    training = function.replace(": ", ": [model.bias.data.add_(1)] and (", 1) + ")"
    source = f'CustomRecipe("more", build, {training})'
    claim = only(
        project, f'@claim("t.more", on={source}, expect=above(0))\ndef test_more(model): return 1'
    )
    assert (claim.verdict, claim.history) == ("replicated", [])
    assert cause in claim.history_error


@pytest.mark.parametrize(
    ("train", "settings"),
    [(lambda model, snapshot=3: None, {}), (lambda model, snapshot: None, {"snapshot": 3})],
    ids=["default", "setting"],
)
def test_a_users_own_option_named_snapshot_is_refused(train, settings):
    with pytest.raises(InputError, match="rename your setting or parameter"):
        CustomRecipe("own", torch.nn.Identity, train, settings=settings)


def test_bad_requests_are_refused_before_training(project, command):
    project.write(STUDY)
    for count in ("0", "1", "201", "many"):
        project.run(f"--claims-history={count}").stderr.fnmatch_lines(["*snapshots from 2 to 200*"])
    status, output = command("sweep", "--claims=.", "--vary=steps=5", "--claims-history")
    assert (status, "takes no --claims-history" in output, project.checkpoints) == (2, True, [])
    with pytest.raises(InputError, match="12 snapshots of a seed hold"):
        Recipe("wide", Extremum(2, 8), d_model=2048).open().chunks([0], [Logarithmic(12)])


@pytest.mark.parametrize(("change", "warns"), [(0, False), (1, True)])
def test_weights_that_change_after_the_last_snapshot_get_a_warning(project, change, warns):
    project.write(f"""
        def train(model, snapshot):
            model.bias.data += 1
            snapshot(1)
            model.bias.data += {change}

        @claim("t.a", on=CustomRecipe("own", lambda: torch.nn.Linear(1, 1), train), expect=above(0))
        def test_a(model):
            return 1
    """)
    project.run("--claims-history").assert_outcomes(passed=1)
    assert ("after its last snapshot" in str(project.results["run"]["warnings"])) == warns


@pytest.mark.parametrize(
    ("history", "own", "recipe"),
    [
        ([2, 4], [2, 4], [2, 4]),
        ("3,", [3], [3]),
        ("linear:3", [2, 4, 6], [2, 4, 5]),
        ([4, 99], [4, 6], [4, 5]),
    ],
)
def test_the_user_chooses_the_steps(project, history, own, recipe):
    project.write(STUDY)
    grown, moved = evaluate(project.load(), history=history).claims
    assert [(s.step, s.means["value"]) for s in grown.history] == [(n, n) for n in own]
    assert [s.step for s in moved.history] == recipe


def test_step_zero_of_a_recipe_is_untrained(project):
    project.write(STUDY)
    project.run("-kt.moved", "--claims-history=0,1")
    assert [s["held"] for s in project.claims["t.moved[tiny]"]["history"]] == [0, 5]


def test_a_snapshot_can_be_loaded(project):
    project.write(STUDY)
    study = project.load()
    with pytest.raises(InputError, match="the zoo has none"):
        load_model(study.OWN, 0, step=2)
    evaluate(study.test_grown, history=[2, 4])
    assert load_model(study.OWN, 0, step=2).bias.item() == 2
    with pytest.raises(InputError, match="at step 3; the zoo has the steps 2, 4, 6"):
        load_model(study.OWN, 0, step=3)


ASKING = """
@claim("t.{0}", on=OWN, expect=above(0), history={1})
def test_{0}(model):
    return model.bias
"""


def test_a_claim_can_ask_for_its_own_history(project):
    project.write(STUDY + ASKING.format("asks", [2, 4]))
    project.run()
    steps = {name: [s["step"] for s in claim["history"]] for name, claim in project.claims.items()}
    assert steps == {"t.grown[own]": [], "t.moved[tiny]": [], "t.asks[own]": [2, 4]}
    project.run("--claims-history=3,5")
    assert [s["step"] for s in project.claims["t.asks[own]"]["history"]] == [3, 5]


def test_a_sweep_takes_no_snapshots_for_such_a_claim(project, command):
    project.write(STUDY + ASKING.format("asks", [2, 4]))
    assert command("sweep", "--claims=.", "-kasks", "--vary=steps=5", "--workers=1")[0] == 0
    assert files(project, "history") == {}


def test_claims_on_one_model_may_ask_for_different_steps(project):
    project.write(STUDY + ASKING.format("one", [2, 4]) + ASKING.format("two", [3]))
    project.run()
    histories = (project.claims[f"t.{name}[own]"]["history"] for name in ("one", "two"))
    assert [[snapshot["step"] for snapshot in own] for own in histories] == [[2, 4], [3]]
