"""Intervals and exact tests, as pure functions of counts and numbers.

SciPy is imported late: it takes a second, which a mistyped option should not cost.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

ERROR_RATE = 0.05
"""The error rate of an interval. One that is looked at several times shares it among the looks."""
MOST_RANKED = 256
FEWEST_NEARLY_NORMAL = 20

Counts = tuple[int, int]
"""A count and its total: k of n."""


@lru_cache(maxsize=4096)
def wilson_interval(k: int, n: int, looks: int = 1) -> tuple[float, float] | None:
    from scipy.stats import binomtest

    if n == 0:
        return None
    interval = binomtest(k, n).proportion_ci(1 - ERROR_RATE / looks, method="wilson")
    return float(interval.low), float(interval.high)


@lru_cache(maxsize=4096)
def chance_of_at_least(k: int, n: int, share: float) -> float:
    """The one-sided binomial test."""
    from scipy.stats import binom

    return float(binom.sf(k - 1, n, share))


@lru_cache(maxsize=65536)
def chance_of_fall(old: Counts, new: Counts) -> float:
    """Fisher's one-sided exact test that the share is lower in `new`, and 1 where it is not."""
    from scipy.stats import hypergeom

    if new[0] * old[1] >= old[0] * new[1]:
        return 1.0
    return float(hypergeom.cdf(new[0], old[1] + new[1], old[0] + new[0], new[1]))


def chance_of_other_counts(old: Mapping[str, int], new: Mapping[str, int]) -> float:
    """Fisher's test of each label's share, in both directions, with Bonferroni's correction."""
    labels, old_total, new_total = {*old, *new}, sum(old.values()), sum(new.values())
    pairs = {((old.get(k, 0), old_total), (new.get(k, 0), new_total)) for k in labels}
    least = min((min(chance_of_fall(a, b), chance_of_fall(b, a)) for a, b in pairs), default=1.0)
    return min(1.0, 2 * max(1, len(labels)) * least)


def mean(values: Sequence[float]) -> float:
    try:
        return statistics.fmean(values)
    except OverflowError:
        return float(statistics.mean(values))


def deviation(values: Sequence[float]) -> float | None:
    """The sample standard deviation. None for a single value, or where no float can hold it."""
    if len(values) < 2:
        return None
    centre = mean(values)
    found = math.hypot(*(value - centre for value in values)) / math.sqrt(len(values) - 1)
    return 0.0 if min(values) == max(values) else found if math.isfinite(found) else None


def mean_interval(values: Sequence[float], looks: int = 1) -> tuple[float, float] | None:
    """The mean's interval by Student's t. It is too narrow if a rare, far seed has not come up."""
    if (spread := deviation(values)) is None:
        return None
    from scipy.special import stdtrit

    quantile = float(stdtrit(len(values) - 1, 1 - ERROR_RATE / looks / 2))
    centre, reach = mean(values), quantile * spread / math.sqrt(len(values))
    return (centre - reach, centre + reach) if math.isfinite(abs(centre) + reach) else None


def percentile(value: float, among: Sequence[float]) -> float:
    """The share of `among` that lies below `value`, with ties counting half."""
    return sum((other < value) + (other <= value) for other in among) / (2 * len(among))


class RankTest:
    """The Mann–Whitney test of `new` against `old`, on the first MOST_RANKED of each."""

    def __init__(self, old: Sequence[float], new: Sequence[float]) -> None:
        old, new = old[:MOST_RANKED], new[:MOST_RANKED]
        self._m, self._n = len(new), len(old)
        _, group, ties = np.unique([*new, *old], return_inverse=True, return_counts=True)
        # A midrank's distance from the middle one, doubled so that it is whole.
        scores = 2 * ties.cumsum() - ties - len(group)
        self._ties = tuple(ties.tolist())
        self._sum = int(scores[group[: self._m]].sum())
        self._squares = float((ties * scores**2).sum())

    @property
    def shift(self) -> float:
        """The rank-biserial correlation: 1 when the new values are all above, and −1 below."""
        return self._sum / (self._m * self._n) if self._sum else 0.0

    def p(self) -> float:
        """The p-value: twice the smaller tail over all splits, and so exact with ties."""
        pairs = self._m * self._n
        lower = _tail(self._ties, self._m, pairs + self._sum)
        return min(1.0, 2 * min(lower, _tail(self._ties[::-1], self._m, pairs - self._sum)))

    def p_if_below(self, level: float) -> float | None:
        """The p-value if it is below `level`. The slow exact tail is skipped where it cannot be."""
        if not self._sum:
            return None
        total = self._m + self._n
        variance = self._m * self._n * self._squares / (total * (total - 1))
        if abs(self._sum) < least_z(level, min(self._m, self._n)) * math.sqrt(variance):
            return None
        ties = self._ties if self._sum < 0 else self._ties[::-1]
        p = 2 * _tail(ties, self._m, self._m * self._n - abs(self._sum))
        return p if p < level else None


def least_z(level: float, smaller_sample: int) -> float:
    """How many deviations from its mean a rank sum must be to be significant at `level`.

    The normal tail overstates the exact one, most for a small sample that lies wholly outside the
    other, but never so far as to be its cube root.
    """
    root = 2 if smaller_sample >= FEWEST_NEARLY_NORMAL else 3
    return -statistics.NormalDist().inv_cdf(level ** (1 / root) / 2)


@lru_cache(maxsize=4096)
def _tail(ties: tuple[int, ...], m: int, most: int) -> float:
    """The chance that a random m of the values beat the others in at most `most` half-pairs.

    `ties` counts the equal values, from the smallest up. A win is two half-pairs, and a tie one.
    """
    total, seen = sum(ties), 0
    # For each number taken so far: the ways to reach each count of half-pairs.
    ways = {0: np.ones(1)}
    for size in ties:
        after = seen + size
        feasible = range(max(0, m - (total - after)), min(m, after) + 1)
        grown = {k: np.zeros(min(most, 2 * k * (after - k)) + 1) for k in feasible}
        for before, counts in ways.items():
            for taken in range(max(0, feasible.start - before), min(size, m - before) + 1):
                gain = taken * (2 * (seen - before) + size - taken)
                target = grown[before + taken][gain : gain + len(counts)]
                target += float(math.comb(size, taken)) * counts[: len(target)]
        ways, seen = grown, after
    return float(ways[m].sum()) / math.comb(total, m)
