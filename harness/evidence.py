"""What a claim's figures and notes are drawn from."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from circuitclaims.expectations import LONE_VALUE
from circuitclaims.judge.results import SeedResult


class Evidence:
    """The usable seeds of one claim, in the order of the run."""

    def __init__(self, results: Mapping[int, SeedResult], load: Callable[[int], Any]) -> None:
        self._results = {seed: result for seed, result in results.items() if result.usable}
        self._load = load
        self._example_taken = False

    @property
    def seeds(self) -> list[str]:
        return [result.label for result in self._results.values()]

    def values(self, name: str = LONE_VALUE) -> list[float]:
        """One of the claim's numbers, for each seed."""
        numbers = [result.values[name] for result in self._results.values()]
        return [math.nan if number is None else number for number in numbers]

    def models(self) -> Iterator[Any]:
        return map(self._load, self._results)

    def example(self) -> Any:
        """The first seed's model. The caption then names the seed, so that none is hand-picked."""
        self._example_taken = True
        return next(self.models())
