"""A tensor for each example, where the examples may differ in length."""

import dataclasses
import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from circuitclaims.common.errors import InputError


@dataclass(frozen=True)
class Sequences:
    """Examples of any lengths, held in one padded tensor.

    No model sees the padding, since only examples of one length are ever taken together.
    """

    padded: Tensor
    lengths: Tensor
    is_ragged: bool = False

    @classmethod
    def of(cls, name: str, values: Any, fill: int = 0) -> Self:
        """The sequences in a tensor, a list, or a pandas column of either."""
        values = values.to_list() if hasattr(values, "to_list") else values
        if not is_list_of_sequences(values):
            return cls._of_one_length(as_tensor(name, values))
        rows = [as_tensor(f"{name} of example {i}", row) for i, row in enumerate(values)]
        for example, row in enumerate(rows):
            if not row.ndim or not len(row) or row.shape[1:] != rows[0].shape[1:]:
                raise InputError(
                    f"{name} of example {example} have shape {tuple(row.shape)}. Each example must "
                    "be one sequence that is not empty, such as to_tokens(text)[0]"
                )
        lengths, flat = torch.tensor(list(map(len, rows))), torch.cat(rows)
        padded = flat.new_full((len(rows), int(lengths.max()), *flat.shape[1:]), fill)
        padded[torch.arange(padded.shape[1]) < lengths[:, None]] = flat
        return cls(padded, lengths, is_ragged=len(lengths.unique()) > 1)

    @classmethod
    def _of_one_length(cls, whole: Tensor) -> Self:
        count, length, *_ = (*whole.shape, 0, 0)
        return cls(whole, torch.full((count,), length))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: Tensor) -> Tensor:
        """These examples, which must have one length."""
        chosen = self.padded.index_select(0, rows.to(self.padded.device))
        return chosen[:, : int(self.lengths[rows[0]])] if self.is_ragged else chosen

    def like(self, padded: Tensor) -> Self:
        return dataclasses.replace(self, padded=padded)

    def by_length(self) -> list[Tensor]:
        """The examples of each length, in their order."""
        return [(self.lengths == length).nonzero()[:, 0] for length in self.lengths.unique()]

    @cached_property
    def fingerprints(self) -> list[bytes]:
        """A digest of each example, by which it is known again in another experiment."""
        rows = list(self.padded.detach().cpu().float().numpy())
        if self.is_ragged:
            rows = [row[:length] for row, length in zip(rows, self.lengths.tolist(), strict=True)]
        return [hashlib.blake2b(row.tobytes(), digest_size=12).digest() for row in rows]

    def require_like(self, name: str, other: "Sequences") -> None:
        require_one_each(name, len(other), len(self))
        for (example,) in (self.lengths != other.lengths).nonzero()[:1].tolist():
            raise InputError(
                f"{name} must have the tokens' shape, but example {example} has length "
                f"{self.lengths[example]} in tokens, and {other.lengths[example]} in {name}"
            )


def require_one_each(name: str, entries: int, examples: int) -> None:
    if entries != examples:
        fault = "has none" if entries < examples else "does not exist"
        raise InputError(
            f"there are {examples} examples, and {name} has {entries} entries: "
            f"example {min(entries, examples)} {fault}"
        )


def is_list_of_sequences(values: Any) -> bool:
    """Whether each item is a sequence. Tensors that hold one number each count as numbers."""
    return isinstance(values, list | tuple) and any(
        isinstance(row, list | tuple) or (getattr(row, "ndim", 0) and row.shape != (1,))
        for row in values
    )


def as_tensor(name: str, values: Any) -> Tensor:
    try:
        return torch.as_tensor(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{name} must be a tensor, got {repr(values)[:60]}; a bridge's to_tokens converts text"
        ) from error
