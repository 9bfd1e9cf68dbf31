"""Where the zoo is."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def zoo_folder(given: str | Path | None = None) -> Path:
    chosen = (
        given or os.environ.get("CIRCUITCLAIMS_ZOO") or user_cache_path("circuitclaims") / "zoo"
    )
    return Path(chosen).expanduser().absolute()


def memo_folder() -> Path:
    """Where the digests of data files are kept.

    A machine that only trains for others has no zoo.
    """
    zoo = zoo_folder()
    return (zoo if zoo.exists() else user_cache_path("circuitclaims")) / ".digests"
