"""The process that owns the terminal. It stays idle, and light, until a claim is planned."""

import re
import threading
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from circuitclaims.judge.results import ClaimResult
    from circuitclaims.plugin.reporting import Reporting

CHANNEL = "circuitclaims_channel"


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._reporting: Reporting | None = None
        self._uncollected: list[pytest.CollectReport] = []
        self._crashed = False
        self._summary: list[str] = []
        self._starting = threading.Lock()
        self._log = None
        # The option is missing under `-p no:html`.
        html = config.getoption("htmlpath", False)
        if html or (html is None and config.getini("claims_html")):
            from circuitclaims.plugin.html import HtmlLog

            self._log = HtmlLog(config, self._claim_of, self._has_claims)
            config.pluginmanager.register(self._log)

    def reporting(self) -> "Reporting":
        from circuitclaims.plugin.reporting import Reporting

        # Each of xdist's workers has a thread of its own here.
        with self._starting:
            self._reporting = self._reporting or Reporting(self._config)
        return self._reporting

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        # A test report arrives too late for progress, and not at all from a worker that crashes.
        node.workerinput[CHANNEL] = node.gateway.newchannel()
        node.workerinput[CHANNEL].setcallback(lambda text: self.reporting().receive_encoded(text))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        self._crashed |= bool(error)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._uncollected.append(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._reporting:
            self._reporting.note(report)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        try:
            # Last, so that no other plugin's file can replace the report.
            yield
        finally:
            self._finish(session)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        yield
        for line in self._summary:
            terminalreporter.write_line(line)

    def _finish(self, session: pytest.Session) -> None:
        results, broken = None, self._uncollected_claims()
        if self._reporting or broken:
            results = self.reporting().results(session, self._uncollected, broken, self._crashed)
        moved = self._log.put_in_place(claims_ran=results is not None) if self._log else []
        if self._reporting:
            self._summary = self._reporting.finish(session, results) + moved

    def _claim_of(self, node_id: str) -> "ClaimResult | None":
        return self._reporting.claim_of(node_id) if self._reporting else None

    def _has_claims(self) -> bool:
        return self._reporting is not None and self._reporting.has_claims

    def _uncollected_claims(self) -> Path | None:
        """A file that could not be imported, and whose text declares a claim."""
        for report in [] if self._config.option.collectonly else self._uncollected:
            file = self._config.rootpath / report.fspath
            text = file.read_bytes() if file.is_file() else b""
            outside_strings = re.sub(rb"(?s)('{3}|\"{3}).*?\1", b"", text)
            if re.search(rb"(?m)^\s*@(?:\w+\.)?claim\(", outside_strings):
                return file
        return None


CONTROLLER = pytest.StashKey[Controller]()
