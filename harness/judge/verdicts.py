"""Does the write-up replicate?"""

import math
from collections.abc import Mapping, Sequence

from circuitclaims.judge.results import ClaimResult, Rule, SeedResult, Verdict

REPLICATED_SHARE = 0.8
SEED_DEPENDENT_SHARE = 0.2
ABOVE_CHANCE_LEVEL = 0.05

Measurement = Mapping[str, float]


def seed_result(label: str, values: Measurement | None, rule: Rule) -> SeedResult:
    """A seed without a measurement is not usable."""
    if values is None:
        return SeedResult(label=label, usable=False, held=False)
    return SeedResult(
        label=label,
        usable=True,
        held=all(band.holds(values[name]) for name, band in rule.expect.items()),
        values={name: value if math.isfinite(value) else None for name, value in values.items()},
    )


def with_verdict(claim: ClaimResult, seeds: Sequence[SeedResult]) -> ClaimResult:
    held, usable = sum(seed.held for seed in seeds), sum(seed.usable for seed in seeds)
    verdict = verdict_of(held, usable, exists=claim.rule.exists, chance=claim.rule.chance)
    counts = {"held": held, "usable": usable, "interval": wilson_interval(held, usable)}
    return claim.model_copy(update=counts | {"verdict": verdict, "seeds": list(seeds)})


def verdict_of(
    held: int, usable: int, *, exists: bool = False, chance: float | None = None
) -> Verdict:
    if usable == 0:
        return "inconclusive"
    if exists:
        return "replicated" if held else "not-replicated"
    if chance is not None and _chance_of_so_many(held, usable, chance) > ABOVE_CHANCE_LEVEL:
        return "not-replicated"
    if held / usable >= REPLICATED_SHARE:
        return "replicated"
    return "seed-dependent" if held / usable >= SEED_DEPENDENT_SHARE else "not-replicated"


def wilson_interval(held: int, usable: int) -> tuple[float, float] | None:
    # SciPy's statistics take a second to import, which a mistyped option should not cost.
    from scipy.stats import binomtest

    if usable == 0:
        return None
    interval = binomtest(held, usable).proportion_ci(0.95, method="wilson")
    return float(interval.low), float(interval.high)


def _chance_of_so_many(held: int, usable: int, chance: float) -> float:
    from scipy.stats import binomtest

    return float(binomtest(held, usable, chance, alternative="greater").pvalue)
