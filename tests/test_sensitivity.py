"""What a finding depends on: plausible settings, the fit of each cell, and the sweep's page."""

import csv
import json
import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from browsing import ATTACK, printed, squeezed, visit

from circuitclaims import CustomRecipe, Recipe, Released, about, evaluate
from circuitclaims.common.errors import InputError
from circuitclaims.judge.records.declaration import Declaration
from circuitclaims.judge.records.fit import Fit
from circuitclaims.judge.records.observations import Observations
from circuitclaims.judge.records.sweep import Sweep
from circuitclaims.judge.sensitivity import fits_by_study, survivals
from circuitclaims.judge.verdicts import judge, run_result
from circuitclaims.model_zoo.recipes import BUNDLED, IOI_1L2H, MAX2
from circuitclaims.model_zoo.tasks.extremum import Extremum
from circuitclaims.run import training_pools

STUDY = f'''
def build():
    return torch.nn.Linear(1, 1)

def train(model, seed, gain, pair):
    if gain == 7:
        raise ValueError("unlucky")
    model.bias.data.fill_(gain + sum(pair) + seed % 2 / 100)

def rest(model, idle):
    model.weight.data += 1

OWN = CustomRecipe("own", build, train, settings=dict(gain=2, pair=(0, 0)), seeds=2,
                   plausible=dict(gain=[0, 2, 3, 7], pair=[(1, 1)]))
APART = CustomRecipe("apart", build, rest, settings=dict(idle=0), seeds=2)

@pytest.fixture
def offset():
    return 0

def bias_of(model):
    return model.bias

@claim("t.bias", on=OWN, expect=above(1), source=Source({ATTACK!r}),
       published=about(3, within=0.1), headline="Large")
def test_bias(model):
    """The bias is large. {ATTACK}"""
    return bias_of(model)

@claim("t.beyond", on=OWN, expect=above(-1), source=Source({ATTACK!r}),
       published=about(9, within=0.1))
def test_beyond(model, offset):
    return model.bias + offset

@claim("t.apart", on=APART, expect=above(-2))
def test_apart(model):
    return model.bias
'''
SENTENCE = "survives 2 of 3 plausible changes; fails with gain=0; no verdict with gain=7"


@pytest.fixture(autouse=True)
def workers_in_this_process(monkeypatch):
    """test_sweep.py covers real workers, which take seconds to start."""
    pool = training_pools.Pool(training_pools.train_packed, 1)
    monkeypatch.setattr("circuitclaims.cli.sweep.local_workers", lambda *_: nullcontext(pool))
    monkeypatch.setattr("circuitclaims.plugin.sweep_session.training_on", lambda *_: nullcontext())


@pytest.fixture
def swept(project, command):
    project.write(STUDY)
    sweep = ["sweep", "--claims=.", "--plausible"]
    project.status, project.output = project.prepare(lambda: command(*sweep))
    # So that the next run reads the file again, as another process would.
    sys.modules.pop("test_study", None)
    project.sweep = project.path / "reports" / "sweep.json"
    project.page = project.sweep.with_suffix(".html")
    return project


def test_plausible_values_are_tried_one_at_a_time(swept):
    cells = json.loads(swept.sweep.read_bytes())["cells"]
    gains = [{"gain": value} for value in "0237"]
    assert [cell["settings"] for cell in cells] == [{}, *gains, {"pair": "1:1"}]
    assert [cell["fit"] for cell in cells] == [
        {"matched": matched, "published": 2} for matched in (0, 0, 0, 1, 0, 0)
    ]
    assert cells[-1]["results"]["claims"][0]["summaries"]["value"]["mean"] == pytest.approx(4.005)
    assert (swept.status, swept.output.splitlines()[0]) == (
        1,
        "6 combinations of settings × 3 claims, on at most 14 trained models",
    )
    assert "The best fit is 1 of 2 published values, with gain=3;" in swept.output
    with swept.sweep.with_suffix(".csv").open(encoding="utf-8") as file:
        table = list(csv.DictReader(file))
    assert [row["gain"] for row in table if row["claim"] == "t.apart[apart]"] == [""]
    rows = {(row["gain"], row["pair"], row["fit_matched"]) for row in table}
    assert rows >= {("", "", "0"), ("3", "", "1"), ("", "1:1", "0")}


@pytest.mark.parametrize(("key", "value"), [("init", 0.02), ("init", "torch"), ("norm", "ln")])
def test_the_setting_behind_the_published_figures_ranks_first(project, command, key, value):
    study = """
        MODEL = TINY.variant("model", steps=30, lr=0.01,
                             plausible=dict(init=["torch", 0.02], norm=["ln"], lr=[0.003, 0.03]))
        HIDDEN = MODEL.variant("hidden", **{%r: %r})

        @claim("t.sizes", on=%s, expect=dict(W_E=above(0)), published=%s)
        def test_sizes(model):
            sizes = {n[-3:]: w.std() for n, w in model.weights.items() if n[-3:-1] == "W_"}
            return sizes | {f"loss{step}": loss for step, loss in model.loss_curve[9::10]}
    """
    project.write(study % (key, value, "HIDDEN", "{}"))
    theirs = evaluate(project.load(), seeds=range(1000, 1016)).claims[0].summaries
    published = ", ".join(f"{n}=about({s.mean}, within={s.sd})" for n, s in theirs.items())
    project.write(study % (key, value, "MODEL", f"dict({published})"))

    assert command("sweep", "--claims=.", "--plausible", "--zoo-seeds=16")[0] == 0
    (fit,) = fits_by_study(Sweep.read(project.path / "reports" / "sweep.json"))
    assert [trial.settings for trial in fit.best] == [{key: str(value)}]


def test_survives_counts_judged_cells_that_reach_the_model_and_each_model_once(project, command):
    project.write(STUDY)
    command("sweep", "--claims=.", "--vary=gain=0,2,2.0e0,7", "--vary=apart.idle=1,2")
    found = survivals(Sweep.read(project.path / "reports" / "sweep.json"))
    counts = {name: (own.survived, own.judged) for name, own in found.items()}
    assert counts == {"t.bias[own]": (0, 1), "t.beyond[own]": (1, 1), "t.apart[apart]": (2, 2)}
    assert [(t.label, t.is_own) for t, _ in found["t.bias[own]"].outcomes] == [
        ("gain=0", False),
        ("gain=2", True),
        ("gain=7", False),
    ]

    command("sweep", "--claims=.", "--vary=gain=0,3", "--zoo-set=own.gain=5")
    found = survivals(Sweep.read(project.path / "reports" / "sweep.json"))
    assert [own.judged for own in found.values()] == [0, 0, 0]


def test_the_page_stands_alone(swept, browser):
    page = visit(browser, swept.page, javascript=False)
    fit = page.locator("#fit")
    assert "is only a lead" in fit.inner_text()
    assert fit.locator(".ranking tbody th").all_inner_texts()[:2] == [
        "gain=3",
        "the starting settings",
    ]
    assert fit.locator(".misses tbody tr").inner_text().split("\t") == [
        "Measured value t.beyond[own]",
        "9.0 (our margin: 0.1)",
        "4.005 with pair=1:1",
    ]
    assert "We tried 0, 2, 3, 7. It starts at 2 (own)." in page.locator("dd").first.inner_text()
    assert f"The bias is large. {ATTACK}" in page.locator(".overview tbody th").first.inner_text()
    assert page.locator(".overview .count").all_inner_texts() == [
        "2 of 3, 1 unjudged",
        "3 of 3, 1 unjudged",
    ]
    assert "t.apart[apart] (replicated)" in page.locator(".unreached").inner_text()
    curve = page.locator("article .curve > svg").first
    assert curve.get_attribute("aria-label") == "2.005 at 2, 0.0050 at 0, 3.005 at 3"
    assert (curve.locator("circle").count(), curve.locator(".miss").count()) == (3, 1)
    assert json.loads(swept.sweep.read_bytes())["run"]["date"] in page.locator(".kind").inner_text()
    assert f"torch {torch.__version__.partition('+')[0]}" in page.locator("#methods").inner_text()


def test_a_wide_sweep_prints_whole_and_keeps_its_labels_on_a_phone(project, command, browser):
    project.write(STUDY)
    command("sweep", "--claims=.", "-kt.bias", "--vary=gain=101..140", "--zoo-seeds=1")
    path = project.path / "reports" / "sweep.html"
    overview = printed(browser, path).partition("claimsurvive?")[2].partition("Ablankmeans")[0]
    assert [gain for gain in range(101, 141) if f"gain={gain}" not in overview] == []
    assert overview.count("●") == 40 + 1
    assert squeezed("The starting settings are not among these") in overview

    scroller = visit(browser, path).locator(".scroller").first
    assert scroller.evaluate("box => (box.scrollLeft = 999, box.scrollLeft)") > 100
    label = scroller.locator("tbody th").bounding_box()
    assert 0 <= label["x"] < label["x"] + label["width"] < 250


def test_a_report_says_what_each_claim_survives(swept, command, browser):
    swept.run()
    assert command("report", swept.results_file, "--with", swept.sweep)[0] == 0
    page = visit(browser, swept.report, javascript=False)
    assert page.locator("article .survives").all_inner_texts() == [
        f"It {SENTENCE}.",
        "It survives 3 of 3 plausible changes; no verdict with gain=7.",
        "The sweep did not vary its models.",
    ]
    assert (
        "It does not survive gain=0. No verdict with gain=7."
        in page.locator(".headlines").inner_text()
    )
    assert "circuitclaims sweep --plausible" in page.locator("#methods").inner_text()
    assert (
        SENTENCE in command("report", swept.results_file, "--with", swept.sweep, "--format=csv")[1]
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("gain=2,", "gain=3,", "own.gain: 2 → 3"),
        ("gain=[0, 2, 3, 7]", "gain=[0, 2, 3, 7, 8]", "own: its plausible values differ"),
        ("/ 100", "/ 50", "own: the train function changed"),
        ("expect=above(1)", "expect=above(0)", "t.bias[own]: its expectation differs"),
        (
            'model):\n    return model.bias\n\n@claim("t.bias',
            'model):\n    return 2\n\n@claim("t.bias',
            "t.bias[own]: its code differs",
        ),
        ("    return 0\n", "    return 1\n", "t.beyond[own]: the same weights gave other values"),
        ('@claim("t.', '@claim("other.', "none of the claims"),
    ],
)
def test_a_sweep_of_other_code_or_settings_is_refused(swept, command, old, new, cause):
    swept.write(STUDY.replace(old, new))
    swept.run()
    before = swept.report.read_bytes()
    status, output = command("report", swept.results_file, "--with", swept.sweep)
    assert (status, cause in output, swept.report.read_bytes()) == (2, True, before)


def test_a_reports_count_is_of_the_changes_alone(project, command, browser):
    project.write(STUDY.replace("expect=above(1)", "expect=above(2.005)"))
    project.run("-kt.bias")
    sweep = ["sweep", "--claims=.", "-kt.bias", "--zoo-seeds=1"]
    join = ["report", project.results_file, "--with", project.path / "reports" / "sweep.json"]
    for grid, count, notices in [("2,3", "1 of 1", 0), ("3,4", "2 of 2", 1)]:
        command(*sweep, f"--vary=gain={grid}")
        assert command(*join)[0] == 0
        page = visit(browser, project.report)
        assert "on 1 seed each." in page.locator(".swept").inner_text()
        assert f"survives {count} change" in page.locator(".survives").inner_text()
        assert page.locator(".notice", has_text="could not check").count() == notices


def test_files_that_cannot_join_a_report(swept, command):
    swept.run()
    results, sweep = swept.results_file, json.loads(swept.sweep.read_bytes())
    (swept.path / "cut.json").write_text(json.dumps(sweep | {"complete": False}))
    (swept.path / "old.json").write_text(json.dumps(sweep | {"models": {}}))
    for arguments, cause in [
        ([results, "--with=cut.json"], "did not finish"),
        ([results, "--with=old.json"], "from which recipes it starts"),
        ([results, "--with", results], "the sweep is malformed"),
        ([swept.sweep, "--with", results], "name results.json first"),
        ([results, "--with", swept.sweep, "--format=csv", "--out", swept.sweep], "--out must"),
    ]:
        status, output = command("report", *arguments)
        assert (status, cause in output) == (2, True), output


def test_a_study_without_plausible_values_is_told_so(project, command):
    project.write(STUDY)
    status, output = command("sweep", "--claims=.", "--plausible", "-kt.apart")
    assert (status, "give plausible= to one of apart" in output) == (2, True)


@pytest.mark.parametrize(
    ("plausible", "cause"),
    [
        (["init"], "takes a dict of lists"),
        ({"int": ["torch"]}, "names 'int', which is not a setting"),
        ({"init": "torch"}, "needs a list of values for init"),
        ({"init": []}, "needs a list of values for init"),
        ({"steps": [5, 5]}, "two values of steps"),
        ({"steps": [0]}, "steps: Input should be greater than 0"),
        ({"length": ["long"]}, "length: Input should be a valid integer"),
    ],
)
def test_a_faulty_declaration_is_refused(plausible, cause):
    with pytest.raises(InputError, match=f"r: plausible .*{cause}"):
        Recipe("r", Extremum(2, 8), plausible=plausible)


def test_a_variant_keeps_the_values_that_still_make_sense():
    assert MAX2.variant("v", init=0.1).plausible == {"norm": {"ln": "ln"}}
    assert MAX2.variant("v", afterwards="by luck").plausible == {}
    assert IOI_1L2H.variant("v", n_heads=8).plausible["d_model"] == {"16": 16}
    assert MAX2.variant("v", plausible={"lr": np.array([0.1])}).plausible == {"lr": {"0.1": 0.1}}


def test_a_setting_that_is_named_plausible_is_refused():
    def build(plausible):
        return torch.nn.Linear(1, 1)

    with pytest.raises(InputError, match="rename your setting"):
        CustomRecipe("own", build, None, settings={"plausible": 1})
    with pytest.raises(InputError, match="rename your setting"):
        Released("theirs", "x.pt", build=build, plausible=2)


def test_the_bundled_recipes_declare_what_their_sources_leave_open():
    declared = {name: set(recipe.plausible) for name, recipe in BUNDLED.items() if recipe.plausible}
    assert declared == {
        name: {"init", "norm"} for name in ("max2", "max3", "max5", "max6", "min5")
    } | {
        f"ioi-{name}": {"d_model", "steps", "grad_clip", "betas"}
        for name in ("1l1h", "1l2h", "1l2h-nopos", "2l1h")
    }


READS_A_HEAD = """
from circuitclaims.measure import Head
HEAD = Head(0, {})

@claim("t.head", on=TINY.variant("brief", plausible=dict(steps=[1])), expect=below(1))
def test_head(model):
    return HEAD.head
"""


@pytest.mark.parametrize(("head", "status"), [(0, 0), (1, 2)])
def test_a_sweep_joins_only_while_a_claim_reads_the_same_objects(project, command, head, status):
    project.write(READS_A_HEAD.format(0))
    command("sweep", "--claims=.", "--plausible", "--zoo-seeds=50:52")
    del sys.modules["test_study"]
    project.write(READS_A_HEAD.format(head))
    project.run("--zoo-seeds=2")
    assert command("report", project.results_file, "--with=reports/sweep.json")[0] == status


def test_a_baseline_settles_nothing_once_an_object_that_the_claim_reads_has_changed(project):
    project.write(READS_A_HEAD.format(0).replace("HEAD.head", "HEAD.layer"))
    project.run("--claims-record")
    project.write(READS_A_HEAD.format(1).replace("HEAD.head", "HEAD.layer"))
    project.run()
    assert project.claims["t.head[brief]"]["differences"] == [
        "an object that the claim reads changed"
    ]
    assert project.claims["t.head[brief]"]["settled"] is False


def test_a_published_value_that_two_claims_state_counts_once():
    def stating(claim_id, **columns):
        published = dict.fromkeys(columns, about(1, within=0.5, runs=1))
        blank = Declaration(id=f"{claim_id}[m]", published=published)
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return judge(blank, Observations(seeds=[run_result("", row, blank.rule) for row in rows]))

    alone, other = stating("k", drop=[1, 0]), stating("other", drop=[1, 2])
    assert Fit.of([alone, other]) == Fit(matched=2, published=2)
    # No seed meets both of these, as the one run that they come from did.
    together = stating("order", q=[0, 1], k=[1, 0])
    assert Fit.of([together, alone, other]) == Fit(matched=1, published=3)
    assert Fit.of([stating("a", value=[1, 1]), stating("b", value=[1, 1])]).published == 2


def test_a_sweep_says_when_it_is_partial_or_overridden(project, command, browser):
    project.write(STUDY)
    command("sweep", "--claims=.", "-kt.bias", "--vary=gain=2,3", "--zoo-set=pair=1:1")
    page = visit(browser, project.report.with_name("sweep.html"))
    partial, overridden, *_ = page.locator(".notice").all_inner_texts()
    assert partial.startswith("This run covers only part of the study.")
    assert overridden == "Settings were overridden: pair=1:1."
    assert "Overridden for this run: pair" in page.locator("#methods").inner_text()
