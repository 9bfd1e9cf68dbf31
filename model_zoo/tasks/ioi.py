"""Symbolic indirect object identification: `<BOS> first second repeat <MID>` → the other name."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations, repeat
from typing import ClassVar

import numpy as np

from circuitclaims.model_zoo.tasks.task import Examples, Task

NAMES = range(6)
BOS, MID = 6, 7

ROLES = {
    "BAAB": {"BOS": 0, "IO": 1, "S1": 2, "S2": 3, "MID": 4},
    "BABA": {"BOS": 0, "IO": 2, "S1": 1, "S2": 3, "MID": 4},
}
"""The position of each role in each template."""

ROWS = {"BAAB": slice(0, 30), "BABA": slice(30, 60)}
"""Where each template's sequences stand in the data."""


@dataclass(frozen=True)
class SymbolicIOI(Task):
    """All 60 sequences serve for both training and measuring, as in the paper."""

    d_vocab: ClassVar[int] = 8
    length: ClassVar[int] = 5

    def training_data(self, seed: int) -> Iterator[Examples]:
        tokens, answers = self.held_out(seed)
        # Many copies at a time cost less to hand over than one.
        return repeat((np.tile(tokens, (50, 1)), np.tile(answers, 50)))

    def held_out(self, seed: int) -> Examples:
        pairs = list(permutations(NAMES, 2))
        rows = [(BOS, b, a, a, MID, b) for b, a in pairs] + [
            (BOS, b, a, b, MID, a) for b, a in pairs
        ]
        table = np.array(rows, dtype=np.int64)
        return table[:, :-1], table[:, -1]
