"""Claims whose true share is known, put through the real verdicts, gate and settling."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import hypergeom, norm, rankdata

from circuitclaims.judge import stats, verdicts
from circuitclaims.judge.band import LONE_VALUE, Band
from circuitclaims.judge.baseline import Baseline, Entry
from circuitclaims.judge.gate import level_of_each_test
from circuitclaims.judge.losses import Look, counts_for_the_gate
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.declaration import Declaration, Rule
from circuitclaims.judge.records.observations import Observations
from circuitclaims.judge.verdicts import run_result, seed_counts
from circuitclaims.run.options import MOST_SEEDS_TO_SETTLE

Values = NDArray[np.float64]
"""Values [claim, seed]. A seed holds from 0 up, and one that `given` leaves out is infinite."""

DEFAULT_SEEDS = 5
KEPT_BY_GIVEN = 0.2
EXPECT = {LONE_VALUE: Band(low=0)}
RULES = {
    "plain": Rule(expect=EXPECT),
    "exists": Rule(expect=EXPECT, exists=True),
    "always": Rule(expect=EXPECT, always=True),
    "chance": Rule(expect=EXPECT, chance=0.5),
    "given": Rule(expect=EXPECT, given="solves"),
}


class Study(NamedTuple):
    rule: Rule
    claims: int
    settles: bool
    is_edited: bool = False
    """Whether the code differs from the baseline's."""

    def looks(self, recorded_seeds: int) -> list[int]:
        if self.settles:
            return seed_counts(DEFAULT_SEEDS, MOST_SEEDS_TO_SETTLE)
        return counts_for_the_gate(DEFAULT_SEEDS, recorded_seeds)


def draw(
    rng: np.random.Generator, shape: tuple[int, int], share: float, *, tied: bool, given: bool
) -> Values:
    """Normal values. Tied ones are rounded down to whole deviations, which leaves about six."""
    values: Values = rng.normal(min(norm.ppf(share), 8), size=shape)
    values = np.floor(values) if tied else values
    return np.where(rng.random(shape) < KEPT_BY_GIVEN, values, np.inf) if given else values


def simulate(study: Study, recorded: Values | None, fresh: Values) -> ClaimResult:
    """One claim, as `Engine.verdict` takes it from look to look."""
    declared = Declaration(id="c", rule=study.rule, code="edited" if study.is_edited else "same")
    baseline = Baseline(claims={})
    if recorded is not None:
        sample = _measured(declared, recorded).sample()
        baseline.claims["c"] = Entry(
            **dict(sample), rule=study.rule, code="same", models={}, decimals=None
        )
    looks = study.looks(0 if recorded is None else len(recorded))
    for count in looks:
        chances = len(looks) if study.settles or count > looks[0] else 1
        look = Look(study.claims, len(looks), is_last=count == looks[-1])
        result = baseline.compared(_measured(declared, fresh[:count], chances), {}, look)
        if not result.needs_seeds(settling=study.settles):
            break
    return result


def _measured(declared: Declaration, values: Values, looks: int = 1) -> ClaimResult:
    measurements = [None if value == np.inf else {LONE_VALUE: value} for value in values.tolist()]
    runs = [run_result("", found, declared.rule) for found in measurements]
    return verdicts.judge(declared, Observations(seeds=runs, looks=looks))


def suspects(study: Study, recorded: Values, fresh: Values) -> list[int]:
    """The claims in which some look finds a significant fall.

    With unchanged code, no other one can regress. Millions of claims are simulated, which is too
    many to put through `simulate`.
    """
    looks = study.looks(recorded.shape[1])
    level = level_of_each_test(study.rule, study.claims, len(looks))
    found: set[int] = set()
    for count in looks:
        sides = recorded, fresh[:, :count]
        usable = [np.isfinite(side).sum(1) for side in sides]
        held = [(np.isfinite(side) & (side >= 0)).sum(1) for side in sides]
        seeds = [np.full(len(side), side.shape[1]) for side in sides]
        for part, whole in ((held, usable), (usable, seeds)):
            cases, each = np.unique(np.stack([*part, *whole], 1), axis=0, return_inverse=True)
            old, new, of_old, of_new = cases.T
            p = hypergeom.cdf(new, of_old + of_new, old + new, of_new)
            found.update(np.flatnonzero(p[each] < level * 1.01).tolist())
        fell = np.flatnonzero(held[1] * usable[0] < held[0] * usable[1])
        # The exact tail is below the normal one, but for large samples not by much.
        is_large = np.minimum(*usable)[fell] >= stats.FEWEST_NEARLY_NORMAL
        reach = np.where(is_large, level**0.75, level ** (1 / 3))
        for claim in fell[2 * norm.cdf(_rank_z(*(side[fell] for side in sides))) < reach]:
            numbers = (side[claim][np.isfinite(side[claim])].tolist() for side in sides)
            if stats.RankTest(*numbers).p_if_below(level * 1.01) is not None:
                found.add(int(claim))
    return sorted(found)


def _rank_z(old: Values, new: Values) -> Values:
    both = np.concatenate([new, old], axis=1)
    kept = np.isfinite(both)
    m, total = kept[:, : new.shape[1]].sum(1), kept.sum(1)
    scores = (rankdata(both, axis=1) - (total[:, None] + 1) / 2) * kept
    variance = m * (total - m) * (scores**2).sum(1) / (total * (total - 1))
    z: Values = scores[:, : new.shape[1]].sum(1) / np.sqrt(variance)
    return z


def failing_runs(study: Study, recorded: Values, fresh: Values, among: list[int]) -> int:
    """How many runs fail, where each `study.claims` rows are one run."""
    regressed = (
        claim for claim in among if simulate(study, recorded[claim], fresh[claim]).regressed
    )
    return len({claim // study.claims for claim in regressed})
