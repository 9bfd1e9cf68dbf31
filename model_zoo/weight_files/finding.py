"""Which files a path, a folder, a pattern or an address stands for, and what to call them."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path, PurePath
from typing import Any, NamedTuple, cast

from circuitclaims.common.errors import InputError, visible
from circuitclaims.model_zoo.store.downloads import Address

SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".npz", ".pt.tar", ".pth.tar")
MOST_FILES = 10_000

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


def places(files: Files) -> list[Place]:
    is_many = isinstance(files, Iterable) and not isinstance(files, str | Mapping)
    items: list[Any] = list(cast(Any, files)) if is_many else [files]
    if not items or not all(isinstance(item, str | os.PathLike) and item != "" for item in items):
        raise InputError(f"files takes paths, patterns and addresses, got {repr(files)[:80]}")
    return [
        Address.parse(item) if isinstance(item, str) and "://" in item else Path(item).expanduser()
        for item in items
    ]


def find(wanted: Sequence[Place], download: Download) -> dict[str, Found]:
    """The files by label, which is the shortest end of a path that tells it from the others."""
    try:
        found = [file for place in wanted for file in _files_at(place, download)]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
    for extra in range(max((len(file.parts) for file in found), default=1)):
        labels = [visible(PurePath(*f.parts[-f.depth - extra :]).as_posix()) for f in found]
        if len(set(labels)) == len(labels):
            return dict(zip(labels, found, strict=True))
    raise InputError(f"{max(labels, key=labels.count)} is named twice")


def _files_at(place: Place, download: Download) -> list[Found]:
    if isinstance(place, Address):
        return [Found(download(place), place.parts, 1, is_named=True)]
    place = place.absolute()
    if place.exists() and not place.is_dir():
        return [Found(place, place.parts, 1, is_named=True)]
    root = next(folder for folder in (place, *place.parents) if folder.exists())
    # `Path.glob` would pass over a broken link, and so drop a model without a word.
    names = glob.iglob(str(place.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    matches = [root / name for name in names]
    if not matches:
        raise InputError(f"there is no file or folder {place}")
    # A pattern such as `*.tar` says itself how its weight files end.
    endings = (*SUFFIXES, *re.findall(r"\.\w+$", place.name.lower() if place != root else ""))
    walked = (item for match in matches for item in _walk(match, endings, is_root=match == root))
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
        yield path, "it is hidden"
    elif not path.is_dir():
        is_weights = path.name.lower().endswith(endings)
        yield path, None if is_weights else "its name does not end as a weight file's does"
    elif path.is_symlink() and path.parent.resolve().is_relative_to(path.resolve()):
        yield path, "it is a link to a folder that holds it"
    else:
        for inner in path.iterdir():
            yield from _walk(inner, endings)
