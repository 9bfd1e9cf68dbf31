"""A baseline as results. It holds only numbers, so the words come from the claims beside it."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from circuitclaims.common.errors import InputError
from circuitclaims.common.privacy import shareable
from circuitclaims.declare.case import Case
from circuitclaims.judge.band import Band
from circuitclaims.judge.baseline import Baseline, Entry
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.observations import NEVER, RunResult
from circuitclaims.judge.records.results import Results
from circuitclaims.judge.verdicts import judge
from circuitclaims.model_zoo.keys.digests import code_only_digest
from circuitclaims.plugin.items import CASE
from circuitclaims.run.plan import afterwards_of, no_observations


class _Collecting:
    def __init__(self) -> None:
        self.cases: list[Case] = []

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.cases = [item.stash[CASE] for item in session.items if CASE in item.stash]


def recorded_results(paths: Sequence[Path]) -> Results:
    """The entries of these baselines, in the order in which pytest collects their claims."""
    entries: dict[str, Entry] = {}
    files: dict[Path, None] = {}
    for path in paths:
        for claim_id, entry in Baseline.read(path).claims.items():
            if claim_id in entries:
                raise InputError(f"{claim_id} is in two of the baselines; name only one")
            entries[claim_id] = entry
            files[path.parent / entry.file] = None
    recorded = [case for case in _cases(files) if repr(case) in entries]
    claims = [_result(case, entries.pop(repr(case))) for case in recorded]
    for claim_id in entries:
        raise InputError(
            f"the claim {claim_id} is not beside its baseline, which holds only its numbers; "
            "use the results.json of a run"
        )
    return shareable(Results(complete=True, claims=claims))


def _cases(files: Iterable[Path]) -> list[Case]:
    collecting, present = _Collecting(), [str(file) for file in files if file.exists()]
    if not present:
        return []
    with redirect_stdout(io.StringIO()) as printed:
        status = pytest.main(["--collect-only", "-qq", *present], plugins=[collecting])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise InputError(f"the baseline's claims could not be collected:\n{printed.getvalue()}")
    return collecting.cases


def _result(case: Case, entry: Entry) -> ClaimResult:
    declared = case.declaration.replaced(
        given_code=code_only_digest(case.given) if case.given else None,
        afterwards=afterwards_of(case.sources),
    )
    if shareable(entry).is_stale_for(declared, shareable(declared)):
        raise InputError(f"{case!r} has changed since its baseline was recorded; record it again")
    observed = no_observations(case, case.sources).replaced(seeds=list(_runs(entry)))
    return judge(declared, observed).replaced(verdict=entry.verdict)


def _runs(entry: Entry) -> Iterator[RunResult]:
    """Runs with the entry's values and counts. It does not say which of them held."""
    for row in range(entry.usable):
        in_row = {name: column[row] for name, column in entry.labels.items()}
        labels = {name: text for name, text in in_row.items() if text is not None}
        yield RunResult(
            label="",
            usable=True,
            held=row < entry.held,
            values={name: column[row] for name, column in entry.values.items()},
            labels=labels,
            members={n: _members(text, entry.rule.expect.get(n)) for n, text in labels.items()},
            never=[NEVER] if row < entry.never else [],
        )
    yield from [RunResult(label="", usable=False, held=False)] * (entry.seeds - entry.usable)


def _members(label: str, band: Band | None) -> list[str]:
    """A set's members, from its label. An expected one may itself hold a comma."""
    expected = (own for own in (band or Band()).includes if f", {own}, " in f", {label}, ")
    return list(dict.fromkeys([*re.split(r", (?![^(]*\))", label), *expected]))
