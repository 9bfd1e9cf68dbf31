"""Did we break something? Distributions are compared, since another CPU gives other weights."""

import math
from collections.abc import Collection
from functools import partial
from typing import Literal, NamedTuple

from circuitclaims.judge import stats
from circuitclaims.judge.band import Band
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.declaration import Rule
from circuitclaims.judge.records.judgement import Change, ChangeKind, Failure, Sign
from circuitclaims.judge.records.sample import Sample

FALSE_ALARMS = 0.01
"""The share of runs of unchanged code that may fail. Claims, looks and tests divide it equally."""
FEWEST_SEEDS_TO_GATE = 5
LARGE_FALL = 0.4
SUSPECT_LEVEL = 0.01
# Values are compared at this many significant digits, so that rounding error is no drift.
DIGITS = 5
RANKS = {"replicated": 2, "seed-dependent": 1}

Share = Literal["held", "usable"]


class Drift(NamedTuple):
    sign: Sign
    is_harmful: bool = False


def compare(
    then: Sample,
    now: Sample,
    rule: Rule,
    *,
    claims: int = 1,
    looks: int = 1,
    varies: bool = True,
) -> Change:
    """How a claim moved between two samples. `claims` is how many claims the run gates."""
    if not varies:
        return _compare_directly(then, now)
    counts = counts_of(then, now)
    if not rule.given:
        del counts["usable"]
    level = level_of_each_test(rule, claims, looks)
    drifts, rank_shift = _drifts(then, now, rule, level)
    falls, rises = [], []
    for what, (old, new) in counts.items():
        if (p := stats.chance_of_fall(old, new)) < level:
            falls.append(Sign(of=what, fell=True, p=p))
        elif (p := stats.chance_of_fall(new, old)) < level:
            rises.append(Sign(of=what, p=p))
    in_doubt = [(old, new) for old, new in counts.values() if _may_have_fallen(old, new, looks)]
    if is_worse(then, now) and not now.held:
        # A finding may be too rare to fall by a large step, and can still vanish.
        in_doubt.append(counts["held"])

    kind: ChangeKind
    if falls or (now.share < then.share and any(drift.is_harmful for drift in drifts)):
        kind = "regressed"
    elif any(share_of(new) < share_of(old) for old, new in in_doubt):
        kind = "undecided"
    elif rises or (drifts and now.share > then.share and now.verdict != then.verdict):
        kind = "improved"
    elif drifts:
        kind = "drifted"
    else:
        kind = "steady" if now.verdict == then.verdict else "noise"
    return Change(
        kind=kind,
        signs=falls + rises + [drift.sign for drift in drifts],
        drifted=bool(drifts),
        decided=kind == "regressed" or not in_doubt,
        size=(abs(now.share - then.share) + rank_shift) / 2,
    )


def compare_claim(
    claim: ClaimResult, then: Sample, now: Sample, identical_then: int, *, claims: int, looks: int
) -> Change:
    """`compare`, for a claim whose prompt samples may have been identical.

    Beside samples that vary, identical ones count in full: a single one could never regress.
    """
    if varies := claim.varies_from(then):
        then, now = then.repeated(identical_then or 1), now.repeated(claim.identical or 1)
    return compare(then, now, claim.rule, claims=claims, looks=looks, varies=varies)


def level_of_each_test(rule: Rule, claims: int, looks: int) -> float:
    """The level of each test: of the held count, the ranks and, with `given`, the usable count."""
    return FALSE_ALARMS / claims / looks / (3 if rule.given else 2)


def is_worse(then: Sample, now: Sample) -> bool:
    """Whether the verdict has gone down."""
    return RANKS.get(now.verdict, 0) < RANKS.get(then.verdict, 0)


def counts_of(then: Sample, now: Sample) -> dict[Share, tuple[stats.Counts, stats.Counts]]:
    return {
        "held": ((then.held, then.usable), (now.held, now.usable)),
        "usable": ((then.usable, then.seeds), (now.usable, now.seeds)),
    }


def share_of(counts: stats.Counts) -> float:
    return counts[0] / counts[1] if counts[1] else 0.0


def _may_have_fallen(old: stats.Counts, new: stats.Counts, looks: int) -> bool:
    """Whether a fall is suspected, or a large one is not yet ruled out."""
    if stats.chance_of_fall(old, new) < SUSPECT_LEVEL:
        return True
    fallen = share_of(old) - LARGE_FALL
    return fallen > 0 and stats.chance_of_at_least(*new, fallen) > stats.ERROR_RATE / looks


def _drifts(then: Sample, now: Sample, rule: Rule, level: float) -> tuple[list[Drift], float]:
    """What shifted, and the largest shift of a number. Numbers and labels share `level`."""
    names = [name for name in now.values if name in then.values]
    counted = [name for name in now.labels if name in then.labels]
    level /= len(names) + len(counted) or 1
    drifts, largest = [], 0.0
    for name in names:
        old, new = (list(map(_rounded, side.numbers(name))) for side in (then, now))
        test = stats.RankTest(old, new)
        largest = max(largest, abs(test.shift))
        if (p := test.p_if_below(level)) is not None:
            band = rule.expect.get(name)
            is_harmful = band is not None and _nears_failing(band, old, new)
            drifts.append(Drift(Sign(of="values", name=name, p=p), is_harmful))
    for name in counted:
        if (p := stats.chance_of_other_counts(then.counts(name), now.counts(name))) < level:
            drifts.append(Drift(Sign(of="labels", name=name, p=p)))
    return drifts, largest


def _nears_failing(band: Band, old: list[float], new: list[float]) -> bool:
    return stats.RankTest(*([band.room(value) for value in side] for side in (old, new))).shift < 0


def _rounded(value: float) -> float:
    return float(f"{value:.{DIGITS}g}")


def _compare_directly(then: Sample, now: Sample) -> Change:
    """How a claim moved where nothing varies, so that there is no noise and no test."""
    names = (name for name in now.values if name in then.values)
    moved = [Sign(of="values", name=n) for n in names if _differ(then.numbers(n), now.numbers(n))]
    counted = (name for name in now.labels if name in then.labels)
    moved += [Sign(of="labels", name=n) for n in counted if then.counts(n) != now.counts(n)]
    moved = moved if then.seeds == now.seeds else [Sign(of="files")]
    if now.seeds < then.seeds:
        # To lose the files that fail must not look like progress.
        return Change(kind="regressed", signs=moved, drifted=True, size=1.0)
    shifts = {
        what: share_of(new) - share_of(old) for what, (old, new) in counts_of(then, now).items()
    }
    # A fall in either comes first.
    for what, shift in sorted(shifts.items(), key=lambda item: item[1] >= 0):
        if shift:
            signs = [Sign(of=what, fell=shift < 0), *moved]
            kind: ChangeKind = "regressed" if shift < 0 else "improved"
            return Change(kind=kind, signs=signs, drifted=bool(moved), size=abs(shift))
    return Change(kind="drifted" if moved else "steady", signs=moved, drifted=bool(moved))


def _differ(old: list[float], new: list[float]) -> bool:
    # Not by rounding both, which would part two values that lie on either side of a digit.
    is_close = partial(math.isclose, rel_tol=10 ** (1 - DIGITS))
    return len(old) != len(new) or not all(map(is_close, sorted(old), sorted(new)))


def failure_of(
    claim: ClaimResult, fail_on: Collection[str], *, recording: bool, outside: bool
) -> Failure | None:
    """Why a judged claim's test fails. Otherwise it passes when replicated, and xfails when not."""
    found = None if recording else _failure_by_verdict(claim, fail_on, outside)
    return found or ("evidence" if claim.has_broken_evidence else None)


def _failure_by_verdict(
    claim: ClaimResult, fail_on: Collection[str], outside: bool
) -> Failure | None:
    if claim.regressed:
        return "regression"
    if claim.stale_baseline and not outside:
        return "stale-entry"
    if "drift" in fail_on and claim.change and claim.change.drifted:
        return "drift"
    if claim.verdict == "replicated":
        return None
    if "unreplicated" in fail_on:
        return "verdict"
    if claim.baseline is None:
        return "stale-entry" if claim.stale_baseline else "no-entry"
    return "files" if outside and claim.baseline.verdict == "replicated" else None
