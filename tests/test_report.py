"""The report is safe to share, and reads in a real browser."""

import csv
import getpass
import io
import json
import socket
import subprocess
import sys

import pytest
from browsing import ATTACK, visit
from built import CASES

from circuitclaims.model_zoo.recipes import BUNDLED

HOSTILE = f'''
TEXT = {ATTACK!r}
SOURCE = Source(TEXT, citation=TEXT, about=TEXT, thresholds=TEXT, terms={{TEXT: TEXT}},
                url="javascript:alert(1)", caveat=TEXT).at(TEXT)

@figure(caption=TEXT, alt='"' + TEXT)
def picture(canvas, evidence):
    canvas.subplots().plot(evidence.example().weights["unembed.b_U"].tolist())

@claim("t.text", on=TINY, source=SOURCE, expect={{TEXT: above(0)}}, headline=TEXT, note=TEXT,
       caveat=TEXT, meanings={{TEXT: TEXT}},
       published={{TEXT: about(1, within=0)}}, figures=[picture])
def test_text(model):
    """=1+1 {ATTACK}"""
    return {{TEXT: 1}}

@claim("t.third", on=TINY, source=SOURCE, expect=above(0))
def test_third(model):
    return 1

@claim("t.fourth", on=TINY, source=SOURCE, expect=above(0))
def test_fourth(model):
    return 1

@claim("t.error", on=TINY, expect=above(0))
def test_error(model):
    import getpass, socket
    print(os.getcwd())
    who = f"{{getpass.getuser()}}@{{socket.gethostname()}} {{os.environ['GITHUB_REPOSITORY']}}"
    raise RuntimeError(f"{{TEXT}} in {{__file__}} as {{who}}")
'''


@pytest.fixture
def hostile(project, monkeypatch):
    monkeypatch.setenv("GITHUB_REPOSITORY", "private-lab/secret-study")
    project.write(HOSTILE)
    project.run(project.path / "test_study.py").assert_outcomes(passed=3, failed=1)
    return project


def test_the_bundled_report_in_chromium(project, browser, command):
    # Short training keeps this quick: the page is under test here, and not the verdicts.
    quick = ["--zoo-seeds=4", "--zoo-set=steps=500", "--zoo-set=held_out_size=100"]
    quick += [f"--zoo-set={name}.steps=10" for name in BUNDLED if not name.startswith("ioi")]
    quick += ["--zoo-set=max3.data=sampled", "--zoo-set=max3-ln.data=sampled"]
    project.run("--pyargs", "circuitclaims.claims", *quick)
    claims = project.results["claims"]
    figures = [figure for claim in claims for figure in claim["figures"]]
    assert {claim["id"] for claim in claims} == CASES.keys()
    assert [claim["error"] for claim in claims if claim["error"]] == []
    assert [figure["error"] for figure in figures] == [None] * sum(
        len(c.figures) for c in CASES.values()
    )
    assert project.report.stat().st_size < 5e6

    alone = project.path / "alone.html"
    assert command("report", project.results_file, "--out", alone)[0] == 0
    for path, javascript, width in [
        (project.report, True, 390),
        (project.report, False, 1280),
        (alone, False, 390),
    ]:
        page = visit(browser, path, javascript=javascript, width=width)
        assert page.locator(".case").count() == len(CASES)
        assert page.locator("main img").count() == len(figures)
        assert page.locator(".headline").count() == 7
        assert page.locator(".notice").first.bounding_box()["y"] < page.viewport_size["height"] / 2
        assert page.locator(".study").count() == 5
        assert page.locator(".index tbody tr").count() == 56
        assert page.locator(".index .mark").count() == len(CASES)
        # Matplotlib's 9 points, at the width at which each figure is shown.
        sizes = (
            "all => all.map(i => i.width / getComputedStyle(i).getPropertyValue('--inches') / 8)"
        )
        assert min(page.locator("figure img").evaluate_all(sizes)) >= 9.4
    assert "51 claims from 3 write-ups, and 5 of our own" in page.locator(".lede").inner_text()
    assert "These claims ship with it" in page.locator("#methods").inner_text()
    assert "with a pilot run in view" in page.locator("#totals").inner_text()
    assert page.locator(".byline a[href='https://arxiv.org/abs/2406.11779']").count() == 1


@pytest.mark.parametrize("javascript", [True, False])
def test_text_stays_text_in_the_page(hostile, browser, javascript):
    page = visit(browser, hostile.report, javascript=javascript)
    for selector in (
        ".study b >> nth=0",
        ".headline a >> nth=0",
        "h1",
        ".byline",
        ".about-it",
        "h3 >> nth=0",
        ".note >> nth=0",
        "figcaption",
        "article .fault",
        ".trust",
        ".value .heading >> nth=0",
        "#terms-1 dt",
        ".headline .caveat",
        ".index caption >> nth=0",
        ".index tbody th >> nth=0",
    ):
        assert ATTACK in page.locator(selector).inner_text()
    assert "Shown: seed 123, simply the first" in page.locator("figcaption").inner_text()
    assert page.locator("a[href^=javascript]").count() == 0
    hostile.run("-kt.text")
    assert ATTACK in visit(browser, hostile.report).locator(".short h3").inner_text()


def test_nothing_about_the_machine_is_shared(hostile):
    error = hostile.claims["t.error[tiny]"]["error"]
    assert "…/test_study.py" in error
    assert not {getpass.getuser(), socket.gethostname()} & set(error.replace("@", " ").split())
    for file in (hostile.report, hostile.results_file):
        text = file.read_text(encoding="utf-8")
        for secret in (hostile.path.name, sys.prefix, "private-lab", f"@{socket.gethostname()}"):
            assert secret not in text


def test_text_stays_text_in_tables(hostile, command):
    rows = list(
        csv.DictReader(io.StringIO(command("report", hostile.results_file, "--format=csv")[1]))
    )
    assert rows[0]["statement"] == f"'=1+1 {ATTACK}"
    markdown = command("report", hostile.results_file, "--format=markdown")[1]
    assert r"\<MID\> \<script\>window.attacked = 1\</script\> \<img src=x\> a\|b" in markdown


def test_the_format_follows_the_name_of_the_file(hostile, command):
    command("report", hostile.results_file, "--out=table.csv")
    assert (hostile.path / "table.csv").read_text(encoding="utf-8").startswith("claim,verdict,")


def test_redrawing_needs_no_torch(hostile, real_python):
    hostile.report.unlink()
    program = (
        "import sys; from circuitclaims.cli import main;"
        "assert main(['report', 'reports/results.json']) == 0; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    assert "t.text" in hostile.report.read_text(encoding="utf-8")


def test_a_tampered_figure_is_refused(hostile, command):
    results = hostile.results
    results["claims"][0]["figures"][0]["png"] = '" onerror="alert(1)'
    hostile.results_file.write_text(json.dumps(results))
    status, output = command("report", hostile.results_file)
    assert (status, "claims.0.figures.0.png" in output) == (2, True)


def test_a_broken_figure_fails_the_test_and_keeps_the_verdict(project):
    project.write("""
        @figure(caption="c", alt="a")
        def broken(canvas, evidence):
            evidence.values("absent")

        @claim("t.drawn", on=TINY, expect=above(0), figures=[broken])
        def test_drawn(model):
            return 1
    """)
    project.run().assert_outcomes(failed=1)
    assert project.claims["t.drawn[tiny]"]["verdict"] == "replicated"
    assert "could not be drawn: KeyError" in project.report.read_text(encoding="utf-8")


def test_the_sweeps_matrix_in_chromium(hostile, browser, command):
    command("sweep", "--claims=.", "--vary=steps=5", "--vary=d_model=8")
    page = visit(browser, hostile.path / "reports" / "sweep.html", javascript=False)
    assert page.locator(".overview td.is-replicated, .overview td.is-error").count() == 4
    assert ATTACK in page.locator(".alert").inner_text()
