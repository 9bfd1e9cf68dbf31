"""The process that owns the terminal. It stays idle, and light, until a claim is planned."""

import re
import threading
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from circuitclaims.plugin.collected import COLLECTED

if TYPE_CHECKING:
    from circuitclaims.judge.records.claim import ClaimResult
    from circuitclaims.judge.records.results import Results
    from circuitclaims.plugin.reporting import Reporting

CHANNEL = "circuitclaims_channel"


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._reporting: Reporting | None = None
        self._ending: str | None = None
        self._problems: list[str] = []
        self._others: Counter[str] = Counter()
        self._results: Results | None = None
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
        channel = node.workerinput[CHANNEL] = node.gateway.newchannel()
        channel.setcallback(lambda text: self.reporting().receive_from_worker(text, channel.send))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        self._problems += ["A worker process crashed or was stopped."] if error else []

    def pytest_keyboard_interrupt(self) -> None:
        self._ending = "was interrupted"

    def pytest_internalerror(self) -> None:
        self._ending = "ended in an internal error of pytest"

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._reporting and self._reporting.claim_of(report.nodeid):
            self._reporting.note(report)
        elif report.failed and report.when == "teardown":
            # A fixture that claims share is torn down after the last test, whichever that is.
            self._problems.append(f"The teardown of {report.nodeid} failed.")
        elif report.failed or report.when == "call":
            self._others[report.outcome] += 1

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        try:
            # Last, so that no other plugin's file can replace the report.
            yield
        except BaseException:
            self._ending = self._ending or "broke as pytest was finishing"
            raise
        finally:
            self._finish(session)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        stats = terminalreporter.stats
        failures = {kind: stats[kind] for kind in ("failed", "error") if kind in stats}
        # Our summary gives each cause once. pytest would print it for every claim.
        if self._reporting and self._results and self._config.get_verbosity() < 1:
            for kind, reports in failures.items():
                repeats = set(map(id, self._reporting.repeats(self._results, reports)))
                stats[kind] = [report for report in reports if id(report) not in repeats]
        try:
            yield
        finally:
            stats |= failures
        for line in self._summary:
            terminalreporter.write_line(line)

    def _finish(self, session: pytest.Session) -> None:
        results, option = None, self._config.option
        uncollected = list(self._config.stash[COLLECTED].broken.values())
        # Were nothing written for these, the last run's report would pass for this one's.
        study = next(filter(_declares_a_claim, map(self._file_of, uncollected)), None)
        if "missing" in (option.claims_fail_on or ()) and not self._has_claims():
            study = study or self._config.rootpath / "baseline.json"
        if option.collectonly or self._config.getoption("setuponly", False):
            study = None
        if self._reporting or study:
            reporting = self.reporting()
            reporting.note_rest(study, uncollected, self._problems, self._others)
            self._results = results = reporting.results(self._ending)
        is_wanted = session.testsfailed > 0 or self._config.get_verbosity() > 0
        how = {"claims_ran": results is not None, "is_wanted": is_wanted}
        moved = self._log.put_in_place(**how) if self._log else []
        if self._reporting:
            self._summary = self._reporting.finish(session, results) + moved

    def _claim_of(self, node_id: str) -> "ClaimResult | None":
        return self._reporting.claim_of(node_id) if self._reporting else None

    def _has_claims(self) -> bool:
        return self._reporting is not None and self._reporting.has_claims

    def _file_of(self, report: pytest.CollectReport) -> Path:
        return self._config.rootpath / report.fspath


def _declares_a_claim(file: Path) -> bool:
    text = file.read_bytes() if file.is_file() else b""
    outside_strings = re.sub(rb"(?s)('{3}|\"{3}).*?\1", b"", text)
    return bool(re.search(rb"(?m)^\s*@(?:\w+\.)?claim\(", outside_strings))


CONTROLLER = pytest.StashKey[Controller]()
