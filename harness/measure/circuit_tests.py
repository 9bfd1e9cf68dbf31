"""Is a set of heads and MLPs the circuit? Each test is a function of what ablations score."""

import math
import random
from collections.abc import Callable, Sequence
from itertools import chain, combinations, product
from statistics import NormalDist, fmean
from typing import NamedTuple

from torch import Tensor

from circuitclaims.measure.parts import MLP, Head, Part
from circuitclaims.model_zoo.errors import InputError

Circuit = frozenset[Part]

STANDARD_ERRORS = 3
MOST_RANDOM_SETS = 100_000


class Test(NamedTuple):
    kept: Callable[[Circuit, Circuit], list[Circuit]]
    """From a circuit and the whole model, the sets to run with all else ablated."""
    score: Callable[[list[float]], float]
    """From those sets' faithfulness. Higher bears the circuit out."""


SUFFICIENT = Test(lambda circuit, _: [circuit], lambda found: found[0])
NECESSARY = Test(lambda circuit, whole: [whole - circuit], lambda found: 1 - found[0])
MINIMAL = Test(
    lambda circuit, _: [circuit, *(circuit - {part} for part in circuit)],
    lambda found: found[0] - max(found[1:]),
)


def against_random_sets(
    test: Test,
    circuit: Sequence[Part],
    everything: Sequence[Part],
    random_sets: int,
    ablated: Callable[[list[list[Part]]], list[Tensor]],
    distinct_answers: float,
) -> dict[str, float]:
    """`ablated` gives, for each list of parts, every answer's score without them; high is good."""
    own, whole = frozenset(circuit), frozenset(everything)
    if stray := [part for part in circuit if part not in whole]:
        raise InputError(f"a circuit is made of the model's heads and MLPs, and has {stray[0]!r}")
    if own == whole:
        raise InputError("the circuit is the whole model, which leaves nothing to test it against")
    if not isinstance(random_sets, int) or not 1 <= random_sets <= MOST_RANDOM_SETS:
        raise InputError(
            f"random_sets must be a count from 1 to {MOST_RANDOM_SETS:,}, got {random_sets!r}"
        )
    if distinct_answers < 2:
        raise InputError(
            "one example cannot tell what the model does from noise, so its faithfulness would "
            "mean nothing; give several different examples, or use ablate for the plain metric"
        )
    runs = [test.kept(c, whole) for c in (own, *others_like(own, everything, random_sets))]
    kept = list(dict.fromkeys([whole, frozenset(), *chain(*runs)]))
    without = [[part for part in everything if part not in parts] for parts in kept]
    faithful = dict(zip(kept, faithfulness(ablated(without), distinct_answers), strict=True))
    score, *others = (test.score([faithful[parts] for parts in run]) for run in runs)
    if not others or math.isnan(score):
        return {"score": score, "random": math.nan, "beats": math.nan}
    return {"score": score, "random": fmean(others), "beats": fmean(score > x for x in others)}


def faithfulness(runs: Sequence[Tensor], distinct_answers: float) -> list[float]:
    """For each run: 1 where it scores as the intact model does, and 0 as with everything ablated.

    Those are the first two. Unless they clearly differ, it is a ratio of noise to noise, and NaN.
    """
    from scipy.special import stdtrit

    intact, empty, *_ = runs
    gains, freedom = intact - empty, distinct_answers - 1
    gap, error = float(gains.mean()), float(gains.std(correction=0)) / math.sqrt(freedom)
    # Student's t, since a few examples can agree by luck.
    gap = gap if gap > stdtrit(freedom, NormalDist().cdf(STANDARD_ERRORS)) * error else math.nan
    return [float((run - empty).mean()) / gap for run in runs]


def others_like(circuit: Circuit, everything: Sequence[Part], most: int) -> list[Circuit]:
    """Other sets with as many heads and as many MLPs: all of them, if there are `most` or fewer."""
    pools = [[part for part in everything if isinstance(part, kind)] for kind in (Head, MLP)]
    draws = [(pool, len(circuit.intersection(pool))) for pool in pools]
    if math.prod(math.comb(len(pool), count) for pool, count in draws) <= most + 1:
        choices = product(*(combinations(pool, count) for pool, count in draws))
        return [other for choice in choices if (other := frozenset(chain(*choice))) != circuit]
    found = {circuit: None}
    while len(found) <= most:
        found[frozenset(chain(*(random.sample(pool, count) for pool, count in draws)))] = None
    return list(found)[1:]
