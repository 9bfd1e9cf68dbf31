"""Sort what one training did into its inputs, its outputs, and what is neither."""

import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Literal

from circuitclaims.common.installed import inside_library_folder
from circuitclaims.model_zoo.keys.reach import Reach
from circuitclaims.model_zoo.reads.contents import ABSENT, file_digests
from circuitclaims.model_zoo.reads.guessing import ending_of, guesses, names_in
from circuitclaims.model_zoo.reads.places import HOME, Places, is_within
from circuitclaims.model_zoo.reads.reads import Reads
from circuitclaims.model_zoo.reads.watching import Event, Kind, Stamp

UNSTEADY = "changed while it was read"
DEVICES = ("/proc", "/sys", "/dev")
SYSTEM_FOLDERS = ("/etc", "/usr", "/bin", "/lib", "/System", "/Library")
# A file that ends so, and is only named, is something that the study produces.
PRODUCTS = (".log", ".png", ".pdf", ".svg", ".html", ".md", ".tex")
# These say where a job runs. What it reads from such a place counts by its contents.
ABOUT_THE_JOB = re.compile(r"PYTEST_\w+|SLURM_JOB_?ID|GITHUB_RUN_ID|HOME|PWD|TMPDIR")

Role = Literal["input", "unsteady", "output", "absent"]


class Sorter:
    """Sorts what a training touched into its inputs and its outputs.

    `remembered` is what the code read at another time, and may have kept. Paths are absolute.
    """

    def __init__(
        self,
        events: Mapping[Event, Stamp | None],
        remembered: Collection[Event],
        reach: Reach,
        places: Places,
        began: int,
    ) -> None:
        self._events, self._every_event = events, [*events, *remembered]
        self._places, self._began = places, began
        self._packages = {module.partition(".")[0] for module in reach.modules}
        self._variables = self._variables_read(reach.strings)
        values = (places.environment.get(name, "") for name in self._variables)
        self._strings = {*reach.strings, *values, *_of_kind("named", self._every_event)}
        self._named_places = [
            os.path.expanduser(s) for s in self._strings if s[1:2] and s[0] in "/~"
        ]
        self._typed: dict[str, str] = {}

    @cached_property
    def _sources(self) -> set[str]:
        """The files of the loaded modules. There are thousands, and most training opens nothing."""
        modules = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
        return {str(namespace.get("__file__")) for namespace in modules}

    def reads(self) -> Reads:
        roles = self._roles_of_seen_files()
        seen = {path for path, role in roles.items() if role != "absent"}
        listed = self._relevant(_of_kind("listed", self._every_event))
        guessed = guesses(self._strings, self._as_typed(listed), self._as_typed(seen), self._places)
        named = self._relevant([*guessed.files, *_of_kind("read", self._every_event)]) - {*roles}

        by_role: dict[Role, set[str]] = defaultdict(set)
        for path, role in roles.items():
            by_role[role].add(path)
        outputs = by_role["output"] | {path for path in named if self._is_new(Stamp.of(path))}
        own_kinds = set(map(_kind_of, outputs))
        named = {path for path in named - outputs if self._may_be_an_input(path, own_kinds)}
        entries, patterns = self._listings(listed, by_role["input"] | named, outputs)
        patterns |= (self._relevant(guessed.patterns) | by_role["absent"]) - own_kinds

        unsteady = dict.fromkeys(self._names(by_role["unsteady"]), UNSTEADY)
        return Reads(
            opened=self._digests(by_role["input"]) | unsteady,
            named=self._digests(named),
            listed=self._names(entries),
            patterns=self._names(patterns),
            written=self._digests(outputs),
            variables={name: self._places.variable(name) for name in self._variables},
        )

    def _roles_of_seen_files(self) -> dict[str, Role]:
        wrote = self._relevant(_of_kind("wrote", self._events))
        roles: dict[str, Role] = dict.fromkeys(wrote, "output")
        # In reverse, so that the first read of a file decides.
        for (kind, typed), then in reversed([*self._events.items()]):
            for path in self._relevant([typed] if kind == "read" else []):
                roles[path] = self._role(then, Stamp.of(path), was_written=path in wrote)
        return roles

    def _role(self, then: Stamp | None, now: Stamp | None, *, was_written: bool) -> Role:
        """The role of a file that training opened to read, from its state then and at the end."""
        if then is None:
            return "output" if now else "absent"
        if self._is_new(then):
            return "output"
        # NumPy opens a memory map for writing, even if it is only read.
        if now and now.contents == then.contents:
            return "input"
        return "output" if was_written else "unsteady"

    def _is_new(self, stamp: Stamp | None) -> bool:
        return stamp is not None and self._began < stamp.changed <= time.time_ns()

    def _may_be_an_input(self, named: str, own_kinds: set[str]) -> bool:
        if self._strings.isdisjoint([os.path.basename(named), self._typed[named]]):
            # The other seeds' checkpoints and logs lie beside this one's.
            return _kind_of(named) not in own_kinds
        return ending_of(named) not in PRODUCTS

    def _listings(
        self, folders: Iterable[str], inputs: set[str], outputs: set[str]
    ) -> tuple[set[str], set[str]]:
        """What the listed folders held, and the patterns under which a new file would count."""
        with_inputs, with_outputs = folders_above(inputs), folders_above(outputs)
        entries, patterns = set[str](), set[str]()
        for folder in folders:
            is_for_outputs = folder in with_outputs and folder not in with_inputs
            if is_for_outputs or os.path.exists(os.path.join(folder, "report.html")):
                continue
            endings = {""}
            if self._places.is_wide(folder):
                endings = {ending_of(path) for path in inputs if os.path.dirname(path) == folder}
                endings |= {ending_of(text) for text in self._strings if "*" in text}
                endings -= {""}
            names = (name for name in names_in(folder) if name.lower().endswith(tuple(endings)))
            typed = self._typed[folder]
            entries |= self._relevant(os.path.join(typed, name) for name in names)
            patterns |= self._relevant(os.path.join(typed, f"*{ending}") for ending in endings)
        return entries - inputs - outputs - with_outputs, patterns

    def _variables_read(self, strings: Collection[str]) -> list[str]:
        names = set(_of_kind("variable", self._every_event))
        if Event("environment", "") in self._every_event:
            # A copy of the environment reads it all. Only what the code names can matter to it.
            starts = tuple(text for text in strings if text.endswith("_") and text.isupper())
            names = {name for name in names if name in strings or name.startswith(starts)}
            names |= {
                text for text in strings if re.fullmatch(r"[A-Z]\w+", text) and text.isupper()
            }
        return sorted(name for name in names if not ABOUT_THE_JOB.fullmatch(name))

    def _relevant(self, typed_paths: Iterable[str]) -> set[str]:
        found = set()
        for typed in typed_paths:
            path = self._places.absolute(typed)
            if path in self._typed or self._is_relevant(path):
                self._typed.setdefault(path, typed)
                found.add(path)
        return found

    def _is_relevant(self, path: str) -> bool:
        """Whether a file could be data.

        Code is not, nor what belongs to a library or the system.
        """
        parts, places = path.split(os.sep), self._places
        if path in self._sources or ".git" in parts or "__pycache__" in parts:
            return False
        if inner := inside_library_folder(path):
            return inner.partition(os.sep)[0] in self._packages
        if is_within(path, os.path.dirname(sys.executable)) and os.access(path, os.X_OK):
            return False
        hidden = os.path.expanduser(f"{HOME}{os.sep}.")
        if path.startswith(hidden) and not places.project.startswith(hidden):
            return self._is_named(path)
        if any(is_within(path, folder) for folder in DEVICES):
            return is_within(path, "/dev/shm") and self._is_named(path)
        if is_within(path, places.project):
            return True
        is_the_systems = any(
            is_within(path, folder) for folder in (*SYSTEM_FOLDERS, sys.base_prefix)
        )
        return not is_the_systems or ("bin" not in parts and self._is_named(path))

    def _is_named(self, path: str) -> bool:
        """Whether the user's code leads to it, in a place where libraries keep their own files."""
        hidden_parts = (part for part in path.split(os.sep) if part.startswith("."))
        return not self._strings.isdisjoint([os.path.basename(path), *hidden_parts]) or any(
            is_within(path, place)
            for place in self._named_places
            if not self._places.is_wide(place)
        )

    def _as_typed(self, paths: Iterable[str]) -> set[str]:
        return {self._typed[path] for path in paths}

    def _names(self, paths: Iterable[str]) -> list[str]:
        return sorted(map(self._places.name, self._as_typed(paths)))

    def _digests(self, paths: Iterable[str]) -> dict[str, str]:
        return {
            self._places.name(self._typed[path]): digest
            for path, digest in sorted(file_digests(paths).items())
            if digest != ABSENT
        }


def folders_above(paths: Iterable[str]) -> set[str]:
    nearest = set(map(os.path.dirname, paths))
    return nearest | {str(parent) for folder in nearest for parent in Path(folder).parents}


def _of_kind(kind: Kind, events: Iterable[Event]) -> list[str]:
    return [event.what for event in events if event.kind == kind]


def _kind_of(path: str) -> str:
    """The pattern for the files beside it that have its ending."""
    return os.path.join(os.path.dirname(path), f"*{ending_of(path)}")
