"""All that a process which trains or measures tells the one that owns the terminal."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, TypeAdapter

from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.judgement import Question
from circuitclaims.judge.records.sources import ModelFile, SourceResult

SECONDS_BETWEEN_EVENTS = 0.2

Stage = Literal["waiting", "downloading", "compiling", "training", "done"]


class Planned(BaseModel):
    kind: Literal["planned"] = "planned"
    file: Path
    """One of the study's files."""
    claims: list[ClaimResult] = []
    models: dict[str, SourceResult] = {}
    baselines: dict[str, Path] = {}
    """Each claim's baseline, by claim id. `tests` gives pytest's node ids in the same way."""
    tests: dict[str, str] = {}
    partial: str | None = None
    recorded: list[str] = []
    """The baselines' claims, but for those that the user left out."""
    selectable: list[str] = []
    """All the ids that `--claims-only` could name. plugin/selections.py encodes subsets."""


class Retiring(BaseModel):
    """The run measures nothing, and removes these entries from their baselines."""

    kind: Literal["retiring"] = "retiring"
    entries: dict[str, Path]


class Rekeyed(BaseModel):
    """These sources have turned out otherwise than the plan said."""

    kind: Literal["rekeyed"] = "rekeyed"
    models: dict[str, SourceResult]


class Refused(BaseModel):
    kind: Literal["refused"] = "refused"
    reason: str


class Job(BaseModel):
    """Models that the zoo lacks, and that are made together."""

    name: str
    models: int = 1
    cost: float = 1.0
    scale: str = ""
    """The name of the cost's scale. Only costs on the same scale can be compared."""


class Queued(BaseModel):
    kind: Literal["queued"] = "queued"
    jobs: dict[str, Job]


class Progressed(BaseModel):
    kind: Literal["progressed"] = "progressed"
    job: str
    """The job's name, which is the same for one chunk of seeds in every process."""
    title: str
    stage: Stage
    share: float = 0.0
    step: int = 0
    failed: int = 0


class Settling(BaseModel):
    """A claim has open questions, and so its models get more seeds."""

    kind: Literal["settling"] = "settling"
    claim_id: str
    models: list[str]
    seeds: int
    questions: list[Question]

    @classmethod
    def of(cls, claim: ClaimResult, seeds: int, *, settling: bool) -> Self:
        is_refuted = claim.rule.always and claim.baseline and claim.baseline.share < 1
        unasked: Question = "counterexample" if is_refuted else "gate"
        questions = (claim.open_questions if settling else []) or [unasked]
        return cls(claim_id=claim.id, models=claim.models, seeds=seeds, questions=questions)


class Concluded(BaseModel):
    """A claim has its verdict, or has raised."""

    kind: Literal["concluded"] = "concluded"
    claim: ClaimResult
    files: dict[str, list[ModelFile]]
    """The files that the claim measured, by source."""


class CutShort(BaseModel):
    """A claim was measured, and then something other than an error ended its test."""

    kind: Literal["cut-short"] = "cut-short"
    claim_id: str
    reason: str


class Warned(BaseModel):
    kind: Literal["warned"] = "warned"
    text: str


class Retraining(BaseModel):
    """Why a source is trained again. Only the terminal shows it: it may name a private file."""

    kind: Literal["retraining"] = "retraining"
    source: str
    reason: str


Event = (
    Planned
    | Retiring
    | Rekeyed
    | Refused
    | Queued
    | Retraining
    | Progressed
    | Settling
    | Concluded
    | CutShort
    | Warned
)
Emit = Callable[[Event], None]

_EVENTS: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="kind")])


def progress_reporter(emit: Emit, job: str, title: str) -> Callable[..., None]:
    """A function that takes the fields of a `Status`, and emits them as this job's progress."""

    def report(stage: Stage, share: float = 0.0, step: int = 0) -> None:
        emit(Progressed(job=job, title=title, stage=stage, share=share, step=step))

    return throttled(report)


def throttled(report: Callable[..., None]) -> Callable[..., None]:
    """`report`, passing on only a few calls a second and every new stage."""
    due, latest = 0.0, ""

    def now_and_then(stage: Stage, *position: float) -> None:
        nonlocal due, latest
        if time.monotonic() >= due or stage != latest:
            due, latest = time.monotonic() + SECONDS_BETWEEN_EVENTS, stage
            report(stage, *position)

    return now_and_then


def encode(event: Event) -> str:
    # Not pydantic's own JSON, which refuses a file name that is not UTF-8.
    return json.dumps(event.model_dump(), default=str)


def decode(message: str) -> Event:
    return _EVENTS.validate_python(json.loads(message))
