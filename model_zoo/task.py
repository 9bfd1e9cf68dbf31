"""What the stacked trainer needs to know about a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

Examples = tuple[Any, Any]
"""Integer tokens [example, position] and answers [example], as NumPy arrays or tensors."""


class Task(ABC):
    """Sequences of `length` tokens below `d_vocab`, each with one answer at its last position.

    Write a task as a frozen dataclass. Its fields are settings that `--zoo-set` can override.
    """

    if TYPE_CHECKING:
        # A subclass may give these as fields, constants or properties.
        @property
        def d_vocab(self) -> int: ...
        @property
        def length(self) -> int: ...

    @abstractmethod
    def training_data(self, seed: int) -> Iterator[Examples]:
        """Yield examples without end, any number at a time. The trainer cuts them into batches."""

    @abstractmethod
    def held_out(self, seed: int) -> Examples:
        """The examples on which claims measure the model of this seed."""
