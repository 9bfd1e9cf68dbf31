"""Names for paths that stay true when a study moves to another folder or machine."""

import os
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from circuitclaims.common.installed import LIBRARY_FOLDERS, inside_library_folder
from circuitclaims.model_zoo.keys.ownership import project_of
from circuitclaims.model_zoo.reads.contents import variable_digest

CURRENT, STUDY, PACKAGES, HOME = ".", "{study}", "{packages}", "~"


@dataclass(frozen=True)
class Places:
    """Where training starts from. A name is one of the four starts above, and a path from it."""

    study: Path
    """The folder of the training code."""
    current: str = field(default_factory=os.getcwd)
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)

    @cached_property
    def project(self) -> str:
        return str(project_of(self.study))

    def absolute(self, typed: str) -> str:
        """The absolute form of a path as the code gave it."""
        return os.path.normpath(os.path.join(self.current, typed))

    def name(self, typed: str) -> str:
        path, home = os.path.normpath(typed), os.path.expanduser(HOME)
        if not os.path.isabs(path):
            name = f"{CURRENT}/{path}"
        elif inner := inside_library_folder(path):
            name = f"{PACKAGES}/{inner}"
        elif is_within(path, self.project):
            name = f"{STUDY}/{os.path.relpath(path, self.study)}"
        elif is_within(path, home):
            name = f"{HOME}/{os.path.relpath(path, home)}"
        else:
            name = path
        return name.replace(os.sep, "/")

    def path(self, name: str) -> str:
        """The absolute path that a name stands for here."""
        start, _, rest = name.partition("/")
        return os.path.normpath(f"{self.start(start, rest)}/{rest}")

    def start(self, start: str, rest: str = "") -> str:
        if start == PACKAGES:
            folders = (folder for folder in sys.path if os.path.basename(folder) in LIBRARY_FOLDERS)
            return max(folders, key=lambda folder: os.path.exists(f"{folder}/{rest}"), default="")
        return self._starts.get(start, start)

    @cached_property
    def _starts(self) -> dict[str, str]:
        return {CURRENT: self.current, STUDY: str(self.study), HOME: os.path.expanduser(HOME)}

    def variable(self, name: str) -> str:
        """The digest of a variable's value.

        A path counts by its name, so that a checkout can move.
        """
        value = self.environment.get(name)
        return variable_digest(name, self.name(value) if value and os.path.isabs(value) else value)

    def is_wide(self, folder: str) -> bool:
        """Whether a folder holds the study itself, and so much that is no data."""
        return any(is_within(start, folder) for start in self._starts.values())

    def shown(self, path: str) -> str:
        return os.path.relpath(path, self.current) if is_within(path, self.current) else path


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)
