"""What `on=` can name: a source, a tuple of sources that share their seeds, or a comparison."""

from collections.abc import Sequence
from typing import Any

from circuitclaims.common.errors import InputError
from circuitclaims.common.unit import Unit
from circuitclaims.judge.records.declaration import Compared
from circuitclaims.model_zoo.sources.comparisons import Over, Together
from circuitclaims.model_zoo.sources.run import Group, Run
from circuitclaims.model_zoo.sources.source import SourceOfRuns

Subject = SourceOfRuns | tuple[SourceOfRuns, ...] | Over | Together
"""What one test measures."""


def members_of(subject: Subject) -> tuple[SourceOfRuns, ...]:
    if isinstance(subject, Over):
        return tuple(subject.variants.values())
    if isinstance(subject, Together):
        return (subject.source,)
    return subject if isinstance(subject, tuple) else (subject,)


def label_of(subject: Subject) -> str:
    """The subject as it stands in a result's id."""
    if isinstance(subject, Over | Together):
        return repr(subject)
    return "+".join(member.name for member in members_of(subject))


def size_of(subject: Subject) -> int:
    """How many seeds one measurement takes."""
    return subject.size if isinstance(subject, Together) else 1


def compared_in(subject: Subject) -> Compared | None:
    if not isinstance(subject, Over):
        return None
    return Compared(source=subject.source.name, setting=subject.setting, values=[*subject.variants])


def runs_of(subject: Subject, by_source: Sequence[Sequence[Run]]) -> list[Run]:
    """The runs that a claim counts, from those of each of its sources."""
    if isinstance(subject, SourceOfRuns):
        return list(by_source[0])
    if isinstance(subject, Together):
        runs, size = by_source[0], subject.size
        return [Group(runs[end - size : end]) for end in range(size, len(runs) + 1, size)]
    groups = [Group(members) for members in zip(*by_source, strict=True)]
    for group in groups:
        if len({run.seed for run in group.members if run.unit is Unit.RUN} - {None}) > 1:
            raise InputError(
                f"{label_of(subject)} would pair the seeds {group.label}; give its sources the "
                "same seeds"
            )
    return list(groups)


def check_subjects(id: str, subjects: list[Any]) -> None:
    __tracebackhide__ = True
    members = [member for subject in subjects for member in members_of(subject)]
    if not members or not all(isinstance(member, SourceOfRuns) for member in members):
        raise InputError(
            f"{id}: on takes a Recipe, CustomRecipe, Released or Pretrained, a tuple of those, "
            "what their over or together gives, or a list"
        )
    if len(set(map(label_of, subjects))) < len(subjects):
        raise InputError(f"{id}: on lists two models of the same name")
    for subject in subjects:
        if len({member.name for member in members_of(subject)}) < len(members_of(subject)):
            raise InputError(
                f"{id}: on has one source twice in {label_of(subject)}, so each model would be "
                "compared with itself; to compare seeds, write SOURCE.together(2)"
            )
