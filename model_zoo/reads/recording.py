"""Record one training: watch it, and add what its code may have kept from an earlier one."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from circuitclaims.model_zoo.keys.reach import Reach
from circuitclaims.model_zoo.reads.places import Places
from circuitclaims.model_zoo.reads.reads import Reads
from circuitclaims.model_zoo.reads.sorting import Sorter
from circuitclaims.model_zoo.reads.watching import Event, is_watching, note, watching

# A file system's clock lags by up to this, so a file that training writes at once could seem older.
SECONDS_OF_A_TICK = 0.01

Memory = dict[str, set[Event]]
"""For each of the user's functions, what it has read. It may keep that, and not read it again."""

_MEMORIES: dict[Path, Memory] = {}
"""What each study's functions have read in this process."""


@dataclass
class Recording:
    reads: Reads = field(default_factory=Reads)
    """What was read. It is filled in when the training has ended."""


@contextmanager
def recording(study: Path, reach: Reach, earlier: Memory) -> Iterator[Recording]:
    """A context that records what a training reads.

    `earlier` is what the user's code read before training, perhaps in another process.
    """
    places, found, began = Places(study), Recording(), time.time_ns()
    time.sleep(SECONDS_OF_A_TICK)
    with watching(reach.modules) as watch:
        yield found
    memory = _MEMORIES.setdefault(study, {})
    _remember(memory, earlier)
    silent = reach.functions - watch.by_function.keys()
    remembered = {event for function in silent for event in memory.get(function, ())}
    _remember(memory, watch.by_function)
    found.reads = Sorter(watch.events, remembered, reach, places, began).reads()
    # One seed's training must not set a variable for the next.
    for name in found.reads.variables:
        if name in places.environment:
            os.environ[name] = places.environment[name]
        else:
            os.environ.pop(name, None)


def pass_on(reads: Reads) -> None:
    """Count another model's reads as the current training's, since it has loaded that model."""
    if not is_watching():
        return
    for path in [*reads.opened, *reads.named]:
        note("read", path)
    for pattern in reads.patterns:
        if os.path.basename(pattern) == "*":
            note("listed", os.path.dirname(pattern))
    for name in reads.variables:
        note("variable", name)


def _remember(memory: Memory, more: Memory) -> None:
    for function, events in more.items():
        memory.setdefault(function, set()).update(events)
