"""Our words for verdicts, for changes since the baseline, and for published values."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from circuitclaims.judge.records.claim import ClaimResult

POST_HOC = "post hoc"
MOST_SEEDS_DRAWN = 64
VERDICTS = {
    "replicated": "Replicated",
    "seed-dependent": "Seed-dependent",
    "not-replicated": "Not replicated",
    "inconclusive": "Inconclusive",
    "error": "Error",
    "not-run": "Not run",
}
ANSWERS = {
    "replicated": "Yes",
    "seed-dependent": "In some {}s",
    "not-replicated": "No",
    "inconclusive": "Inconclusive",
    "error": "Not judged",
    "not-run": "Not judged",
}
"""A verdict as the answer to a headline. `{}` stands for the unit."""


class Side(NamedTuple):
    """The ways to say where our value lies beside a published one."""

    word: str
    clause: str
    between: str
    """The words between the two values, as in `0.8, below the published 0.9`."""
    mark: str
    answer: str
    """The start of a sentence, on the first screen."""


SIDES = {
    "matches": Side("matches", "ours matches", "which matches", "", "Ours matches"),
    "lower": Side("lower", "ours is lower", "below", "↓", "Ours is lower"),
    "higher": Side("higher", "ours is higher", "above", "↑", "Ours is higher"),
    "apart": Side(
        "matches alone", "not met together with the claim's other values", "", "≠", "No full match"
    ),
}


class Move(NamedTuple):
    """The ways to say how a claim has moved from its baseline."""

    brief: str
    sentence: str
    heading: str = ""
    """What stands before a list of such claims. Without one they are not listed."""


MOVES = {
    "regressed": Move("regressed", "This run has regressed from it.", "Regressed"),
    "undecided": Move(
        "too few seeds to tell",
        "This run passes less often, but has too few seeds to tell why.",
        "Held less often than in the baseline, perhaps by chance",
    ),
    "improved": Move("improved", "This run has improved on it.", "Improved on the baseline"),
    "drifted": Move(
        "drifted",
        "This run's values have drifted from it.",
        "Values drifted, which is no regression (-v shows how)",
    ),
    "noise": Move("within seed noise", "This run differs from it by no more than seed noise."),
    "steady": Move("", ""),
}


class Voice(NamedTuple):
    """The words of a page that checks a write-up, or of one that gives its author's results."""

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
