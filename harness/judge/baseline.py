"""`baseline.json`: a recorded run over many seeds, which later runs are compared with."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from circuitclaims.judge.differences import differences
from circuitclaims.judge.gate import compare
from circuitclaims.judge.results import ClaimResult, Fingerprint, Record, Rule, Sample, code_differs
from circuitclaims.judge.verdicts import settled_verdict
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.files import read_versioned, sole_writer, write_atomically

FORMAT = 1
FEWEST_SEEDS_TO_RECORD = 32


class Entry(Sample):
    rule: Rule
    given_code: str | None = None
    code: str | None = None
    models: dict[str, Fingerprint]
    decimals: int | None = 6
    """To which its values were rounded. Only the entries of earlier releases do not say."""

    def fits(self, claim: ClaimResult) -> bool:
        return self.rule == claim.rule and not code_differs(self.given_code, claim.given_code)

    def as_stored(self, sample: Sample) -> Sample:
        """So that an unchanged value equals the entry's."""
        if self.decimals is None:
            return sample
        values = {
            name: [None if value is None else round(value, self.decimals) for value in column]
            for name, column in sample.values.items()
        }
        return sample.model_copy(update={"values": values})


class Baseline(Record):
    format: int = FORMAT
    claims: dict[str, Entry]

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        """A file that does not exist is an empty baseline."""
        try:
            return read_versioned(cls, path, "baseline", FORMAT)
        except InputError as error:
            if isinstance(error.__cause__, FileNotFoundError):
                return cls(claims={})
            raise

    def attach(self, claim: ClaimResult, models: Mapping[str, Fingerprint], *, gated: int) -> None:
        """Put the claim's entry beside its result, and judge the change unless `gated` is 0.

        `gated` is how many claims share the run's false alarms.
        """
        entry = self.claims.get(claim.id)
        if entry is None:
            return
        if not entry.fits(claim):
            claim.stale_baseline = True
            return
        claim.baseline = Sample(**entry.model_dump(include=set(Sample.model_fields)))
        if not gated or not claim.judged:
            return
        now, how = entry.as_stored(claim.sample()), {"claims": gated, "looks": claim.looks}
        claim.change = compare(entry, now, claim.rule, varies=claim.varies_from(entry), **how)
        claim.regressed = claim.change.kind == "regressed"
        claim.differences = differences(entry.models, models)
        if is_edited := code_differs(entry.code, claim.code):
            claim.differences.append("the claim's code changed")
        # A library can change what is measured, so the gate must not have seen a change either.
        is_alike = claim.change.kind in ("steady", "noise") and not claim.change.reasons
        if is_alike and is_edited is False and not claim.differences:
            claim.baseline_settled = settled_verdict(entry.held, entry.usable, claim.rule)
            claim.settled = claim.settled or claim.baseline_settled == claim.verdict

    def to_json(self) -> str:
        """One line for each fact, sorted by claim, so that a diff shows what changed."""
        entries = []
        for claim_id, entry in sorted(self.claims.items()):
            fields = entry.model_dump(exclude_defaults=True)
            lines = [f"      {_dump(k)}: {_dump(fields[k])}" for k in _SHORT_FIELDS if k in fields]
            for name in ("models", "values"):
                inner = [f"        {_dump(k)}: {_dump(v)}" for k, v in fields[name].items()]
                lines.append(f'      "{name}": {_block(inner, 6)}')
            entries.append(f"    {_dump(claim_id)}: {_block(lines, 4)}")
        return f'{{\n  "format": {FORMAT},\n  "claims": {_block(entries, 2)}\n}}\n'


_SHORT_FIELDS = ("verdict", "held", "usable", "seeds", "rule", "given_code", "code", "decimals")


def record(path: Path, claims: Iterable[ClaimResult], models: Mapping[str, Fingerprint]) -> None:
    """Replace these claims' entries, and leave every other entry as it is."""
    entries = {}
    for claim in claims:
        fingerprints = {
            n: Fingerprint(settings=models[n].settings, code=models[n].code) for n in claim.models
        }
        entries[claim.id] = Entry(
            **claim.sample().model_dump(),
            **claim.model_dump(include={"rule", "given_code", "code"}),
            models=fingerprints,
            decimals=None,
        )
    with sole_writer(path):
        write_atomically(path, Baseline(claims=Baseline.read(path).claims | entries).to_json())


def _dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _block(lines: list[str], indent: int) -> str:
    return "{\n" + ",\n".join(lines) + "\n" + " " * indent + "}" if lines else "{}"
