"""The lines that end a run."""

import shlex

import pytest
from built import CASES
from rich.cells import cell_len

from circuitclaims.judge.baseline import Baseline
from circuitclaims.judge.records.judgement import Change
from circuitclaims.judge.records.observations import Observations
from circuitclaims.judge.records.results import Results
from circuitclaims.judge.verdicts import judge, run_result
from circuitclaims.report.terminal import summary_lines
from conftest import REPOSITORY

MANY = """
@pytest.mark.parametrize("n", range(2))
@claim("t.level", on=[TINY, OTHER], expect=above(0))
def test_level(model, n):
    "The level is high."
    return float(os.environ.get("LEVEL", "1")) + model.seed / 1000
"""


@pytest.fixture(scope="module")
def bundled():
    """Every bundled claim with its baseline's values, as if it had moved within noise."""
    entries, claims = Baseline.read(REPOSITORY / "claims" / "baseline.json").claims, []
    for claim_id, case in CASES.items():
        entry, claim = entries[claim_id], case.declaration
        columns = zip(*entry.values.values(), strict=True)
        values = [dict(zip(entry.values, (v or 0 for v in row), strict=True)) for row in columns]
        runs = [run_result("0", row, claim.rule) for row in values[:8]]
        claim = judge(claim, Observations(seeds=runs))
        claims.append(claim.model_copy(update={"baseline": entry, "change": Change(kind="noise")}))
    return Results(complete=True, claims=claims)


@pytest.mark.parametrize("width", [100, 80])
def test_the_bundled_claims_end_in_a_screen(bundled, width):
    lines = summary_lines(bundled, width)
    # The report's path, the hint at -v and pytest's own count follow.
    assert len(lines) + 3 <= 30
    assert max(map(cell_len, lines)) <= width
    assert "No regression found against the baseline." in lines
    assert "noise" not in "".join(lines)


def test_a_headline_gives_the_range_of_its_models_and_says_which_way_they_miss(bundled):
    (row,) = (line for line in summary_lines(bundled) if line.startswith("The head copies"))
    assert "yes, 8/8 seeds" in row
    assert "0.93–0.999" in row
    assert "some higher" in row


@pytest.mark.parametrize("verbosity", [1, 2])
def test_verbosity_lists_every_check_and_then_the_spreads(bundled, verbosity):
    lines = summary_lines(bundled, verbosity=verbosity)
    assert max(map(cell_len, lines)) <= 100
    listing = lines[: lines.index("Moved from the baseline, largest first:")]
    assert {line.split()[0] for line in listing if line} >= CASES.keys()
    assert any(line.startswith("    sd ") for line in listing) == (verbosity == 2)


def test_one_runs_value_is_placed_among_the_seeds(bundled):
    (claim,) = (c for c in bundled.claims if c.name == "ioi.composition_q")
    text = " ".join(summary_lines(Results(complete=True, claims=[claim]), 300, verbosity=2))
    assert "at percentile 100, and 0 of 8 seeds are within its margin" in text


def test_text_stays_text_in_the_table(bundled):
    hostile = "a[bold]b[/]:smile:\x1b[2J" + "x" * 120
    claim = bundled.claims[0].replaced(id=hostile, statement=hostile)
    lines = summary_lines(Results(complete=True, claims=[claim]))
    assert sum(line.lstrip().startswith("a[bold]b[/]:smile:") for line in lines) == 2
    assert "\x1b" not in "".join(lines)
    assert max(map(cell_len, lines)) <= 100


def test_a_small_study_gets_a_few_lines_and_no_legend(project):
    project.write("""
        @claim("t.trained", on=TINY, expect=above(0))
        def test_trained(model):
            "It has a loss curve."
            return len(model.loss_curve)
    """)
    lines = project.run("-q").outlines
    assert [" ".join(line.split()) for line in lines[3:-1] if line] == [
        "Check Verdict Holds Measured",
        "It has a loss curve.",
        "t.trained[tiny] replicated 5/5 5.000",
        "To catch regressions, record a baseline: --claims-record",
        "More seeds could change 1 verdict: --claims-settle",
        "Report: reports/report.html",
    ]


@pytest.mark.parametrize(
    ("compared", "answer"),
    [(0, "No check was tested for a regression."), (1, "No regression found. Not tested for one")],
)
def test_no_regression_is_said_only_of_what_was_compared(bundled, compared, answer):
    claims = bundled.claims[:compared] + [
        c.replaced(change=None) for c in bundled.claims[compared:2]
    ]
    assert answer in " ".join(summary_lines(Results(complete=True, claims=claims)))


def test_many_regressions_give_their_cause_and_their_command_once(project, monkeypatch):
    project.write(MANY)
    project.run("--claims-record", "--zoo-seeds=12")
    monkeypatch.setenv("LEVEL", "-1")
    file = project.path / "test_study.py"
    file.write_text(file.read_text().replace("steps=5", "steps=4"))
    run = project.run("--zoo-seeds=12")
    run.assert_outcomes(failed=4)
    said = run.stdout.str()
    assert said.count("fewer seeds hold") == 4
    assert said.count("5 → 4") == 1
    assert "tiny.steps, other.steps: 5 → 4" in said
    assert "No regression" not in said

    (accept,) = (line for line in run.outlines if line.startswith("  to accept"))
    assert project.run(*shlex.split(accept)[3:], "-n0", "--zoo-seeds=12").ret == 0
    project.run().assert_outcomes(xfailed=4)


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_many_errors_of_one_cause_get_one_traceback(project, monkeypatch, workers):
    project.write(MANY)
    monkeypatch.setenv("LEVEL", "high")
    run = project.run_apart(workers)
    run.assert_outcomes(failed=4)
    assert run.stdout.str().count("\nFAILED test_study.py") == 1
    run.stdout.fnmatch_lines(
        ["test_study.py:*ValueError*'high'*", "  The same error stopped 3 more checks: *"],
        consecutive=True,
    )


def test_verbosity_brings_back_every_traceback(project, monkeypatch):
    project.write(MANY)
    monkeypatch.setenv("LEVEL", "high")
    assert project.run("-v").stdout.str().count("\nFAILED test_study.py") == 4


def test_another_tests_failure_is_never_hidden(project, monkeypatch):
    project.write(MANY + "\ndef test_plain():\n    float('high')\n")
    monkeypatch.setenv("LEVEL", "high")
    project.run().stdout.fnmatch_lines(["FAILED test_study.py::test_plain*"])
