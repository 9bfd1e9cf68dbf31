"""A page either checks someone else's write-up or gives its author's own results."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.report.wording import VERDICTS


class Voice(NamedTuple):
    is_replication: bool
    title: str
    verb: str
    verdicts: Mapping[str, str]


MIXED = {"mixed": "Mixed"}
REPLICATION = Voice(True, "Replication report", "replicate", VERDICTS | MIXED)
OWN_RESULTS = Voice(
    False,
    "Results",
    "hold",
    VERDICTS | MIXED | {"replicated": "Holds", "not-replicated": "Does not hold"},
)


def is_anothers(claim: ClaimResult) -> bool:
    return claim.source is not None and not claim.source.extension


def voice_of(claims: Iterable[ClaimResult]) -> Voice:
    return REPLICATION if any(map(is_anothers, claims)) else OWN_RESULTS
