"""Call a claim's function on one model, and check what it returns."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import torch

from circuitclaims.judge.band import LONE_VALUE
from circuitclaims.judge.results import ClaimResult
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.randomness import seeded

MEASURING_STREAM = 0x3EA5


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


def with_arguments_of(measure: Any, control: Callable[..., Any]) -> Callable[..., Any]:
    """The control, with those of the claim's parameters and fixtures that it names."""
    own = inspect.signature(measure).parameters
    bound = {name: p.default for name, p in own.items() if p.default is not p.empty}
    named = inspect.signature(control).parameters.keys() - {"model", "seed"}
    fixed = getattr(control, "keywords", {})
    return partial(control, **{name: bound[name] for name in named & bound.keys() - fixed.keys()})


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
