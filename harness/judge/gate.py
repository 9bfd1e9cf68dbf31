"""Did we break something? Distributions are compared, since another CPU gives other weights."""

from collections.abc import Collection, Mapping
from typing import Literal

import numpy as np

from circuitclaims.judge.band import LONE_VALUE
from circuitclaims.judge.results import Change, ClaimResult, Fingerprint, Sample, code_differs

LEVEL = 0.0003
FEWEST_SEEDS_TO_GATE = 5
# Values are compared at this many decimals, so that rounding error cannot count as drift.
DECIMALS = 4
# The exact test is slow. Above this, the normal approximation is too far from LEVEL to mislead.
CLEARLY_NO_DRIFT = 0.02
LARGEST_EXACT_PRODUCT = 200 * 200


def compare(then: Sample, now: Sample) -> Change:
    shifts = {name: _shift(then, now, name) for name in now.values if name in then.values}
    drifts = [
        f"{'the values' if name == LONE_VALUE else name} shifted (p = {p:.1g})"
        for name, (p, _) in shifts.items()
        if p < LEVEL / len(shifts)
    ]
    counts = {
        "hold": ((then.held, then.usable), (now.held, now.usable)),
        "are usable": ((then.usable, then.seeds), (now.usable, now.seeds)),
    }
    falls, rises = [], []
    for what, (old, new) in counts.items():
        if (p := _chance_of_fall(old, new)) < LEVEL:
            falls.append(f"fewer seeds {what} (p = {p:.1g})")
        elif (p := _chance_of_fall(new, old)) < LEVEL:
            rises.append(f"more seeds {what} (p = {p:.1g})")
    collapsed = then.verdict == "replicated" and now.verdict in ("not-replicated", "inconclusive")
    if collapsed and now.seeds >= FEWEST_SEEDS_TO_GATE:
        falls.append(f"the verdict fell to {now.verdict}")

    kind: Literal["regressed", "improved", "drifted", "noise", "steady"]
    if falls or (drifts and now.share < then.share):
        kind = "regressed"
    elif rises or (drifts and now.share > then.share and now.verdict != then.verdict):
        kind = "improved"
    elif drifts:
        kind = "drifted"
    else:
        kind = "steady" if now.verdict == then.verdict else "noise"
    rank_shift = max((size for _, size in shifts.values()), default=0.0)
    size = (abs(now.share - then.share) + rank_shift) / 2
    return Change(kind=kind, reasons=falls + rises + drifts, drifted=bool(drifts), size=size)


def differences(then: Mapping[str, Fingerprint], now: Mapping[str, Fingerprint]) -> list[str]:
    """The settings and code that differ, for the sources that both sides have."""
    found = []
    for name in (name for name in now if name in then):
        old, new = then[name], now[name]
        earlier = old.settings
        if "trainer" in old.code:
            # The first release stored none of these: they could have no other value.
            n_ctx = earlier.get("length", new.settings.get("n_ctx"))
            implied = _FIRST_ARCHITECTURE | {"n_ctx": n_ctx}
            earlier = {k: value for k, value in implied.items() if k in new.settings} | earlier
        for key in dict.fromkeys([*earlier, *new.settings]):
            if (before := earlier.get(key)) != (after := new.settings.get(key)):
                found.append(f"{name}.{key}: {before} → {after}")
        for part in dict.fromkeys([*new.code, *old.code]):
            differs, what = (
                code_differs(old.code.get(part), new.code.get(part)),
                _CODE.get(part, f"{part} function"),
            )
            if differs is None and part in old.code and part in new.code:
                found.append(
                    f"{name}: an earlier release recorded its code, which cannot be compared"
                )
            elif differs is not False:
                found.append(f"{name}: the {what} changed")
    return list(dict.fromkeys(found))


_FIRST_ARCHITECTURE = {"norm": "none", "d_mlp": 0, "act_fn": "relu", "attention": "causal"}
# A task's digest covers its data, so its own settings change that too.
_CODE = {
    "trainer": "training code",
    "task": "task's code or data",
    "weights": "pretrained model",
    "inputs": "inputs",
}


def _shift(then: Sample, now: Sample, name: str) -> tuple[float, float]:
    """The two-sided Mann–Whitney p, and the size of the rank-biserial correlation."""
    from scipy.stats import mannwhitneyu

    old, new = ([round(value, DECIMALS) for value in side.numbers(name)] for side in (then, now))
    if not old or not new or len({*old, *new}) == 1:
        return 1.0, 0.0
    test = mannwhitneyu(new, old, method="asymptotic")
    if test.pvalue < CLEARLY_NO_DRIFT and len(old) * len(new) <= LARGEST_EXACT_PRODUCT:
        test = mannwhitneyu(new, old, method="exact")
    return float(test.pvalue), abs(2 * float(test.statistic) / (len(old) * len(new)) - 1)


def _chance_of_fall(old: tuple[int, int], new: tuple[int, int]) -> float:
    """One-sided Fisher test that the share k/n is lower in `new`."""
    from scipy.stats import fisher_exact

    if new[0] * old[1] >= old[0] * new[1]:
        return 1.0
    table = np.array([[new[0], new[1] - new[0]], [old[0], old[1] - old[0]]])
    return float(fisher_exact(table, alternative="less").pvalue)


def reason_to_fail(
    claim: ClaimResult, fail_on: Collection[str], *, recording: bool = False, outside: bool = False
) -> str | None:
    """Why a judged claim's test fails. Otherwise it passes when replicated, and xfails when not."""
    reason = None if recording else _verdicts_fault(claim, fail_on, outside)
    return reason or next((f"was judged, but {fault}" for fault in claim.drawing_faults), None)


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
