"""Call a claim's function on its models, and check what it returns."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch

from circuitclaims.declare.claim import Case
from circuitclaims.judge.band import LONE_VALUE
from circuitclaims.judge.results import ClaimResult, SeedResult
from circuitclaims.judge.verdicts import Measurement, seed_result
from circuitclaims.model_zoo.errors import InputError, TrainingError
from circuitclaims.model_zoo.randomness import seeded
from circuitclaims.model_zoo.sources.models import Models
from circuitclaims.model_zoo.store.zoo import Zoo

MEASURING_STREAM = 0x3EA5


Measure = Callable[..., Any]
"""A `partial` of a claim's function, with all its arguments bound but `model` and `seed`."""


@dataclass(frozen=True)
class Measuring:
    """One claim with its opened models."""

    case: Case
    measure: Measure
    members: Sequence[Models]
    zoo: Zoo
    replicate: str
    usable: dict[tuple[object, ...], bool]
    """What `given` has answered, which a run's claims share."""

    def load(self, seed: int) -> Any:
        return self.case.as_model([models.load(seed, self.zoo) for models in self.members])

    def untrained(self, seed: int) -> Any:
        return self.case.as_model([models.untrained(seed) for models in self.members])

    def own_seed(self, seed: int) -> int:
        return self.members[0].own_seed(seed)

    def label(self, seed: int) -> str:
        return " + ".join(dict.fromkeys(label_of(models, seed) for models in self.members))

    def result(self, seed: int, values: Measurement | None) -> SeedResult:
        return seed_result(self.label(seed), values, self.case.description.rule)

    def of(self, seed: int, load: Callable[[], Any], step: int | None = None) -> Measurement | None:
        """None for a model that `given` leaves out. `step` tells a seed's snapshots apart."""
        __tracebackhide__ = True
        case, own_seed = self.case, self.own_seed(seed)
        key = case.given, case.subject, seed, step
        try:
            if case.given and key not in self.usable:
                self.usable[key] = is_usable(case.given, load(), own_seed)
            if case.given and not self.usable[key]:
                return None
            return measurement(self.measure, load(), own_seed, case.description)
        except Exception as error:
            if not isinstance(error, TrainingError):
                error.add_note(f"({self.replicate} {self.label(seed)})")
            raise


def label_of(models: Models, seed: int) -> str:
    return models.labels[seed] if models.labels else str(seed)


def measurement(
    measure: Callable[..., Any], model: Any, seed: int, claim: ClaimResult
) -> dict[str, float]:
    __tracebackhide__ = True
    with _seeded_apart_from_training(seed):
        values = _named_numbers(measure(model=model, **_seed_if_wanted(measure, seed)))
    for argument, bands in (("expect", claim.rule.expect), ("published", claim.published)):
        if missing := [name for name in bands if name not in values]:
            wanted = "a single number" if missing[0] == LONE_VALUE else repr(missing[0])
            got = "a single number" if LONE_VALUE in values else ", ".join(map(repr, values))
            raise InputError(f"{argument} names {wanted}, but the claim returned {got}")
    return values


def is_usable(given: Callable[..., Any], model: Any, seed: int) -> bool:
    __tracebackhide__ = True
    with _seeded_apart_from_training(seed):
        answer = given(model, **_seed_if_wanted(given, seed))
    if isinstance(answer, torch.Tensor | np.generic) and answer.ndim == 0:
        answer = answer.item()
    # An accuracy of 0.02 is true too, so a number here is a slip.
    if not isinstance(answer, bool):
        raise InputError(f"given must return True or False, got {repr(answer)[:60]}")
    return answer


def _seeded_apart_from_training(seed: int) -> AbstractContextManager[None]:
    """With the training's own seed, random test inputs could be its first batch again."""
    return seeded(int(np.random.SeedSequence([seed, MEASURING_STREAM]).generate_state(1)[0]))


def _seed_if_wanted(function: Callable[..., Any], seed: int) -> dict[str, int]:
    return {"seed": seed} if "seed" in inspect.signature(function).parameters else {}


def _named_numbers(returned: Any) -> dict[str, float]:
    if returned is None or (isinstance(returned, Mapping) and not returned):
        raise InputError("the claim returned nothing; return a number, or a dict of named numbers")
    numbers = {}
    for name, value in (
        returned if isinstance(returned, Mapping) else {LONE_VALUE: returned}
    ).items():
        if isinstance(value, torch.Tensor | np.ndarray | np.generic):
            if np.prod(value.shape) != 1:
                raise InputError(
                    f"the claim's {name} has shape {tuple(value.shape)}, not one number"
                )
            value = value.item()
        if not isinstance(name, str) or not isinstance(value, Real):
            raise InputError(
                f"the claim must return named numbers, got {name!r}: {repr(value)[:60]}"
            )
        numbers[name] = float(value)
    return numbers
