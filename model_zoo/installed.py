"""Which files belong to Python or to a library, and so are not the user's."""

import functools
import sys
import sysconfig
from importlib import resources
from importlib.metadata import distributions, version
from pathlib import Path


@functools.cache
def is_installed(place: Path) -> bool:
    """`place` is a top-level module's file, or a package's folder."""
    if is_in_a_library_folder(place):
        return True
    # `pip install --target`, Nix and cluster modules use other folders, and leave a RECORD there.
    records = (found.read_text("RECORD") or "" for found in distributions(path=[str(place.parent)]))
    starts = (f"{place.name}/", f"{place.name},")
    return any(line.startswith(starts) for record in records for line in record.splitlines())


def is_in_a_library_folder(file: Path) -> bool:
    if {"site-packages", "dist-packages"} & set(file.parts):
        return True
    # Homebrew names its prefix by a link, and loads modules from the link's target.
    return not _standard_folders().isdisjoint(folder.resolve() for folder in file.parents)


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
