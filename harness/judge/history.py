"""When does a claim start to hold?"""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import TypeVar

from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.observations import RunResult, Snapshot
from circuitclaims.judge.verdicts import verdict_of

Item = TypeVar("Item")


def aligned(runs: Sequence[Mapping[int, Item]]) -> dict[int, list[Item]]:
    """At each step of the longest run, the latest item of every run that has one by then."""
    return {
        step: [run[max(past)] for run in runs if (past := [own for own in run if own <= step])]
        for step in max(runs, key=max)
    }


def history_of(claim: ClaimResult, by_run: Sequence[Mapping[int, RunResult]]) -> list[Snapshot]:
    history = []
    for step, seeds in aligned(by_run).items():
        sample = claim.replaced(seeds=seeds).sample()
        summaries = {name: sample.summary(name) for name in sample.values}
        history.append(
            Snapshot(
                step=step,
                held=sample.held,
                usable=sample.usable,
                means={name: summary.mean for name, summary in summaries.items()},
                sds={name: summary.sd for name, summary in summaries.items()},
                counts={name: sample.counts(name) for name in sample.labels},
                seeds=seeds,
            )
        )
    return history


def replicates_at(snapshot: Snapshot, claim: ClaimResult) -> bool:
    """Whether the claim replicates at this snapshot."""
    # Seeds that are not yet usable count against it, or the quickest seed alone would decide.
    return verdict_of(snapshot.held, max(snapshot.usable, claim.usable), claim.rule) == "replicated"


def holds_from(claim: ClaimResult) -> int | None:
    lasting = takewhile(lambda snapshot: replicates_at(snapshot, claim), reversed(claim.history))
    return min((s.step for s in lasting), default=None) if claim.verdict == "replicated" else None
