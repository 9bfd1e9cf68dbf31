"""Would training read the same things today?"""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

from circuitclaims.model_zoo.reads.contents import ABSENT, file_digests
from circuitclaims.model_zoo.reads.guessing import names_in
from circuitclaims.model_zoo.reads.places import Places
from circuitclaims.model_zoo.reads.reads import Reads
from circuitclaims.model_zoo.reads.sorting import UNSTEADY, folders_above

Lists = Callable[[], list[Reads]]
"""Gives lists of reads with absolute paths. It is called only if something seems changed."""


class Checker:
    """Finds changes in what one recipe read. `own` are its lists, and `every` the whole zoo's."""

    def __init__(self, places: Places, own: Lists, every: Lists, digests: dict[str, str]) -> None:
        self._places, self._own, self._every, self._digests = places, own, every, digests
        self._changes: dict[int, str | None] = {}

    def change_in(self, reads: Reads) -> str | None:
        """A change such as `data.csv has changed`.

        It looks once, so that a run keeps to one answer.
        """
        if id(reads) not in self._changes:
            # Two trainings may each have made a file that the other read.
            self._changes[id(reads)] = None
            self._changes[id(reads)] = next(self._differences(reads), None)
        return self._changes[id(reads)]

    def are_at_odds(self, first: Reads, second: Reads) -> bool:
        """Whether two seeds read the same input, and found it different."""
        return bool(_differing(first.variables, second.variables)) or any(
            UNSTEADY not in (first.opened[path], second.opened[path])
            and path not in self._every_output
            for path in _differing(first.opened, second.opened)
        )

    def _differences(self, reads: Reads) -> Iterator[str]:
        for name, then in reads.variables.items():
            if self._places.variable(name) != then:
                yield f"${name} has changed"
        shown = self._places.shown
        for path, now in self._changed(reads.opened | reads.named):
            if path in reads.named and path in self._own_outputs:
                continue
            if now != ABSENT:
                yield f"{shown(path)} has changed"
            elif not self._would_be_made(path, reads.opened.get(path) or reads.named[path]):
                yield f"{shown(path)} is gone"
        for path in reads.listed:
            if not os.path.lexists(path) and path not in self._every_output:
                yield f"{shown(path)} is gone"
        known = {*reads.opened, *reads.named, *reads.listed}
        for path in (path for pattern in reads.patterns for path in _matches(pattern)):
            if path not in known and not self._is_an_output(path):
                yield f"{shown(path)} is new"
        for path, now in self._changed(self._left_for_others(reads)):
            if now != ABSENT:
                yield f"{shown(path)} has changed"

    def _changed(self, then: Mapping[str, str]) -> list[tuple[str, str]]:
        self._digests |= file_digests(then.keys() - self._digests.keys())
        return [(path, now) for path in then if (now := self._digests[path]) != then[path]]

    def _would_be_made(self, path: str, digest: str) -> bool:
        """Whether a training downloaded or cached it, and would do the same again."""
        makers = (reads for reads in self._every() if reads.written.get(path) == digest)
        return any(self.change_in(reads) is None for reads in makers)

    def _is_an_output(self, path: str) -> bool:
        if path in self._own_outputs or (os.path.isdir(path) and path in self._every_output):
            return True
        # Another study's training may have written a file of the same name.
        written = (reads.written[path] for reads in self._every() if path in reads.written)
        return any(not self._changed({path: digest}) for digest in written)

    def _left_for_others(self, reads: Reads) -> dict[str, str]:
        """The files that a training wrote and other seeds read.

        They are data, and may be replaced.
        """
        others = self._own() if reads.written else []
        return {
            path: digest
            for path, digest in reads.written.items()
            if any(other.opened.get(path) == digest for other in others)
        }

    @cached_property
    def _own_outputs(self) -> set[str]:
        return _outputs(self._own())

    @cached_property
    def _every_output(self) -> set[str]:
        return _outputs(self._every())


def _outputs(lists: list[Reads]) -> set[str]:
    """The files that these trainings wrote, and the folders above them."""
    files = {path for reads in lists for path in reads.written}
    return files | folders_above(files)


def _differing(first: Mapping[str, str], second: Mapping[str, str]) -> list[str]:
    return [name for name, digest in first.items() if second.get(name, digest) != digest]


def _matches(pattern: str) -> list[str]:
    folder, name = os.path.split(pattern)
    if not name.startswith("*"):
        return [pattern] if os.path.isfile(pattern) else []
    return [os.path.join(folder, n) for n in names_in(folder) if n.lower().endswith(name[1:])]
