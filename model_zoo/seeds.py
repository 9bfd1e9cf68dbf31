"""Which seeds a run uses."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, count, islice
from numbers import Integral

from circuitclaims.common.errors import InputError

CANONICAL_SEED = 123
MOST_SEEDS = 100_000
UNKNOWN_SEED = (
    "the claim asks for the seed, and this file's is not known; give Released the seeds=[…] of its "
    "files, or put {seed} in its path. For random numbers alone, use torch's or NumPy's, which "
    "are seeded for you"
)

Seeds = int | Iterable[int]
"""A count of the first seeds, or the seeds themselves."""


def first_seeds(number: int) -> list[int]:
    """The first seeds: 123, 0, 1, 2, …, which is the max write-up's order, without repeats."""
    others = (seed for seed in count() if seed != CANONICAL_SEED)
    return list(islice(chain([CANONICAL_SEED], others), number))


def is_a_count(seeds: Sequence[int]) -> bool:
    """Whether these are the seeds that a count stands for."""
    return list(seeds) == first_seeds(len(seeds))


def extended(seeds: Sequence[int], number: int) -> list[int]:
    """These seeds, and those that come next, up to `number` in all."""
    if is_a_count(seeds):
        return first_seeds(number)
    return [*seeds, *islice(count(max(seeds) + 1), number - len(seeds))]


def parse_seeds(text: str) -> list[int]:
    """The seeds that `--zoo-seeds` names: the first `N`, `A:B` for A to B − 1, or a list."""
    if "," in text and re.fullmatch(r"(?:\s*[0-9]{1,18}\s*(?:,|$))+", text):
        return seeds_from([int(seed) for seed in re.findall("[0-9]+", text)])
    if match := re.fullmatch(r"(?:([0-9]{1,18}):)?([0-9]{1,18})", text.strip()):
        start, stop = int(match[1] or 0), int(match[2])
        if 0 < stop - start <= MOST_SEEDS:
            return list(range(start, stop)) if match[1] else first_seeds(stop)
    raise InputError(
        f"seeds must be a count from 1 to {MOST_SEEDS:,}, a range A:B with A < B, or a list such "
        f"as 0,1,2; got {text!r}"
    )


def most_seeds(given: object, option: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", str(given)) or not 0 < int(str(given)) <= MOST_SEEDS:
        raise InputError(f"{option} takes a count of seeds from 1 to {MOST_SEEDS:,}, got {given!r}")
    return int(str(given))


def seeds_from(given: Seeds) -> list[int]:
    """The seeds that an argument names: a count of the first ones, or the seeds themselves."""
    listed = list(islice(given, MOST_SEEDS + 1)) if isinstance(given, Iterable) else [given]
    whole = [int(n) for n in listed if isinstance(n, Integral) and not isinstance(n, bool)]
    if not isinstance(given, Iterable):
        if whole and 0 < whole[0] <= MOST_SEEDS:
            return first_seeds(whole[0])
    elif 0 < len(set(whole)) == len(listed) <= MOST_SEEDS and min(whole) >= 0:
        return whole
    raise InputError(
        f"seeds must be a count from 1 to {MOST_SEEDS:,}, or as many different whole numbers of "
        f"0 or more; got {repr(given)[:60]}"
    )
