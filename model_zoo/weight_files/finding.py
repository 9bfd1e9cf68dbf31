"""Which files a path, a folder, a pattern or an address stands for, and what to call them."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path, PurePath
from types import MappingProxyType
from typing import Any, NamedTuple, cast

from circuitclaims.common.errors import InputError, visible
from circuitclaims.model_zoo.store.downloads import Address
from circuitclaims.model_zoo.weight_files.layout import PLACEHOLDER, Layout, Position

SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".npz", ".pt.tar", ".pth.tar")
MOST_FILES = 10_000
HIDDEN = "it is hidden"

Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Place = Path | Address
Download = Callable[[Address], Path]


class Found(NamedTuple):
    path: Path
    parts: tuple[str, ...]
    """The parts of its path or address."""
    depth: int
    """How many of the last parts name it."""
    is_named: bool = False
    """Whether the user named it outright, and so it must be a model."""
    left_out: str | None = None
    position: Position | None = None
    """Its seed and step, where a pattern gives them."""
    history: Mapping[int, tuple[str, Path]] = MappingProxyType({})
    """The label and path of each step of its run, if it is the last."""
    starts_with_hash: bool = False
    """Whether the first part is an address's hash, which the steps of one run do not share."""


def no_download(address: Address) -> Path:
    raise InputError(f"{address} cannot be downloaded here")


def places(files: Files) -> list[Place]:
    is_many = isinstance(files, Iterable) and not isinstance(files, str | Mapping)
    items: list[Any] = list(cast(Any, files)) if is_many else [files]
    if not items or not all(isinstance(item, str | os.PathLike) and item != "" for item in items):
        raise InputError(f"files takes paths, patterns and addresses, got {repr(files)[:80]}")
    return [
        Address.parse(item) if isinstance(item, str) and "://" in item else Path(item).expanduser()
        for item in items
    ]


def find(
    wanted: Sequence[Place], download: Download, layout: Layout | None = None
) -> dict[str, Found]:
    """The files by label. Of a run with several steps, only the last is listed."""
    found: list[Found] = []
    try:
        for place in wanted:
            if isinstance(place, Path) and PLACEHOLDER.search(str(place)):
                found += _placed(_files_near(place), Layout(place))
            else:
                files = _files_at(place, download)
                found += _placed(files, layout) if layout else files
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
    # One pattern may leave out what another takes.
    taken = {file.parts for file in found if not file.left_out}
    left_out = {file.parts: file for file in found if file.parts not in taken}
    return _by_run(_labelled([f for f in found if not f.left_out or left_out.get(f.parts) is f]))


def _placed(files: list[Found], layout: Layout) -> list[Found]:
    """The files with their seeds and steps. Those that do not fit are left out."""
    placed = []
    for file in files:
        path = file.parts[1:] if file.starts_with_hash else file.parts
        position = None if file.left_out == HIDDEN else layout.position_of(path)
        if position:
            placed.append(file._replace(position=position, is_named=True, left_out=None))
        else:
            placed.append(file._replace(left_out=file.left_out or "it does not fit the pattern"))
    if not any(file.position for file in placed):
        seen = ", ".join(PurePath(*file.parts[-file.depth :]).as_posix() for file in files[:3])
        raise InputError(
            f"no file fits {layout}, in which {{seed}} and {{step}} stand for whole numbers"
            + (f"; there are files such as {seen}" if seen else "")
        )
    return placed


def _by_run(files: Mapping[str, Found]) -> dict[str, Found]:
    """The files, with each run's earlier steps moved into the `history` of its last."""
    runs: dict[object, dict[int | None, str]] = {}
    for label, file in files.items():
        run, seed, step = file.position or Position(file.parts, None, None)
        steps = runs.setdefault(run, {})
        if steps and (step in steps or None in (step, *steps)):
            numbers = {"seed": seed, "step": step}.items()
            both = " and ".join(f"{name} {n}" for name, n in numbers if n is not None)
            other = steps.get(step) or next(iter(steps.values()))
            raise InputError(
                f"{other} and {label} are both for {both}; keep one, or narrow the pattern"
            )
        steps[step] = label
    by_label = {}
    for steps in runs.values():
        history = {
            s: (steps[s], files[steps[s]].path) for s in sorted(s for s in steps if s is not None)
        }
        label = steps[max(history, default=None)]
        by_label[label] = files[label]._replace(history=history)
    return by_label


def _labelled(found: list[Found]) -> dict[str, Found]:
    """The files by the shortest end of a path that tells each from the others."""
    for extra in range(max((len(file.parts) for file in found), default=1)):
        labels = [visible(PurePath(*f.parts[-f.depth - extra :]).as_posix()) for f in found]
        if len(set(labels)) == len(labels):
            return dict(zip(labels, found, strict=True))
    raise InputError(f"{max(labels, key=labels.count)} is named twice")


def _files_at(place: Place, download: Download) -> list[Found]:
    if isinstance(place, Address):
        return [Found(download(place), place.parts, 1, is_named=True, starts_with_hash=True)]
    place = place.absolute()
    if place.exists() and not place.is_dir():
        return [Found(place, place.parts, 1, is_named=True)]
    root = _root_of(place)
    matches = list(_matches(place, root))
    if not matches:
        raise InputError(f"there is no file or folder {place}")
    # A pattern such as `*.tar` says itself how its weight files end.
    endings = (*SUFFIXES, *re.findall(r"\.\w+$", place.name.lower() if place != root else ""))
    walked = (item for match in matches for item in _walk(match, endings, is_root=match == root))
    return _listed(walked, place, root)


def _files_near(pattern: Path) -> list[Found]:
    """The files that fit a layout, and the weight files beside them, which a reader may miss."""
    place, layout = pattern.absolute(), Layout(pattern)
    root = _root_of(place)
    folders = PLACEHOLDER.sub("*", str(place.parent))
    near = (
        (path, None)
        for path in _matches(Path(folders, "*"), root)
        if not path.is_dir()
        and (path.name.lower().endswith(SUFFIXES) or layout.position_of(path.parts))
    )
    return _listed(near, place, root)


def _root_of(place: Path) -> Path:
    return next(folder for folder in (place, *place.parents) if folder.exists())


def _matches(place: Path, root: Path) -> Iterator[Path]:
    # `Path.glob` would pass over a broken link, and so drop a model without a word.
    names = glob.iglob(str(place.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return (root / name for name in names)


def _listed(walked: Iterator[tuple[Path, str | None]], place: Path, root: Path) -> list[Found]:
    # `**` matches a folder and its files alike.
    files = dict(islice(walked, 10 * MOST_FILES))
    if len(files) > MOST_FILES or next(walked, None):
        raise InputError(f"{place} has more than the limit of {MOST_FILES:,} files")
    return [
        Found(file, file.parts, len(file.parts) - len(root.parts), left_out=files[file])
        for file in sorted(files, key=_numbers_in_order)
    ]


def _numbers_in_order(path: Path) -> tuple[str, Path]:
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), path.as_posix()), path


def _walk(
    path: Path, endings: tuple[str, ...], *, is_root: bool = False
) -> Iterator[tuple[Path, str | None]]:
    """Each file, with the reason to leave it out unread."""
    if path.name.startswith(".") and not is_root:
        yield path, HIDDEN
    elif not path.is_dir():
        is_weights = path.name.lower().endswith(endings)
        yield path, None if is_weights else "its name does not end as a weight file's does"
    elif path.is_symlink() and path.parent.resolve().is_relative_to(path.resolve()):
        yield path, "it is a link to a folder that holds it"
    else:
        for inner in path.iterdir():
            yield from _walk(inner, endings)
