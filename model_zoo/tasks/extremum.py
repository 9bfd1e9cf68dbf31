"""The task of naming the largest, or the smallest, token of a sequence."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.tasks.task import LONGEST_SEQUENCE, Task, TokensAndAnswers

Integers = NDArray[np.int64]

TRAINING_SHARE = 0.7
MOST_SEQUENCES_TO_SPLIT = 2**20
MOST_HELD_OUT_TOKENS = 25_000_000
EXAMPLES_PER_DRAW = 6400
SPLIT_STREAM, TRAINING_STREAM, HELD_OUT_STREAM = 1, 2, 3


@dataclass(frozen=True)
class Extremum(Task):
    length: int = 2
    d_vocab: int = 64
    target: Literal["max", "min"] = field(
        default="max",
        metadata={"meaning": "Whether to name the largest token (max) or the smallest (min)."},
    )
    data: Literal["split", "sampled"] = field(
        default="sampled",
        metadata={
            "meaning": "Whether 30% of all sequences are held out (split), or all are drawn "
            "afresh (sampled)."
        },
    )
    held_out_size: int = field(
        default=2560, metadata={"meaning": "The number of held-out sequences, if they are sampled."}
    )

    def __post_init__(self) -> None:
        for name, least in (("length", 1), ("d_vocab", 2), ("held_out_size", 1)):
            if getattr(self, name) < least:
                raise InputError(f"{name} must be at least {least}, got {getattr(self, name)}")
        if self.length > LONGEST_SEQUENCE:
            raise InputError(f"length is {self.length:,}, and the limit is {LONGEST_SEQUENCE:,}")
        if (tokens := self.held_out_size * self.length) > MOST_HELD_OUT_TOKENS:
            raise InputError(
                f"held_out_size × length is {tokens:,}, and the limit is {MOST_HELD_OUT_TOKENS:,}"
            )
        if self.data == "split" and self.d_vocab**self.length > MOST_SEQUENCES_TO_SPLIT:
            raise InputError(
                f"length {self.length} has too many sequences to list and split; "
                "set data=sampled too"
            )

    def training_data(self, seed: int) -> Iterator[TokensAndAnswers]:
        rng = np.random.default_rng([seed, TRAINING_STREAM])
        if self.data == "split":
            numbers, _ = self._split(seed)
            while True:
                yield self._answered(self._spell(rng.choice(numbers, EXAMPLES_PER_DRAW)))
        while True:
            yield self._answered(rng.integers(self.d_vocab, size=(EXAMPLES_PER_DRAW, self.length)))

    def held_out(self, seed: int) -> TokensAndAnswers:
        if self.data == "split":
            return self._answered(self._spell(self._split(seed)[1]))
        rng = np.random.default_rng([seed, HELD_OUT_STREAM])
        return self._answered(rng.integers(self.d_vocab, size=(self.held_out_size, self.length)))

    def _split(self, seed: int) -> tuple[Integers, Integers]:
        numbers = _shuffled(self.d_vocab**self.length, seed)
        cut = int(TRAINING_SHARE * len(numbers))
        return numbers[:cut], numbers[cut:]

    def _spell(self, numbers: Integers) -> Integers:
        """The sequences that these numbers are in base `d_vocab`."""
        return np.stack(np.unravel_index(numbers, (self.d_vocab,) * self.length), axis=1)

    def _answered(self, tokens: Integers) -> TokensAndAnswers:
        # NumPy reduces a short last axis slowly.
        by_position = np.ascontiguousarray(tokens.T)
        return tokens, by_position.max(axis=0) if self.target == "max" else by_position.min(axis=0)


@lru_cache(maxsize=16)
def _shuffled(count: int, seed: int) -> Integers:
    return np.random.default_rng([seed, SPLIT_STREAM]).permutation(count)
