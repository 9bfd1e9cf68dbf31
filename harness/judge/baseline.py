"""`baseline.json`: a recorded run over many seeds, which later runs are compared with."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from circuitclaims.judge.gate import compare, differences
from circuitclaims.judge.results import ClaimResult, Fingerprint, Record, Rule, Sample, code_differs
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.files import read_versioned, sole_writer, write_atomically

FORMAT = 1
FEWEST_SEEDS_TO_RECORD = 32
DECIMALS = 6


class Entry(Sample):
    rule: Rule
    given_code: str | None = None
    models: dict[str, Fingerprint]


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

    def attach(self, claim: ClaimResult, models: Mapping[str, Fingerprint], *, gate: bool) -> None:
        """Put the claim's entry beside its result and, with `gate`, judge the change."""
        entry = self.claims.get(claim.id)
        if entry is None:
            return
        if entry.rule != claim.rule or code_differs(entry.given_code, claim.given_code):
            claim.stale_baseline = True
            return
        claim.baseline = Sample(**entry.model_dump(include=set(Sample.model_fields)))
        if gate and claim.judged:
            claim.change = compare(entry, claim.sample())
            claim.regressed = claim.change.kind == "regressed"
            claim.differences = differences(entry.models, models)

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


_SHORT_FIELDS = ("verdict", "held", "usable", "seeds", "rule", "given_code")


def record(path: Path, claims: Iterable[ClaimResult], models: Mapping[str, Fingerprint]) -> None:
    """Replace these claims' entries, and leave every other entry as it is."""
    entries = {}
    for claim in claims:
        sample = claim.sample()
        sample.values = {
            name: [None if value is None else round(value, DECIMALS) for value in column]
            for name, column in sample.values.items()
        }
        fingerprints = {
            n: Fingerprint(settings=models[n].settings, code=models[n].code) for n in claim.models
        }
        entries[claim.id] = Entry(
            **sample.model_dump(), rule=claim.rule, given_code=claim.given_code, models=fingerprints
        )
    with sole_writer(path):
        write_atomically(path, Baseline(claims=Baseline.read(path).claims | entries).to_json())


def _dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _block(lines: list[str], indent: int) -> str:
    return "{\n" + ",\n".join(lines) + "\n" + " " * indent + "}" if lines else "{}"
