"""A claim's values over its runs, as columns. The gate compares two such samples."""

from collections import Counter
from collections.abc import Callable, Iterable
from operator import not_
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from circuitclaims.common.privacy import Name
from circuitclaims.judge import stats
from circuitclaims.judge.records.record import Record

Verdict = Literal[
    "replicated", "seed-dependent", "not-replicated", "inconclusive", "error", "not-run"
]


class Summary(Record):
    """The mean and spread of one number's finite values."""

    mean: float | None
    sd: float | None
    interval: tuple[float, float] | None
    """The 95% interval of the mean."""


class Sample(Record):
    """What a claim measured over some seeds: the part of a result that the gate compares."""

    verdict: Verdict
    held: NonNegativeInt
    usable: NonNegativeInt
    seeds: NonNegativeInt
    """How many runs were measured, usable or not."""
    values: dict[str, list[float | None]]
    """For each named number, its value in each usable seed."""
    labels: Name[dict[str, list[str | None]]] = Field(default={}, exclude_if=not_)
    """Each label in each usable seed. Numbers that `one_of` judges count as labels."""
    never: NonNegativeInt = Field(default=0, exclude_if=not_)
    """How many usable seeds have no values, because a curve never reached its level."""

    @model_validator(mode="after")
    def _counts_agree(self) -> Self:
        if not self.held <= self.usable <= self.seeds:
            raise ValueError("held ≤ usable ≤ seeds does not hold")
        if any(len(column) != self.usable for column in self._columns):
            raise ValueError(f"there must be one value for each of the {self.usable} usable seeds")
        return self

    @property
    def names(self) -> list[str]:
        return [*self.labels, *self.values]

    @property
    def _columns(self) -> list[list[Any]]:
        return [*self.values.values(), *self.labels.values()]

    @property
    def share(self) -> float:
        return self.held / self.usable if self.usable else 0.0

    def numbers(self, name: str) -> list[float]:
        return [value for value in self.values.get(name, []) if value is not None]

    def counts(self, name: str) -> dict[str, int]:
        return commonest_first(label for label in self.labels.get(name, []) if label is not None)

    def mean(self, name: str) -> float | None:
        """The mean of a number's finite values."""
        return stats.mean(numbers) if (numbers := self.numbers(name)) else None

    def summary(self, name: str, looks: int = 1) -> Summary:
        numbers = self.numbers(name)
        interval = stats.mean_interval(numbers, looks)
        return Summary(mean=self.mean(name), sd=stats.deviation(numbers), interval=interval)

    def without_repeats(self) -> Self:
        """The sample with one seed alone, if all its seeds gave the same values."""
        if self.usable < 2 or any(len(set(column)) > 1 for column in self._columns):
            return self
        return self._with(lambda column: column[:1], held=min(self.held, 1), usable=1, seeds=1)

    def repeated(self, times: int) -> Self:
        counts = {name: getattr(self, name) * times for name in ("held", "usable", "seeds")}
        return self._with(lambda column: column * times, **counts)

    def _with(self, change: Callable[[list[Any]], list[Any]], **counts: int) -> Self:
        tables = {
            table: {name: change(column) for name, column in getattr(self, table).items()}
            for table in ("values", "labels")
        }
        return self.model_copy(update=counts | tables)

    def not_finite(self, name: str) -> int:
        """How many of a number's values were NaN or infinite."""
        return max(0, self.values.get(name, []).count(None) - self.never)


def commonest_first(labels: Iterable[str]) -> dict[str, int]:
    return dict(Counter(labels).most_common())
