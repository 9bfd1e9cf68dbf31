"""Is a set of parts the circuit? Each test is a function of what ablations score."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import NormalDist, fmean
from typing import NamedTuple

from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.measure.circuit_scope import Scope
from circuitclaims.measure.parts import Part
from circuitclaims.measure.positions import Placed, outside
from circuitclaims.measure.random_circuits import random_circuits

STANDARD_ERRORS = 3
MOST_RANDOM_SETS = 100_000


class Test(NamedTuple):
    ablations: Callable[[Placed, Placed], list[Placed]]
    """Gives what to ablate in each pass, from a circuit and the whole model."""
    score: Callable[[list[float]], float]
    """Gives the test's score from those passes' faithfulness. Higher bears the circuit out."""


SUFFICIENT = Test(lambda circuit, whole: [outside(circuit, whole)], lambda found: found[0])
NECESSARY = Test(
    lambda circuit, whole: [outside(outside(circuit, whole), whole)], lambda found: 1 - found[0]
)
MINIMAL = Test(
    lambda circuit, whole: [outside(c, whole) for c in (circuit, *_with_one_dropped(circuit))],
    lambda found: found[0] - max(found[1:]),
)


@dataclass(frozen=True)
class Trials:
    scope: Scope
    ablated: Callable[[list[Placed]], list[Tensor]]
    """Gives every answer's score without each of these sets of parts. High is good."""
    distinct_answers: float

    def __post_init__(self) -> None:
        if self.distinct_answers < 2:
            raise InputError(
                "one example cannot tell what the model does from noise, so its faithfulness would "
                "mean nothing; give several different examples, or use keep for the plain metric"
            )

    def against_random_sets(self, test: Test, circuit: Placed, count: int) -> dict[str, float]:
        whole = self.scope.divided_by(circuit)
        if not (circuit := {part: circuit[part] for part in whole if part in circuit}):
            raise InputError("no part is named that among= allows, so there is no circuit to test")
        if not outside(circuit, whole):
            raise InputError(
                "the circuit is the whole model, so it has nothing to be tested against"
            )
        if not isinstance(count, int) or not 1 <= count <= MOST_RANDOM_SETS:
            raise InputError(
                f"random_sets must be a count from 1 to {MOST_RANDOM_SETS:,}, got {count!r}"
            )
        runs = [
            [frozenset(run.items()) for run in test.ablations(each, self.scope.divided_by(each))]
            for each in (circuit, *random_circuits(circuit, self.scope, count))
        ]
        distinct = list(dict.fromkeys(chain(*runs)))
        faithful = dict(zip(distinct, self._faithfulness(whole, map(dict, distinct)), strict=True))
        score, *others = (test.score([faithful[run] for run in own]) for own in runs)
        if not others or math.isnan(score):
            return {"score": score, "random": math.nan, "beats": math.nan}
        return {"score": score, "random": fmean(others), "beats": fmean(score > x for x in others)}

    def pruned(self, least: float) -> set[Part]:
        """The circuit that pruning leaves.

        Among parts that cost the same, the earliest goes first.
        """
        if not isinstance(least, int | float) or not 0 < least <= 1:
            raise InputError(f"faithfulness must be above 0 and at most 1, got {least!r}")
        whole = self.scope.parts
        circuit: Placed = dict.fromkeys(whole)
        while smaller := _with_one_dropped(circuit):
            found = self._faithfulness(whole, [outside(each, whole) for each in smaller])
            if any(map(math.isnan, found)):
                raise InputError(
                    "the model does not clearly beat itself with every part ablated, so it has no "
                    "circuit to find; if it is a trained model, leave its seed out with given="
                )
            if max(found) < least:
                break
            circuit = smaller[found.index(max(found))]
        return set(circuit)

    def _faithfulness(self, whole: Placed, runs: Iterable[Placed]) -> list[float]:
        return faithfulness(self.ablated([{}, whole, *runs]), self.distinct_answers)[2:]


def _with_one_dropped(circuit: Placed) -> list[Placed]:
    return [{p: mask for p, mask in circuit.items() if p != dropped} for dropped in circuit]


def faithfulness(runs: Sequence[Tensor], distinct_answers: float) -> list[float]:
    """Each pass's score on a scale where the intact model has 1, and the wholly ablated one 0.

    Those are the first two. Unless they clearly differ, it is a ratio of noise to noise, and NaN.
    """
    from scipy.special import stdtrit

    intact, empty, *_ = runs
    gains, freedom = intact - empty, distinct_answers - 1
    gap, error = float(gains.mean()), float(gains.std(correction=0)) / math.sqrt(freedom)
    # Student's t, since a few examples can agree by luck.
    gap = gap if gap > stdtrit(freedom, NormalDist().cdf(STANDARD_ERRORS)) * error else math.nan
    return [float((run - empty).mean()) / gap for run in runs]
