"""What a reader learns at the top of a page, and that the rest of the page agrees with it."""

import json
from itertools import pairwise

import pytest
from browsing import visit
from hypothesis import given, settings
from hypothesis import strategies as st

from circuitclaims.report.ticks import round_ticks, tick_text

OWN = '''
MINE = Study("Doubling", citation="Ada Byron", about="A model doubles things.")

@claim("t.one", on=TINY, source=MINE, expect=above(0), meanings="gain")
def test_one(model, seed):
    """The gain is positive."""
    return 2.5

@claim("t.two", on=TINY, source=MINE, expect=above(0))
def test_two(model, seed):
    """So is the other."""
    return seed + 1
'''
THEIRS = """
PAPER = Source("A paper", citation="Ada and Bo, 2024.")
ONE_RUN = {"a": about(0, within=0.1, runs=1), "b": about(1, within=0.1, runs=1)}

@claim("t.sides", on=[TINY, OTHER], source=PAPER, expect=above(0), headline="Length",
       published=about(2, within=0.1))
def test_sides(model):
    return model.task.length

@claim("t.both", on=TINY, source=PAPER, expect={"a": above(-1)}, published=ONE_RUN)
def test_both(model, seed):
    return {"a": seed, "b": seed}

@claim("t.alone", on=TINY, source=PAPER, expect=above(-1), published=ONE_RUN["b"])
def test_alone(model, seed):
    return seed
"""


def test_a_study_of_ones_own_is_described_and_lists_each_claim_once(project, browser):
    project.write(OWN)
    project.run()
    page = visit(browser, project.report)
    top, whole = page.locator("header").inner_text(), page.locator("main").inner_text()
    assert page.locator("h1").inner_text() == "Doubling"
    assert ("Ada Byron" in top, "A model doubles things." in top) == (True, True)
    assert "replicat" not in whole.lower()
    assert "Gain: 2.500" in page.locator(".headline").first.inner_text()
    assert [whole.count(t) for t in ("The gain is positive.", "So is the", "More seeds")] == [1] * 3


@pytest.fixture
def theirs(project):
    project.write(THEIRS)
    project.prepare(lambda: project.run())
    return project


def test_a_headline_says_where_ours_differs_and_which_way(theirs, browser):
    page = visit(browser, theirs.report, width=1280)
    assert "Ada and Bo, 2024." in page.locator("header").inner_text()
    assert "Does it replicate?" in page.locator(".columns").inner_text()
    assert page.locator(".match").first.locator("p").all_inner_texts() == [
        "Ours matches on tiny: published as 2.0.",
        "Ours is higher on other: published as 2.0.",
    ]


def test_a_published_value_has_one_answer_in_all_the_claims_that_state_it(theirs):
    both, alone = (theirs.claims[f"t.{name}[tiny]"]["matches"] for name in ("both", "alone"))
    assert both["b"] == alone["value"]
    assert (both["b"]["side"], both["b"]["within"], both["b"]["together"]) == ("apart", 1, 0)


def test_a_claim_that_holds_on_none_of_its_models_is_not_said_to_hold_on_some(project, browser):
    project.write("""
        @claim("t.a", on=[TINY, OTHER], expect=above(0))
        def test_a(model, seed):
            return (model.task.length == 2) * (seed % 2)
    """)
    project.run()
    assert visit(browser, project.report).locator(".answer .badge").inner_text() == "In some seeds"


def test_an_interrupted_run_counts_what_it_tested(project, browser):
    project.write(OWN.replace("return seed + 1", "raise KeyboardInterrupt"))
    project.run_apart()
    opening = visit(browser, project.report).locator(".opening").inner_text()
    assert opening.startswith("We tested 1 of 2 claims, on 5 seeds.")


def test_the_page_says_what_accepting_a_regression_will_train(project, browser):
    project.write(OWN)
    project.run("--claims-record")
    project.write(OWN.replace("return 2.5", "return -1"))
    project.run("--zoo-seeds=8")
    assert visit(browser, project.report).locator(".cost").inner_text() == (
        "That takes 32 seeds of tiny, so it may have to train 24 more models than this run used."
    )


def test_a_sweeps_counts_agree_with_its_marks_and_with_what_was_done(project, browser, command):
    project.write(THEIRS)
    command(
        "sweep", "--claims=.", "-kt.sides", "--vary=length=2,3,4", "--zoo-seeds=2", "--workers=1"
    )
    reports = project.report.parent
    rows = visit(browser, reports / "sweep.html").locator(".overview tbody tr").all()
    assert [row.locator("td").all_inner_texts() for row in rows] == [
        ["2 of 2", "(●)", "●", "●"],
        ["2 of 2", "●", "(●)", "●"],
    ]
    sweep = json.loads((reports / "sweep.json").read_bytes())
    sweep["complete"], sweep["cells"][2]["results"] = False, None
    (reports / "sweep.json").write_text(json.dumps(sweep))
    command("report", reports / "sweep.json")
    opening = visit(browser, reports / "sweep.html").locator(".opening").inner_text()
    assert "under 2 of 3 choices of settings" in opening
    assert "1 claim replicates with all of the changes that gave a verdict" in opening


@pytest.mark.parametrize(
    ("low", "high", "logarithmic", "texts"),
    [
        (0.98, 0.9998, False, "0.98 0.985 0.99 0.995 1"),
        (-0.43, 0.81, False, "−0.5 0 0.5 1"),
        (410, 16_720, False, "0 5,000 10,000 15,000 20,000"),
        (3e-6, 0.02, True, "1e−6 0.0001 0.01 1"),
    ],
)
def test_ticks_are_round(low, high, logarithmic, texts):
    assert " ".join(map(tick_text, round_ticks(low, high, logarithmic=logarithmic))) == texts


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.floats(-1e300, 1e300, allow_subnormal=False), min_size=2, max_size=2, unique=True)
)
def test_any_range_has_three_to_five_ticks_around_it(ends):
    low, high = sorted(ends)
    ticks = round_ticks(low, high, logarithmic=False)
    assert (3 <= len(set(map(tick_text, ticks))) <= 5, ticks[0] <= low, high <= ticks[-1]) == (
        True,
    ) * 3
    assert all(first < second for first, second in pairwise(ticks))
