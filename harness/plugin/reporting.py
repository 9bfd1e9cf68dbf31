"""From a pytest run's events and test reports to the terminal, the files and the exit status."""

import os
import sys
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cached_property
from pathlib import Path

import pytest

from circuitclaims.judge.results import ClaimResult, Results
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.plugin.command_line import options_of, out_folder, relative, repeating_command
from circuitclaims.report.terminal import WIDTH, summary_lines
from circuitclaims.report.wording import plural
from circuitclaims.run.events import Event, Planned, decode
from circuitclaims.run.ledger import Ledger
from circuitclaims.run.outputs import write_baselines, write_report
from circuitclaims.run.progress import Bars, Display, terminal_console


class Reporting:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._terminal = config.pluginmanager.get_plugin("terminalreporter")
        self._closing = ExitStack()
        self._ledger, self._display = Ledger(), self._new_display()
        self._receiving = threading.Lock()

    def receive(self, event: Event) -> None:
        with self._receiving:
            self._ledger(event)
            self._display(event)

    def receive_encoded(self, message: str) -> None:
        self.receive(decode(message))

    @property
    def has_claims(self) -> bool:
        return bool(self._ledger.claims)

    def claim_of(self, node_id: str) -> ClaimResult | None:
        # `--dist loadgroup` appends the group's name to a node id.
        for node in (node_id, node_id.rpartition("@")[0]) if self.has_claims else ():
            if node in self._claim_ids:
                return self._ledger.claims[self._claim_ids[node]]
        return None

    def note(self, report: pytest.TestReport) -> None:
        if claim := self.claim_of(report.nodeid):
            note_report(self._ledger, claim.id, report)

    def results(
        self,
        session: pytest.Session,
        uncollected: Sequence[pytest.CollectReport],
        broken_study: Path | None,
        crashed: bool,
    ) -> Results | None:
        """None for a run that is to leave the output folder alone."""
        if broken_study:
            # Were nothing written, the last run's report would pass for this one's.
            self._ledger(Planned(file=broken_study))
        if self._ledger.refusal or self._ledger.plan is None:
            return None
        problems = [
            f"{report.nodeid or 'A file'} could not be collected, so any claims in it are missing: "
            f"{message_of(report)}"
            for report in uncollected
        ]
        problems += ["A worker process crashed or was stopped."] if crashed else []
        how = "was interrupted" if session.exitstatus == pytest.ExitCode.INTERRUPTED else "stopped"
        options = options_of(self._config)
        command = repeating_command(self._config, options)
        results = self._ledger.results(command, options, problems, how)
        all_skipped = results.complete and all(c.verdict == "not-run" for c in results.claims)
        return None if all_skipped else results

    def finish(self, session: pytest.Session, results: Results | None) -> list[str]:
        """Write the files, and return the lines for the terminal."""
        self._display.close()
        self._closing.close()
        if self._ledger.refusal:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
            return [f"ERROR: {self._ledger.refusal}"]
        if results is None or self._ledger.plan is None:
            return []
        sound, written = self._write(results, self._ledger.plan)
        if not sound and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self._terminal is None:
            return []
        writer = self._config.get_terminal_writer()
        width = min(WIDTH, writer.fullwidth) if self._terminal.isatty() else WIDTH
        return ["", *summary_lines(results, width, colour=writer.hasmarkup), *written]

    def _write(self, results: Results, plan: Planned) -> tuple[bool, list[str]]:
        config, lines = self._config, []
        sound = results.complete and all(claim.verdict != "error" for claim in results.claims)
        try:
            if config.option.claims_record and sound:
                for path, count in write_baselines(results, plan.baselines).items():
                    lines.append(f"Recorded {plural(count, 'claim')} in {relative(path, config)}")
            elif config.option.claims_record:
                lines.append("Nothing was recorded, because the run had errors or did not finish.")
            lines.append(f"Report: {relative(write_report(results, out_folder(config)), config)}")
        except (InputError, OSError) as error:
            return False, [*lines, f"ERROR: could not write this run's files: {error}"]
        return sound, lines

    @cached_property
    def _claim_ids(self) -> dict[str, str]:
        assert self._ledger.plan is not None
        return {node: claim_id for claim_id, node in self._ledger.plan.tests.items()}

    def _new_display(self) -> Display:
        if self._terminal and self._terminal.isatty():
            with self._uncaptured():
                # A copy, since rich draws from a thread while pytest captures the original.
                copy = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace")
            if console := terminal_console(self._closing.enter_context(copy)):
                return Bars(console, self._write_text)
        return Display(lambda line: self._write_text(f"{line}\n"))

    def _write_text(self, text: str = "") -> None:
        """From the start of a line."""
        if self._terminal:
            with self._uncaptured():
                # One write, since xdist's thread may be printing dots meanwhile.
                start = "\n" if self._config.get_terminal_writer().width_of_current_line else ""
                self._terminal.write(start + text, flush=True)

    def _uncaptured(self) -> AbstractContextManager[None]:
        capture = self._config.pluginmanager.get_plugin("capturemanager")
        return capture.global_and_fixture_disabled() if capture else nullcontext()


def note_report(ledger: Ledger, claim_id: str, report: pytest.TestReport) -> None:
    if not report.passed:
        # An xfail marker turns a crash into a skip.
        failed = report.failed or hasattr(report, "wasxfail")
        ledger.explain_absence(claim_id, message_of(report), failed=failed)


def message_of(report: pytest.TestReport | pytest.CollectReport) -> str:
    """Why a test did not pass, without the traceback."""
    if isinstance(report.longrepr, tuple | list):
        return str(report.longrepr[2])
    if crash := getattr(report.longrepr, "reprcrash", None):
        return str(crash.message)
    lines = report.longreprtext.strip().splitlines() or [""]
    raised = [line[1:].strip() for line in lines if line.startswith("E ")]
    return " ".join(raised) or lines[-1]
