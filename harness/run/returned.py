"""Check what a claim's function, or its `given`, has returned."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from circuitclaims.common.errors import InputError
from circuitclaims.declare.labels import as_value
from circuitclaims.judge.band import LONE_VALUE, Band, Value, label_text
from circuitclaims.judge.records.declaration import Compared
from circuitclaims.judge.verdicts import Measurement

REMEDIES = {
    float: ("a number", "at_least(), about() or the like, or with numbers in one_of()"),
    str: ("a label", 'strings in one_of(), as in one_of("pentagon")'),
    tuple: ("a set", 'includes("a"), or with one_of({"a", "b"}) for the exact set'),
}
Series = dict[str, list[float | None]]


def true_or_false(answer: Any) -> bool:
    if isinstance(answer, torch.Tensor | np.generic) and answer.ndim == 0:
        answer = answer.item()
    # An accuracy of 0.02 is true too, so a number here is a slip.
    if not isinstance(answer, bool):
        raise InputError(f"given must return True or False, got {repr(answer)[:60]}")
    return answer


def named_values(returned: Any, over: Compared | None) -> tuple[Measurement, Series]:
    """The values to judge, and the lists that a comparison returned for its plot."""
    if returned is None or (isinstance(returned, Mapping) and not returned):
        raise InputError("the claim returned nothing; return a number, a label, or a dict of them")
    values, series = dict[str, Value](), Series()
    named = returned if isinstance(returned, Mapping) else {LONE_VALUE: returned}
    for name, value in named.items():
        if not isinstance(name, str):
            raise InputError(f"the keys of the claim's dict must be strings, got {name!r}")
        try:
            if over and _is_a_list(value):
                series[name] = _as_series(value, over)
            else:
                values[name] = as_value(value)
        except InputError as error:
            raise InputError(f"the claim's {name} cannot be judged: {error}") from None
    if series and not values:
        raise InputError("a list is only plotted, so return a number to judge beside it, in a dict")
    return values, series


def _is_a_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (getattr(value, "ndim", 0) == 1 and len(value) > 1)


def _as_series(given: Any, over: Compared) -> list[float | None]:
    numbers = [value for value in map(as_value, given) if isinstance(value, float)]
    if not len(numbers) == len(given) == len(over.values):
        raise InputError(
            f"a list needs a number for each of the {len(over.values)} values of {over.setting}"
        )
    return [number if math.isfinite(number) else None for number in numbers]


def require_fit(argument: str, bands: Mapping[str, Band], values: Measurement) -> None:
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
