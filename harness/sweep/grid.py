"""From `--vary` arguments to cells."""

import re
from collections.abc import Sequence
from itertools import product
from math import prod

from circuitclaims.model_zoo.errors import InputError

MOST_CELLS = 10_000


def parse_grid(axes: Sequence[str]) -> list[dict[str, str]]:
    """Every combination of the values, with the last axis changing fastest."""
    values: dict[str, list[str]] = {}
    for axis in axes:
        key, _, listed = (part.strip() for part in axis.partition("="))
        # A comma inside brackets belongs to a pair, such as betas=(0.9,0.95).
        items = [item.strip() for item in re.split(r",(?![^(\[]*[)\]])", listed)]
        if not key or not all(items):
            raise InputError(f"--vary takes KEY=VALUE,VALUE,…, got {axis!r}")
        if key in values:
            raise InputError(f"--vary names {key} twice; list all its values at once")
        values[key] = list(dict.fromkeys(value for item in items for value in _expand(item)))
    if (cells := prod(map(len, values.values()))) > MOST_CELLS:
        raise InputError(f"the grid has {cells:,} cells, and the limit is {MOST_CELLS:,}")
    return [dict(zip(values, cell, strict=True)) for cell in product(*values.values())]


def _expand(item: str) -> list[str]:
    if not (match := re.fullmatch(r"([0-9]+)\.\.([0-9]+)", item)):
        return [item]
    first, last = int(match[1]), int(match[2])
    if not 0 <= last - first < MOST_CELLS:
        raise InputError(f"the range {item} must rise, by less than {MOST_CELLS:,}")
    return [str(value) for value in range(first, last + 1)]
