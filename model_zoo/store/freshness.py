"""Whether a stored model is the one that training would make today.

Its cache key answers for the code and the settings. This answers for data and libraries.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from circuitclaims.common.errors import InputError
from circuitclaims.common.installed import release_of
from circuitclaims.model_zoo.reads.checking import Checker
from circuitclaims.model_zoo.reads.places import Places
from circuitclaims.model_zoo.reads.reads import Reads

Metadata = Mapping[str, Any]


class Origin(NamedTuple):
    """What a recipe's checkpoints are checked against."""

    study: Path
    libraries: Mapping[str, str]


def list_entry(folder: str, metadata: Metadata) -> str | None:
    """Where the zoo keeps the list of what a checkpoint's training read, if it read anything."""
    name = metadata.get("reads", {}).get("list")
    return f"{folder}/{name}.reads" if name else None


class Freshness:
    """Tells whether checkpoints are outdated, as things stood before any fixture changed them."""

    def __init__(self, zoo: Path, read: Callable[[Path], bytes]) -> None:
        self._zoo, self._read = zoo, read
        self.origins: dict[str, Origin] = {}
        """Each recipe's origin, by its folder.

        A folder that is not here is only being looked at.
        """
        self._checkers: dict[str, Checker] = {}
        self._lists: dict[tuple[str, Path], Reads] = {}
        self.begin()

    def begin(self) -> bool:
        """Look afresh from now on. True if an earlier answer may no longer hold."""
        had_looked = bool(self._lists)
        self._start, self._digests = Places(Path()), dict[str, str]()
        self._checkers, self._lists = {}, {}
        return had_looked

    def forget_checks(self) -> None:
        """Check again from now on: a new list in the zoo may show a file to be an output."""
        self._checkers = {}

    def other_versions(self, folder: str, metadata: Metadata) -> dict[str, str]:
        """The libraries that trained it, where they are not today's."""
        then, libraries = metadata["versions"], self.origins[folder].libraries
        return {
            name: then.get(name, "absent")
            for name, now in libraries.items()
            if release_of(then.get(name, "")) != now
        }

    def change_in_data(self, folder: str, metadata: Metadata) -> str | None:
        """What has changed in a checkpoint's data, as in `data.csv has changed`."""
        try:
            reads = self.reads(folder, metadata)
        except (InputError, OSError):
            return "the list of what its training read is lost"
        return self.checker(folder).change_in(reads) if reads else None

    def reads(self, folder: str, metadata: Metadata) -> Reads | None:
        """What a checkpoint's training read, with absolute paths."""
        entry = list_entry(folder, metadata)
        return self._list(entry, self.origins[folder].study) if entry else None

    def checker(self, folder: str) -> Checker:
        if folder not in self._checkers:
            study = self.origins[folder].study
            own, every = (cache(partial(self._lists_in, where, study)) for where in (folder, "*"))
            self._checkers[folder] = Checker(self._places(study), own, every, self._digests)
        return self._checkers[folder]

    def _places(self, study: Path) -> Places:
        return replace(self._start, study=study)

    def _list(self, entry: str, study: Path) -> Reads:
        if (entry, study) not in self._lists:
            stored = Reads.parse(self._read(self._zoo / entry))
            self._lists[entry, study] = stored.at(self._places(study))
        return self._lists[entry, study]

    def _lists_in(self, folders: str, study: Path) -> list[Reads]:
        found = []
        for path in self._zoo.glob(f"{folders}/*.reads"):
            with suppress(InputError, OSError):
                found.append(self._list(path.relative_to(self._zoo).as_posix(), study))
        return found
