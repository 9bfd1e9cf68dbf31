"""A source whose code and files have been read, so that it can give runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.sources.run import Run
from circuitclaims.model_zoo.spacing import Spacing
from circuitclaims.model_zoo.store.checkpoint import Checkpoint
from circuitclaims.model_zoo.store.zoo import Zoo

Read = Callable[[str], Checkpoint]
"""Gives the checkpoint of an entry of the zoo."""


@dataclass(frozen=True)
class Facts:
    """What opening a source found out, for the results."""

    key: str
    """The cache key, which two sources share when they make their models in the same way."""
    code: Mapping[str, str]
    """A digest of each piece of code, or of the weights, that shapes the models.

    A baseline sees an edit only through these and `settings`. The names `task` and `trainer` are
    for a `Recipe` alone.
    """
    settings: Mapping[str, Any]
    meanings: Mapping[str, str] = field(default_factory=dict)
    """What each setting means, for the report."""
    shown: frozenset[str] = frozenset()
    """The settings that were read from the weights."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The files that were found and not judged, each with the reason."""
    note: str = ""
    """Text for the report, which follows the user's own note."""
    warnings: Sequence[str] = ()
    as_given: Mapping[str, Any] = field(default_factory=dict)
    """The user's own objects among the settings, which `settings` has as JSON."""
    libraries: Mapping[str, str] = field(default_factory=dict)
    """The versions of the libraries that its training reaches."""


class OpenedSource(ABC):
    """A source that is ready to give runs. A subclass must give `facts` and `runs`."""

    facts: Facts
    fixed_count: int | None = None
    """How many runs it has, if no more can be made."""
    folder = ""
    """Where the zoo keeps its models, if it does. A comparison's variant may share its source's."""

    @abstractmethod
    def runs(self, seeds: Sequence[int], zoo: Zoo) -> Sequence[Run]:
        """A run for each seed. With a `fixed_count` it gives all its runs, whatever the seeds."""

    def chunks(self, seeds: Sequence[int], snapshots: Sequence[Spacing] = ()) -> Sequence[Any]:
        """The training that these seeds need before their models can be loaded, as `Chunk`s."""
        return []

    def as_base(self, seed: int, read: Read) -> Any:
        """A new copy of this seed's model, for a source that `needs` this one."""
        raise InputError("this kind of source cannot be needed by another")

    def entries_as_base(self, seed: int) -> list[str]:
        """The checkpoints that `as_base` reads."""
        return []

    def check_in(self, zoo: Zoo) -> None:
        """Tell the zoo what these models depend on, so that it gives none that is outdated."""
        return

    def loaded_digest(self) -> str:
        """A digest of the code and values that training would read now, which may have changed."""
        return self.facts.key

    def lending(self) -> AbstractContextManager[None]:
        """A context around one claim's measuring, for a source that lends all claims one model."""
        return nullcontext()
