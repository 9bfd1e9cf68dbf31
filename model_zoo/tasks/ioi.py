"""Symbolic indirect object identification: `<BOS> first second repeat <MID>` → the other name."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations, repeat
from typing import ClassVar

import numpy as np

from circuitclaims.model_zoo.tasks.task import Task, TokensAndAnswers

NAMES = range(6)
BOS, MID = 6, 7


@dataclass(frozen=True)
class SymbolicIOI(Task):
    """Indirect object identification on 60 sequences, which serve for training and measuring.

    The first 30 repeat the second name, and the last 30 the first.
    """

    d_vocab: ClassVar[int] = 8
    length: ClassVar[int] = 5

    def training_data(self, seed: int) -> Iterator[TokensAndAnswers]:
        tokens, answers = self.held_out(seed)
        # Many copies at a time cost less to hand over than one.
        return repeat((np.tile(tokens, (50, 1)), np.tile(answers, 50)))

    def held_out(self, seed: int) -> TokensAndAnswers:
        pairs = list(permutations(NAMES, 2))
        rows = [(BOS, b, a, a, MID, b) for b, a in pairs] + [
            (BOS, b, a, b, MID, a) for b, a in pairs
        ]
        table = np.array(rows, dtype=np.int64)
        return table[:, :-1], table[:, -1]
