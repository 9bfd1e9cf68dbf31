"""From a pytest run's events and test reports to the terminal, the files and the exit status."""

import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import cached_property
from pathlib import Path

import pytest

from circuitclaims.common.errors import InputError, visible
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.results import Results
from circuitclaims.plugin.command_line import (
    options_of,
    out_folder,
    relative,
    secrets_of,
)
from circuitclaims.plugin.commands import Repeating, with_commands
from circuitclaims.plugin.html import NAME as PYTEST_PAGE
from circuitclaims.report.failures import by_cause
from circuitclaims.report.terminal import WIDTH, lists_every_check, summary_lines
from circuitclaims.report.words.phrases import checks
from circuitclaims.report.words.plain import a_few, plural
from circuitclaims.run.events import Event, Planned, decode
from circuitclaims.run.ledger import Ledger
from circuitclaims.run.outputs import retire_entries, write_baselines, write_report
from circuitclaims.run.progress import Bars, Display, terminal_console


class Reporting:
    """Shows a pytest session's progress, and at its end writes the files and the summary."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._terminal = config.pluginmanager.get_plugin("terminalreporter")
        self._closing = ExitStack()
        self._ledger, self._display = Ledger(), self._new_display()
        self._receiving = threading.Lock()
        self._others_passed = False

    def receive(self, event: Event) -> None:
        with self._receiving:
            is_start = isinstance(event, Planned) and self._ledger.plan is None
            self._ledger(event)
            self._display(event)
            if is_start:
                self._claim_the_folder()

    def receive_from_worker(self, message: str, answer: Callable[[None], None]) -> None:
        event = decode(message)
        try:
            self.receive(event)
        finally:
            if isinstance(event, Planned):
                answer(None)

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

    def note_rest(
        self,
        study: Path | None,
        uncollected: Sequence[pytest.CollectReport],
        problems: Sequence[str],
        other_tests: Counter[str],
    ) -> None:
        """Note what pytest saw apart from the claims.

        `study` is a file that should have had some.
        """
        ledger, self._others_passed = self._ledger, other_tests["passed"] > 0
        if study:
            ledger(Planned(file=study))
        ledger.problems += [
            f"{report.nodeid or 'A file'} could not be collected, so any claims in it are missing: "
            f"{message_of(report)}"
            for report in uncollected
            if report.failed
        ]
        ledger.problems += problems
        if failed := other_tests["failed"]:
            ledger.failures.append(f"Besides the claims, {plural(failed, 'test')} failed.")

    def results(self, ending: str | None) -> Results | None:
        """The results so far, or None for a run that is to leave the output folder alone."""
        if self._ledger.refusal or self._ledger.retiring or self._ledger.plan is None:
            return None
        options = options_of(self._config)
        repeating = Repeating(self._config, options, shared=True)
        results = self._ledger.results(repeating.run(), options, ending)
        results.run.folder = repeating.folder
        return results

    def finish(self, session: pytest.Session, results: Results | None) -> list[str]:
        """Write the files, and return the lines for the terminal."""
        self._display.close()
        self._closing.close()
        if self._ledger.refusal:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
            return [f"ERROR: {visible(self._ledger.refusal)}"]
        if self._ledger.retiring:
            return self._retire(session)
        if results is None:
            return []
        passes, written = self._write(results)
        if not passes and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self._terminal is None:
            return []
        config, writer = self._config, self._config.get_terminal_writer()
        width = min(WIDTH, writer.fullwidth) if self._terminal.isatty() else WIDTH
        lines = summary_lines(
            self._with_commands(results, shared=False),
            width,
            verbosity=config.get_verbosity(),
            colour=writer.hasmarkup,
            recording=config.option.claims_record,
        )
        if not lists_every_check(results, config.get_verbosity()):
            written.append("Every check: -v")
        return list(map(visible, lines + written))

    def repeats(
        self, results: Results, reports: Sequence[pytest.TestReport]
    ) -> list[pytest.TestReport]:
        """The failures to which pytest's own account would add nothing that `finish` leaves out."""
        cause_of = {claim.id: group[0].id for group in by_cause(results.claims) for claim in group}
        found, shown = [], set()
        for report in reports:
            if (claim := self.claim_of(report.nodeid)) and claim.id in cause_of:
                has_more = claim.verdict == "error" or report.sections
                if has_more and (key := (cause_of[claim.id], report.when)) not in shown:
                    shown.add(key)
                else:
                    found.append(report)
        return found

    def _claim_the_folder(self) -> None:
        """Write a report that says the run is unfinished, since a killed run can write nothing."""
        # Whatever stops this will stop the last write too, which reports it.
        with suppress(OSError):
            (out_folder(self._config) / PYTEST_PAGE).unlink(missing_ok=True)
            if (figures := options_of(self._config).figures) and (plan := self._ledger.plan):
                # It imports torch, which the process that owns the terminal otherwise does without.
                from circuitclaims.run.figure_files import FigureFiles

                FigureFiles(*figures).remove_earlier(plan.claims, is_whole_study=not plan.partial)
            if unfinished := self.results("is still going, or was killed,"):
                self._write_report(unfinished)

    def _write_report(self, results: Results) -> Path:
        results = self._with_commands(results, shared=True)
        return write_report(results, out_folder(self._config), secrets_of(self._config))

    def _with_commands(self, results: Results, *, shared: bool) -> Results:
        assert self._ledger.plan is not None
        repeating = Repeating(self._config, options_of(self._config), shared=shared)
        return with_commands(results, self._ledger.plan, repeating)

    def _retire(self, session: pytest.Session) -> list[str]:
        if session.testsfailed:
            return ["Nothing was removed from the baseline, because the run had errors."]
        try:
            retired = retire_entries(self._ledger.retiring).items()
        except (InputError, OSError) as error:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
            return [f"ERROR: the baseline could not be written: {error}"]
        session.exitstatus = pytest.ExitCode.OK
        return [
            visible(f"Removed {a_few(ids)} from {relative(path, self._config)}")
            for path, ids in retired
        ]

    def _write(self, results: Results) -> tuple[bool, list[str]]:
        """Whether the run may exit with 0, and the lines that say what was written."""
        config, recording = self._config, self._config.option.claims_record
        # A project may keep claims that only some machines can run, beside its other tests.
        is_aside = self._ledger.has_only_skips and self._others_passed and not recording
        passes = (results.sound or is_aside) and not results.run.failures
        try:
            lines = [f"Report: {relative(self._write_report(results), config)}"]
        except OSError as error:
            return False, [f"ERROR: could not write this run's files: {error}"]
        if not recording:
            return passes, lines
        if not results.sound:
            return False, [
                "Nothing was recorded, because the run had errors or did not finish.",
                *lines,
            ]
        assert self._ledger.plan is not None
        try:
            recorded = write_baselines(results, self._ledger.plan.baselines).items()
        except (InputError, OSError) as error:
            results.run.failures.append(f"The baseline could not be recorded: {error}")
            with suppress(OSError):
                self._write_report(results)
            return False, lines
        return passes, [
            *(f"Recorded {checks(ids)} in {relative(path, config)}" for path, ids in recorded),
            *lines,
        ]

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
        """Write to pytest's terminal, starting on a new line."""
        if self._terminal:
            with self._uncaptured():
                # One write, since xdist's thread may be printing dots meanwhile.
                start = "\n" if self._config.get_terminal_writer().width_of_current_line else ""
                self._terminal.write(start + text, flush=True)

    def _uncaptured(self) -> AbstractContextManager[None]:
        capture = self._config.pluginmanager.get_plugin("capturemanager")
        return capture.global_and_fixture_disabled() if capture else nullcontext()


def note_report(ledger: Ledger, claim_id: str, report: pytest.TestReport) -> None:
    claim, is_xfail = ledger.claims[claim_id], hasattr(report, "wasxfail") and report.skipped
    is_the_claim = report.when == "call" and not isinstance(report, pytest.SubtestReport)
    if is_the_claim and claim.judged and is_xfail:
        # Ours, for a verdict below replicated, or the user's marker, which accepts a failure.
        if not (claim.regressed or claim.stale_baseline or claim.has_broken_evidence):
            ledger.excuse_failure(claim_id)
    elif (report.failed or is_xfail) and not (is_the_claim and claim.failure):
        # An xfail marker turns a crash into a skip.
        ledger.note_fault(claim_id, message_of(report))
    elif report.skipped and not isinstance(report, pytest.SubtestReport):
        ledger.note_skip(claim_id, message_of(report))


def message_of(report: pytest.TestReport | pytest.CollectReport) -> str:
    """Why a test did not pass, without the traceback."""
    if isinstance(report.longrepr, tuple | list):
        return str(report.longrepr[2])
    if crash := getattr(report.longrepr, "reprcrash", None):
        return str(crash.message)
    lines = report.longreprtext.strip().splitlines() or [""]
    raised = [line[1:].strip() for line in lines if line.startswith("E ")]
    return " ".join(raised) or lines[-1]
