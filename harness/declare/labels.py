"""From what a user returns or expects to the number or label that is stored."""

import dataclasses
import re
from collections.abc import Set
from numbers import Integral, Real
from typing import Any

from circuitclaims.common.errors import InputError
from circuitclaims.common.values import Labelled
from circuitclaims.judge.band import Value, label_text

LONGEST_LABEL = 10_000


def as_value(given: Any) -> Value:
    """The stored form of a number, a string, a part such as `Head`, or a set of labels."""
    given = _unwrapped(given)
    if isinstance(given, Real):
        return float(given)
    label = members(given) if isinstance(given, Set) else _text(given)
    if len(text := label_text(label)) > LONGEST_LABEL:
        raise InputError(f"a label has at most {LONGEST_LABEL:,} characters, got {len(text):,}")
    if text != text.encode(errors="replace").decode():
        raise InputError(f"the label {text[:60]!r} is not valid Unicode")
    return label


def members(given: Set[Any]) -> tuple[str, ...]:
    """A set's members as text, in natural order, so that head 9.9 comes before head 10.0."""
    texts = {
        _tuple_text(member) if isinstance(member, tuple) else _text(member) for member in given
    }
    return tuple(sorted(texts, key=lambda text: (_in_natural_order(text), text)))


def _in_natural_order(text: str) -> list[str | int]:
    parts = re.split(r"(^-[0-9]{1,18}|[0-9]{1,18})", text)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _tuple_text(member: tuple[Any, ...]) -> str:
    return f"({', '.join(map(_text, member))})"


def _text(given: Any) -> str:
    given = _unwrapped(given)
    if isinstance(given, str):
        # `str` would give the name of an enum's member, and not its value.
        return str.__str__(given)
    if isinstance(given, Integral):
        return str(int(given))
    if isinstance(given, Labelled):
        return str(given)
    is_record = dataclasses.is_dataclass(given) and not isinstance(given, type)
    if is_record and all(isinstance(index, int) for index in dataclasses.astuple(given)):
        return str(given)
    raise InputError(
        "expected a number, a string, or a set of strings, integers or parts such as Head; "
        f"got {repr(given)[:60]}"
    )


def _unwrapped(given: Any) -> Any:
    """The element of a tensor or array that has only one. Anything else is returned as it is."""
    if not hasattr(given, "shape") or not hasattr(given, "item"):
        return given
    if any(size != 1 for size in given.shape):
        raise InputError(f"it has shape {tuple(given.shape)}, not one number")
    is_half = str(getattr(given, "dtype", "")).endswith("float16")
    return _shortest_decimal(given) if is_half else given.item()


def _shortest_decimal(half: Any) -> float:
    """The shortest number that half precision rounds to this one, as 0.95 for 0.94921875."""
    exact = float(half.item())
    shorter = (float(f"{exact:.{digits}g}") for digits in range(1, 6))
    return next((number for number in shorter if half * 0 + number == half), exact)
