"""A folder of runs that were trained elsewhere, found by `{seed}` and `{step}`."""

import hashlib
import re

import clocks
import pytest
import torch
from serving import serving

from circuitclaims import Released, at_least, claim, evaluate, load_model
from circuitclaims.common.errors import InputError

LATE = """
@claim("t.late", on=RUNS, history=True, expect=at_least(5))
def test_late(history):
    return delay(history)
"""


def build():
    return torch.nn.Linear(4, 1).double()


def found(files, history=True, **options):
    """Each run's seed, steps and last bias, by its label."""
    runs = Released("mine", files, build=build, **options).open(None).runs([], None)
    return {
        run.label: (run.seed, history and run.with_snapshots(None).steps, run.model().bias.item())
        for run in runs
    }


def judged(files, steps):
    @claim("t.c", on=Released("mine", files, build=build), history=steps, expect=at_least(1))
    def test(history):
        return len(history.curve("bias", lambda model: model.bias).steps)

    return evaluate(test).claims[0]


@pytest.mark.parametrize("layout", ["step_{step}.pt", "seed{seed}/step_{step}.pt"])
def test_the_steps_at_several_addresses_are_one_run(tmp_path, layout):
    clocks.save_runs(folder := tmp_path / "served", seeds=[0, 1], steps=[10, 20, 30])
    with serving(folder) as server:
        addresses = [
            f"{server.address}/files/{file.relative_to(folder)}"
            f"#sha256={hashlib.sha256(file.read_bytes()).hexdigest()}"
            for file in sorted(folder.glob("*/*.pt"))
        ]
        runs = Released("mine", addresses, build=build, layout=layout)

        @claim("t.c", on=runs, history=True, expect=at_least(1))
        def test(history):
            return len(history.steps)

        (result,) = evaluate(test).claims
    assert [run.values["value"] for run in result.seeds] == [3, 3]


def test_a_run_counts_once_and_has_its_true_seed(project):
    clocks.save_runs(project.path / "runs")
    clocks.write(
        project,
        LATE
        + """
@claim("t.last", on=RUNS, expect=at_least(100))
def test_last(model, seed):
    return model.bias.item() + seed
""",
    )
    run = project.run("--claims-record")
    run.assert_outcomes(passed=2)
    assert clocks.values(project.claims["t.last[mine]"]) == {
        "0": 100,
        "1": 101,
        "2": 102,
        "10": 110,
    }
    late = project.claims["t.late[mine]"]
    assert (late["held"], late["unit"], late["history"], late["control"]) == (4, "run", [], [])
    assert set(clocks.values(late).values()) == {5}

    (project.path / "runs/seed1/step_10.pt").unlink()
    project.run().assert_outcomes(passed=1, failed=1)
    assert project.claims["t.late[mine]"]["regressed"]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("s{}-{:04}.pt", "s{seed}-{step:04d}.pt"),
        ("{1}/seed={0}/model", "{step}/seed={seed}/model"),
        ("run{0}/r{0}_{1}.ckpt", "run{seed}/r{seed}_{step}.ckpt"),
        ("a/b/{}/epoch{}.pt", "**/{seed}/*{step}.pt"),
    ],
)
def test_the_numbers_may_stand_anywhere(tmp_path, name, pattern):
    clocks.save_runs(tmp_path, [10, 2], [5, 100, 20], name)
    expected = {"2": (2, [5, 20, 100], 100), "10": (10, [5, 20, 100], 100)}
    assert list(found(tmp_path / pattern).items()) == list(expected.items())
    assert found([p for p in tmp_path.rglob("*") if p.is_file()], layout=pattern) == expected
    assert found(tmp_path, layout=pattern) == expected


def test_either_number_may_be_left_out(tmp_path):
    clocks.save_runs(tmp_path, [1, 10], [0, 1], "run{}/{}.pt")
    assert found(tmp_path / "run{seed}/1.pt", False) == {"1": (1, False, 1), "10": (10, False, 1)}
    by_folder = found(tmp_path / "*/{step}.pt")
    assert by_folder == {"run1/1.pt": (None, [0, 1], 1), "run10/1.pt": (None, [0, 1], 1)}
    assert list(found(tmp_path / "*/{step}.pt", seeds=[7, 8])) == ["7", "8"]


def test_files_that_do_not_fit_and_runs_that_end_early_are_named(project):
    clocks.save_runs(project.path / "runs", [0, 1])
    clocks.save_runs(project.path / "runs", [2], range(10, 41, 10))
    clocks.save_runs(project.path / "runs", [3], [0], "seed{}/final{}.pt")
    clocks.write(project, LATE)
    said = " ".join(project.run().stdout.str().split())
    assert "seed3/final0.pt (it does not fit the pattern)" in said
    assert "end before step 100, and are judged as they were left: run 2 at 40" in said
    assert "never reached in run 2 (which ends at step 40)" in said
    page = project.report.read_text(encoding="utf-8")
    assert "Run 2: train accuracy ≥ 1 at step 10; test accuracy ≥ 1 never." in page
    assert "trains other weights" not in page
    assert project.claims["t.late[mine]"]["usable"] == 3


def test_a_snapshot_from_before_training_is_not_taken_for_trained_weights(tmp_path):
    torch.manual_seed(3)
    torch.save((model := build()).state_dict(), tmp_path / "3-0.pt")
    model.bias.data.fill_(9)
    torch.save(model.state_dict(), tmp_path / "3-1.pt")

    @claim(
        "t.c",
        on=Released("mine", tmp_path / "{seed}-{step}.pt", build=build),
        history=True,
        expect=at_least(8),
    )
    def test(model, history):
        return model.bias.item() - history.at(0).bias.item()

    (result,) = evaluate(test).claims
    assert (result.held, [run.values for run in result.control]) == (1, [{"value": 0}])


def test_load_model_takes_a_seed_and_a_step(tmp_path):
    clocks.save_runs(tmp_path, [5, 1])
    runs = Released("mine", tmp_path / "seed{seed}/step_{step}.pt", build=build)
    stored = torch.load(tmp_path / "seed1/step_30.pt", weights_only=True)
    torch.testing.assert_close(load_model(runs, seed=1, step=30).state_dict(), stored)
    with pytest.raises(InputError, match="is known to have the seed 0"):
        load_model(runs, seed=0)


def test_a_count_of_snapshots_takes_the_nearest_files(tmp_path):
    clocks.save_runs(tmp_path, [0])
    (curve,) = judged(tmp_path / "seed{seed}/step_{step}.pt", "linear:2").seeds[0].curves
    assert (curve.steps, curve.values) == ([50, 100], [50, 100])


@pytest.mark.parametrize(
    ("pattern", "options", "cause"),
    [
        ("run{seed}/{step}.pt", {}, "no file fits"),
        ("seed{seed}/{step}.pt", {}, "whole numbers; there are files such as seed0/step_10.pt"),
        ("seed{seed}/*.pt", {}, "seed0/step_10.pt and seed0/step_20.pt are both for seed 0;"),
        ("*/step_{step}.pt", {"seeds": [1]}, "needs one for each of the 2"),
        ("seed{seed}/step_{step}.pt", {"seeds": [4, 5]}, "its name gives its seed"),
        (".", {"layout": "step.pt"}, "layout takes a pattern with {seed} or {step}"),
    ],
)
def test_a_faulty_pattern_is_named(tmp_path, pattern, options, cause):
    clocks.save_runs(tmp_path, [0, 1], [10, 20])
    with pytest.raises(InputError, match=re.escape(cause)):
        found(tmp_path / pattern, **options)


def test_a_faulty_step_is_named(tmp_path):
    clocks.save_runs(tmp_path, [0, 1], [10, 20, 30])
    pattern = tmp_path / "seed{seed}/step_{step}.pt"
    assert "run 0 has no file for step 15" in judged(pattern, [10, 15]).error
    assert "its path has no {step}" in judged(tmp_path / "seed{seed}/step_30.pt", True).error

    (tmp_path / "seed1/step_20.pt").write_bytes((tmp_path / "seed1/step_20.pt").read_bytes()[:99])
    assert "cannot load seed1/step_20.pt" in judged(pattern, True).error

    clocks.save_runs(tmp_path, [1], [10], "seed{}/step_{:03}.pt")
    with pytest.raises(InputError, match="are both for seed 1 and step 10"):
        judged(pattern, True)
