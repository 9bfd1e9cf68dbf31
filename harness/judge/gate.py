"""Did we break something? Distributions are compared, since another CPU gives other weights."""

import math
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from circuitclaims.judge import stats
from circuitclaims.judge.band import LONE_VALUE, Band
from circuitclaims.judge.results import Change, ChangeKind, ClaimResult, Rule, Sample

FALSE_ALARMS = 0.01
"""The share of runs of unchanged code that may fail. Claims, looks and tests divide it equally."""
FEWEST_SEEDS_TO_GATE = 5
LARGE_FALL = 0.4
SUSPECT_LEVEL = 0.01
# Values are compared at this many significant digits, so that rounding error is no drift.
DIGITS = 5


class Drift(NamedTuple):
    name: str
    p: float
    is_harmful: bool


def compare(
    then: Sample,
    now: Sample,
    rule: Rule,
    *,
    claims: int = 1,
    looks: int = 1,
    varies: bool = True,
) -> Change:
    """`claims` is how many the run gates."""
    if not varies:
        return _compare_directly(then, now)
    counts = {"hold": ((then.held, then.usable), (now.held, now.usable))}
    if rule.given:
        counts["are usable"] = (then.usable, then.seeds), (now.usable, now.seeds)
    level = level_of_each_test(rule, claims, looks)
    drifts, rank_shift = _drifts(then, now, rule, level)
    falls, rises = [], []
    for what, (old, new) in counts.items():
        if (p := stats.chance_of_fall(old, new)) < level:
            falls.append(f"fewer seeds {what} (p = {p:.1g})")
        elif (p := stats.chance_of_fall(new, old)) < level:
            rises.append(f"more seeds {what} (p = {p:.1g})")
    in_doubt = [(old, new) for old, new in counts.values() if _may_have_fallen(old, new, looks)]

    kind: ChangeKind
    if falls or (now.share < then.share and any(drift.is_harmful for drift in drifts)):
        kind = "regressed"
    elif any(_share(new) < _share(old) for old, new in in_doubt):
        kind = "undecided"
    elif rises or (drifts and now.share > then.share and now.verdict != then.verdict):
        kind = "improved"
    elif drifts:
        kind = "drifted"
    else:
        kind = "steady" if now.verdict == then.verdict else "noise"
    shifts = [f"{_subject(drift.name)} shifted (p = {drift.p:.1g})" for drift in drifts]
    return Change(
        kind=kind,
        reasons=falls + rises + shifts,
        drifted=bool(drifts),
        decided=kind == "regressed" or not in_doubt,
        size=(abs(now.share - then.share) + rank_shift) / 2,
    )


def compare_claim(
    claim: ClaimResult, then: Sample, now: Sample, identical_then: int, *, claims: int, looks: int
) -> Change:
    """Beside samples that vary, identical ones count in full: a single one could never regress."""
    if varies := claim.varies_from(then):
        then, now = then.repeated(identical_then or 1), now.repeated(claim.identical or 1)
    return compare(then, now, claim.rule, claims=claims, looks=looks, varies=varies)


def level_of_each_test(rule: Rule, claims: int, looks: int) -> float:
    """The tests are of the held count, of the ranks and, with `given`, of the usable count."""
    return FALSE_ALARMS / claims / looks / (3 if rule.given else 2)


def _share(counts: stats.Counts) -> float:
    return counts[0] / counts[1] if counts[1] else 0.0


def _may_have_fallen(old: stats.Counts, new: stats.Counts, looks: int) -> bool:
    """Whether a fall is suspected, or a large one is not yet ruled out."""
    if stats.chance_of_fall(old, new) < SUSPECT_LEVEL:
        return True
    fallen = _share(old) - LARGE_FALL
    return fallen > 0 and stats.chance_of_at_least(*new, fallen) > stats.ERROR_RATE / looks


def _drifts(then: Sample, now: Sample, rule: Rule, level: float) -> tuple[list[Drift], float]:
    """The numbers that shifted, which share `level`, and the size of the largest shift."""
    names = [name for name in now.values if name in then.values]
    drifts, largest = [], 0.0
    for name in names:
        old, new = (list(map(_rounded, side.numbers(name))) for side in (then, now))
        test = stats.RankTest(old, new)
        largest = max(largest, abs(test.shift))
        if (p := test.p_if_below(level / len(names))) is not None:
            band = rule.expect.get(name)
            drifts.append(Drift(name, p, band is not None and _nears_failing(band, old, new)))
    return drifts, largest


def _nears_failing(band: Band, old: list[float], new: list[float]) -> bool:
    return stats.RankTest(*([band.room(value) for value in side] for side in (old, new))).shift < 0


def _rounded(value: float) -> float:
    return float(f"{value:.{DIGITS}g}")


def _compare_directly(then: Sample, now: Sample) -> Change:
    """With nothing to vary there is no noise, and so no test."""
    if then.seeds != now.seeds:
        moved = [f"the files were {then.seeds}, and are {now.seeds}"]
    else:
        names = (name for name in now.values if name in then.values)
        moved = [
            f"{_subject(n)} changed" for n in names if _differ(then.numbers(n), now.numbers(n))
        ]
    change = Change(kind="drifted" if moved else "steady", reasons=moved, drifted=bool(moved))
    if now.seeds < then.seeds:
        # To lose the files that fail must not look like progress.
        return change.model_copy(update={"kind": "regressed", "size": 1.0})
    shifts = {
        "hold": now.share - then.share,
        "are usable": _share((now.usable, now.seeds)) - _share((then.usable, then.seeds)),
    }
    # A fall in either comes first.
    for what, shift in sorted(shifts.items(), key=lambda item: item[1] >= 0):
        if shift:
            change.kind, change.size = "improved" if shift > 0 else "regressed", abs(shift)
            lone = f"it {'now' if shift > 0 else 'no longer'} holds"
            told = lone if now.seeds == 1 else f"{'more' if shift > 0 else 'fewer'} {what}"
            change.reasons.insert(0, f"{told}, and nothing varies")
            break
    return change


def _differ(old: list[float], new: list[float]) -> bool:
    # Not by rounding both, which would part two values that lie on either side of a digit.
    is_close = partial(math.isclose, rel_tol=10 ** (1 - DIGITS))
    return len(old) != len(new) or not all(map(is_close, sorted(old), sorted(new)))


def _subject(name: str) -> str:
    return "the values" if name == LONE_VALUE else name


def reason_to_fail(
    claim: ClaimResult, fail_on: Collection[str], *, recording: bool = False, outside: bool = False
) -> str | None:
    """Why a judged claim's test fails. Otherwise it passes when replicated, and xfails when not."""
    reason = None if recording else _verdicts_fault(claim, fail_on, outside)
    return reason or next((f"was judged, but {fault}" for fault in claim.side_faults), None)


def _verdicts_fault(claim: ClaimResult, fail_on: Collection[str], outside: bool) -> str | None:
    if claim.regressed:
        return "regressed"
    if "drift" in fail_on and claim.change and claim.change.drifted:
        return "drifted"
    if claim.verdict == "replicated":
        return None
    if "unreplicated" in fail_on:
        return f"is {claim.verdict}"
    if claim.baseline is None:
        entry = "a stale baseline entry" if claim.stale_baseline else "no baseline entry"
        return f"is {claim.verdict}, and has {entry}"
    if outside and claim.baseline.verdict == "replicated":
        return f"is {claim.verdict} in these files, and replicated in the baseline"
    return None
