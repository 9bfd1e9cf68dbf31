"""pytest.html, the maintainer's view, through pytest-html's public hooks."""

import os
import shutil
import tempfile
from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest
from pytest_html import extras

from circuitclaims.report.words import phrases

if TYPE_CHECKING:
    from circuitclaims.judge.records.claim import ClaimResult

NAME = "pytest.html"
HEADER = [
    f'<th class="sortable" data-column-type="{title.lower()}">{title}</th>'
    for title in ("Verdict", "Holds", "Measured")
]


class HtmlLog:
    def __init__(
        self,
        config: pytest.Config,
        claim_of: Callable[[str], "ClaimResult | None"],
        has_claims: Callable[[], bool],
    ) -> None:
        self._config, self._claim_of, self._has_claims = config, claim_of, has_claims
        self._crashed: list[pytest.TestReport] = []
        self._page: Any = None
        option, here = config.option, config.invocation_params.dir
        out = here / Path(option.claims_out).expanduser()
        self._destination = out / NAME
        self._draft: Path | None = None
        self._is_asked_for = bool(option.htmlpath)
        if not self._is_asked_for:
            # Written elsewhere first, since a run without claims must leave the folder alone.
            scratch = tempfile.TemporaryDirectory()
            config.add_cleanup(scratch.cleanup)
            self._draft = Path(scratch.name) / NAME
            option.htmlpath, option.self_contained_html = str(self._draft), True
        elif _resolved(option.htmlpath) == (out / "report.html").resolve():
            if (out / "results.json").exists():
                option.htmlpath = str(self._destination)
            else:
                # No report is there to lose, and the project may have no claims at all.
                self._draft = out / "report.html"

    def put_in_place(self, *, claims_ran: bool, is_wanted: bool) -> list[str]:
        """Move the page that pytest-html has written into place.

        Returns the lines for the terminal.
        """
        if self._draft is None or (self._is_asked_for and not claims_ran):
            return []
        plugins = self._config.pluginmanager
        for plugin in plugins.get_plugins():
            # Its last act would be to print the draft's path.
            if type(plugin).__module__.startswith("pytest_html."):
                plugins.unregister(plugin)
        if not claims_ran:
            return []
        try:
            self._destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self._draft, self._destination)
        except OSError as error:
            return [f"warning: could not write {NAME}: {error.strerror}"]
        return [f"Tracebacks and output are in {NAME}, beside it."] if is_wanted else []

    def pytest_html_report_title(self, report: Any) -> None:
        self._page = report

    # Both come last, so that a user's own hooks find the columns where they expect them.
    @pytest.hookimpl(trylast=True)
    def pytest_html_results_table_header(self, cells: list[str]) -> None:
        cells += HEADER

    @pytest.hookimpl(trylast=True)
    def pytest_html_results_table_row(self, report: pytest.TestReport, cells: list[str]) -> None:
        if not cells or not self._has_claims():
            return

        texts = ["", "", ""]
        if claim := self._claim_of(report.nodeid):
            holds = phrases.counted(claim) if claim.judged else ""
            texts = [claim.verdict, holds, "; ".join(phrases.means(claim))]
            # pytest-html escapes nothing, and a parameter such as <MID> would be read as a tag.
            cells[:] = [
                cell.replace(report.nodeid, escape(report.nodeid)) if "col-testId" in cell else cell
                for cell in map(str, cells)
            ]
        for column, text in zip(("verdict", "holds", "measured"), texts, strict=True):
            cells.append(f'<td class="col-{column}">{escape(text)}</td>')

    def pytest_html_results_summary(self) -> None:
        # The header was asked for before anything was collected.
        if not self._has_claims():
            self._page.table_header = [c for c in self._page.table_header if c not in HEADER]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and (claim := self._claim_of(report.nodeid)):
            figures = [extras.png(f.png, name=f.caption) for f in claim.figures if f.png]
            vars(report)["extras"] = [*getattr(report, "extras", []), *figures]

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, report: pytest.TestReport) -> None:
        if self._claim_of(report.nodeid):
            report.when = "call"
            self._crashed.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        """Send the teardown that a crashed worker never sent, or its test would not be shown."""
        for crash in self._crashed:
            teardown = pytest.TestReport(
                crash.nodeid, crash.location, {}, "passed", None, "teardown"
            )
            self._tear_down(crash, teardown)

    def _tear_down(self, crash: pytest.TestReport, teardown: pytest.TestReport) -> None:
        try:
            self._config.hook.pytest_runtest_logreport(report=teardown)
        except AttributeError as error:
            # A user's column may read an attribute that only the lost worker would have set.
            if error.obj is crash and error.name:
                vars(crash)[error.name] = vars(teardown)[error.name] = ""
                self._tear_down(crash, teardown)


def _resolved(option: str) -> Path:
    """The path of `--html`, as pytest-html reads it."""
    return Path(os.path.expandvars(option)).expanduser().resolve()
