"""What pytest, a sweep or `evaluate` asks the engine to do."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from circuitclaims.model_zoo.sources.overrides import Override
from circuitclaims.model_zoo.spacing import Spacing

MOST_SEEDS_TO_SETTLE = 256


@dataclass(frozen=True)
class Options:
    zoo_dir: str | Path | None = None
    seeds: Sequence[int] | None = None
    baseline_seeds: bool = False
    """Whether to take the seeds that a recording would, without recording."""
    overrides: Sequence[Override] = ()
    checkpoints: Mapping[str, Path | str] = field(default_factory=dict)
    mirror: str | None = None
    device: str = "cpu"
    compiled: bool = False
    backend: str = "auto"
    retrain: bool = False
    any_versions: bool = False
    """Whether to keep the models that other versions of the libraries trained."""
    baseline: Path | None = None
    recording: bool = False
    only: Sequence[str] = ()
    """The ids of the checks to run, or codes for them. A recording keeps their count of seeds."""
    settle: int | None = None
    """The most seeds to which a claim with an open question is taken."""
    history: Spacing | Literal[False] | None = None
    """The snapshots on which each claim is also judged. None leaves that to the claim."""
    fail_on: Collection[str] = ()
    """What fails a claim's test besides an error, a regression or a stale entry."""
    repository: str | None = None
    title: str = ""
    intro: str = ""
    figures: tuple[Path, str] | None = None
    """The folder to which each plot is also written, and the format."""

    @property
    def has_pinned_seeds(self) -> bool:
        return (self.seeds is not None or self.baseline_seeds) and not self.settle


def usable_cores() -> int:
    """The cores that this process may use, which Slurm or a container can limit.

    xdist's `-n auto` counts the whole machine's.
    """
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
