"""Claims that read a `history`."""

import json
import re

import clocks
import pytest

from circuitclaims import at_least, claim, evaluate
from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.store import history as stored

LATE = """
@claim("t.late", on=CLOCK, history=range(5, 101, 5), expect=at_least(5),
       published=about(5, within=1))
def test_late(history):
    return delay(history)
"""


def one(project, body, declared="history=[10, 50, 100], expect=at_least(0)", on="CLOCK"):
    clocks.write(project, f"@claim('t.c', on={on}, {declared})\ndef test(history):\n    {body}")
    return evaluate(project.load().test, seeds=2).claims[0]


def trainings(project):
    return (project.path / "trained.log").read_text().split()


def test_a_curve_is_judged_once_for_each_run_and_the_gate_sees_it_move(project):
    clocks.write(project, LATE)
    project.run("--claims-record", "--zoo-seeds=8").assert_outcomes(passed=1)
    project.run("--claims-history=3").assert_outcomes(passed=1)
    late = project.claims["t.late[clock]"]
    assert (late["held"], late["usable"], late["history"], late["control"]) == (5, 5, [], [])
    assert set(clocks.values(late).values()) == {5}
    fits, groks = late["seeds"][0]["curves"]
    assert (fits["values"][:3], fits["firsts"][0]["step"]) == ([0.5, 1, 1], 10)
    assert (groks["steps"], groks["firsts"][0]["step"]) == ([*range(5, 101, 5)], 50)

    # It now fits at the first snapshot, and generalises at the second.
    project.run("--zoo-set=rate=6").assert_outcomes(failed=1)
    assert project.claims["t.late[clock]"]["regressed"]

    clocks.write(project, LATE.replace("range(5, 101, 5)", "range(10, 101, 10)"))
    project.run().assert_outcomes(failed=1)
    assert project.claims["t.late[clock]"]["fails_for"] == "stale-entry"


@pytest.mark.parametrize(
    ("options", "never"), [("stuck=1", ["1"]), ("rate=0.3", ["123", "0", "1", "2", "3"])]
)
def test_never_is_an_answer_wherever_the_result_is_shown(project, command, options, never):
    clocks.write(project, LATE)
    said = project.run(f"--zoo-set={options}", "-v").stdout.str()
    late = project.claims["t.late[clock]"]
    assert [run["label"] for run in late["seeds"] if not run["held"]] == never
    assert late["usable"] == 5
    shown = [said, project.report.read_text(encoding="utf-8")]
    for kind in ("markdown", "latex"):
        shown.append(command("report", project.results_file, f"--format={kind}")[1])
    for text in shown:
        named = rf"accuracy \S+ 1 is never reached in seeds? {', '.join(never)}"
        assert re.search(named, " ".join(text.split()))
        assert not re.search(r"\bnan\b|not finite", text, re.IGNORECASE)
    assert ("5.000 (1 of 5 never)" in said) == (len(never) == 1)


@pytest.mark.parametrize(
    ("body", "expect"),
    [
        ("return float(not STEP > 100)", "at_least(0)"),
        ("return 'late' if STEP > 100 else 'early'", "one_of('early', 'never')"),
        ("return history.at(STEP).bias", "at_least(0)"),
        ("return int(STEP)", "one_of(1)"),
        ("return 'soon' if STEP < 100 else 'never'", "at_least(0)"),
    ],
)
def test_no_use_of_a_step_that_never_came_can_pass(project, body, expect):
    step = "history.curve('skill', skill).first(at_least(2))"
    result = one(project, body.replace("STEP", step), f"history=[10, 50], expect={expect}")
    assert (result.verdict, result.held, result.usable) == ("not-replicated", 0, 2)
    assert {run.never[0] for run in result.seeds} == {"skill ≥ 2"}
    assert result.sample().numbers("value") == []
    assert set(result.sample().counts("value")) <= {"never"}


def test_a_notebook_shows_the_curves(project):
    clocks.write(project, LATE)
    shown = evaluate(project.load(), seeds=3)._repr_html_()
    assert shown.count("<polyline") == 2 * 3 + 2
    assert ".charts .threads" in shown


def test_otherwise_stands_in_for_never(project):
    result = one(project, "return history.curve('s', skill).first(at_least(2), otherwise=200)")
    assert (result.held, result.sample().values) == (2, {"value": [200, 200]})


def test_a_curves_function_gets_the_seed_and_the_same_draws_at_each_step(project):
    result = one(
        project, "return history.curve('s', lambda m, seed: seed + torch.rand(())).values[0]"
    )
    assert [(len(set(r.curves[0].values)), int(r.values["value"])) for r in result.seeds] == [
        (1, 123),
        (1, 0),
    ]


def test_given_and_the_control_may_read_the_history(project):
    clocks.write(
        project,
        """
        def groks(history):
            return history.curve("test accuracy", skill).values[-1] == 1

        def backwards(history):
            "The same ratio, upside down."
            return 1 / delay(history)

        @claim("t.c", on=CLOCK.variant("v", stuck=0), history=[10, 50], given=groks,
               control=backwards, expect=at_least(5))
        def test(history):
            return delay(history)
        """,
    )
    (result,) = evaluate(project.load().test, seeds=3).claims
    assert [run.usable for run in result.seeds] == [True, False, True]
    assert [run.values for run in result.control] == [{"value": 0.2}] * 2


def test_claims_with_different_steps_share_one_training(project):
    clocks.write(
        project,
        LATE
        + """
def logged(model, seed, snapshot):
    print(seed, file=open("trained.log", "a"))
    train(model, seed, snapshot, 1, 100, -1)

LOGGED = CustomRecipe("logged", build, logged)
BOTH = [LOGGED, TINY.variant("long", steps=100)]

@claim("t.few", on=BOTH, history=[7, 30], expect=one_of(37))
def test_few(history):
    return sum(history.steps)

@claim("t.even", on=BOTH, history="linear:4", expect=one_of(250))
def test_even(history):
    return sum(history.steps)
""",
    )
    for _ in range(2):
        project.run("--zoo-seeds=2", "-k", "few or even").assert_outcomes(passed=4)
        assert sorted(trainings(project)) == ["0", "123"]


def test_many_snapshots_are_stored_in_parts_and_a_damaged_part_is_made_again(project, monkeypatch):
    monkeypatch.setattr(stored, "MOST_BYTES_IN_A_FILE", 100)
    for _ in range(2):
        result = one(
            project,
            "return sum(history.curve('bias', lambda m: m.bias).values)",
            "history=range(1, 8), expect=one_of(28)",
        )
        assert result.held == 2
        parts = list(project.zoo.glob("*/seed-0.*.history"))
        assert len(parts) == 4
        next(part for part in parts if "part2" in part.name).write_bytes(b"damaged")


def test_a_sweep_takes_the_claims_steps(project, command):
    clocks.write(project, LATE)
    assert command("sweep", "--claims=.", "--vary", "rate=0.3,1,2", "--zoo-seeds=2")[0] == 0
    cells = json.loads((project.path / "reports/sweep.json").read_bytes())["cells"]
    assert [clocks.values(cell["results"]["claims"][0])["0"] for cell in cells] == [None, 5, 5]
    page = (project.path / "reports/sweep.html").read_text(encoding="utf-8")
    assert "never reached in seeds 123, 0" in page
    assert "NaN" not in page


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("history.curve('a', fit).first(at_least(2)), history.at(12)", "no step 12"),
        ("return history.at(11)", "no step 11; its 3 steps run from 10 to 100"),
        ("return history.curve('w', lambda m: m.weight)", "'w' needs one number at each step"),
        ("return history.curve(fit, 'a')", "curve takes a name and a function"),
        ("return history.curve('a', fit).first(0.9)", "first takes a band"),
        (
            "history.curve('a', fit), history.curve('a', skill)",
            "two different curves are named 'a'",
        ),
    ],
)
def test_a_slip_is_named(project, body, cause):
    assert cause in one(project, body).error


def test_a_step_at_which_train_took_no_snapshot_is_an_error(project):
    result = one(project, "return 1", "history=[0, 10], expect=at_least(0)")
    assert "train did not call snapshot at step 0" in result.error


def test_the_parameter_is_ours_only_beside_the_argument(project, tiny):
    with pytest.raises(InputError, match="or history= in @claim"):
        claim("t.c", on=tiny, expect=at_least(0))(lambda history: 1)
    project.write("""
        @pytest.fixture
        def history():
            return 7

        @claim("t.own", on=TINY, expect=one_of(7))
        def test_own(model, history):
            return history

        @claim("t.both", on=TINY, history=True, expect=one_of(7))
        def test_both(model, history):
            return history
    """)
    run = project.run("--zoo-seeds=1")
    assert project.claims["t.own[tiny]"]["held"] == 1
    assert "history is supplied by each run, so rename your own fixture" in run.stdout.str()
