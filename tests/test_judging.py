"""Expectations, verdicts, whether they are settled, and published figures."""

import math

import pytest
from scipy.stats import ttest_1samp

from circuitclaims import about, above, at_least, at_most, below, between, claim
from circuitclaims.common.errors import InputError
from circuitclaims.judge import stats
from circuitclaims.judge.published import matches
from circuitclaims.judge.records.declaration import Rule
from circuitclaims.judge.records.sample import Summary
from circuitclaims.judge.verdicts import seed_counts, settled_verdict, verdict_of
from circuitclaims.model_zoo.seeds import parse_seeds
from circuitclaims.report.words.digits import mean_span, number, published_value


@pytest.mark.parametrize(
    ("band", "text", "inside", "outside"),
    [
        (at_least(0.9), "≥ 0.9", 54 / 60, 0.899999),
        (at_most(-1), "≤ -1", -1, -0.99),
        (above(0), "> 0", 1e-9, 0),
        (below(2), "< 2", 1.9, 2),
        (between(1, 1), "= 1", 1, 59 / 60),
        (about(0.7, within=0.1), "within 0.1 of 0.7", 0.8, 0.8001),
    ],
)
def test_bands(band, text, inside, outside):
    assert str(band) == text
    assert band.holds(inside)
    assert not band.holds(outside)
    assert not band.holds(math.nan)


@pytest.mark.parametrize(
    "make", [lambda: between(2, 1), lambda: at_least(math.nan), lambda: about(1, within=-1)]
)
def test_impossible_bands_are_refused(make):
    with pytest.raises(InputError):
        make()


def test_our_margin_is_never_shown_as_the_authors():
    assert published_value(about(0.95, within=0.01)) == "0.95"
    assert published_value(about(0.98, within=0.003, authors_margin=True)) == "0.980 ± 0.003"


@pytest.mark.parametrize(
    ("held", "usable", "rule", "verdict"),
    [
        (4, 5, {}, "replicated"),
        (25, 32, {}, "seed-dependent"),
        (1, 5, {}, "seed-dependent"),
        (6, 32, {}, "not-replicated"),
        (0, 0, {}, "inconclusive"),
        (1, 32, {"exists": True}, "replicated"),
        (0, 32, {"exists": True}, "not-replicated"),
        (8, 28, {"chance": 1 / 6}, "not-replicated"),
        (5, 5, {"chance": 0.6}, "inconclusive"),
        (3, 5, {"chance": 0.5}, "inconclusive"),
        (1, 5, {"chance": 0.5}, "not-replicated"),
        (9, 28, {"chance": 1 / 6}, "seed-dependent"),
    ],
)
def test_verdicts(held, usable, rule, verdict):
    assert verdict_of(held, usable, Rule(**rule)) == verdict


def test_the_wilson_interval():
    assert stats.wilson_interval(5, 5) == pytest.approx((5 / (5 + 1.959964**2), 1))
    assert stats.wilson_interval(5, 5, looks=5) == pytest.approx((5 / (5 + 2.575829**2), 1))


@pytest.mark.parametrize(
    ("held", "usable", "rule", "looks", "verdict"),
    [
        (5, 5, {}, 1, None),
        (16, 16, {}, 1, "replicated"),
        (16, 16, {}, 7, None),
        (64, 64, {}, 7, "replicated"),
        (0, 16, {}, 1, "not-replicated"),
        (16, 32, {}, 1, "seed-dependent"),
        (98, 128, {}, 1, None),
        (0, 0, {}, 1, None),
        (1, 5, {"exists": True}, 1, "replicated"),
        (0, 256, {"exists": True}, 1, None),
        (20, 64, {"chance": 0.5}, 1, "not-replicated"),
        (32, 64, {"chance": 0.5}, 1, None),
        (85, 100, {"chance": 0.95}, 1, None),
    ],
)
def test_settled(held, usable, rule, looks, verdict):
    assert settled_verdict(held, usable, Rule(**rule), looks) == verdict


def test_seeds_double_up_to_the_most():
    assert seed_counts(5, 50) == [5, 10, 20, 40, 50]
    assert seed_counts(32, 8) == [32]


def test_a_means_spread_and_interval():
    values = [0.2, 0.5, 0.4, 0.9]
    assert stats.deviation(values) == pytest.approx(math.sqrt(0.26 / 3))
    expected = ttest_1samp(values, 0).confidence_interval()
    assert stats.mean_interval(values) == pytest.approx(tuple(expected))
    assert stats.mean_interval([0.1] * 3) == pytest.approx((0.1, 0.1), abs=1e-16)
    assert stats.mean_interval([1.0]) is stats.mean_interval([1.7e308, -1.7e308]) is None


@pytest.mark.parametrize(
    ("interval", "text"),
    [
        ((0.9812, 0.9934), "0.9812 to 0.9934"),
        ((0.999941, 0.999968), "0.99994 to 0.99997"),
        ((8.2, 14.1), "8.200 to 14.100"),
        ((-0.0004, 0.3), "-0.0004 to 0.3000"),
        ((2e-6, 4e-6), "2e-6 to 4e-6"),
    ],
)
def test_an_intervals_ends_have_the_same_digits(interval, text):
    assert mean_span(Summary(mean=0, sd=0, interval=interval)) == text


def test_a_small_value_is_not_printed_as_zero():
    assert number(3e-6) == "3e-6"


def test_one_runs_figure_meets_the_seeds_and_a_mean_meets_the_mean():
    split = {"value": [0.0] * 10 + [1.0] * 10}

    def side(figure, **how):
        return matches({"value": about(figure, within=0.1, **how)}, split)["value"]

    assert (side(0.5).side, side(1).side) == ("matches", "lower")
    assert side(0.5, runs=1).side != "matches"
    assert dict(side(1, runs=1)) == {
        "side": "matches",
        "within": 10,
        "together": 10,
        "percentile": 0.75,
    }


@pytest.mark.parametrize(("seeds", "side"), [(20, "matches"), (21, "lower")])
def test_one_runs_figure_needs_a_twentieth_of_the_seeds(seeds, side):
    column = [1.0, None] + [0.0] * (seeds - 2)
    assert matches({"a": about(1, within=0.1, runs=1)}, {"a": column})["a"].side == side


def test_one_seed_must_meet_all_of_a_claims_figures():
    figures = dict.fromkeys("ab", about(1, within=0.1, runs=1))
    apart = matches(figures, {"a": [1, 0], "b": [0, 1]})
    assert [(m.side, m.within, m.together) for m in apart.values()] == [("apart", 1, 0)] * 2
    assert {m.side for m in matches(figures, {"a": [1, 0], "b": [1, 1]}).values()} == {"matches"}


def test_runs_is_a_count_and_is_for_published_figures(tiny):
    for runs in (0, -1, 1.5, True, "1"):
        with pytest.raises(InputError, match="runs"):
            about(1, within=0.1, runs=runs)
    with pytest.raises(InputError, match="runs"):
        claim("t.a", on=tiny, expect=about(1, within=0.1, runs=1))(lambda model: 1)


def test_seed_lists():
    assert parse_seeds("3") == [123, 0, 1]
    assert parse_seeds("1000:1002") == [1000, 1001]
    assert len(set(parse_seeds("151"))) == 151
