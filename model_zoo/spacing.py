"""At which steps of a training the snapshots are taken."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from circuitclaims.common.errors import InputError

USUAL_SNAPSHOTS = 12
FEWEST_SNAPSHOTS, MOST_SNAPSHOTS = 2, 200
# The last step is about this many times the first that is worth a snapshot.
SPAN = 1000
CANDIDATES_FOR_EACH_SNAPSHOT = 8


@dataclass(frozen=True)
class Spacing(ABC):
    """A choice of steps for snapshots. Its `str` is as a command line writes it."""

    count: int

    @property
    @abstractmethod
    def name(self) -> int | str:
        """Part of the name of a file of snapshots."""

    @abstractmethod
    def steps(self, last: int) -> list[int]:
        """The steps for a training of known length. They end in `last`."""

    @abstractmethod
    def spare(self, steps: Sequence[int]) -> int | None:
        """The snapshot to let go, if any, while a training's length is unknown.

        Never the latest.
        """

    def kept(self, steps: Sequence[int]) -> list[int]:
        """The steps to store, of those that remain when a training of unknown length ends."""
        return list(steps)

    def among(self, steps: Sequence[int]) -> list[int]:
        """The steps to take, of those at which someone else has saved a run."""
        ideal = self.steps(steps[-1])
        return sorted({min(steps, key=lambda step: abs(step - wanted)) for wanted in ideal})

    def judged(self, steps: Sequence[int]) -> list[int]:
        """The steps on which to judge a claim, of those that are stored."""
        return list(steps)

    def lacking(self, steps: Sequence[int]) -> list[int]:
        """The steps that the user named, and that are not among these."""
        return []


class Logarithmic(Spacing):
    def __str__(self) -> str:
        return str(self.count)

    @property
    def name(self) -> int:
        return self.count

    def steps(self, last: int) -> list[int]:
        steps = [max(1, last // SPAN)]
        for left in range(self.count - 1, 0, -1):
            steps.append(max(steps[-1] + 1, round(steps[-1] * (last / steps[-1]) ** (1 / left))))
        return [*(step for step in steps[:-1] if step < last), last]

    def spare(self, steps: Sequence[int]) -> int | None:
        offset = 1 + steps[-1] / SPAN
        return _most_crowded(steps, self.count, lambda low, high: (high + offset) / (low + offset))


class Usual(Logarithmic):
    """What `history=True` asks for. Of a run that is already saved, that is every step."""

    def __str__(self) -> str:
        return "True"

    def among(self, steps: Sequence[int]) -> list[int]:
        return list(steps)


class Linear(Spacing):
    def __str__(self) -> str:
        return f"linear:{self.count}"

    @property
    def name(self) -> str:
        return f"linear-{self.count}"

    def steps(self, last: int) -> list[int]:
        return sorted({-(-last * place // self.count) for place in range(1, self.count + 1)})

    def spare(self, steps: Sequence[int]) -> int | None:
        room = CANDIDATES_FOR_EACH_SNAPSHOT * self.count
        return _most_crowded(steps, room, lambda low, high: high - low)

    def kept(self, steps: Sequence[int]) -> list[int]:
        return self.among(steps)


@dataclass(frozen=True)
class Chosen(Spacing):
    chosen: tuple[int, ...]

    def __str__(self) -> str:
        # Without a comma, a single step would be read as a count.
        return ",".join(map(str, self.chosen)) if self.count > 1 else f"{self.chosen[0]},"

    @property
    def name(self) -> str:
        return f"steps-{hashlib.sha256(str(self).encode()).hexdigest()[:12]}"

    def steps(self, last: int) -> list[int]:
        return [*(step for step in self.chosen if step < last), last]

    def spare(self, steps: Sequence[int]) -> int | None:
        return next((step for step in steps[-2:-1] if step not in self.chosen), None)

    def among(self, steps: Sequence[int]) -> list[int]:
        return [step for step in steps if step in self.chosen]

    def judged(self, steps: Sequence[int]) -> list[int]:
        """The chosen steps. The last step of training stands in for any that lie beyond it."""
        return [s for s in steps if s in self.chosen or s == steps[-1] < self.chosen[-1]]

    def lacking(self, steps: Sequence[int]) -> list[int]:
        return [step for step in self.chosen if step not in steps]


def spacing_from(given: object, option: str) -> Spacing | None:
    """The spacing that `--claims-history` or `history=` asks for."""
    if given is None or isinstance(given, bool):
        return Usual(USUAL_SNAPSHOTS) if given else None
    listed = given.rstrip(", ").split(",") if isinstance(given, str) and "," in given else given
    if isinstance(listed, Iterable) and not isinstance(listed, str | bytes):
        texts = [_as_text(step) for step in islice(listed, MOST_SNAPSHOTS + 1)]
        if 0 < len(texts) <= MOST_SNAPSHOTS and all(map(_is_step, texts)):
            steps = tuple(sorted(set(map(int, texts))))
            return Chosen(len(steps), steps)
    count = str(given).removeprefix("linear:")
    if count in map(str, range(FEWEST_SNAPSHOTS, MOST_SNAPSHOTS + 1)):
        return (Logarithmic if count == str(given) else Linear)(int(count))
    raise InputError(
        f"{option} takes a count of snapshots from {FEWEST_SNAPSHOTS} to {MOST_SNAPSHOTS}, "
        f"linear:COUNT, or up to {MOST_SNAPSHOTS} steps such as 100,150,200; got {given!r:.60}"
    )


def _as_text(step: Any) -> str:
    """A step as text. `np.linspace` gives floats, which stand for the nearest steps."""
    step = step.item() if getattr(step, "ndim", None) == 0 else step
    return str(round(step) if isinstance(step, float) and math.isfinite(step) else step).strip()


def _is_step(text: str) -> bool:
    return text.isdecimal() and len(text) < 19


def _most_crowded(
    steps: Sequence[int], room: int, distance: Callable[[int, int], float]
) -> int | None:
    """The step whose neighbours lie closest, if there are more than `room`. Both ends stay."""
    if len(steps) <= room:
        return None
    inner = zip(steps, steps[1:], steps[2:], strict=False)
    return min(inner, key=lambda three: distance(three[0], three[2]))[1]
