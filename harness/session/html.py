"""Embed our page in pytest-html's report, above its rows.

Left to itself, pytest-html would write a file in runs without claims, lose a crashed worker's test,
leave ids unescaped, and show paths and CI variables. So it is given a replay of clean reports.
"""

import tempfile
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

import pytest
from pytest_html.report_data import ReportData
from pytest_html.selfcontained_report import SelfContainedReport
from pytest_html.util import _read_template

from circuitclaims.judge.results import Results
from circuitclaims.plugin import Inbox
from circuitclaims.report.page import TITLE, page_body, resource
from circuitclaims.session.gather import message_of, reports_of
from circuitclaims.session.privacy import scrub


def page_with_test_rows(results: Results, session: pytest.Session, inbox: Inbox) -> str:
    resources = Path(str(files("pytest_html"))) / "resources"
    css = (resources / "style.css").read_text(encoding="utf-8") + resource("embedded.css")
    data = ReportData(session.config)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "report.html"
        page = SelfContainedReport(path, session.config, data, _read_template([resources]), css)
        page._suite_start_time = inbox.started
        data.title = TITLE
        data.additional_summary["prefix"].append(page_body(results))
        for node, claim in zip(inbox.events["plan"][0]["claims"], results.claims, strict=True):
            for report in _replay(claim.id, claim.error, reports_of(node, inbox)):
                page.pytest_runtest_logreport(report)
        page.pytest_sessionfinish(session)
        return path.read_text(encoding="utf-8").replace("<html>", '<html lang="en">', 1)


def _replay(
    claim_id: str, error: str | None, reports: list[pytest.TestReport]
) -> list[pytest.TestReport]:
    telling = next((report for report in reports if not report.passed), None)
    outcome: Any = "skipped" if error else "passed"
    text = error
    extra: dict[str, Any] = {"duration": sum(report.duration for report in reports)}
    if telling is not None:
        outcome, text = telling.outcome, scrub(message_of(telling))
        if hasattr(telling, "wasxfail"):
            extra["wasxfail"] = ""
    node, location = escape(claim_id), ("", None, "")
    return [
        pytest.TestReport(node, location, {}, outcome, text, "call", **extra),
        pytest.TestReport(node, location, {}, "passed", None, "teardown"),
    ]
