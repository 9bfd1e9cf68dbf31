"""Adding seeds until a verdict is settled and the gate has decided."""

import json

import pytest

from circuitclaims import evaluate
from circuitclaims.common.errors import InputError

STUDY = """
@claim("t.always", on=TINY, expect=at_least(0.5))
def test_always(model, seed):
    broken = seed % 5 in json.loads(os.environ.get("BROKEN", "[]"))
    return 0.1 if broken or not model.weights else 0.9

@claim("t.exists", on=OTHER, expect=at_least(0.5), exists=True)
def test_exists(model):
    return 1
"""
ALWAYS, EXISTS = "t.always[tiny]", "t.exists[other]"
ON_THE_LINE = """
@claim("t.line", on=TINY, expect=at_least(1))
def test_line(model, seed):
    return seed % 5
"""


@pytest.fixture
def study(project):
    project.write("import json\n" + STUDY)
    return project


def stored(project, recipe):
    return len(list(project.zoo.glob(f"{recipe}-*/*.safetensors")))


def test_five_of_five_is_not_settled_and_every_output_says_so(study, command):
    run = study.run()
    assert [claim["settled"] for claim in study.claims.values()] == [False, True]
    assert "More seeds could change 1 verdict: --claims-settle" in run.stdout.str()
    page = study.report.read_text(encoding="utf-8")
    assert page.count("too few to be sure") == 1
    assert "More seeds could change the verdict of 1 claim." in page
    rows = command("report", study.results_file, "--format=csv")[1].splitlines()
    assert [row.rpartition(",")[2] for row in rows] == ["settled", "no", "yes"]


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_only_the_recipe_that_needs_seeds_gets_them_and_a_second_run_repeats(study, workers):
    run = study.run_apart("--claims-settle", workers, "test_study.py")
    run.assert_outcomes(passed=2)
    said = run.stdout.str() + run.stderr.str()
    assert f"40 seeds of tiny, for {ALWAYS}: its verdict could still change" in said
    assert "seeds of other" not in said
    assert (stored(study, "tiny"), stored(study, "other")) == (40, 5)
    first = study.claims
    assert [(c["held"], c["settled"], c["looks"]) for c in first.values()] == [
        (40, True, 7),
        (5, True, 7),
    ]
    assert len(first[ALWAYS]["control"]) == len(study.results["models"]["tiny"]["files"]) == 40
    assert "--claims-settle=256" in study.results["run"]["command"]

    again = study.run("--claims-settle", "test_study.py")
    assert "Training" not in again.stdout.str() + again.stderr.str()
    assert study.claims == first


def test_a_claim_on_the_line_stops_at_the_most_and_stays_unsettled(project):
    project.write(ON_THE_LINE)
    project.run("--claims-settle=30", "--zoo-seeds=100:105")
    (claim,) = project.claims.values()
    assert [seed["label"] for seed in claim["seeds"]] == list(map(str, range(100, 130)))
    assert (claim["verdict"], claim["settled"]) == ("replicated", False)


def test_settling_sees_a_fall_that_five_seeds_cannot_judge(study, monkeypatch):
    study.run("--claims-record", "--zoo-seeds=64")
    monkeypatch.setenv("BROKEN", "[4, 0]")
    run = study.run()
    assert run.ret == 0
    assert "too few seeds to tell" in run.stdout.str()
    assert "seed noise" not in run.stdout.str()
    assert not study.claims[ALWAYS]["settled"]
    study.run("--claims-settle").assert_outcomes(passed=1, failed=1)
    assert study.claims[ALWAYS]["regressed"]


def test_a_baseline_settles_only_what_is_measured_as_it_was(study):
    study.run("--claims-record")
    study.run()
    assert study.claims[ALWAYS]["settled"]
    study.run("--zoo-set=steps=4")
    assert not study.claims[ALWAYS]["settled"]
    study.write("import json\n" + STUDY.replace("0.1 if", "0.2 if"))
    study.run()
    assert not study.claims[ALWAYS]["settled"]
    assert study.claims[ALWAYS]["differences"] == ["the claim's code changed"]


def test_a_baseline_that_has_settled_otherwise_stands_beside_the_badge(project):
    project.write(ON_THE_LINE.replace("seed % 5", "seed < 4 or seed % 2"))
    project.run("--claims-record", "--zoo-seeds=64")
    run = project.run()
    (claim,) = project.claims.values()
    assert (claim["verdict"], claim["settled"]) == ("replicated", False)
    remark = "not settled, and the baseline has settled on seed-dependent"
    assert remark in " ".join(run.stdout.str().split())
    assert "gives another verdict: seed-dependent" in project.report.read_text(encoding="utf-8")


def test_evaluate_settles_as_pytest_does(study):
    study.run("--claims-settle")
    results = json.loads(evaluate(study.load(), settle=True).to_json())
    assert [claim["seeds"] for claim in results["claims"]] == [
        claim["seeds"] for claim in study.claims.values()
    ]
    assert evaluate(study.load(), settle=12).claims[0].usable == 12
    for bad in (0, 2.5, "many"):
        with pytest.raises(InputError, match="settle"):
            evaluate(study.load(), settle=bad)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--claims-settle=0"], "--claims-settle"),
        (["--claims-settle=lots"], "'lots'"),
        (["--claims-settle=1000000"], "100,000"),
        (["--claims-settle", "--claims-record"], "would bias the baseline"),
    ],
)
def test_a_bad_request_is_refused_before_any_training(study, options, cause):
    run = study.run(*options)
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    assert cause in run.stderr.str()
    assert not study.checkpoints


def test_further_seeds_are_never_trained_under_a_tests_own_patch(project):
    project.write("""
        SCALE = 1.0
        def train(model):
            model.weight.data *= 2 * SCALE
        OWN = CustomRecipe("own", lambda: torch.nn.Linear(2, 2), train)

        @pytest.fixture
        def patched(monkeypatch):
            monkeypatch.setitem(globals(), "SCALE", 0.0)

        @claim("t.own", on=OWN, expect=above(0))
        def test_own(model, patched):
            return model.weight.norm()
    """)
    project.run("--claims-settle").assert_outcomes(failed=1)
    assert "changed something that its training reads" in project.claims["t.own[own]"]["error"]
    assert stored(project, "own") == 5
