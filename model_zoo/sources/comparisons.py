"""What `over` and `together` make: runs that a claim measures side by side."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from circuitclaims.model_zoo.sources.source import SourceOfRuns


@dataclass(frozen=True, repr=False, eq=False)
class Over:
    """One source under each value of a setting, on the same seeds."""

    source: "SourceOfRuns"
    setting: str
    variants: dict[str, "SourceOfRuns"]
    """The source under each value, by how a command line writes that."""

    def __repr__(self) -> str:
        return f"{self.source.name}-by-{self.setting}"


@dataclass(frozen=True, repr=False)
class Together:
    """One source's runs, in groups that share none."""

    source: "SourceOfRuns"
    size: int

    def __repr__(self) -> str:
        groups = "pairs" if self.size == 2 else f"groups-of-{self.size}"
        return f"{self.source.name}-{groups}"
