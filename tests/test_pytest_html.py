"""pytest.html, and living beside a user's own use of pytest-html."""

import pytest

STUDY = '''
@figure(caption="<i>Caption</i>", alt="A line.", size=(1, 1))
def line(canvas, evidence):
    canvas.subplots().plot(evidence.values())

@pytest.mark.parametrize("token", ["<MID>"])
@claim("t.drawn", on=TINY, expect={"<b>": above(0)}, figures=[line])
def test_drawn(model, token):
    """It is drawn."""
    return {"<b>": 2, "value": 1}

@claim("t.error", on=TINY, expect=above(0))
def test_error(model):
    return 1 / 0

def test_plain():
    assert True
'''
# What pytest-html's guide shows: columns at fixed places, filled from an attribute of the report.
OWN_COLUMNS = """
import pytest

def pytest_html_results_table_header(cells):
    cells.insert(2, "<th>About</th>")
    cells.insert(1, '<th class="sortable" data-column-type="time">When</th>')

def pytest_html_results_table_row(report, cells):
    cells.insert(2, f"<td>{report.about}</td>")
    cells.insert(1, '<td class="col-time">noon</td>')

@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    report.about = item.function.__doc__
    return report
"""
ON = "-oclaims_html=true"


def rows_in(browser, path):
    """Each row of the table by its test's name, as a dict by column; and the page."""
    page = browser.new_page()
    page.goto(path.as_uri())
    header = page.locator("#results-table-head th").all_text_contents()
    cells = [row.locator("td").all_text_contents() for row in page.locator(".collapsible").all()]
    rows = [dict(zip(header, row, strict=True)) for row in cells]
    return {row["Test"].partition("::")[2]: row for row in rows}, page


@pytest.mark.parametrize("workers", [0, 1])
def test_our_columns_stand_beside_the_users_own(project, browser, workers):
    project.write(STUDY)
    project.pytester.makeconftest(OWN_COLUMNS)
    run = project.run_apart(f"-n{workers}", "--html=mine.html", "--self-contained-html")
    run.assert_outcomes(passed=2, failed=1)
    rows, page = rows_in(browser, project.path / "mine.html")
    drawn = rows["test_drawn[t.drawn[tiny]-<MID>]"]
    assert [drawn[column] for column in ("When", "About", "Verdict", "Holds", "Measured")] == [
        "noon", "It is drawn.", "replicated", "5 of 5", "<b> 2.000 (sd 0, 95% 2.000 to 2.000)"
    ]  # fmt: skip
    assert (rows["test_error[t.error[tiny]]"]["Verdict"], rows["test_plain"]["Verdict"]) == (
        "error",
        "",
    )
    assert "return 1 / 0" in page.locator(".log:visible").inner_text()
    assert page.locator("img[src^='data:image/png']").count() == 1
    assert "<i>Caption</i>" in page.locator(".media__name").all_text_contents()
    assert "results-table" not in project.report.read_text(encoding="utf-8")


@pytest.mark.parametrize("arguments", [[], ["-pno:html"], ["-pno:html", ON]])
def test_the_report_needs_no_pytest_html(project, arguments):
    project.write(STUDY)
    if not arguments:
        project.pytester.makeconftest(OWN_COLUMNS)
    project.run(*arguments).assert_outcomes(passed=2, failed=1)
    assert {file.name for file in project.report.parent.iterdir()} == {
        "report.html",
        "results.json",
    }


def test_html_never_overwrites_the_report(project):
    project.write(STUDY)
    for selection in ("t.error", "t.drawn", "test_plain"):
        run = project.run("--html=./reports/report.html", "-k", selection)
        assert "We tested" in project.report.read_text(encoding="utf-8")
        assert selection in project.report.with_name("pytest.html").read_text(encoding="utf-8")
        assert "file://" not in "".join(line for line in run.outlines if "report.html" in line)


def test_a_project_without_claims_gets_its_page_unchanged(project, browser):
    project.pytester.makepyfile("def test_plain():\n    assert True")
    project.run("--html=reports/report.html").assert_outcomes(passed=1)
    rows, _ = rows_in(browser, project.report)
    assert list(rows["test_plain"]) == ["Result", "Test", "Duration", "Links"]


@pytest.mark.parametrize("arguments", [["--collect-only"], ["-kplain"], ["--zoo-set=stepz=1"]])
def test_a_run_that_judges_nothing_writes_no_page(project, arguments):
    project.write(STUDY)
    assert "html report" not in project.run(ON, *arguments).stdout.str()
    assert not project.report.parent.exists()


@pytest.mark.parametrize("conftest", ["", OWN_COLUMNS])
def test_a_crashed_workers_claim_is_shown(project, browser, conftest):
    project.write(STUDY.replace("return 1 / 0", "os._exit(1)"))
    project.pytester.makeconftest(conftest)
    assert project.run_apart("-n1", ON).ret == pytest.ExitCode.TESTS_FAILED
    assert project.claims["t.error[tiny]"]["verdict"] == "error"
    rows, _ = rows_in(browser, project.report.with_name("pytest.html"))
    row = rows["test_error[t.error[tiny]]"]
    assert (row["Result"], row["Verdict"]) == ("Failed", "error")


def test_our_own_command_writes_the_page(project, command):
    command("run", "-n0", "-kmin.accuracy", "--zoo-set=steps=1", "--claims-out=out")
    assert "min.accuracy" in (project.path / "out" / "pytest.html").read_text(encoding="utf-8")
