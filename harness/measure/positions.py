"""At which positions of each example a part is changed."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.measure.networks.base import Network, padding_error
from circuitclaims.measure.parts import Part, Parts, listed
from circuitclaims.measure.sequences import (
    Sequences,
    is_list_of_sequences,
    require_one_each,
)

Placed = dict[Part, Tensor | None]
"""Each part with booleans [example, position], or None for every position."""


@dataclass(frozen=True)
class PerExample:
    positions: tuple[int, ...]

    def __repr__(self) -> str:
        return "per_example(…)"


def per_example(positions: Any) -> PerExample:
    """One position for each example, for `at=` or a dict of parts: `{Head(5, 5): per_example(s2)}`.

    A negative position counts from the end of its own example.
    """
    try:
        plain = positions.tolist() if hasattr(positions, "tolist") else list(positions)
        if not any(isinstance(position, bool) for position in plain):
            return PerExample(tuple(map(operator.index, plain)))
    except TypeError:
        pass
    raise InputError(f"per_example takes an integer for each example, got {repr(positions)[:60]}")


def outside(circuit: Placed, whole: Placed) -> Placed:
    """The rest of `whole`, which includes the circuit's own parts at other positions."""
    rest = {}
    for part, mask in whole.items():
        if part not in circuit:
            rest[part] = mask
        elif (kept := circuit[part]) is not None:
            rest[part] = ~kept if mask is None else mask & ~kept
    return rest


@dataclass(frozen=True)
class Placing:
    network: Network
    inputs: Sequences

    def placed(self, parts: Parts, at: Any = None) -> Placed:
        if not isinstance(parts, Mapping):
            return dict.fromkeys(listed(parts), self._mask(at))
        listed(parts)  # It must not be empty.
        placed = self.circuit(parts)
        if at is not None:
            raise InputError("a dict of parts gives their positions, so it cannot go with at=")
        return placed

    def circuit(self, parts: Parts) -> Placed:
        """A circuit's parts with their positions. Unlike other sets of parts, it may be empty."""
        if not isinstance(parts, Mapping):
            return dict.fromkeys(listed(parts, may_be_empty=True))
        for part, at in parts.items():
            if _is_no_position(at):
                raise InputError(
                    f"a dict gives each part its positions, and {part} has {at!r:.40}; write -1 "
                    "for the last position, or pass list(parts) for every position"
                )
        # Parts at the same positions share a mask, and are then replaced together.
        masks = {key: self._mask(at) for key, at in {id(at): at for at in parts.values()}.items()}
        return {part: masks[id(parts[part])] for part in listed(parts, may_be_empty=True)}

    def indices(self, at: Any) -> Tensor:
        """The positions that `at` names, as [example, column]. -1 fills a row that has fewer."""
        mask = self._mask(at)
        if mask is None:
            mask = torch.arange(self.inputs.padded.shape[1]) < self.inputs.lengths[:, None]
        elif isinstance(at, list | tuple | range) and not is_list_of_sequences(at):
            return torch.cat([self.indices(item) for item in at], dim=1)
        chosen, order = mask.sort(dim=1, descending=True, stable=True)
        return order.masked_fill(~chosen, -1)[:, : int(mask.sum(1).max())]

    def _mask(self, at: Any) -> Tensor | None:
        if at is None:
            return None
        if self.inputs.padded.ndim < 2:
            raise InputError("at= names positions, and these inputs have none")
        mask = torch.zeros(self.inputs.padded.shape[:2], dtype=torch.bool)
        try:
            # As an array, one position for each example could not be told from a list for all.
            if getattr(at, "ndim", 0) or is_list_of_sequences(at):
                mask |= self._booleans(at)
            else:
                self._mark_positions(at, mask)
        except (TypeError, RuntimeError, OverflowError) as error:
            raise self._usage(at) from error
        if not mask.any():
            raise InputError("at names no position, so nothing would change")
        beyond = mask & (torch.arange(mask.shape[1]) >= self.inputs.lengths[:, None])
        for example, position in beyond.nonzero()[:1].tolist():
            raise self._no_such_position(example, position)
        return mask

    def _booleans(self, at: Any) -> Tensor:
        booleans = Sequences.of("at", at)
        if booleans.is_ragged:
            self.inputs.require_like("at", booleans)
        return booleans.padded.cpu()

    def _mark_positions(self, at: Any, mask: Tensor) -> None:
        are_several = isinstance(at, list | tuple | range | set)
        given = islice(at, mask.shape[1] + 1) if are_several else [at]
        items = [item if isinstance(item, PerExample) else operator.index(item) for item in given]
        if len(set(items)) < len(items):
            raise self._usage(at)
        lengths, examples = self.inputs.lengths, torch.arange(len(mask))
        padding = self._padding()
        for item in items:
            own = item.positions if isinstance(item, PerExample) else [item] * len(mask)
            require_one_each("per_example", len(own), len(mask))
            asked = torch.tensor(own)
            for (example,) in ((asked < -lengths) | (asked >= lengths)).nonzero()[:1].tolist():
                raise self._no_such_position(example, own[example] if item is at else at)
            mask[examples, asked % lengths] = True
            # A negative position should count from a prompt's end. An edit past that does nothing.
            if (padding[examples, asked % lengths] & ((asked < 0) | (len(items) == 1))).any():
                raise padding_error(f"at={item}")

    def _padding(self) -> Tensor:
        whole = torch.zeros(self.inputs.padded.shape[:2], dtype=torch.bool)
        for rows in self.inputs.by_length():
            if (padding := self.network.padding(self.inputs[rows])) is not None:
                whole[rows, : padding.shape[1]] = padding
        return whole

    def _no_such_position(self, example: int, at: Any) -> InputError:
        length = self.inputs.lengths[example]
        return InputError(
            f"example {example} has length {length}, so it takes a position below {length}; "
            f"got {repr(at)[:60]}"
        )

    def _usage(self, at: Any) -> InputError:
        count, length = self.inputs.padded.shape[:2]
        return InputError(
            f"at takes a position below {length}, a list of different ones, "
            f"per_example(positions), or booleans of shape {(count, length)}; got {repr(at)[:60]}"
        )


def is_one_position(at: Any) -> bool:
    """Whether `at` names one position for each example, and is no list or table of them."""
    are_several = isinstance(at, list | tuple | range | set) or getattr(at, "ndim", 0) > 0
    return at is not None and not are_several


def _is_no_position(value: object) -> bool:
    is_score = isinstance(value, Tensor) and value.is_floating_point() and not value.ndim
    return is_score or isinstance(value, float | str)
