"""At the end of a run: write the results, the report and perhaps the baseline."""

from collections import defaultdict
from pathlib import Path

import pytest

from circuitclaims.judge import baseline
from circuitclaims.judge.results import ClaimResult, Results
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.files import write_atomically
from circuitclaims.plugin import Inbox
from circuitclaims.report.explain import summary_lines
from circuitclaims.report.wording import plural
from circuitclaims.session.gather import gather
from circuitclaims.session.html import page_with_test_rows
from circuitclaims.session.options import Options, relative
from circuitclaims.session.privacy import shareable


def finish(session: pytest.Session, inbox: Inbox) -> list[str]:
    """Returns the lines for the terminal."""
    if refusals := inbox.events.get("refusal"):
        session.exitstatus = pytest.ExitCode.USAGE_ERROR
        return [f"ERROR: {refusals[0]}"]
    options, results = Options.of(session.config), gather(session, inbox)
    if options.embedding:
        options.embedding.deliver(shareable(results))
        return []
    if results.complete and all(claim.verdict == "not-run" for claim in results.claims):
        return []

    sound = results.complete and all(claim.verdict != "error" for claim in results.claims)
    lines = ["", *summary_lines(results)]
    try:
        if options.recording and sound:
            lines += _record(results, inbox, session.config)
        elif options.recording:
            lines.append("Nothing was recorded, because the run had errors or did not finish.")
        shared = shareable(results)
        write_atomically(options.out / "results.json", shared.to_json())
        write_atomically(options.out / "report.html", page_with_test_rows(shared, session, inbox))
        lines.append(f"Report: {relative(options.out / 'report.html', session.config)}")
    except (InputError, OSError) as error:
        lines.append(f"ERROR: could not write this run's files: {error}")
        sound = False
    if not sound and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
    return lines


def _record(results: Results, inbox: Inbox, config: pytest.Config) -> list[str]:
    by_file: dict[Path, list[ClaimResult]] = defaultdict(list)
    for claim in results.claims:
        if claim.judged:
            by_file[Path(inbox.events["plan"][0]["baselines"][claim.id])].append(claim)
    for path, claims in by_file.items():
        baseline.record(path, claims, results.models)
    return [
        f"Recorded {plural(len(c), 'claim')} in {relative(path, config)}"
        for path, c in by_file.items()
    ]
