"""`circuitclaims site`: a front page and the reports, among the user's own files."""

import shutil

import pytest
from browsing import ATTACK, visit
from test_reading import CONTRAST

STUDY = f'''
PAPER = Source("A paper", citation="Ada and Bo, 2024.", about={ATTACK!r})

@figure(caption="A line.", alt="A line")
def line(canvas, evidence):
    canvas.subplots().plot(evidence.values())

@claim("t.yes", on=TINY, source=PAPER, expect=above(0), headline="It is positive", figures=[line],
       published=about(1, within=0.1), meanings="size")
def test_yes(model, seed):
    return seed + 1

@claim("t.no", on=TINY, source=Study("index", citation="Cy"), expect=above(0))
def test_no(model):
    """It never holds."""
    return 0
'''
THEIRS, OURS = "theirs/results.json", "ours/results.json"


@pytest.fixture
def runs(project):
    def run_both():
        project.run("-kt.yes", "--claims-out=theirs")
        project.run("-kt.no", "--claims-out=ours", "--zoo-set=steps=2")

    project.write(STUDY)
    project.prepare(run_both)
    return project


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
def test_the_front_page_answers_and_leads_to_each_report(runs, command, browser, width, scheme):
    assert command("site", "site", THEIRS, OURS)[0] == 0
    front = runs.path / "site" / "index.html"
    page = visit(browser, front, javascript=False, width=width, scheme=scheme)
    theirs, ours = page.locator(".shelf").all()
    for text in "Ada and Bo", ATTACK, "Yes", "5 of 5 seeds pass", "Size: 26.8", "Ours is higher":
        assert text in theirs.inner_text()
    assert "Settings were overridden: steps=2" in ours.inner_text()
    assert (theirs.locator("img").count(), ours.locator(".strips circle").count()) == (1, 5)
    assert page.evaluate(CONTRAST)[1] >= 4.5

    for address in "a-paper.html", "index.html":
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        page.wait_for_url(f"**/site/{address}")
    ours.get_by_text("It never holds.").click()
    page.wait_for_url("**/site/index-2.html#claim-t.no")
    assert page.locator(":target").count() == 1


def test_many_studies_get_a_table_that_counts_only_the_write_ups(runs, command, browser):
    copies = [shutil.copy(runs.path / THEIRS, runs.path / f"{n}.json") for n in range(3)]
    command("site", "site", OURS, *copies)
    rows = visit(browser, runs.path / "site" / "index.html").locator(".contents td")
    assert rows.all_inner_texts() == ["1 replicates"] * 3 + ["1 does not hold", "3 replicate"]


def test_it_removes_only_its_own_old_pages(runs, command):
    command("site", "site", THEIRS, OURS)
    site = runs.path / "site"
    (site / "CNAME").write_text("mine")
    (site / "copy.html").write_bytes((site / "a-paper.html").read_bytes())
    assert command("site", "site", OURS)[0] == 0
    left = {path.name for path in site.iterdir()}
    assert left == {"CNAME", "copy.html", "index.html", "index-2.html"}


@pytest.mark.parametrize("name", ["index.html", "a-paper.html"])
def test_it_writes_over_no_file_of_the_users(runs, command, name):
    (site := runs.path / "site").mkdir()
    (site / name).write_text("mine")
    status, printed = command("site", site, THEIRS)
    assert (status, f"{name} is not a page of ours" in printed) == (2, True)
    assert {path.name: path.read_text() for path in site.iterdir()} == {name: "mine"}


def test_it_masks_what_a_report_does(runs, command):
    results = runs.path / THEIRS
    secret = '"warnings": ["/home/ada/secret/data.csv is old"]'
    results.write_text(results.read_text().replace('"warnings": []', secret))
    command("site", "site", results)
    pages = "".join(page.read_text() for page in (runs.path / "site").iterdir())
    assert ("data.csv is old" in pages, "/home/ada" in pages) == (True, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([THEIRS, OURS], "is not a folder"), (["site", "none.json"], "cannot read")],
)
def test_bad_input_writes_nothing(runs, command, arguments, message):
    status, printed = command("site", *arguments)
    assert (status, message in printed, (runs.path / "site").exists()) == (2, True, False)
