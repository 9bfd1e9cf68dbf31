"""Call a claim's function on its models, and check what it returns."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from circuitclaims.declare.claim import SETTINGS, Case
from circuitclaims.declare.labels import as_value
from circuitclaims.judge.band import LONE_VALUE, Band, Value, label_text
from circuitclaims.judge.results import SeedResult
from circuitclaims.judge.verdicts import Measurement, seed_result
from circuitclaims.model_zoo.errors import InputError, TrainingError
from circuitclaims.model_zoo.randomness import seeded
from circuitclaims.model_zoo.seeds import UNKNOWN_SEED
from circuitclaims.model_zoo.sources.models import Models
from circuitclaims.model_zoo.store.zoo import Zoo

MEASURING_STREAM = 0x3EA5
REMEDIES = {
    float: ("a number", "at_least(), about() or the like, or with numbers in one_of()"),
    str: ("a label", 'strings in one_of(), as in one_of("pentagon")'),
    tuple: ("a set", 'includes("a"), or with one_of({"a", "b"}) for the exact set'),
}

Measure = Callable[..., Any]
"""A `partial` of a claim's function, with all its arguments bound but `model` and `seed`."""


@dataclass(frozen=True)
class Measuring:
    """One claim with its opened models."""

    case: Case
    measure: Measure
    members: Sequence[Models]
    settings: Callable[[], Any]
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
        case = self.case
        key = case.given, case.subject, seed, step
        try:
            if case.given and key not in self.usable:
                self.usable[key] = self._is_usable(case.given, load(), seed)
            if case.given and not self.usable[key]:
                return None
            values = self.measurement(self.measure, load(), seed)
            _require_fit("published", case.description.published, values)
            return values
        except Exception as error:
            if not isinstance(error, TrainingError):
                error.add_note(f"({self.replicate} {self.label(seed)})")
            raise

    def measurement(self, measure: Measure, model: Any, seed: int) -> Measurement:
        """By the claim's function or its control's."""
        __tracebackhide__ = True
        values = _named_values(self._call(partial(measure, model=model), seed))
        _require_fit("expect", self.case.description.rule.expect, values)
        return values

    def _is_usable(self, given: Callable[..., Any], model: Any, seed: int) -> bool:
        __tracebackhide__ = True
        answer = self._call(partial(given, model), seed)
        if isinstance(answer, torch.Tensor | np.generic) and answer.ndim == 0:
            answer = answer.item()
        # An accuracy of 0.02 is true too, so a number here is a slip.
        if not isinstance(answer, bool):
            raise InputError(f"given must return True or False, got {repr(answer)[:60]}")
        return answer

    def _call(self, function: Callable[..., Any], seed: int) -> Any:
        __tracebackhide__ = True
        parameters, own_seed = inspect.signature(function).parameters, self.own_seed(seed)
        if "seed" in parameters and not self.members[0].knows_seed(seed):
            raise InputError(UNKNOWN_SEED)
        supplied: dict[str, Any] = {"seed": own_seed} if "seed" in parameters else {}
        own = parameters.get(SETTINGS)
        # Under pytest, our fixture has already bound them. Each call still gets its own copy.
        if own and (own.default is own.empty or own.default is self.settings()):
            supplied[SETTINGS] = copy.deepcopy(self.settings())
        with _seeded_apart_from_training(own_seed):
            return function(**supplied)


def label_of(models: Models, seed: int) -> str:
    return models.labels[seed] if models.labels else str(seed)


def _named_values(returned: Any) -> dict[str, Value]:
    if returned is None or (isinstance(returned, Mapping) and not returned):
        raise InputError("the claim returned nothing; return a number, a label, or a dict of them")
    values = {}
    for name, value in (
        returned if isinstance(returned, Mapping) else {LONE_VALUE: returned}
    ).items():
        if not isinstance(name, str):
            raise InputError(f"the keys of the claim's dict must be strings, got {name!r}")
        try:
            values[name] = as_value(value)
        except InputError as error:
            raise InputError(f"the claim's {name} cannot be judged: {error}") from None
    return values


def _require_fit(argument: str, bands: Mapping[str, Band], values: Measurement) -> None:
    for name, band in bands.items():
        if name not in values:
            wanted = "a single value" if name == LONE_VALUE else repr(name)
            got = "a single value" if LONE_VALUE in values else ", ".join(map(repr, values))
            raise InputError(f"{argument} names {wanted}, but the claim returned {got}")
        if not band.can_judge(value := values[name]):
            kind, remedy = REMEDIES[type(value)]
            raise InputError(
                f"the claim's {name} is {kind} ({label_text(value):.60}), and {argument} asks for "
                f"{band}; judge {kind} with {remedy}"
            )


def _seeded_apart_from_training(seed: int) -> AbstractContextManager[None]:
    """With the training's own seed, random test inputs could be its first batch again."""
    return seeded(int(np.random.SeedSequence([seed, MEASURING_STREAM]).generate_state(1)[0]))
