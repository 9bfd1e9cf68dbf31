"""Which modules are the user's own, and which belong to a library."""

import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

from circuitclaims.common.installed import is_a_librarys, version_at

PROJECT_MARKERS = (".git", "pyproject.toml", "setup.py", "pytest.ini")


def is_own(module: str) -> bool:
    """Whether a module is the user's, as any is that we cannot trace to a library.

    It imports none.
    """
    package = module.partition(".")[0]
    if package in ("circuitclaims", "__main__"):
        return package == "__main__"
    place = _place_of(package)
    if place is None:
        return package not in sys.stdlib_module_names
    return not is_a_librarys(place)


def library_versions(packages: Iterable[str]) -> dict[str, str]:
    """The versions of those top-level packages that are installed libraries."""
    libraries = sorted({*packages} - {"circuitclaims", *sys.stdlib_module_names})
    places = {package: place for package in libraries if (place := _place_of(package))}
    return {package: found for package, place in places.items() if (found := version_at(place))}


def exists(package: str) -> bool:
    return package in sys.modules or importlib.util.find_spec(package) is not None


def folder_of(module: str) -> Path:
    """The folder of a module's file. For a notebook it is the current one."""
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return Path(file).absolute().parent if isinstance(file, str) else Path.cwd()


def project_of(folder: Path) -> Path:
    """The project that holds a folder, and moves with it. Without a sign of one, its parent."""
    marked = (
        p for p in (folder, *folder.parents) if any((p / m).exists() for m in PROJECT_MARKERS)
    )
    return next(marked, folder.parent)


def _place_of(package: str) -> Path | None:
    """A top-level module's file, or a package's folder."""
    if package in sys.modules:
        # Read from the namespace, since some libraries' modules import on any attribute access.
        namespace = getattr(sys.modules[package], "__dict__", {})
        folders, file = namespace.get("__path__"), namespace.get("__file__")
    elif package.isidentifier() and (spec := importlib.util.find_spec(package)):
        folders, file = spec.submodule_search_locations, spec.origin if spec.has_location else None
    else:
        return None
    place = next(iter(folders or []), file)
    return Path(place).absolute() if isinstance(place, str) else None
