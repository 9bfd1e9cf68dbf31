"""What was observed: a claim's values in each run, in its control and along training."""

from collections.abc import Sequence
from operator import not_
from typing import Annotated, Self

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt, computed_field

from circuitclaims.common.privacy import Name, Written
from circuitclaims.common.unit import Unit
from circuitclaims.judge.band import Band, label_text
from circuitclaims.judge.records.declaration import Rule
from circuitclaims.judge.records.record import Record
from circuitclaims.judge.records.sample import Sample

NEVER = "never"


class Crossing(Record):
    """The first step at which a curve met a band. None if it never did."""

    band: Band
    step: int | None


class CurveResult(Record):
    """One value along one training."""

    name: Name[str]
    member: NonNegativeInt = 0
    """Its place in the claim's tuple of histories."""
    steps: list[int]
    values: list[float | None]
    firsts: list[Crossing] = []


class RunResult(Record):
    label: Name[str]
    usable: bool
    held: bool
    values: dict[str, float | None] = {}
    labels: Name[dict[str, str]] = {}
    members: Name[dict[str, list[str]]] = {}
    """The members of each label that is a set."""
    series: Name[dict[str, list[float | None]]] = Field(default={}, exclude_if=not_)
    """The lists that a comparison returned, with a number for each value of its setting."""
    curves: list[CurveResult] = Field(default=[], exclude_if=not_)
    never: Name[list[str]] = Field(default=[], exclude_if=not_)
    """The levels that its curves never reached. With one, it has no values and does not hold."""

    def narrowed(self, names: Sequence[str]) -> Self:
        tables = {kind: getattr(self, kind) for kind in ("values", "labels", "members")}
        kept = {kind: {n: own[n] for n in names if n in own} for kind, own in tables.items()}
        return self.model_copy(update=kept)

    def counted(self, rule: Rule) -> dict[str, str]:
        """Its labels, and as labels the numbers that `one_of` judges."""
        return self.labels | {
            name: (NEVER if self.never else "NaN")
            if (value := self.values[name]) is None
            else label_text(band.as_compared(value))
            for name, band in rule.expect.items()
            if band.is_counted and name in self.values
        }


class Snapshot(Record):
    """A claim judged on its seeds' models as they were at one step of training."""

    step: NonNegativeInt
    held: NonNegativeInt
    usable: NonNegativeInt
    means: dict[str, float | None]
    sds: dict[str, float | None] = {}
    counts: dict[str, dict[str, int]] = {}
    seeds: list[RunResult] = []


class FigureResult(Record):
    name: Name[str]
    caption: Written[str]
    alt: Written[str]
    inches: float = 4.6
    """The figure's width."""
    png: Annotated[Written[str], Field(pattern=r"^[A-Za-z0-9+/]*={0,2}$", repr=False)] = ""
    """The picture in base64. It is empty if the drawing failed."""
    error: str | None = None


class Observations(Record):
    """All that measuring a claim gave. The verdict rests on `seeds` alone."""

    model_config = ConfigDict(frozen=True)

    unit: Unit = Unit.SEED
    unit_within: Unit | None = None
    """The kind of run that a pair or a group is made of."""
    left_over: Name[list[str]] = []
    """The runs that were too few for another group."""
    varies: bool = True
    """False where measuring again could only give the same values, as with released files."""
    looks: PositiveInt = 1
    """At how many counts of seeds measuring could have stopped. Intervals allow for them all."""
    identical: NonNegativeInt = 0
    """How many prompt samples were all the same, and so count as one."""
    seeds: list[RunResult] = []
    """One item for each run, whatever its unit."""
    error: str | None = None
    """Why the claim was not measured."""
    control: list[RunResult] = []
    control_error: str | None = None
    history: list[Snapshot] = []
    history_error: str | None = None
    """Why there is no history, where one was asked for."""
    figures: list[FigureResult] = []
    note: Written[str] = ""
    note_error: str | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def is_on_files(self) -> bool:
        return (self.unit_within or self.unit).is_file

    @property
    def control_held(self) -> int:
        return sum(run.held for run in self.control)

    @property
    def control_measured(self) -> int:
        return sum(run.usable for run in self.control)

    @property
    def has_broken_evidence(self) -> bool:
        """Whether a note, a control or a plot raised. The test fails, and the verdict stands."""
        return any([self.note_error, self.control_error, *(plot.error for plot in self.figures)])

    def of_unit(self, unit: Unit) -> Self:
        """A copy whose runs, or the members of whose groups, are of this kind."""
        return self.replaced(unit_within=unit) if self.unit_within else self.replaced(unit=unit)

    def as_counted(self, earlier: Sample) -> Sample:
        """A recorded sample, counted as these runs are. An old baseline may repeat one sample."""
        return earlier if self.varies or self.is_on_files else earlier.without_repeats()

    def varies_from(self, earlier: Sample) -> bool:
        """Whether chance alone could make these runs differ from a recorded sample."""
        # An earlier form of the claim may have taken seeds.
        return self.varies or (earlier.seeds > 1 and not self.is_on_files)
