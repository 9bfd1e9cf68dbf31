"""Does the write-up replicate?"""

from typing import Literal

Verdict = Literal[
    "replicated", "seed-dependent", "not-replicated", "inconclusive", "error", "not-run"
]

REPLICATED_SHARE = 0.8
SEED_DEPENDENT_SHARE = 0.2
WEAK_EVIDENCE_SHARE = 0.2
ABOVE_CHANCE_LEVEL = 0.05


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
