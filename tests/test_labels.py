"""Claims about which mechanism forms, that it always does, and how it follows the settings."""

import csv
import io
import json

import pytest
from browsing import ATTACK, visit

from circuitclaims import about, at_least, claim, evaluate, includes, one_of
from circuitclaims.common.errors import InputError
from circuitclaims.measure import Head

# Of the seeds 0 to 9, 0, 4 and 8 give a square. So does every seed when `crowded`.
STUDY = """
from circuitclaims.measure import Head

def train(model, seed, crowded, scale):
    model.weight.data.fill_(seed)
    model.bias.data.fill_(4 if crowded or seed % 4 == 0 else 5)

TOY = CustomRecipe(
    "toy", lambda: torch.nn.Linear(1, 1), train, settings=dict(crowded=False, scale=1)
)

def shape(model):
    return {4: "square", 5: "pentagon"}.get(model.bias.item(), "irregular")

def other(model):
    "Another label"
    return "b"

@claim("t.shape", on=TOY, expect=one_of("pentagon"))
def test_shape(model):
    return shape(model)

@claim("t.corners", on=TOY, expect=one_of(5, 6), always=True)
def test_corners(model):
    return model.bias

@claim("t.heads", on=TOY, expect={"heads": includes(Head(9, 9)), "size": at_least(1)})
def test_heads(model):
    heads = {Head(10, 0), Head(9, 9)} if shape(model) == "pentagon" else {Head(10, 0)}
    return {"heads": heads, "size": len(heads)}
"""
COUNTS = {
    "t.shape[toy]": {"value": {"pentagon": 7, "square": 3}},
    "t.corners[toy]": {"value": {"5": 7, "4": 3}},
    "t.heads[toy]": {"heads": {"9.9, 10.0": 7, "10.0": 3}},
}


def more(project, arguments, body, parameters="model", **options):
    """The result of one more claim."""
    project.write(
        f'{STUDY}\n@claim("t.more", on=TOY, {arguments})\ndef test_more({parameters}): {body}'
    )
    return evaluate(project.load().test_more, **{"seeds": range(10)} | options)


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_counts_under_xdist(project, command):
    project.write(STUDY)
    run = project.run_apart("-n2", "--zoo-seeds=0:10")
    assert {name: claim["counts"] for name, claim in project.claims.items()} == COUNTS
    assert project.claims["t.heads[toy]"]["members"] == {"heads": {"10.0": 10, "9.9": 7}}
    assert [claim["verdict"] for claim in project.claims.values()] == [
        "seed-dependent",
        "not-replicated",
        "seed-dependent",
    ]
    assert "pentagon (7 seeds), square (3)" in run.stdout.str()
    first = rows_of(command("report", project.results_file, "--format=seeds")[1])[0]
    assert (first["seed"], first["value"], first["label"]) == ("0", "", "square")


def test_counts_from_evaluate(project):
    project.write(STUDY)
    results = evaluate(project.load(), seeds=range(10))
    assert {claim.id: claim.counts for claim in results.claims} == COUNTS
    heads = results.claims[2]
    assert (heads.seeds[0].values, heads.seeds[0].labels) == ({"size": 1}, {"heads": "10.0"})
    assert results.claims[1].summaries == {}


def test_counts_and_a_phase_diagram_from_a_sweep(project, command, browser):
    project.write(STUDY)
    axes = ["--vary=crowded=false,true", "--vary=scale=1,2"]
    assert command("sweep", "--claims=.", *axes, "--zoo-seeds=0:10", "--workers=1")[0] == 0
    folder = project.report.parent
    cells = json.loads((folder / "sweep.json").read_bytes())["cells"]
    assert {claim["id"]: claim["counts"] for claim in cells[0]["results"]["claims"]} == COUNTS
    assert [
        (row["crowded"], row["label"], row["label_seeds"])
        for row in rows_of((folder / "sweep.csv").read_text(encoding="utf-8"))
        if (row["claim"], row["scale"]) == ("t.shape[toy]", "1")
    ] == [("false", "pentagon", "7"), ("false", "square", "3"), ("true", "square", "10")]
    shares, commonest = visit(browser, folder / "sweep.html").locator(".phase table").all()[:2]
    assert shares.locator("td[title]").all_inner_texts() == ["7/10", "0/10"] * 2
    assert commonest.locator("td[title]").all_inner_texts() == ["7/10", "10/10"] * 2


def test_one_counterexample_refutes_always(project, browser):
    results = more(project, "expect=one_of(5), always=True", "return model.bias", seeds=[1, 2, 4])
    assert (results.claims[0].verdict, results.claims[0].settled) == ("not-replicated", True)
    assert "does not in seed 4" in visit(browser, results.save()).locator("main").inner_text()


def test_no_number_of_seeds_settles_always(project, browser):
    results = more(project, "expect=at_least(4), always=True", "return model.bias", seeds=20)
    assert (results.claims[0].verdict, results.claims[0].settled) == ("replicated", False)
    assert "up to 16.1% of seeds" in visit(browser, results.save()).locator("main").inner_text()


def test_the_gate_goes_by_whether_it_holds_and_lists_other_counts(project):
    project.write(STUDY.replace('one_of("pentagon")', 'one_of("pentagon", "square")'))
    project.run("--claims-record")
    run = project.run("--zoo-set=crowded=true", "--zoo-seeds=32")
    changes = [claim["change"]["kind"] for claim in project.claims.values()]
    assert changes == ["drifted", "regressed", "regressed"]
    run.assert_outcomes(passed=1, failed=2)


def test_a_control_gives_labels_too(project):
    results = more(project, 'expect=one_of("a"), control=other', 'return "a"')
    assert [seed.labels for seed in results.claims[0].control] == [{"value": "b"}] * 10


def test_a_plot_can_show_one_model_of_each_kind(project):
    note = "lambda e: str({k: e.example(k).weight.item() for k in e.counts()})"
    results = more(project, f'expect=one_of("square"), note={note}', "return shape(model)")
    assert results.claims[0].note == "{'pentagon': 1.0, 'square': 0.0}"


@pytest.mark.parametrize(
    ("band", "returned", "remedy"),
    [
        ("at_least(1)", '"square"', "judge a label with strings in one_of()"),
        ("at_least(1)", "{1, 2}", "judge a set with includes("),
        ('one_of("4")', "4", "judge a number with at_least()"),
        ("one_of(4)", '"4"', "judge a label with strings in one_of()"),
        ('includes("a")', '"a"', "judge a label with strings in one_of()"),
    ],
)
def test_a_band_of_the_wrong_kind_says_which_to_use(project, band, returned, remedy):
    assert remedy in more(project, f"expect={band}", f"return {returned}", seeds=1).claims[0].error


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda on: one_of(), "one or more arguments"),
        (lambda on: one_of([6, 8]), "one or more arguments"),
        (lambda on: one_of("six", 8), "either labels or numbers"),
        (lambda on: includes({Head(0, 0)}), "each member as an argument"),
        (lambda on: claim("a", on=on, expect=at_least(0), always=True, exists=True), "cannot go"),
        (
            lambda on: claim("a", on=on, expect=one_of(6), published=about(6, within=1)),
            "has a mean",
        ),
    ],
)
def test_a_faulty_declaration(tiny, declare, cause):
    with pytest.raises(InputError, match=cause):
        declare(tiny)


def test_a_hundred_labels_make_a_short_card(project, browser):
    results = more(project, 'expect=one_of("a")', 'return f"kind {seed}"', "model, seed", seeds=100)
    page = visit(browser, results.save())
    assert page.locator("article .value .counts tr").count() < 12
    assert "92" in page.locator("article .value .counts").inner_text()


def test_a_label_stays_text(project, browser, command):
    label = f"=1+1 {ATTACK}"
    report = more(project, 'expect=one_of("a")', f"return {label!r}", seeds=1).save()
    assert "<script>" in visit(browser, report).locator("article .value .counts").inner_text()
    row = rows_of(command("report", project.results_file, "--format=seeds")[1])[0]
    assert row["label"] == f"'{label}"


FORMULA = """
@claim("t.scale", on=TOY, expect=at_least(0))
def test_scale(model, model_settings):
    return model_settings.pop("scale")
"""


def test_a_claim_gets_the_settings_of_this_run(project):
    project.write(STUDY + FORMULA)
    project.run("-kt.scale", "--zoo-set=scale=3").assert_outcomes(passed=1)
    assert [seed["values"] for seed in project.claims["t.scale[toy]"]["seeds"]] == [
        {"value": 3}
    ] * 5
    assert evaluate(project.load().test_scale).claims[0].summaries["value"].mean == 1


@pytest.mark.parametrize(
    "formula",
    [
        FORMULA + "@pytest.fixture\ndef model_settings(): return dict(scale=7)",
        FORMULA.replace("model_settings)", "model_settings=dict(scale=7))"),
        FORMULA.replace("@claim", "@pytest.mark.parametrize('model_settings', [7])\n@claim"),
    ],
    ids=["fixture", "default", "parameter"],
)
def test_a_users_own_model_settings_are_refused(project, formula):
    project.write(STUDY + formula)
    run = project.run("-kt.scale", "--zoo-seeds=1")
    assert run.ret != 0
    run.stdout.fnmatch_lines(["*model_settings * suppl*rename*"])
