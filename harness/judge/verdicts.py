"""Does the write-up replicate, and is the evidence enough to say?"""

import math
from collections.abc import Mapping

from circuitclaims.judge import stats
from circuitclaims.judge.band import Value, label_text
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.declaration import Declaration, Rule
from circuitclaims.judge.records.judgement import Judgement
from circuitclaims.judge.records.observations import NEVER, Observations, RunResult
from circuitclaims.judge.records.sample import Verdict

REPLICATED_SHARE = 0.8
SEED_DEPENDENT_SHARE = 0.2
ABOVE_CHANCE_LEVEL = 0.05

Measurement = Mapping[str, Value]


def run_result(label: str, values: Measurement | None, rule: Rule) -> RunResult:
    """One run's values, and whether they meet the rule. Without values it is not usable."""
    if values is None:
        return RunResult(label=label, usable=False, held=False)
    numbers = {name: value for name, value in values.items() if not isinstance(value, str | tuple)}
    return RunResult(
        label=label,
        usable=True,
        held=all(band.holds(values[name]) for name, band in rule.expect.items()),
        values={name: value if math.isfinite(value) else None for name, value in numbers.items()},
        labels={name: label_text(value) for name, value in values.items() if name not in numbers},
        members={name: list(value) for name, value in values.items() if isinstance(value, tuple)},
    )


def never_reached(label: str, values: Measurement, levels: list[str], rule: Rule) -> RunResult:
    """The result of a run whose curves never reached these levels.

    Any of its values may have been worked out from a step that does not exist, so none is kept.
    """
    is_label = {name: isinstance(value, str | tuple) for name, value in values.items()}
    is_label |= {name: not band.can_judge(0.0) for name, band in rule.expect.items()}
    return RunResult(
        label=label,
        usable=True,
        held=False,
        values={name: None for name in is_label if not is_label[name]},
        labels={name: NEVER for name in is_label if is_label[name]},
        never=levels,
    )


def judge(declared: Declaration, observed: Observations) -> ClaimResult:
    """The claim with the verdict that its runs give, before any comparison with a baseline."""
    runs, rule, looks = observed.seeds, declared.rule, observed.looks
    held, usable = sum(run.held for run in runs), sum(run.usable for run in runs)
    verdict = verdict_of(held, usable, rule, looks)
    if observed.varies or len(runs) > 1:
        interval = stats.wilson_interval(held, usable, looks)
        settled = settled_verdict(held, usable, rule, looks) == verdict
    else:
        interval, settled = None, verdict != "inconclusive" and not observed.identical
    judged = Judgement(
        verdict=verdict, held=held, usable=usable, interval=interval, settled=settled
    )
    return ClaimResult.of(declared, observed, judged)


def verdict_of(held: int, usable: int, rule: Rule, looks: int = 1) -> Verdict:
    if (interval := stats.wilson_interval(held, usable, looks)) is None:
        return "inconclusive"
    if rule.exists or rule.always:
        return true_verdict(held / usable, rule)
    if rule.chance and stats.chance_of_at_least(held, usable, rule.chance) > ABOVE_CHANCE_LEVEL:
        return "not-replicated" if interval[1] < REPLICATED_SHARE else "inconclusive"
    return true_verdict(held / usable, Rule())


def true_verdict(share: float, rule: Rule) -> Verdict:
    """The verdict that endless seeds would give, if the claim held in this share of them."""
    if rule.exists:
        return "replicated" if share else "not-replicated"
    if rule.always:
        return "replicated" if share == 1 else "not-replicated"
    if rule.chance and share <= rule.chance:
        return "not-replicated" if share < REPLICATED_SHARE else "inconclusive"
    if share >= REPLICATED_SHARE:
        return "replicated"
    return "seed-dependent" if share >= SEED_DEPENDENT_SHARE else "not-replicated"


def settled_verdict(held: int, usable: int, rule: Rule, looks: int = 1) -> Verdict | None:
    """The verdict whose range holds the whole interval.

    One seed settles an example or a counterexample. No number of seeds shows that there is none.
    """
    if (interval := stats.wilson_interval(held, usable, looks)) is None:
        return None
    if rule.exists:
        return "replicated" if held else None
    if rule.always:
        return "not-replicated" if held < usable else None
    lowest, highest = (true_verdict(end, rule) for end in interval)
    return lowest if lowest == highest != "inconclusive" else None


def seed_counts(first: int, most: int) -> list[int]:
    """The counts of seeds at which to judge a claim, doubling from `first` up to `most`."""
    counts = [first]
    while counts[-1] < most:
        counts.append(min(most, 2 * counts[-1]))
    return counts
