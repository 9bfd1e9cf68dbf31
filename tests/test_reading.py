"""A sceptic finds a claim in the report, checks it, and prints it."""

import re

import pytest
from browsing import printed, smallest_print, squeezed, visit

from circuitclaims import about, at_least, evaluate
from circuitclaims.judge.records.declaration import Declaration, Rule
from circuitclaims.judge.records.observations import Observations
from circuitclaims.judge.verdicts import judge, run_result
from circuitclaims.report.words import phrases, summary

STUDY = '''
PAPER = Source("A paper", caveat="We assume the width.", thresholds="We had a pilot.")

def trained(model):
    return float(model.weights["unembed.b_U"].abs().max() > 0)

def is_even(model, seed):
    """The seed is even."""
    return seed % 2 == 0

@claim("t.sound", on=[TINY, OTHER], source=PAPER, expect=at_least(0.5), headline="Sound",
       published={TINY: about(1, within=0.01), OTHER: about(0.9, within=0.01)})
def test_sound(model):
    """Training moves the bias."""
    return trained(model) * 1.0

@claim("t.weak", on=TINY, source=PAPER, expect=above(0), headline="Weak", caveat="Its own caveat.")
def test_weak(model):
    return model.task.length

@claim("t.false", on=TINY, source=PAPER, expect=above(0), given=is_even)
def test_false(model):
    """It never holds."""
    return 0

@claim("t.long", on=TINY, source=PAPER, expect=above(0))
@pytest.mark.parametrize("place", range(12))
def test_long(model, place):
    """A statement that is long enough to take three lines on the screen of a small phone."""
    return trained(model)
'''
CONTRAST = """() => {
  const light = colour => {
    const parts = colour.match(/[\\d.]+/g).slice(0, 3).map(c => (c / 255) ** 2.2)
    return 0.2126 * parts[0] + 0.7152 * parts[1] + 0.0722 * parts[2] + 0.05
  }
  const behind = e => {
    const colour = getComputedStyle(e).backgroundColor
    return colour.endsWith(', 0)') ? behind(e.parentElement) : colour
  }
  const ratios = [...document.querySelectorAll('main *')].filter(e => e.innerText)
    .map(e => light(getComputedStyle(e).color) / light(behind(e)))
  return [light(behind(document.body)), Math.min(...ratios.map(r => Math.max(r, 1 / r)))]
}"""


@pytest.fixture
def study(project):
    project.write(STUDY)
    project.prepare(lambda: project.run())
    return project


def in_view(page, selector):
    """Whether it is on the screen, with nothing over it."""
    return page.locator(selector).first.evaluate(
        """e => { const box = e.getBoundingClientRect()
                  return e.contains(document.elementFromPoint(box.left + 9, box.top + 9)) }"""
    )


def test_the_first_screen_says_what_was_found(study, browser):
    page = visit(browser, study.report, javascript=False)
    lede = page.locator(".lede").inner_text()
    assert "We tested 4 claims from 1 write-up, on 5 seeds." in lede
    assert "Of these, 3 replicate and 1 does not replicate." in lede
    assert page.locator(".study .published").inner_text().endswith("1 of 2 values match.")
    assert "We had a pilot." in page.locator(".trust").inner_text()
    sound, weak = page.locator(".headline").all_inner_texts()
    for text in (
        "5 of 5 seeds pass on each of 2 models",
        "is at least 0.5",
        "within 0.01, a margin that we chose",
    ):
        assert text in sound
    assert "We assume the width." in sound
    assert "Its own caveat." in weak
    assert "Untrained models pass this test too (5 of 5)" in weak
    card = page.locator("[id='claim-t.false']").inner_text()
    assert "Only 2 of 5 seeds count, by this condition: The seed is even." in card


def test_a_claim_without_a_baseline_entry_is_no_alert(study, browser):
    assert study.claims["t.false[tiny]"]["fails_for"] == "no-entry"
    assert visit(browser, study.report).locator(".alert").count() == 0


def test_the_models_of_a_card_share_one_axis(study, browser):
    card = visit(browser, study.report).locator("[id='claim-t.sound']")
    assert card.locator(".ticks").count() == 1
    assert len({dot.get_attribute("cx") for dot in card.locator("circle").all()}) == 1


@pytest.mark.parametrize(
    "anchor",
    [
        "t.false",
        "claim-t.false",
        "t.false[tiny]",
        "index-1-weak",
        "index-1-replicated",
        "model-tiny",
    ],
)
def test_an_anchor_leads_to_its_place(study, browser, anchor):
    page = browser.new_page()
    page.goto(f"{study.report.as_uri()}#{anchor}")
    assert page.locator(":target").count() == 1


@pytest.mark.parametrize(("javascript", "width"), [(True, 1280), (False, 390)])
def test_the_keyboard_leads_from_a_count_to_its_claim_and_recipe(study, browser, javascript, width):
    page = visit(browser, study.report, javascript=javascript, width=width)

    def follow(text):
        for _ in range(20):
            page.keyboard.press("Tab")
            link = page.locator(":focus")
            if text in link.inner_text():
                address = link.evaluate("a => a.href")
                page.keyboard.press("Enter")
                # The key press returns before the browser has followed the link.
                return page.wait_for_url(lambda url, address=address: url == address)
        raise AssertionError(f"no link with {text} is within reach")

    follow("1 does not replicate")
    assert in_view(page, "th:has(:target)")
    assert "Not replicated" in page.locator("tr:has(:target)").inner_text()
    follow("It never holds.")
    assert in_view(page, "[id='claim-t.false'] h3")
    follow("#t.false")
    assert page.url.endswith("#t.false")
    follow("tiny")
    assert in_view(page, "#model-tiny p")
    follow("Top")
    assert in_view(page, "h1")


@pytest.mark.parametrize("width", [1280, 390])
def test_a_link_to_one_check_lands_with_its_claim_in_view(study, browser, width):
    page = browser.new_page(java_script_enabled=False, viewport={"width": width, "height": 700})
    page.goto(f"{study.report.as_uri()}#t.long%5Btiny-9%5D")
    assert "place=9" in page.locator(":target").inner_text()
    assert (in_view(page, "[id='claim-t.long'] h3"), in_view(page, ":target p")) == (True, True)


def test_it_prints_whole_and_reads_in_the_dark(study, browser):
    text = printed(browser, study.report)
    assert study.results["models"]["tiny"]["files"][0]["sha256"] not in text
    assert squeezed("Seeds that fail: 0, 2. Not counted: 123, 1, 3") in text
    assert smallest_print(browser, study.report) >= 8.95

    for scheme, is_dark in ("light", False), ("dark", True):
        lightness, contrast = visit(browser, study.report, scheme=scheme).evaluate(CONTRAST)
        assert (lightness < 0.1, contrast >= 4.5) == (is_dark, True)


@pytest.mark.parametrize("workers", [[], ["-n1"]])
def test_regressions_are_explained_at_the_top_with_their_cause_once(project, browser, workers):
    project.write(STUDY)
    project.run("--claims-record", "-kt.sound")
    project.run("-kt.sound", "--zoo-set=lr=0", *workers).assert_outcomes(failed=2)
    page = visit(browser, project.report, javascript=False, width=1280)
    partial, overridden = page.locator(".notice").all()
    alert = page.locator(".regressions")
    assert "only part of the study" in partial.inner_text()
    assert overridden.bounding_box()["y"] < alert.bounding_box()["y"] < 300
    assert alert.locator(".cause").inner_text() == "What differs: tiny.lr, other.lr: 0.001 → 0.0."
    assert alert.locator("td").all_inner_texts() == ["32 of 32", "0 of 5"] * 2
    assert "put the overrides into the study's code" in alert.inner_text()
    assert alert.locator("pre").inner_text().replace(" -n auto", "") == (
        'pytest . -k t.sound --claims-record "--claims-only=t.sound[tiny]" '
        '"--claims-only=t.sound[other]"'
    )


OWN = """
@claim("t.holds", on=TINY, expect=above(0), headline="One title")
def test_holds(model):
    "The first claim."
    return 1

@claim("t.fails", on=TINY, expect=above(0), headline="One title")
def test_fails(model):
    "The second claim."
    return 0

@claim("t.exists", on=TINY, expect=above(0), exists=True, headline="It can happen")
def test_exists(model, seed):
    return seed == 123
"""


def test_a_study_of_ones_own_results_is_no_replication(project, browser, command):
    project.write(OWN)
    project.pytester.makeini("[pytest]\nclaims_title = My <b> study\nclaims_intro = We ask why.")
    project.run("--claims-record", "--zoo-seeds=1")
    project.run("--zoo-seeds=1", "--claims-history=2")
    command("sweep", "--claims=.", "--vary=steps=4,5", "--zoo-seeds=1", "--workers=1")
    report, sweep = (visit(browser, project.report.with_stem(n)) for n in ("report", "sweep"))
    assert report.locator("h1").inner_text() == "My <b> study"
    assert report.locator(".intro").inner_text() == "We ask why."
    assert "We tested 3 claims, on one seed." in report.locator(".opening").inner_text()
    for page in (report, sweep):
        assert re.findall(r"(?i)replicat|again\b|publish", page.locator("main").inner_text()) == []


def test_each_headline_names_its_claim_and_any_other_rule(project, browser):
    project.write(OWN)
    results = evaluate(project.load(), title="From a notebook")
    page = visit(browser, results.save())
    holds, fails, exists = page.locator(".headline").all_inner_texts()
    assert page.title() == "From a notebook"
    assert re.search(r"(?s)The first claim.*Yes", holds)
    assert re.search(r"(?s)The second claim.*No", fails)
    assert re.search(r"(?s)Yes.*1 of 5 seeds pass.*One seed is enough", exists)


def test_a_value_from_one_run_is_not_said_to_match_our_mean(project, browser):
    project.write("""
        @claim("t.a", on=TINY, expect=above(-1), published=about(123, within=0, runs=1))
        def test_a(model, seed):
            return seed
    """)
    results = evaluate(project.load())
    page = visit(browser, results.save())
    assert page.locator(".match").inner_text() == (
        "Some seeds match: published as 123, from one run. 1 of our 5 seeds come within the margin."
    )
    assert "1 of 1 value matches (but only in a minority of our runs)" in summary.matching(
        results.claims
    )


def test_a_history_that_ends_near_its_threshold_shows_the_miss(project, browser):
    project.write("""
        def train(model, snapshot):
            for step, error in enumerate([6, 1, 0.34]):
                model.bias.data.fill_(error)
                snapshot(step)

        OWN = CustomRecipe("own", lambda: torch.nn.Linear(1, 1), train, seeds=1)

        @claim("t.a", on=OWN, expect=at_most(0.05), meanings="error", history=True)
        def test_a(model):
            return model.bias
    """)
    curve = visit(browser, evaluate(project.load()).save()).locator(".history .curve")
    end, band = (curve.locator(name).bounding_box() for name in ("circle.miss", ".band"))
    assert band["y"] - end["y"] > 20
    assert re.search(r"(?s)Error \(log scale\).*training step", curve.text_content())


@pytest.mark.parametrize(
    ("published", "expect", "value", "shown"),
    [
        (about(0.98, within=0.003), at_least(0), 0.5, ("0.980", "0.500")),
        (about(1, within=0.001, authors_margin=True), at_least(0), 1, ("1.000 ± 0.001", "1.0000")),
        (about(150.2, within=0.02), at_least(0), 150.21, ("150.20", "150.21")),
        (about(0.1717, within=0.00005), at_least(0), 0.17171, ("0.1717", "0.1717")),
        (about(0.1234567, within=1e-7), at_least(0), 0.1234567, ("0.1234567", "0.1234567")),
        (about(3e-6, within=1e-7), at_least(0), 3.04e-6, ("3e-06", "3.040e-06")),
        (about(0.5, within=0.1), at_least(0.96), 0.95996, ("0.5", "0.95996")),
    ],
)
def test_numbers_keep_the_digits_that_their_margin_needs(published, expect, value, shown):
    blank = Declaration(id="a[b]", rule=Rule(expect={"n": expect}), published={"n": published})
    (line,) = phrases.shown_values(
        judge(blank, Observations(seeds=[run_result("0", {"n": value}, blank.rule)]))
    )
    assert (line.published, line.ours) == shown


def test_a_threshold_is_never_rounded_to_another():
    assert str(at_least(0.9999999)) == "≥ 0.9999999"
    assert str(about(1234.5, within=0.001)) == "within 0.001 of 1234.5"
