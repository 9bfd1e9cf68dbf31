"""Which files belong to Python or to a library, and so are not the user's."""

import functools
import hashlib
import json
import os
import re
import sys
import sysconfig
from collections.abc import Iterable
from importlib import resources
from importlib.metadata import Distribution, distributions, version
from pathlib import Path

LIBRARY_FOLDERS = ("site-packages", "dist-packages")


@functools.cache
def is_a_librarys(place: Path) -> bool:
    """Whether a top-level module's file, or a package's folder, belongs to a library."""
    if owner := _owner_of(place):
        # conda notes the folder in which it built each of its packages.
        is_from_conda = (owner.read_text("INSTALLER") or "").strip() == "conda"
        return is_from_conda or _direct_url(owner).keys().isdisjoint({"dir_info", "vcs_info"})
    return not inside_library_folder(str(place)) and is_in_a_library_folder(place)


def is_in_a_library_folder(file: Path) -> bool:
    if set(LIBRARY_FOLDERS) & set(file.parts):
        return True
    # Homebrew names its prefix by a link, and loads modules from the link's target.
    return not _standard_folders().isdisjoint(folder.resolve() for folder in file.parents)


def inside_library_folder(path: str) -> str:
    """The rest of a path that leads into site-packages, and otherwise nothing."""
    rests = (path.rpartition(f"{os.sep}{folder}{os.sep}") for folder in LIBRARY_FOLDERS)
    return next((rest for _, found, rest in rests if found), "")


@functools.cache
def version_at(place: Path) -> str | None:
    """The version of the library that has this file or folder."""
    if (owner := _owner_of(place)) is None:
        return None
    if not _direct_url(owner).keys() & {"archive_info", "vcs_info"}:
        return owner.version
    # A wheel or a commit of one's own can change and keep its version.
    files = sorted(line for line in _record_of(owner, place) if "__pycache__" not in line)
    return f"{owner.version} ({hashlib.sha256(ascii(files).encode()).hexdigest()[:8]})"


def release_of(version: str) -> str:
    """A version without the device that it was built for, which only changes the rounding."""
    return re.sub(r"\+(cpu|cu\d+|rocm[\d.]+|xpu)\b", "", version)


@functools.cache
def _owner_of(place: Path) -> Distribution | None:
    """The installed distribution that has this file or folder.

    `pip install --target`, Nix and cluster modules use other folders, and leave a RECORD.
    """
    name, beside = place.name.partition(".")[0], [str(place.parent)]
    is_in_site = place.parent.name in LIBRARY_FOLDERS
    for found in distributions(name=name, path=beside):
        if is_in_site or any(_record_of(found, place)):
            return found
    for found in distributions(path=beside):
        # Debian's packages have no RECORD.
        is_listed = is_in_site and name in (found.read_text("top_level.txt") or "").split()
        if is_listed or any(_record_of(found, place)):
            return found
    return None


def _record_of(distribution: Distribution, place: Path) -> Iterable[str]:
    name = re.escape(place.name)
    return re.findall(rf"(?m)^{name}[/,].*", distribution.read_text("RECORD") or "")


def _direct_url(distribution: Distribution) -> dict[str, object]:
    """Where a distribution came from, if pip did not take it from an index."""
    return dict(json.loads(distribution.read_text("direct_url.json") or "{}"))


@functools.cache
def _standard_folders() -> set[Path]:
    outside_any_venv = {"platbase": sys.base_exec_prefix}
    folders = [sysconfig.get_path(n, vars=outside_any_venv) for n in ("stdlib", "platstdlib")]
    return {Path(folder).resolve() for folder in [*folders, f"{sys.base_exec_prefix}/DLLs"]}


def is_bundled(file: Path) -> bool:
    """Whether it is one of the files of claims that ship with circuitclaims."""
    return file.resolve().parent == Path(str(resources.files("circuitclaims.claims"))).resolve()


@functools.cache
def versions_of(*libraries: str) -> dict[str, str]:
    return {name: version(name) for name in libraries}
