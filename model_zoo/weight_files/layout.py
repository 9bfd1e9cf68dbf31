"""A pattern such as `runs/seed{seed}/step_{step}.pt`, which says where a file stands in its run."""

import re
from pathlib import PurePath
from typing import NamedTuple

from circuitclaims.common.errors import InputError

# A format, as in `{step:06d}`, may come with a path that is copied from a training script.
PLACEHOLDER = re.compile(r"\{(seed|step)(?::[^{}/]*)?\}")
WILDCARDS = {"**/": "(.*/)?", "*": "([^/]*)", "?": "([^/])"}
TOKEN = re.compile(rf"{PLACEHOLDER.pattern}|\*\*/|.", re.DOTALL)


class Position(NamedTuple):
    run: object
    """What the files of one run share: the seed, or else the path without its step."""
    seed: int | None
    step: int | None


class Layout:
    """A pattern, which is matched against the end of a path."""

    def __init__(self, pattern: object) -> None:
        if not isinstance(pattern, str | PurePath) or not PLACEHOLDER.search(str(pattern)):
            raise InputError(
                'layout takes a pattern with {seed} or {step}, such as "seed{seed}/{step}.pt"; '
                f"got {pattern!r:.60}"
            )
        self._pattern, self._names = PurePath(pattern).as_posix(), set[str]()
        self._regex = re.compile(f"(?:^|/){TOKEN.sub(self._translated, self._pattern)}$")

    def __repr__(self) -> str:
        return self._pattern

    def position_of(self, parts: tuple[str, ...]) -> Position | None:
        """Where a file stands, by the parts of its path. None if it does not fit."""
        path = PurePath(*parts).as_posix()
        if not (match := self._regex.search(path)):
            return None
        numbers = {name: int(digits) for name, digits in match.groupdict().items()}
        if "seed" in numbers:
            return Position(numbers["seed"], numbers["seed"], numbers.get("step"))
        wildcards = list(match.groups())
        del wildcards[self._regex.groupindex["step"] - 1]
        return Position((self._pattern, path[: match.start()], *wildcards), None, numbers["step"])

    def _translated(self, token: re.Match[str]) -> str:
        if not (name := token[1]):
            return WILDCARDS.get(token[0]) or re.escape(token[0])
        if name in self._names:
            return f"(?P={name})"
        self._names.add(name)
        return f"(?<![0-9])(?P<{name}>[0-9]{{1,18}})(?![0-9])"
