"""Recording a baseline, and being told when a change breaks a finding."""

import json
import shlex
import shutil

import pytest

from circuitclaims.judge.baseline import Baseline
from circuitclaims.model_zoo.recipes import BUNDLED
from conftest import REPOSITORY

STUDY = '''
@claim("t.level", on=TINY, expect=at_least(0.5))
def test_level(model, seed):
    """The level is high."""
    return float(os.environ.get("LEVEL", 0.9)) + seed % 7 / 1000

@claim("t.never", on=TINY, expect=at_least(0.5))
def test_never(model, seed):
    return float(os.environ.get("NEVER", 0.1)) + seed % 7 / 1000
'''


@pytest.fixture
def recorded(project):
    project.write(STUDY)
    project.prepare(lambda: project.run("--claims-record").assert_outcomes(passed=1, xfailed=1))
    return project


def test_a_known_failure_is_xfailed_beside_its_baseline(recorded):
    run = recorded.run("-rx")
    assert run.ret == 0
    assert "not-replicated: holds in 0 of 5" in run.stdout.str()
    assert recorded.claims["t.level[tiny]"]["baseline"]["held"] == 32
    recorded.run("--claims-fail-on=unreplicated").assert_outcomes(passed=1, failed=1)


def test_a_regression_says_all_in_one_screen_and_its_command_accepts_it(recorded, monkeypatch):
    monkeypatch.setenv("LEVEL", "0.2")
    file = recorded.path / "test_study.py"
    file.write_text(file.read_text().replace("steps=5", "steps=4"))
    run = recorded.run()
    run.assert_outcomes(failed=1, xfailed=1)
    run.stdout.re_match_lines(
        [
            r"test_study.py:\d+: t.level\[tiny\] regressed",
            r"  claim +The level is high.",
            r"  expects +≥ 0.5",
            r"  baseline +replicated, holds in 32 of 32; 0.903 \(sd 0.002, 95% 0.9021 to 0.9036\)",
            r"  now +not-replicated, holds in 0 of 5; 0.202",
            r"  because +fewer seeds hold",
            r"  differs +tiny.steps: 5 → 4",
            r"  to accept +pytest",
        ],
        consecutive=True,
    )
    assert recorded.claims["t.level[tiny]"]["regressed"]
    assert "regressed from the baseline" in recorded.report.read_text(encoding="utf-8")

    before = json.loads(recorded.baseline.read_bytes())["claims"]
    accept = next(line for line in run.outlines if line.startswith("  to accept"))
    assert recorded.run(*shlex.split(accept)[3:], "-n0").ret == 0
    assert (
        json.loads(recorded.baseline.read_bytes())["claims"]["t.never[tiny]"]
        == (before["t.never[tiny]"])
    )
    recorded.run().assert_outcomes(xfailed=2)


def test_drift_and_improvement_are_listed_and_fail_only_on_request(recorded, monkeypatch):
    monkeypatch.setenv("LEVEL", "0.895")
    monkeypatch.setenv("NEVER", "0.9")
    run = recorded.run("-v")
    run.assert_outcomes(passed=2)
    run.stdout.re_match_lines(["Moved", r"t.never\S+ +improved", r"t.level\S+ +drifted"])
    run.stdout.re_match_lines(["Improved .*: t.never", "Values drifted.*: t.level"])
    recorded.run("--claims-fail-on=drift").assert_outcomes(failed=2)


def test_recording_again_changes_no_byte(recorded):
    before = recorded.baseline.read_bytes()
    recorded.run("--claims-record", "-k", "t.never")
    assert recorded.baseline.read_bytes() == before


def test_a_run_with_errors_records_nothing(recorded, monkeypatch):
    before = recorded.baseline.read_bytes()
    monkeypatch.setenv("LEVEL", "0.7")
    monkeypatch.setenv("NEVER", "not a number")
    run = recorded.run("--claims-record")
    assert run.ret == 1
    assert "Nothing was recorded" in run.stdout.str()
    assert recorded.baseline.read_bytes() == before


def test_small_runs_warn(recorded):
    assert "too few to show a regression" in recorded.run("--zoo-seeds=4").stdout.str()
    assert "record at least 32" in recorded.run("--claims-record", "--zoo-seeds=8").stdout.str()


def test_overrides_are_recorded_only_into_another_file(recorded):
    arguments = ["--claims-record", "--zoo-set=steps=2"]
    for same in ([], ["--claims-baseline=./baseline.json"]):
        assert "name another file" in recorded.run(*arguments, *same).stderr.str()
    assert recorded.run(*arguments, "--claims-baseline=other.json").ret == 0
    entry = Baseline.read(recorded.path / "other.json").claims["t.level[tiny]"]
    assert entry.models["tiny"].settings["steps"] == 2


def test_a_recorded_claim_that_is_gone_is_named(recorded):
    assert "this run lacks" not in recorded.run("-k", "t.level").stdout.str()
    recorded.write(STUDY.replace('"t.level"', '"t.renamed"'))
    assert "claims that this run lacks: t.level[tiny]" in recorded.run().stdout.str()


def test_an_edited_expectation_is_stale(recorded):
    recorded.write(STUDY.replace("at_least(0.5)", "at_least(0.6)"))
    run = recorded.run()
    run.assert_outcomes(failed=2)
    assert "The baseline is stale for t.level[tiny], t.never[tiny]" in run.stdout.str()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("", "not valid JSON"),
        ("<<<<<<< HEAD", "merge conflict"),
        ("[]", "no format number"),
        ('{"format": 2}', "upgrade circuitclaims"),
        ('{"format": 1, "claims": {"a": {"verdict": "fine"}}}', "claims.a.verdict"),
        ('{"format": 1, "claims": {}, "claims": {}}', "appears twice"),
    ],
)
def test_a_bad_baseline_is_named_and_never_overwritten(project, contents, cause):
    project.write(STUDY)
    project.baseline.write_text(contents)
    run = project.run("--claims-record")
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    assert cause in run.stderr.str()
    assert project.baseline.read_text() == contents


def test_diff_compares_two_runs(recorded, monkeypatch, command):
    shutil.copy(recorded.results_file, "a.json")
    monkeypatch.setenv("LEVEL", "0.2")
    recorded.run("-k", "t.level", "--zoo-set=lr=0.002")
    status, output = command("diff", "a.json", recorded.results_file)
    assert status == 0
    assert output.splitlines()[1].split()[:2] == ["t.level[tiny]", "regressed"]
    assert "only in A" in output
    assert "tiny.lr: 0.001 → 0.002" in output
    markdown = command("diff", "a.json", recorded.results_file, "--format=markdown")[1]
    assert r"| t.level\[tiny\] | regressed | replicated, 32 of 32; 0.903 (sd 0.002," in markdown
    assert command("diff", "a.json", "a.json")[1] == "Identical in both runs: 2 claims.\n"
    assert "cannot read b.json" in command("diff", "a.json", "b.json")[1]


def test_the_bundled_baseline_covers_every_claim_as_it_stands():
    from built import CASES

    entries = Baseline.read(REPOSITORY / "claims" / "baseline.json").claims
    assert entries.keys() == CASES.keys()
    for claim_id, entry in entries.items():
        assert entry.rule == CASES[claim_id].declaration.rule
        assert entry.seeds == (128 if "ioi" in claim_id else 64)
        assert set(entry.models) <= set(BUNDLED)


@pytest.mark.parametrize(
    ("selection", "change", "regressed"),
    [
        ("max.accuracy[max6]", "steps=100", "max.accuracy[max6]"),
        ("ioi.accuracy[ioi-2l1h]", "steps=20", "ioi.accuracy[ioi-2l1h]"),
    ],
)
def test_the_bundled_gate_catches_too_little_training(project, selection, change, regressed):
    run = project.run("--pyargs", "circuitclaims.claims", "-k", selection, f"--zoo-set={change}")
    assert run.ret == pytest.ExitCode.TESTS_FAILED
    assert project.claims[regressed]["regressed"]


def test_recording_keeps_what_was_added_by_hand_and_writes_through_a_link(project):
    project.write('@claim("t.a", on=[TINY, OTHER], expect=above(0))\ndef test_a(model): return 1')
    project.run("--claims-record", "--zoo-seeds=1")
    stored = json.loads(project.baseline.read_bytes()) | {"owner": "us"}
    for entry in stored["claims"].values():
        entry["why"] = {"see": "the wiki"}
    stored["claims"]["t.a[other]"]["rule"]["chosen"] = "beforehand"
    (target := project.path / "target.json").write_text(json.dumps(stored))
    project.baseline.unlink()
    project.baseline.symlink_to(target)

    project.run("--claims-record", "--zoo-seeds=2", "-k", "tiny")
    stored["claims"]["t.a[tiny]"] |= {
        "held": 2,
        "usable": 2,
        "seeds": 2,
        "values": {"value": [1, 1]},
    }
    assert json.loads(target.read_bytes()) == stored
    assert project.baseline.is_symlink()
