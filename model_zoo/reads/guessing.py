"""What native code or another program may have read, going by the paths that training names.

pyarrow, safetensors and h5py open files unseen. Their paths still come from somewhere: a string in
the code or the settings, a folder that was listed, or a command line.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from circuitclaims.model_zoo.reads.places import Places, is_within

NATIVE_FORMATS = {
    *(".parquet", ".pq", ".arrow", ".feather", ".orc", ".safetensors", ".gguf", ".model"),
    *(".h5", ".hdf5", ".nc", ".mdb", ".tfrecord", ".db", ".sqlite", ".duckdb"),
}
# Some libraries read these natively, and others through Python.
DATA_FORMATS = NATIVE_FORMATS | {
    *(".csv", ".tsv", ".jsonl", ".bin", ".png", ".jpg", ".jpeg", ".wav", ".flac", ".mp4"),
}
# A string that ends so names a file, even where there is none yet.
INPUT_FORMATS = DATA_FORMATS | {".pt", ".npy", ".npz", ".pkl", ".txt", ".json", ".yaml", ".toml"}
# A run writes these, whatever it trains.
OUR_OWN = ("__pycache__", "baseline.json", "reports")


class Guesses(NamedTuple):
    """What training may have read unseen, as paths that the code would type."""

    files: list[str]
    patterns: list[str]
    """Where a new file would count: its path, or its folder with `*` and an ending."""


def guesses(
    strings: Collection[str], listed: Collection[str], seen: Collection[str], places: Places
) -> Guesses:
    """What training may have read unseen.

    `seen` are the files that it was seen to read or write.
    """
    files, folders, absent = _named(strings, places)
    known = [*map(places.absolute, [*seen, *files])]
    endings: dict[str, set[str]] = {}
    for path in known:
        endings.setdefault(os.path.dirname(path), set()).add(ending_of(path))
    # Where the code is more precise about a folder, the rest of it is left alone.
    entered = {*endings, *map(places.absolute, listed)}
    entered |= {os.path.dirname(places.absolute(folder)) for folder in folders}
    whole = [
        folder
        for folder in folders
        if not places.is_wide(path := places.absolute(folder))
        and not any(is_within(inner, path) for inner in entered)
    ]
    near = [*folders, *listed, *map(os.path.dirname, seen), *_subfolders(whole)]
    starred = {ending_of(text) for text in strings if "*" in text} & DATA_FORMATS
    patterns = absent
    for path, folder in {places.absolute(folder): folder for folder in reversed(near)}.items():
        formats = NATIVE_FORMATS if path in endings else DATA_FORMATS
        if places.is_wide(path) and folder not in listed:
            formats = set()
        wanted = (formats | starred) - endings.get(path, set())
        names = [name for name in names_in(path) if ending_of(name) in wanted] if wanted else []
        files += [os.path.join(folder, name) for name in names]
        patterns += [os.path.join(folder, f"*{ending}") for ending in set(map(ending_of, names))]
    return Guesses(files, patterns)


def names_in(folder: str) -> list[str]:
    """The names in a folder, without hidden files and without what we write ourselves."""
    with suppress(OSError, ValueError):
        return sorted(name for name in os.listdir(folder) if name[0] != "." and name not in OUR_OWN)
    return []


def ending_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _named(strings: Collection[str], places: Places) -> tuple[list[str], list[str], list[str]]:
    """The files, folders and absent files that these strings name, alone or joined together."""
    texts = {
        os.path.expanduser(text.partition("*")[0] if "/*" in text else text) for text in strings
    }
    absolute = sorted(text for text in texts if os.path.isabs(text) and text.strip("/\\"))
    parts = {
        text.strip("/"): text for text in sorted(texts) if text.strip("./") and "*" not in text
    }
    files = [path for path in absolute if os.path.isfile(path)]
    folders = [path for path in absolute if os.path.isdir(path)]
    for source in (path for path in files if ending_of(path) == ".py"):
        # As in `Path(__file__).parent.parent / "data"`.
        folders += [str(p) for p in Path(source).parents if is_within(str(p), places.project)]
        folders.append(os.path.dirname(source))
    found, visited = {*files}, dict[str, str]()
    waiting = [*folders, os.curdir]
    while waiting:
        if visited.setdefault(places.absolute(folder := waiting.pop(0)), folder) is not folder:
            continue
        # One listing is far quicker than a look at each word of a vocabulary.
        present = {os.pardir, *names_in(places.absolute(folder))}
        for part in (p for p in parts if p.partition("/")[0] in present or p.startswith(".")):
            path = os.path.join(folder, part)
            if os.path.isdir(places.absolute(path)) and os.pardir not in Path(folder).parts[1:]:
                waiting.append(path)
            elif os.path.isfile(places.absolute(path)):
                files.append(path)
                found.add(parts[part])
    lacking = [text for text in texts - found if ending_of(text) in INPUT_FORMATS]
    absent = [
        os.path.join(f, text) for f in visited.values() for text in lacking if "*" not in text
    ]
    return files, list(visited.values()), absent


def _subfolders(folders: Iterable[str]) -> Iterator[str]:
    for folder in folders:
        for inner, names, _ in os.walk(folder):
            names[:] = [name for name in names if name[0] != "." and name not in OUR_OWN]
            yield inner
