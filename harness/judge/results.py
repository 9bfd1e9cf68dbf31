"""The schema of `results.json`, which holds all that the report needs.

A plain `str` is masked in every shared file. privacy.py says what the other types keep.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import not_
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    computed_field,
    model_validator,
)

from circuitclaims.judge import stats
from circuitclaims.judge.band import Band, label_text
from circuitclaims.judge.published import Match, matches
from circuitclaims.model_zoo.files import read_versioned
from circuitclaims.model_zoo.privacy import Name, Typed, Written
from circuitclaims.model_zoo.settings import MEANINGS

FORMAT = 1
WEAK_EVIDENCE_SHARE = 0.2

Verdict = Literal[
    "replicated", "seed-dependent", "not-replicated", "inconclusive", "error", "not-run"
]
Question = Literal["verdict", "gate", "counterexample"]
ChangeKind = Literal["regressed", "undecided", "improved", "drifted", "noise", "steady"]
Failure = Literal["regression", "drift", "verdict", "no-entry", "stale-entry", "files", "evidence"]


class Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


def _in_older_files(derive: Callable[[dict[str, Any]], Any]) -> Any:
    """The default of a field that earlier releases did not store, from the fields before it."""
    return Field(default_factory=derive)


def _were_files(earlier: dict[str, Any]) -> bool:
    return earlier.get("replicate") in ("file", "checkpoint")


class Rule(Record):
    """All that decides a verdict. A baseline entry is stale when this has changed."""

    expect: dict[str, Band] = {}
    given: Name[str | None] = None
    exists: bool = False
    always: bool = Field(default=False, exclude_if=not_)
    chance: float | None = None


class Summary(Record):
    """Of one number's finite values."""

    mean: float | None
    sd: float | None
    interval: tuple[float, float] | None
    """The mean's, at 95%."""


class Sample(Record):
    """What a claim measured over some seeds: the part of a run that the gate compares."""

    verdict: Verdict
    held: NonNegativeInt
    usable: NonNegativeInt
    seeds: NonNegativeInt
    values: dict[str, list[float | None]]
    """For each named number, its value in each usable seed."""
    labels: Name[dict[str, list[str | None]]] = Field(default={}, exclude_if=not_)
    """The same for what is counted: labels, and the numbers that `one_of` judges."""

    @model_validator(mode="after")
    def _counts_agree(self) -> Self:
        if not self.held <= self.usable <= self.seeds:
            raise ValueError("held ≤ usable ≤ seeds does not hold")
        if any(len(column) != self.usable for column in self._columns):
            raise ValueError(f"there must be one value for each of the {self.usable} usable seeds")
        return self

    @property
    def names(self) -> list[str]:
        return [*self.labels, *self.values]

    @property
    def _columns(self) -> list[list[Any]]:
        return [*self.values.values(), *self.labels.values()]

    @property
    def share(self) -> float:
        return self.held / self.usable if self.usable else 0.0

    def numbers(self, name: str) -> list[float]:
        return [value for value in self.values.get(name, []) if value is not None]

    def counts(self, name: str) -> dict[str, int]:
        return commonest_first(label for label in self.labels.get(name, []) if label is not None)

    def mean(self, name: str) -> float | None:
        """Of the finite values."""
        return stats.mean(numbers) if (numbers := self.numbers(name)) else None

    def summary(self, name: str, looks: int = 1) -> Summary:
        numbers = self.numbers(name)
        interval = stats.mean_interval(numbers, looks)
        return Summary(mean=self.mean(name), sd=stats.deviation(numbers), interval=interval)

    def without_repeats(self) -> Self:
        """One seed alone, if they all gave the same values."""
        if self.usable < 2 or any(len(set(column)) > 1 for column in self._columns):
            return self
        return self._with(lambda column: column[:1], held=min(self.held, 1), usable=1, seeds=1)

    def repeated(self, times: int) -> Self:
        counts = {name: getattr(self, name) * times for name in ("held", "usable", "seeds")}
        return self._with(lambda column: column * times, **counts)

    def _with(self, change: Callable[[list[Any]], list[Any]], **counts: int) -> Self:
        tables = {
            table: {name: change(column) for name, column in getattr(self, table).items()}
            for table in ("values", "labels")
        }
        return self.model_copy(update=counts | tables)

    def not_finite(self, name: str) -> int:
        return self.values.get(name, []).count(None)


class Sign(Record):
    """One thing that the gate saw move."""

    of: Literal[
        "held", "usable", "values", "labels", "files", "collapse", "counterexample", "verdict"
    ]
    fell: bool = False
    """For a share of the seeds, which can also rise."""
    name: Name[str] = ""
    """For values or labels: which."""
    p: float | None = None
    """None where nothing varies, so that there is no test."""


class Difference(Record):
    """One way in which a run was not made as an earlier one was."""

    of: Literal[
        "setting", "code", "uncomparable", "reads", "unrecorded", "library", "claim", "objects"
    ]
    source: Name[str] = ""
    name: Name[str] = ""
    """Of the setting, the library, or the part of the source's code."""
    then: Name[Any] = None
    now: Name[Any] = None


class Change(Record):
    """How a claim moved from its baseline."""

    kind: ChangeKind
    signs: list[Sign] = []
    reasons: list[str] = []
    """The signs in words."""
    drifted: bool = False
    decided: bool = True
    """False while more seeds could still show a fall."""
    wants_seeds: bool = False
    """Whether a loss is likely enough for the run to add seeds unasked, where it may."""
    size: float = 0.0
    """From 0 to 1: the mean of the change in the share that holds and the shift in ranks."""


class SeedResult(Record):
    label: Name[str]
    usable: bool
    held: bool
    values: dict[str, float | None] = {}
    labels: Name[dict[str, str]] = {}
    members: Name[dict[str, list[str]]] = {}
    """Of the labels that are sets."""

    def narrowed(self, names: Sequence[str]) -> Self:
        tables = {kind: getattr(self, kind) for kind in ("values", "labels", "members")}
        kept = {kind: {n: own[n] for n in names if n in own} for kind, own in tables.items()}
        return self.model_copy(update=kept)

    def counted(self, rule: Rule) -> dict[str, str]:
        """Its labels, and as labels the numbers that `one_of` judges."""
        return self.labels | {
            name: "NaN"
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
    seeds: list[SeedResult] = []


class Citation(Record):
    title: Written[str]
    citation: Written[str] = ""
    about: Written[str] = Field(default="", exclude_if=not_)
    url: Written[str | None] = None
    caveat: Written[str] = ""
    extension: bool = False
    place: Written[str] = ""
    thresholds: Written[str] = ""
    terms: Written[dict[str, str]] = {}


class Afterwards(Record):
    """Marks a result on settings that were chosen with other results in view."""

    label: Written[str]
    stated: Name[list[str]]
    """The models, as stated, that it stands beside."""


class FigureResult(Record):
    name: Name[str]
    caption: Written[str]
    alt: Written[str]
    inches: float = 4.6
    """The width."""
    png: Annotated[Written[str], Field(pattern=r"^[A-Za-z0-9+/]*={0,2}$", repr=False)] = ""
    """Base64. Empty when the drawing failed."""
    error: str | None = None


class ClaimResult(Record):
    id: Name[str]
    verdict: Verdict = "not-run"
    regressed: bool = False
    held: NonNegativeInt = 0
    usable: NonNegativeInt = 0
    interval: tuple[float, float] | None = None
    settled: bool | None = None
    """None where there is no verdict, and in results from before it was worked out."""
    looks: PositiveInt = 1
    """At how many counts of seeds the run could have stopped. Every level allows for them all."""
    varies: bool = True
    identical: NonNegativeInt = 0
    """How many prompt samples were all the same, and so count as one."""
    seeds: list[SeedResult] = []
    control: list[SeedResult] = []
    own_control: Written[str | None] = None
    """What the claim's own control is. Without one, the control is untrained models."""
    control_error: str | None = None
    history: list[Snapshot] = []
    holds_from: int | None = None
    """The first step in `history` from which it replicates to the end."""
    history_error: str | None = None
    """Why it has no history, where one was asked for."""
    statement: Written[str] = ""
    note: Written[str] = ""
    headline: Written[str | None] = None
    meanings: Written[dict[str, str]] = {}
    """What each named value measures."""
    caveat: Written[str] = ""
    file: Name[str] = ""
    """The name of the file that declares it."""
    place: str = ""
    """The path and line of its declaration, where it failed under pytest."""
    source: Citation | None = None
    models: Name[list[str]] = []
    parameters: Name[dict[str, str | int | float | bool | None]] = {}
    afterwards: Afterwards | None = None
    replicate: Name[str] = "seed"
    is_on_files: bool = _in_older_files(_were_files)
    rule: Rule = Rule()
    given_text: Written[str] = ""
    """The docstring of `given`."""
    given_code: Written[str | None] = None
    """A digest of the code of `given`."""
    code: Written[str | None] = None
    """A digest of the claim's own code."""
    objects_digest: Written[str | None] = None
    """Of the objects that its code and its `given` read, which those two know by class alone."""
    parameter_digest: Written[str | None] = None
    published: dict[str, Band] = {}
    baseline: Sample | None = None
    baseline_settled: Verdict | None = None
    """The verdict on which a baseline with the same rule, settings and code has settled."""
    refuted_by_baseline: bool = False
    """Whether the verdict rests on a counterexample that only the baseline has."""
    stale_baseline: bool = False
    change: Change | None = None
    differing: list[Difference] = []
    """The settings and code that differ from the baseline's."""
    differences: Typed[list[str]] = []
    """The same in words."""
    error: str | None = None
    fails_for: Failure | None = None
    """Why its test failed, where the claim was judged."""
    failure: str | None = None
    """The same in words."""
    accept: Typed[str] = ""
    """The command that accepts that failure and those with the same cause, where one can."""
    figures: list[FigureResult] = []
    note_error: str | None = None

    @model_validator(mode="after")
    def _counts_agree(self) -> Self:
        held = sum(seed.held and seed.usable for seed in self.seeds)
        usable = sum(seed.usable for seed in self.seeds)
        if (self.held, self.usable) != (held, usable):
            raise ValueError(
                f"{self.id} counts {self.held} of {self.usable}, and its seeds {held} of {usable}"
            )
        if self.verdict == "replicated" and not held:
            raise ValueError(f"{self.id} is called replicated, and holds in no seed")
        return self

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summaries(self) -> dict[str, Summary]:
        sample = self.sample()
        return {name: sample.summary(name, self.looks) for name in sample.values}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """By name and label, how many usable seeds gave it."""
        sample = self.sample()
        return {name: sample.counts(name) for name in sample.labels}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def members(self) -> dict[str, dict[str, int]]:
        """By name and member, how many usable seeds gave a set that has it."""
        names = dict.fromkeys(name for seed in self.seeds for name in seed.members)
        return {
            name: commonest_first(m for seed in self.seeds for m in seed.members.get(name, ()))
            for name in names
        }

    @property
    def counterexamples(self) -> list[str]:
        """The seeds that refute a claim which must always hold."""
        return [s.label for s in self.seeds if self.rule.always and s.usable and not s.held]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def matches(self) -> dict[str, Match]:
        return matches(self.published, self.sample().values)

    @property
    def matching(self) -> list[str]:
        """The names of the published figures that match."""
        found = self.matches if self.judged else {}
        return [name for name, match in found.items() if match.side == "matches"]

    @property
    def citation(self) -> Citation:
        return self.source or Citation(title="")

    @property
    def is_overruled(self) -> bool:
        """Whether the baseline's many seeds have settled on another verdict."""
        return self.baseline_settled not in (None, self.verdict)

    @property
    def open_questions(self) -> list[Question]:
        """Those that more seeds could answer."""
        verdict: list[Question] = [] if self.settled or not self.varies else ["verdict"]
        return [*verdict, "gate"] if self.change and not self.change.decided else verdict

    def needs_seeds(self, *, settling: bool) -> bool:
        """Whether the run goes on to more seeds, where it has any left."""
        may_be_lost = self.change is not None and self.change.wants_seeds
        return may_be_lost or (settling and bool(self.open_questions))

    def as_counted(self, earlier: Sample) -> Sample:
        """An earlier release counted each of the identical samples of a pretrained model."""
        return earlier if self.varies or self.is_on_files else earlier.without_repeats()

    def varies_from(self, earlier: Sample) -> bool:
        """Whether chance could part the two. An earlier form of the claim may have taken seeds."""
        return self.varies or (earlier.seeds > 1 and not self.is_on_files)

    @property
    def name(self) -> str:
        return self.id.partition("[")[0]

    @property
    def subject(self) -> str:
        """What tells the results of one claim apart."""
        parameters = (f"{name}={value}" for name, value in self.parameters.items())
        return ", ".join([" + ".join(self.models), *parameters])

    @property
    def judged(self) -> bool:
        return self.verdict not in ("error", "not-run")

    @property
    def control_held(self) -> int:
        return sum(seed.held for seed in self.control)

    @property
    def control_measured(self) -> int:
        return sum(seed.usable for seed in self.control)

    @property
    def weak_evidence(self) -> bool:
        if not self.control_measured or self.verdict == "not-replicated":
            return False
        return self.control_held / self.control_measured >= WEAK_EVIDENCE_SHARE

    @property
    def has_broken_evidence(self) -> bool:
        """That fails its test, and leaves its verdict standing."""
        return any([self.note_error, self.control_error, *(plot.error for plot in self.figures)])

    def narrowed(self, name: str) -> Self:
        """With that value and the published ones alone, so that each of many is quick to draw."""
        names = [name, *self.published]
        seeds, control = ([s.narrowed(names) for s in own] for own in (self.seeds, self.control))
        return self.model_copy(update={"seeds": seeds, "control": control})

    def sample(self) -> Sample:
        usable = [seed for seed in self.seeds if seed.usable]
        labels = _as_columns([seed.counted(self.rule) for seed in usable])
        values = _as_columns([seed.values for seed in usable])
        # A value may be a number in some seeds, and a label such as "never" in others.
        for name in labels.keys() & values.keys():
            labels[name] = [
                f"{number:.6g}" if label is None and number is not None else label
                for label, number in zip(labels[name], values[name], strict=True)
            ]
        return Sample(
            verdict=self.verdict,
            held=sum(seed.held for seed in usable),
            usable=len(usable),
            seeds=len(self.seeds),
            values={name: column for name, column in values.items() if name not in labels},
            labels=labels,
        )


def _as_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def commonest_first(labels: Iterable[str]) -> dict[str, int]:
    return dict(Counter(labels).most_common())


class Fingerprint(Record):
    """All from which a source makes its models: settings, code, data and libraries."""

    settings: Name[dict[str, Any]] = {}
    code: Written[dict[str, str]] = {}
    reads: Written[list[str] | None] = None
    """The distinct digests of what its seeds read in training. None where that is not known."""
    libraries: Name[dict[str, str]] = {}
    """The versions of the libraries that its training reaches."""

    def with_reads_of(self, files: Iterable["ModelFile"]) -> Self:
        digests = sorted({file.reads for file in files if file.reads is not None})
        return self.model_copy(update={"reads": digests or None})


class ModelFile(Record):
    label: Name[str]
    sha256: Written[str | None] = None
    origin: Name[str | None] = None
    backend: Name[str | None] = None
    versions: Name[dict[str, str]] = Field(default={}, exclude_if=not_)
    """Of the libraries that trained it, where they differ from this run's."""
    reads: Written[str | None] = Field(default=None, exclude_if=lambda reads: reads is None)
    """One digest of the files and variables that its training read, and empty if it read none."""


class SourceResult(Fingerprint):
    kind: Name[str]
    key: Written[str]
    replicate: Name[str] = "seed"
    is_files: bool = _in_older_files(_were_files)
    is_one_model: bool = _in_older_files(lambda earlier: earlier.get("kind") == "pretrained")
    stands_in: bool = _in_older_files(lambda earlier: earlier.get("kind") == "outside")
    """Whether files took the place of the source that the claims name."""
    meanings: Written[dict[str, str]] = _in_older_files(
        lambda earlier: MEANINGS if "task" in earlier.get("code", ()) else {}
    )
    """Of its settings."""
    note: Written[str] = ""
    stated: Name[list[str]] = []
    overridden: Name[list[str]] = []
    plausible: Name[dict[str, list[str]]] = {}
    shown: Name[list[str]] = []
    """The settings that were read from the weights."""
    files: list[ModelFile] = []
    left_out: dict[str, str] = {}
    """The files that were found and not judged, each with the reason."""

    @property
    def identity(self) -> str:
        """Equal for two that give the same models. The key of files leaves out their settings."""
        return json.dumps([self.key, self.settings], sort_keys=True)

    @property
    def assumed(self) -> list[str]:
        return [k for k in self.settings if k not in (*self.stated, *self.overridden, *self.shown)]


class RunInfo(Record):
    date: Name[str] = ""
    title: Written[str] = ""
    intro: Written[str] = ""
    command: Typed[str] = ""
    folder: Typed[str] = ""
    """Where the command runs, from the top of the study's code."""
    repository: Written[str | None] = None
    bundled: bool = False
    """Whether the claims are those that ship with circuitclaims."""
    commit: Name[str | None] = None
    versions: Name[dict[str, str]] = {}
    overrides: Typed[list[str]] = []
    partial: str | None = None
    """Why the run does not cover all of its study's claims."""
    problems: list[str] = []
    """Why the run is not complete."""
    missing: Name[list[str]] = []
    """The baseline's claims that were skipped or are gone."""
    retire: Typed[str] = ""
    """The command that removes those from the baseline."""
    has_pinned_seeds: bool = False
    failures: list[str] = []
    """Why the run failed, besides its claims' own errors and failures."""
    warnings: list[str] = []


class Results(Record):
    format: int = FORMAT
    complete: bool
    run: RunInfo = RunInfo()
    models: dict[str, SourceResult] = {}
    claims: list[ClaimResult]

    @model_validator(mode="after")
    def _ids_differ(self) -> Self:
        for claim_id, times in Counter(claim.id for claim in self.claims).most_common(1):
            if times > 1:
                raise ValueError(f"the claim {claim_id} appears twice")
        return self

    @property
    def sound(self) -> bool:
        """Complete, and with nothing failed. Only such a run is recorded."""
        failed = any(claim.verdict == "error" or claim.failure for claim in self.claims)
        return self.complete and not failed

    @classmethod
    def read(cls, path: Path) -> "Results":
        return read_versioned(cls, path, "results file", FORMAT)

    def to_json(self) -> str:
        return self.model_dump_json(indent=1) + "\n"


def code_differs(then: str | None, now: str | None) -> bool | None:
    """Between two digests. None when they were made in different ways, or one is lacking."""
    if then is None or now is None or then.rpartition("-")[0] != now.rpartition("-")[0]:
        return None
    return then != now


class Posed(Protocol):
    """What a result and a baseline's entry both say of their claim."""

    rule: Rule
    given_code: str | None
    parameter_digest: str | None


def asks_otherwise(then: Posed, now: Posed) -> bool:
    """Whether the two answer different questions. An earlier release's may lack a digest."""
    digests = (then.given_code, now.given_code), (then.parameter_digest, now.parameter_digest)
    return then.rule != now.rule or any(code_differs(*pair) for pair in digests)


def largest_move_first(claims: Iterable[ClaimResult]) -> list[ClaimResult]:
    moved = [(c.change.size, c) for c in claims if c.change and c.change.kind != "steady"]
    return [claim for _, claim in sorted(moved, key=lambda pair: -pair[0])]
