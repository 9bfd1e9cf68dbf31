"""Expectations and published figures, as data that can be printed, stored and compared."""

import math
from array import array
from decimal import Decimal
from operator import not_
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from circuitclaims.common.privacy import Name

LONE_VALUE = "value"
"""The name of a measurement that is a single number or label."""

Value = float | str | tuple[str, ...]
"""A number, a label, or a set of labels in their order."""


class Band(BaseModel):
    """The values that meet an expectation, made by `at_least`, `one_of` or their like."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    low: float | None = None
    high: float | None = None
    strict: bool = False
    centre: float | None = None
    authors_margin: bool = False
    # These are stored only when set, so that a range is stored as every release has stored it.
    runs: int | None = Field(default=None, exclude_if=not_)
    """How many trainings a published value comes from, where that was said."""
    one_of: Name[tuple[str | float, ...]] = Field(default=(), exclude_if=not_)
    includes: Name[tuple[str, ...]] = Field(default=(), exclude_if=not_)

    @property
    def is_counted(self) -> bool:
        """Whether its values are counted, in place of a mean."""
        return bool(self.one_of or self.includes)

    def can_judge(self, value: Value) -> bool:
        if self.includes:
            return isinstance(value, tuple)
        judges_labels = any(isinstance(option, str) for option in self.one_of)
        return judges_labels != isinstance(value, float)

    def as_compared(self, value: float) -> float:
        """The value as it is compared. A float32 counts as a bound that it cannot get nearer to."""
        bounds = (
            bound for bound in (self.low, self.high, *self.one_of) if isinstance(bound, float)
        )
        return next((bound for bound in bounds if _in_float32(bound) == value), tidy(value))

    def side_of(self, value: float) -> Literal["lower", "matches", "higher"]:
        value = self.as_compared(value)
        if self.low is not None and (value <= self.low if self.strict else value < self.low):
            return "lower"
        if self.high is not None and (value >= self.high if self.strict else value > self.high):
            return "higher"
        return "matches"

    def holds(self, value: Value) -> bool:
        if isinstance(value, str | tuple):
            has_members = isinstance(value, tuple) and set(self.includes) <= set(value)
            return has_members if self.includes else label_text(value) in self.one_of
        if self.is_counted:
            return self.as_compared(value) in self.one_of
        return math.isfinite(value) and self.side_of(value) == "matches"

    def room(self, value: float) -> float:
        """The distance to the nearer bound, which is negative outside."""
        above = math.inf if self.low is None else value - self.low
        return min(above, math.inf if self.high is None else self.high - value)

    @property
    def margin(self) -> float:
        return 0.0 if self.centre is None or self.high is None else _gap(self.high, self.centre)

    def __str__(self) -> str:
        if self.includes:
            return f"a set with {' and '.join(map(_quoted, self.includes))}"
        if self.one_of:
            return " or ".join(map(_quoted, self.one_of))
        low, high = ("" if bound is None else exact(bound) for bound in (self.low, self.high))
        if low == high:
            return f"= {low}"
        if not high:
            return f"{'>' if self.strict else '≥'} {low}"
        if not low:
            return f"{'<' if self.strict else '≤'} {high}"
        if self.centre is not None:
            return f"within {exact(self.margin)} of {exact(self.centre)}"
        return f"{low} to {high}"


def label_text(value: Value) -> str:
    """The text under which a value is counted."""
    if isinstance(value, tuple):
        return ", ".join(value)
    return value if isinstance(value, str) else exact(value + 0.0)  # Adding turns −0 into 0.


def _quoted(option: str | float) -> str:
    return f"“{option}”" if isinstance(option, str) else label_text(option)


def _in_float32(number: float) -> float:
    return float(array("f", [number])[0])


def _gap(high: float, low: float) -> float:
    """`high` less `low`, worked out in decimal, where no rounding error creeps in."""
    return float(Decimal(exact(high)) - Decimal(exact(low)))


def tidy(number: float) -> float:
    """The number to 12 digits, so that 1 − 0.1 and 54/60 fall on the same side of a bound."""
    return float(exact(number))


def exact(number: float) -> str:
    return f"{number:.12g}"
