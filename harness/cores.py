"""How many processes to start."""

import os


def usable_cores() -> int:
    """The cores that this process may use, which Slurm or a container can limit.

    xdist's `-n auto` counts the whole machine's.
    """
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
