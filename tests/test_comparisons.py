"""`over` and `together`."""

import csv
import io
import json
import re

import clocks
import pytest

from circuitclaims import Pretrained, at_least, claim, evaluate
from circuitclaims.common.errors import InputError

OVER = """
RATES = CLOCK.over(rate=[0.5, 1, 2])

@claim("t.falls", on=RATES, history=range(5, 101, 5), expect={"ratio": one_of(4)})
def test_falls(history, model_settings):
    steps = [own.curve("test accuracy", skill).first(at_least(1)) for own in history]
    return {"ratio": steps[0] / steps[2], "rates": [own["rate"] for own in model_settings]}
"""
PAIRS = """
@claim("t.alike", on=[CLOCK.together(2), RUNS.together(2)], expect={"gap": one_of(0)})
def test_alike(model, seed):
    first, second = model
    assert not torch.equal(first.weight, second.weight)
    return {"gap": first.bias - second.bias, "seeds": sum(seed)}
"""
FALLS = "t.falls[clock-by-rate]"


def test_a_curve_over_a_comparison(project, command):
    clocks.write(project, OVER)
    project.run("--claims-record", "--zoo-seeds=6", "--claims-figures=svg").assert_outcomes(
        passed=1
    )
    falls = project.claims[FALLS]
    assert (falls["held"], falls["seeds"][0]["series"]) == (6, {"rates": [0.5, 1, 2]})
    assert [own["firsts"][0]["step"] for own in falls["seeds"][0]["curves"]] == [100, 50, 25]
    page = project.report.read_text(encoding="utf-8")
    for text in "clock over rate = 0.5, 1, 2", "First step with test accuracy ≥ 1", "rate = 0.5":
        assert text in page
    plots = {file.name.split(".")[2] for file in (project.path / "reports/figures").iterdir()}
    assert plots == {"seeds", "curves", "comparison"}
    rows = evaluate(project.load(), seeds=1).rows()
    assert [(row["model"], row["number"], row["value"]) for row in rows[:2]] == [
        ("clock", "ratio", 4),
        ("clock", "rates with rate=0.5", 0.5),
    ]

    run = project.run("--zoo-set=clock.steps=60")
    run.assert_outcomes(failed=1)
    assert project.claims[FALLS]["regressed"]
    assert "accuracy ≥ 1 with rate=0.5 is never reached" in " ".join(run.stdout.str().split())
    project.run("--zoo-set=rate=3").stderr.fnmatch_lines(["*the claims compare its values*"])

    clocks.write(project, OVER.replace("[0.5, 1, 2]", "[0.5, 1.5, 2]"))
    project.run().assert_outcomes(failed=1)
    assert project.claims[FALLS]["fails_for"] == "stale-entry"


def test_a_variant_shares_its_sources_models_and_no_override_collapses_it(project):
    clocks.write(
        project,
        """
        @claim("t.both", on=[CLOCK, CLOCK.over(rate=[1.0, 2.0])], expect=above(0))
        def test(model):
            return sum(own.bias for own in model) if isinstance(model, tuple) else model.bias
        """,
    )
    project.run("--zoo-seeds=1")
    assert len(project.checkpoints) == 2
    project.run("--zoo-seeds=1", "--zoo-set=rate=5")
    assert [clocks.values(own)["123"] for own in project.claims.values()] == [500, 300]


def test_pairs_share_no_run_and_a_count_counts_pairs(project, command):
    clocks.save_runs(project.path / "runs", [0, 1, 2, 10, 11])
    clocks.write(project, PAIRS)
    run = project.run_apart("-n2", "--zoo-seeds=3")
    run.assert_outcomes(passed=2)
    trained, saved = project.claims["t.alike[clock-pairs]"], project.claims["t.alike[mine-pairs]"]
    assert clocks.values(trained, "seeds") == {"123 + 0": 123, "1 + 2": 3, "3 + 4": 7}
    assert clocks.values(saved, "seeds") == {"0 + 1": 1, "2 + 10": 12}
    assert [(own["unit"], own["is_on_files"]) for own in (trained, saved)] == [
        ("pair", False),
        ("pair", True),
    ]
    assert "left over, and in no pair: run 11" in run.stdout.str()
    page = project.report.read_text(encoding="utf-8")
    assert "3 of 3 pairs pass" in page
    assert "Left over, and in no pair: run 11" in page
    rows = csv.DictReader(io.StringIO(command("report", project.results_file, "--format=seeds")[1]))
    assert "2 + 10" in {row["seed"] for row in rows}

    project.run("--zoo-seeds=7,8,9", "-k", "clock")
    listed = project.claims["t.alike[clock-pairs]"]
    assert (list(clocks.values(listed, "seeds")), listed["left_over"]) == (["7 + 8"], ["9"])


def test_pairs_are_settled_and_gated(project):
    clocks.write(
        project,
        PAIRS.replace(
            "[CLOCK.together(2), RUNS.together(2)]", "CLOCK.variant('c', steps=30).together(2)"
        ),
    )
    (settled,) = evaluate(project.load(), settle=40).claims
    seeds = [seed for run in settled.seeds for seed in run.label.split(" + ")]
    assert (settled.settled, settled.usable, len(set(seeds))) == (True, 40, 80)

    project.run("--claims-record").assert_outcomes(passed=1)
    assert json.loads(project.baseline.read_bytes())["claims"]["t.alike[c-pairs]"]["seeds"] == 32
    study = project.path / "test_study.py"
    study.write_text(study.read_text().replace("step * rate", "step * rate + seed"))
    project.run().assert_outcomes(failed=1)
    assert project.claims["t.alike[c-pairs]"]["regressed"]


def test_a_sweep_reaches_comparisons_and_pairs(project, command):
    clocks.write(project, OVER + PAIRS.replace(", RUNS.together(2)", ""))
    assert command("sweep", "--claims=.", "--vary", "clock.steps=60,100", "--zoo-seeds=2")[0] == 0
    cells = json.loads((project.path / "reports/sweep.json").read_bytes())["cells"]
    assert [[own["held"] for own in cell["results"]["claims"]] for cell in cells] == [
        [0, 2],
        [2, 2],
    ]
    page = (project.path / "reports/sweep.html").read_text(encoding="utf-8")
    assert "clock over rate = 0.5, 1, 2" in page
    assert "clock in pairs" in page


def test_a_setting_that_is_no_number_is_plotted_by_name_beside_the_control(project):
    project.write("""
        @claim("t.c", on=TINY.over(norm=["none", "ln"]), expect={"count": one_of(2)})
        def test(model):
            return {"count": len(model), "size": [len(own.weights) for own in model]}
    """)
    project.run("--zoo-seeds=2").assert_outcomes(passed=1)
    page = project.report.read_text(encoding="utf-8")
    chart = page[page.index("↑ Size") :].partition("</figure>")[0]
    assert re.findall(r">(none|ln)</text>", chart) == ["none", "ln"]
    assert chart.count("<polyline") == 4


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda tiny: tiny.over(lr=[0.1]), "one setting with 2 to 100 values"),
        (lambda tiny: tiny.over(lr=[0.1, 1], steps=[1, 2]), "one setting with 2 to 100 values"),
        (lambda tiny: tiny.over(lr=[0.1, 0.1]), "the value 0.1 of lr twice"),
        (lambda tiny: tiny.over(seeds=[1, 2]), "unknown setting 'seeds'"),
        (lambda tiny: tiny.together(1), "together takes a count from 2"),
        (lambda tiny: Pretrained("lm", "folder").together(2), "lm is one model"),
        (lambda tiny: claim("t", on=tiny.seed(0), expect=at_least(0)), "on takes a Recipe"),
    ],
)
def test_a_faulty_comparison_is_named(tiny, make, cause):
    with pytest.raises(InputError, match=cause):
        make(tiny)


def test_runs_that_cannot_be_grouped_are_refused(project):
    clocks.save_runs(project.path / "runs", [0, 1])
    clocks.save_runs(project.path / "others", [0, 2])
    clocks.write(project, PAIRS.replace("RUNS.together(2)", "RUNS.together(3)"))
    project.run().stderr.fnmatch_lines(["*together(3) needs 3 runs, and mine has only 2 runs*"])
    others = "Released('others', 'others/seed{seed}/step_{step}.pt', build=build)"
    clocks.write(project, PAIRS.replace("CLOCK.together(2), RUNS.together(2)", f"(RUNS, {others})"))
    assert "would pair the seeds 1 + 2" in evaluate(project.load()).claims[0].error


def test_a_recipe_takes_a_list_of_seeds(tiny):
    listed = tiny.variant("listed", seeds=[7, 8, 9], baseline_seeds=5)

    @claim("t.c", on=[listed, (listed, tiny)], expect=at_least(0))
    def test(model, seed):
        return seed

    assert [own.sample().values for own in evaluate(test).claims] == [{"value": [7, 8, 9]}] * 2
    assert listed.default_seeds(recording=True) == [7, 8, 9, 10, 11]
