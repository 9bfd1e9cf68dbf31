"""Has a finding been lost, where the gate's tests cannot yet tell?

With unchanged code, only those tests may fail a run, since only their false alarms are bounded.
After a change, a finding that is gone fails it too.
"""

from typing import NamedTuple

from circuitclaims.judge.gate import FEWEST_SEEDS_TO_GATE, counts_of, is_worse, share_of
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.judgement import Change, Sign
from circuitclaims.judge.records.sample import Sample
from circuitclaims.judge.verdicts import REPLICATED_SHARE, SEED_DEPENDENT_SHARE, seed_counts

MOST_SEEDS_TO_ADD_UP_TO = 256
# Beyond this many times the baseline's seeds, the baseline's own luck limits what a test can show.
MOST_TIMES_THE_BASELINE = 4


class Look(NamedTuple):
    """One comparison of a claim with its baseline, among those that a run may make."""

    claims: int
    """How many claims share the run's false alarms. 0 means that nothing is gated."""
    looks: int = 1
    """At how many counts of seeds the run could stop."""
    is_last: bool = True
    is_pinned: bool = False
    """Whether the user chose the seeds, so that the run adds none."""


def counts_for_the_gate(first: int, recorded: int) -> list[int]:
    """The counts of seeds to which a run may go by itself, against a baseline of `recorded`."""
    return seed_counts(first, min(MOST_SEEDS_TO_ADD_UP_TO, MOST_TIMES_THE_BASELINE * recorded))


def with_losses(
    change: Change, claim: ClaimResult, then: Sample, look: Look, *, is_edited: bool
) -> Change:
    """The gate's answer, completed. `is_edited` says that the training or the claim may differ."""
    if change.kind == "regressed" or not claim.varies:
        return change
    if is_edited and (sign := _sign_of_loss(change, claim, then, look)):
        regressed = {"kind": "regressed", "decided": True, "signs": [sign, *change.signs]}
        return change.model_copy(update=regressed)
    return change.replaced(wants_seeds=_wants_seeds(change, claim, then, is_edited))


def _sign_of_loss(change: Change, claim: ClaimResult, then: Sample, look: Look) -> Sign | None:
    now = claim.sample()
    if claim.counterexamples and then.verdict == "replicated":
        return Sign(of="counterexample", fell=True)
    for old, new in counts_of(then, now).values():
        is_enough = new[1] >= min(FEWEST_SEEDS_TO_GATE, old[1])
        never_failed = look.is_last and new[1] > 0 and share_of(old) == 1
        has_collapsed = share_of(old) >= REPLICATED_SHARE and share_of(new) < SEED_DEPENDENT_SHARE
        if has_collapsed and (is_enough or never_failed):
            return Sign(of="collapse", fell=True)
    if look.is_last and not look.is_pinned and is_worse(then, now) and not change.decided:
        return Sign(of="verdict", fell=True)
    return None


def _wants_seeds(change: Change, claim: ClaimResult, then: Sample, is_edited: bool) -> bool:
    if claim.rule.always and then.held < then.usable and not claim.counterexamples:
        # After an edit, only as many seeds as it had can show that a counterexample is gone.
        return is_edited and len(claim.seeds) < then.seeds
    if is_worse(then, claim.sample()):
        return not change.decided
    has_added_seeds = claim.looks > 1
    return change.kind == "undecided" and (is_edited or has_added_seeds)
