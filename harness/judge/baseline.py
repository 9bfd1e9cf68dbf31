"""`baseline.json`: a recorded run over many seeds, which later runs are compared with."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import NonNegativeInt

from circuitclaims.common.errors import InputError
from circuitclaims.common.files import read_versioned, sole_writer, write_atomically
from circuitclaims.common.privacy import Name, Written, shareable
from circuitclaims.judge.differences import differences
from circuitclaims.judge.gate import compare_claim
from circuitclaims.judge.losses import Look, with_losses
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.declaration import (
    Declaration,
    Posed,
    Rule,
    asks_otherwise,
    code_differs,
)
from circuitclaims.judge.records.judgement import Difference
from circuitclaims.judge.records.record import Record
from circuitclaims.judge.records.sample import Sample
from circuitclaims.judge.records.sources import Fingerprint
from circuitclaims.judge.verdicts import settled_verdict

FORMAT = 1
FEWEST_SEEDS_TO_RECORD = 32
_DECLARED = ("rule", "given_code", "code", "objects_digest", "parameters", "parameter_digest")
_TABLES = ("models", "values", "labels")


class Entry(Sample):
    identical: NonNegativeInt = 0
    file: Name[str] = ""
    """The name of the file that declares the claim."""
    rule: Rule
    given_code: Written[str | None] = None
    code: Written[str | None] = None
    objects_digest: Written[str | None] = None
    parameters: Name[dict[str, str | int | float | bool | None]] = {}
    parameter_digest: Written[str | None] = None
    models: dict[str, Fingerprint]
    decimals: int | None = 6
    """The decimals to which its values were rounded. None means that they are exact."""

    @classmethod
    def of(cls, claim: ClaimResult, models: Mapping[str, Fingerprint]) -> Self:
        """The entry for a result. A baseline is committed, so it is masked as a report is."""
        fields = set(Fingerprint.model_fields)
        fingerprints = {
            name: Fingerprint(**models[name].model_dump(include=fields)) for name in claim.models
        }
        declared = {name: getattr(claim, name) for name in ("identical", "file", *_DECLARED)}
        return shareable(
            cls(**dict(claim.sample()), **declared, models=fingerprints, decimals=None)
        )

    def is_stale_for(self, claim: Declaration, ours: Posed) -> bool:
        """Whether it may answer another question than the claim's. `ours` is the claim, masked."""
        # Without a digest there is only the id, and one such as `head0` does not show its value.
        is_in_the_id = all(
            re.search(rf"-{re.escape(str(value))}[-\]]", claim.id)
            for value in claim.parameters.values()
        )
        is_unknown = ours.parameter_digest and not self.parameter_digest and not is_in_the_id
        return asks_otherwise(self, ours) or bool(is_unknown)

    def as_stored(self, sample: Sample) -> Sample:
        """A sample rounded as this entry was, so that an unchanged value equals the entry's."""
        if self.decimals is None:
            return sample
        values = {
            name: [None if value is None else round(value, self.decimals) for value in column]
            for name, column in sample.values.items()
        }
        return sample.replaced(values=values)


class Baseline(Record):
    format: int = FORMAT
    claims: dict[str, Entry]

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        """The baseline in this file, or an empty one if there is no file."""
        try:
            return read_versioned(cls, path, "baseline", FORMAT)
        except InputError as error:
            if isinstance(error.__cause__, FileNotFoundError):
                return cls(claims={})
            raise

    def compared(
        self, claim: ClaimResult, models: Mapping[str, Fingerprint], look: Look
    ) -> ClaimResult:
        """The result with its entry beside it and, if the run gates it, with the change judged."""
        if claim.id not in self.claims:
            return claim
        # An earlier release's entry is not masked yet.
        entry, ours = shareable(self.claims[claim.id]), Entry.of(claim, models)
        if entry.is_stale_for(claim, ours):
            return claim.replaced(stale_baseline=True)
        then = claim.as_counted(Sample(**entry.model_dump(include=set(Sample.model_fields))))
        if not look.claims or not claim.judged:
            return claim.replaced(baseline=then)
        differing = _differing(entry, ours)
        is_edited = bool(differing) or code_differs(entry.code, ours.code) is None
        now, how = entry.as_stored(ours), {"claims": look.claims, "looks": look.looks}
        tested = compare_claim(claim, then, now, entry.identical, **how)
        change = with_losses(tested, claim, then, look, is_edited=is_edited)
        claim = claim.replaced(
            baseline=then, differing=differing, change=change, regressed=change.kind == "regressed"
        )
        if is_edited:
            return claim
        # A fixture can change what is measured, so the gate must not have seen a change either.
        if tested.kind in ("steady", "noise") and not tested.signs:
            claim = _settled_by(then, claim)
        return _with_recorded_counterexample(claim, then)


def _settled_by(then: Sample, claim: ClaimResult) -> ClaimResult:
    """The claim, settled if a baseline of the same code has settled on the same verdict."""
    verdict = settled_verdict(then.held, then.usable, claim.rule)
    return claim.replaced(
        baseline_settled=verdict, settled=claim.settled or verdict == claim.verdict
    )


def _differing(entry: Entry, ours: Entry) -> list[Difference]:
    found = differences(entry.models, ours.models)
    if code_differs(entry.code, ours.code):
        found.append(Difference(of="claim"))
    elif code_differs(entry.objects_digest, ours.objects_digest):
        found.append(Difference(of="objects"))
    return found


def _with_recorded_counterexample(claim: ClaimResult, then: Sample) -> ClaimResult:
    """The claim, refuted if a baseline of the same code has a counterexample that it lacks."""
    is_refuted = claim.rule.always and claim.varies and then.held < then.usable
    if not is_refuted or claim.counterexamples:
        return claim
    return claim.replaced(verdict="not-replicated", settled=True, refuted_by_baseline=True)


def record(path: Path, claims: Iterable[ClaimResult], models: Mapping[str, Fingerprint]) -> None:
    """Replace these claims' entries, and keep all else, such as a field that was added by hand."""
    with _entries_to_edit(path) as entries:
        for claim in claims:
            earlier = entries.get(claim.id, {}).items()
            added = {name: value for name, value in earlier if name not in Entry.model_fields}
            entries[claim.id] = added | Entry.of(claim, models).model_dump(exclude_defaults=True)


def retire(path: Path, claim_ids: Collection[str]) -> None:
    with _entries_to_edit(path) as entries:
        for claim_id in claim_ids:
            entries.pop(claim_id, None)


@contextmanager
def _entries_to_edit(path: Path) -> Iterator[dict[str, Any]]:
    path = path.resolve()
    with sole_writer(path):
        Baseline.read(path)  # It refuses a malformed or newer file.
        stored: Any = json.loads(path.read_bytes()) if path.exists() else {"claims": {}}
        yield stored["claims"]
        write_atomically(path, to_json({"format": FORMAT} | stored))


def to_json(stored: Mapping[str, Any]) -> str:
    """A baseline's text, with a line for each fact, so that a diff shows what changed."""
    entries = {}
    for claim_id, entry in sorted(stored["claims"].items()):
        facts = {name: _dump(value) for name, value in entry.items() if name not in _TABLES}
        for name in (name for name in _TABLES if name in entry):
            facts[name] = _block({key: _dump(value) for key, value in entry[name].items()}, 6)
        entries[claim_id] = _block(facts, 4)
    rest = {name: _dump(value) for name, value in stored.items() if name != "claims"}
    return _block(rest | {"claims": _block(entries, 2)}, 0) + "\n"


def _dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _block(texts: Mapping[str, str], indent: int) -> str:
    lines = [f"{' ' * indent}  {_dump(name)}: {text}" for name, text in texts.items()]
    return "{\n" + ",\n".join(lines) + "\n" + " " * indent + "}" if lines else "{}"
