"""The gate's statistics, on samples alone."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import fisher_exact, mannwhitneyu, rankdata
from simulated import RULES, Study, draw, failing_runs, simulate, suspects

from circuitclaims import about, at_least
from circuitclaims.judge import stats
from circuitclaims.judge.baseline import Baseline, Entry
from circuitclaims.judge.gate import compare
from circuitclaims.judge.losses import Look
from circuitclaims.judge.records.declaration import Declaration, Rule
from circuitclaims.judge.records.observations import Observations
from circuitclaims.judge.verdicts import judge, run_result, true_verdict

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
RULE = Rule(expect={"value": at_least(0.5)})


def result(values, rule=RULE, names=("value",), **fields):
    """None stands for a seed that `given` leaves out."""
    measured = [None if v is None else dict.fromkeys(names, float(v)) for v in values]
    runs = [run_result("", found, rule) for found in measured]
    return judge(Declaration(id="c", rule=rule), Observations(seeds=runs, **fields))


def change(then, now, rule=RULE, names=("value",), **how):
    return compare(*(result(side, rule, names).sample() for side in (then, now)), rule, **how)


TIED = st.lists(st.integers(0, 3), min_size=1, max_size=7)


@seeded
@given(TIED, TIED)
def test_the_rank_test_is_the_permutation_test(old, new):
    ranks = rankdata(new + old)
    sums = np.array([sum(chosen) for chosen in combinations(ranks, len(new))])
    seen = ranks[: len(new)].sum()
    expected = min(1, 2 * min(np.mean(sums <= seen), np.mean(sums >= seen)))
    assert stats.RankTest(old, new).p() == pytest.approx(expected, rel=1e-12)


def test_without_ties_it_is_scipys_exact_test():
    old, new = np.random.default_rng(0).normal([[0], [1.5]], size=(2, 40))
    expected = mannwhitneyu(new, old, method="exact").pvalue
    assert stats.RankTest(old, new).p() == pytest.approx(expected, rel=1e-9)


@seeded
@given(
    st.sampled_from([1, 2, 3, 5, 10, 19, 20, 32]),
    st.sampled_from([5, 20, 32, 64]),
    st.floats(-4, 4),
    st.sampled_from([0.001, 0.5, 2, 100]),
    st.floats(-2, 2),
)
def test_skipping_the_exact_tail_never_changes_a_decision(m, n, shift, step, offset):
    rng = np.random.default_rng([m, n])
    old, new = (np.floor(rng.normal(at + offset, size=k) / step) for at, k in ((0, n), (shift, m)))
    test = stats.RankTest(old, new)
    if (p := test.p()) < 0.005:
        assert test.p_if_below(p * 1.001) == pytest.approx(p)
    assert test.p_if_below(min(p, 0.005) * 0.999) is None


def test_the_count_test_is_fishers():
    expected = fisher_exact([[58, 6], [2, 3]], alternative="greater").pvalue
    assert stats.chance_of_fall((58, 64), (2, 5)) == pytest.approx(expected)


HEALTHY = np.linspace(0.9, 1, 64)
EXISTS, CHANCE = (RULE.model_copy(update=u) for u in ({"exists": True}, {"chance": 0.5}))
GIVEN = RULE.model_copy(update={"given": "solves"})
ALWAYS = RULE.model_copy(update={"always": True})
NEAR = Rule(expect={"value": about(1, within=0.5)})


@pytest.mark.parametrize(
    ("then", "now", "rule", "kind"),
    [
        (HEALTHY, [0.91, 0.93, 0.95, 0.97, 0.99], RULE, "steady"),
        (HEALTHY, [0.8, 0.81, 0.82, 0.83, 0.84], RULE, "drifted"),
        (HEALTHY, [0.4, 0.81, 0.82, 0.83, 0.84], RULE, "regressed"),
        (HEALTHY, [0.1, 0.1, 0.95, 0.97, 0.99], RULE, "undecided"),
        (HEALTHY, [0.1, 0.1, 0.1, 0.99, 1.0], RULE, "undecided"),
        (HEALTHY, [0.1, 0.1, 0.1, 0.1, 1.0], RULE, "regressed"),
        (HEALTHY, [0.1, 0.1], RULE, "undecided"),
        (HEALTHY, [0.95] * 10 + [None] * 22, GIVEN, "regressed"),
        (HEALTHY, [2.0] * 31 + [0.1], RULE, "drifted"),
        (HEALTHY, [1.4] * 31 + [1.6], NEAR, "regressed"),
        ([0.9] * 5, [0.1] * 5, RULE, "undecided"),
        (np.linspace(0, 0.4, 64), [0.9] * 5, RULE, "improved"),
        ([0.7] * 64, [0.700001] * 5, RULE, "steady"),
        ([1e-7] * 64, [4e-5] * 5, RULE, "drifted"),
        ([1] * 8 + [0] * 120, [0] * 5, EXISTS, "undecided"),
        ([1] * 64, [1] * 31 + [0], ALWAYS, "noise"),
        ([1] * 64, [1] * 16 + [0] * 16, ALWAYS, "regressed"),
        ([1] * 58 + [0] * 6, [1] * 4 + [0], CHANCE, "undecided"),
        ([1] * 13 + [None] * 51, [None] * 5, GIVEN, "undecided"),
        ([1] * 104 + [0] * 24, [1] * 25 + [0] * 7, RULE, "noise"),
    ],
)
def test_the_gate_in_a_study_of_a_hundred_claims(then, now, rule, kind):
    assert change(then, now, rule, claims=100).kind == kind


def test_ties_do_not_hide_a_drift():
    found = change([1] * 128, [1] * 19 + [0.9] * 13, claims=100)
    assert found.kind == "drifted"
    assert [(sign.of, f"{sign.p:.1g}") for sign in found.signs] == [("values", "2e-10")]


def test_claims_looks_and_named_numbers_share_the_level():
    # Two seeds below all 64 give p = 2 / C(66, 2) = 0.00093, and one claim's level is 0.005.
    low = [0.8, 0.81]
    assert change(HEALTHY, low, claims=5).kind == "drifted"
    assert change(HEALTHY, low, claims=6).kind == "steady"
    assert change(HEALTHY, low, claims=2, looks=3).kind == "steady"
    assert change(HEALTHY, low, names=("value", *"abcde")).kind == "steady"


@pytest.mark.parametrize(
    ("then", "now", "kind"),
    [
        (0.9, 0.1, "regressed"),
        (0.1, 0.9, "improved"),
        (0.9, 0.8, "drifted"),
        (0.9000049, 0.9000051, "steady"),
    ],
)
def test_with_nothing_to_vary_values_are_compared_directly(then, now, kind):
    assert change([then], [now], varies=False).kind == kind


def test_an_entry_that_was_rounded_to_six_decimals_meets_its_own_value():
    for value in (0.12344996, 0.01234549, 3e-7):
        stored = result([round(value, 6)] * 64).sample()
        baseline = Baseline(claims={"c": Entry(**dict(stored), rule=RULE, models={})})
        assert baseline.compared(result([value] * 32), {}, Look(claims=1)).change.kind == "steady"


def drawn(kind, share, runs, *sizes, tied=True):
    rng = np.random.default_rng(15)
    return [draw(rng, (runs, n), share, tied=tied, given=kind == "given") for n in sizes]


@pytest.mark.parametrize("settles", [False, True])
@pytest.mark.parametrize(
    ("kind", "share"),
    [("plain", 0.6), ("exists", 0.06), ("always", 0.97), ("chance", 0.9), ("given", 0.85)],
)
def test_unchanged_code_fails_at_most_one_run_in_a_hundred(kind, share, settles):
    study, sides = Study(RULES[kind], 3, settles), drawn(kind, share, 3 * 1000, 64, 256)
    assert failing_runs(study, *sides, suspects(study, *sides)) <= 10


@pytest.mark.parametrize("kind", ["plain", "given"])
def test_the_simulations_screen_loses_no_alarm(kind):
    study = Study(RULES[kind], 1, settles=True)
    recorded, fresh = drawn(kind, 0.7, 60, 64, 256)
    fresh -= np.random.default_rng(0).random(fresh.shape) < 0.7
    alarms = failing_runs(study, recorded, fresh, list(range(60)))
    assert failing_runs(study, recorded, fresh, suspects(study, recorded, fresh)) == alarms > 0


@pytest.mark.parametrize(
    ("settles", "is_edited", "fewest"), [(False, False, 55), (False, True, 85), (True, False, 90)]
)
def test_a_fall_to_sixty_percent_is_caught(settles, is_edited, fewest):
    recorded, fresh = drawn("plain", 1.0, 100, 64, 256)
    fresh -= 16 * (np.random.default_rng(0).random(fresh.shape) < 0.4)
    study = Study(RULES["plain"], 100, settles, is_edited)
    caught = sum(simulate(study, *pair).regressed for pair in zip(recorded, fresh, strict=True))
    assert caught >= fewest


@pytest.mark.parametrize("share", [0.21, 0.79])
def test_a_settled_verdict_is_seldom_wrong_even_beside_a_line(share):
    study = Study(RULES["plain"], 1, settles=True)
    results = [simulate(study, None, fresh) for fresh in drawn("plain", share, 200, 256)[0]]
    assert sum(r.settled and r.verdict != true_verdict(share, study.rule) for r in results) <= 10
