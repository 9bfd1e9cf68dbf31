"""Expectations, verdicts and the gate's rules."""

import math

import numpy as np
import pytest

from circuitclaims import about, above, at_least, at_most, below, between
from circuitclaims.judge.gate import compare
from circuitclaims.judge.results import Sample
from circuitclaims.judge.verdicts import verdict_of, wilson_interval
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.seeds import parse_seeds
from circuitclaims.report.wording import published_figure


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
    assert published_figure(about(0.95, within=0.01)) == "0.95"
    assert published_figure(about(0.98, within=0.003, authors_margin=True)) == "0.98 ± 0.003"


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
        (9, 28, {"chance": 1 / 6}, "seed-dependent"),
    ],
)
def test_verdicts(held, usable, rule, verdict):
    assert verdict_of(held, usable, **rule) == verdict


def test_the_wilson_interval():
    assert wilson_interval(5, 5) == pytest.approx((5 / (5 + 1.959964**2), 1))


def test_seed_lists():
    assert parse_seeds("3") == [123, 0, 1]
    assert parse_seeds("1000:1002") == [1000, 1001]
    assert len(set(parse_seeds("151"))) == 151


def sample(values, threshold=0.5, seeds=None):
    values = [float(value) for value in values]
    held = sum(value >= threshold for value in values)
    return Sample(
        verdict=verdict_of(held, len(values)),
        held=held,
        usable=len(values),
        seeds=seeds or len(values),
        values={"value": values},
    )


HEALTHY = sample(np.linspace(0.9, 1, 64))


@pytest.mark.parametrize(
    ("then", "now", "kind"),
    [
        (HEALTHY, sample([0.91, 0.93, 0.95, 0.97, 0.99]), "steady"),
        (HEALTHY, sample([0.8, 0.81, 0.82, 0.83, 0.84]), "drifted"),
        (HEALTHY, sample([0.4, 0.81, 0.82, 0.83, 0.84]), "regressed"),
        (HEALTHY, sample([0.1, 0.1, 0.95, 0.97, 0.99]), "noise"),
        (HEALTHY, sample([0.1, 0.1, 0.1, 0.99, 1.0]), "regressed"),
        (HEALTHY, sample([0.95] * 10, seeds=32), "regressed"),
        (sample([0.9] * 5), sample([0.1] * 5), "regressed"),
        (sample([0.9] * 5), sample([], seeds=5), "regressed"),
        (sample([0.9] * 5), sample([0.1] * 4), "noise"),
        (sample(np.linspace(0, 0.4, 64)), sample([0.9] * 5), "improved"),
        (sample([0.7] * 64), sample([0.700001] * 5), "steady"),
    ],
)
def test_the_gate(then, now, kind):
    assert compare(then, now).kind == kind


def test_named_numbers_share_the_level():
    # Three seeds below all 64 give p = 2 / C(67, 3) = 4.2e-5, which is over a tenth of the level.
    low = sample([0.8, 0.81, 0.82])
    many = [s.model_copy(update={"values": dict.fromkeys("abcdefghij", s.values["value"])})
            for s in (HEALTHY, low)]  # fmt: skip
    assert compare(HEALTHY, low).kind == "drifted"
    assert compare(*many).kind == "steady"
