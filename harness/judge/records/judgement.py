"""What was judged: a claim's verdict, and how it stands to its baseline."""

from typing import Any, Literal

from pydantic import ConfigDict, NonNegativeInt

from circuitclaims.common.privacy import Name, Typed
from circuitclaims.judge.records.record import Record
from circuitclaims.judge.records.sample import Sample, Verdict

Question = Literal["verdict", "gate", "counterexample"]
ChangeKind = Literal["regressed", "undecided", "improved", "drifted", "noise", "steady"]
Failure = Literal["regression", "drift", "verdict", "no-entry", "stale-entry", "files", "evidence"]


class Sign(Record):
    """One thing that the gate saw move."""

    of: Literal[
        "held", "usable", "values", "labels", "files", "collapse", "counterexample", "verdict"
    ]
    fell: bool = False
    """Whether a share of the seeds fell. If false, it rose."""
    name: Name[str] = ""
    """The name of the value or label that moved."""
    p: float | None = None
    """The test's p-value. None where nothing varies, so that there is no test."""


class Difference(Record):
    """One way in which a run was not made as an earlier one was."""

    of: Literal[
        "setting",
        "code",
        "uncomparable",
        "reads",
        "unrecorded",
        "library",
        "claim",
        "objects",
        "described",
    ]
    source: Name[str] = ""
    name: Name[str] = ""
    """The setting, the library or the part of the source's code. For `described`, the text."""
    then: Name[Any] = None
    now: Name[Any] = None


class Change(Record):
    """How a claim moved from its baseline."""

    kind: ChangeKind
    signs: list[Sign] = []
    reasons: list[str] = []
    """`signs`, in words."""
    drifted: bool = False
    decided: bool = True
    """False while more seeds could still show a fall."""
    wants_seeds: bool = False
    """Whether a loss is likely enough for the run to add seeds unasked, where it may."""
    size: float = 0.0
    """How far it moved, from 0 to 1: the mean of the changes in its share and in its ranks."""


class Judgement(Record):
    """All that follows from a claim's observations, its rule and its baseline."""

    model_config = ConfigDict(frozen=True)

    verdict: Verdict = "not-run"
    held: NonNegativeInt = 0
    usable: NonNegativeInt = 0
    interval: tuple[float, float] | None = None
    """The 95% interval of the share of the runs in which the claim holds."""
    settled: bool | None = None
    """Whether more runs are unlikely to change the verdict. None where that is not known."""
    holds_from: int | None = None
    """The first step of the history from which the claim replicates to the end."""

    baseline: Sample | None = None
    stale_baseline: bool = False
    baseline_settled: Verdict | None = None
    """The verdict on which a baseline with the same rule, settings and code has settled."""
    refuted_by_baseline: bool = False
    """Whether the verdict rests on a counterexample that only the baseline has."""
    regressed: bool = False
    change: Change | None = None
    differing: list[Difference] = []
    """The settings and code that differ from the baseline's."""
    differences: Typed[list[str]] = []
    """`differing`, in words."""

    fails_for: Failure | None = None
    """Why the claim's test fails, although it has a verdict."""
    failure: str | None = None
    """`fails_for`, in words."""
    place: str = ""
    """The path and line of a claim that failed under pytest."""
    accept: Typed[str] = ""
    """The command that accepts this failure and those with the same cause, where one can."""

    @property
    def judged(self) -> bool:
        return self.verdict not in ("error", "not-run")

    @property
    def is_overruled(self) -> bool:
        """Whether the baseline's many seeds have settled on another verdict."""
        return self.baseline_settled not in (None, self.verdict)
