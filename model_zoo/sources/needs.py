"""A source that is trained on another's models, as an autoencoder is."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.keys.states import Keyed

if TYPE_CHECKING:
    from circuitclaims.model_zoo.sources.source import SourceOfRuns

OUR_PARAMETERS = ("model", "seed", "device", "snapshot", "history", "model_settings")


@dataclass(frozen=True)
class Need:
    """One item of `needs`. Without a seed, each run takes the model that has its own."""

    source: "SourceOfRuns"
    seed: int | None = None

    def seed_for(self, seed: int) -> int:
        return seed if self.seed is None else self.seed

    def described(self, name: str) -> str:
        if self.seed is None:
            return f"Each seed's {name} is the same seed of {self.source.name}."
        return f"Every seed has the same {name}: seed {self.seed} of {self.source.name}."


def needs_from(recipe: str, given: Any, taken: Container[str]) -> dict[str, Need]:
    """A user's `needs`, checked. `taken` are the names of the recipe's settings."""
    values = given.values() if isinstance(given, Mapping) else [None]
    if not all(isinstance(value, Keyed | Need) for value in values):
        raise InputError(
            f'{recipe}: needs takes sources by name, such as {{"base": TOY}} or '
            f'{{"base": TOY.seed(0)}}; got {given!r:.60}'
        )
    for name in given:
        if not str(name).isidentifier() or name in OUR_PARAMETERS or name in taken:
            raise InputError(f"{recipe}: needs cannot use the name {name!r}; choose another")
    return {name: v if isinstance(v, Need) else Need(v) for name, v in given.items()}


def lineage(source: "SourceOfRuns", needed_by: Sequence[str] = ()) -> Iterator["SourceOfRuns"]:
    """All that a source needs, directly or not, and then the source itself."""
    path = [*needed_by, source.name]
    if source.name in needed_by:
        raise InputError(f"needs has a cycle: {' needs '.join(path)}")
    for need in source.needs.values():
        yield from lineage(need.source, path)
    yield source
