"""`@claim`: from a function that measures one model to a pytest test over many seeds."""

import dataclasses
import functools
import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

import pytest

from circuitclaims.declare.figures import Evidence, Plot
from circuitclaims.judge.band import LONE_VALUE, Band
from circuitclaims.judge.results import Citation, ClaimResult, Rule
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.sources.source import ModelSource

Subject = ModelSource | tuple[ModelSource, ...]
"""What one test measures: a source, or several whose models share a seed."""

Bands = Band | Mapping[str, Band]
PerSubject = Bands | Mapping[Any, Bands]
Function = TypeVar("Function", bound=Callable[..., Any])

ID_PATTERN = r"\w[\w.+-]*"
SUPPLIED = ("model", "seed")
JUDGE = "_claim_judge"
"""The keyword, and the fixture, through which a run hands a claim's function to the engine."""


@dataclass(frozen=True)
class Source:
    """A write-up. `caveat` qualifies all its verdicts; `extension` marks claims that are yours."""

    title: str
    _: KW_ONLY
    citation: str = ""
    url: str | None = None
    caveat: str = ""
    extension: bool = False
    place: str = ""

    def at(self, place: str) -> "Source":
        """The same write-up, at the section or figure that makes a claim."""
        return dataclasses.replace(self, place=place)


@dataclass(frozen=True, eq=False)
class Case:
    """One claim on one subject: one pytest item, and one row of the results."""

    description: ClaimResult
    """The result before any measuring."""
    subject: Subject
    measure: Callable[..., Any]
    given: Callable[..., Any] | None
    note: Callable[[Evidence], str] | None
    figures: Sequence[Plot]
    file: Path
    line: int
    skip: str | None = None
    """Why it is not to be measured."""

    def __repr__(self) -> str:
        return self.description.id

    @property
    def sources(self) -> tuple[ModelSource, ...]:
        return _members(self.subject)

    @property
    def takes_seed(self) -> bool:
        return "seed" in inspect.signature(self.measure).parameters

    def as_model(self, models: list[Any]) -> Any:
        """The claim's `model`, from one for each of its sources."""
        return tuple(models) if isinstance(self.subject, tuple) else models[0]


def claim(
    id: str,
    *,
    on: Subject | list[Any],
    expect: PerSubject,
    source: Source | None = None,
    published: PerSubject | None = None,
    given: Callable[..., Any] | None = None,
    exists: bool = False,
    chance: float | None = None,
    headline: str | None = None,
    note: str | Callable[[Evidence], str] = "",
    figures: Sequence[Plot] = (),
) -> Callable[[Function], Function]:
    """Declare that a function of `model` measures a claim, which its docstring states.

    docs/api.md describes each argument.
    """
    __tracebackhide__ = True
    subjects = on if isinstance(on, list) else [on]
    _check_declaration(id, subjects, source, exists, chance, figures)
    expected = _for_each(id, "expect", expect, subjects)
    if lacking := [subject for subject in subjects if not expected.get(subject)]:
        raise InputError(f"{id}: expect says nothing about {_label(lacking[0])}")
    figures_published = _for_each(id, "published", published or {}, subjects)
    condition = None if given is None else getattr(given, "__name__", type(given).__name__)

    def declare(measure: Function) -> Function:
        __tracebackhide__ = True
        if "model" not in inspect.signature(measure).parameters:
            raise InputError(f"{id}: {measure.__name__} needs a parameter named model")
        code = inspect.unwrap(measure).__code__
        for hidden in cases_of(sys._getframe(1).f_locals.get(measure.__name__)):
            if hidden.line != code.co_firstlineno:
                raise InputError(
                    f"{id}: its function {measure.__name__} would replace that of {hidden!r} "
                    f"at line {hidden.line}; give it another name"
                )
        cases = [
            Case(
                description=ClaimResult(
                    id=f"{id}[{_label(subject)}]",
                    statement=" ".join((measure.__doc__ or "").split()),
                    note="" if callable(note) else note,
                    headline=headline,
                    source=Citation(**dataclasses.asdict(source)) if source else None,
                    models=[member.name for member in _members(subject)],
                    rule=Rule(
                        expect=expected[subject], given=condition, exists=exists, chance=chance
                    ),
                    published=figures_published.get(subject, {}),
                ),
                subject=subject,
                measure=measure,
                given=given,
                note=note if callable(note) else None,
                figures=[plot for plot in figures if plot.only in (None, subject)],
                file=Path(code.co_filename),
                line=code.co_firstlineno,
            )
            for subject in subjects
        ]
        return _judgeable(measure, cases)

    return declare


def cases_of(candidate: object) -> list[Case]:
    """The cases of a function that `@claim` made, and none for anything else."""
    return getattr(candidate, "_claim_cases", []) if inspect.isfunction(candidate) else []


def _judgeable(measure: Function, cases: list[Case]) -> Function:
    """The same function, which under the keyword JUDGE runs over all the seeds.

    So a decorator above `@claim` wraps the whole run, as it would wrap any test.
    """

    @functools.wraps(measure)
    def function(*arguments: Any, **named: Any) -> Any:
        __tracebackhide__ = True
        if judge := named.pop(JUDGE, None):
            return judge(functools.partial(measure, *arguments, **named))
        return measure(*arguments, **named)

    # With `__test__`, a claim is collected even if its name lacks the `test` prefix.
    vars(function).update(__test__=True, _claim_cases=cases)
    # Without the plugin, this fixture is missing, so that a claim cannot pass unjudged.
    return cast(Function, pytest.mark.claim(pytest.mark.usefixtures(JUDGE)(function)))


def _members(subject: Subject) -> tuple[ModelSource, ...]:
    return subject if isinstance(subject, tuple) else (subject,)


def _label(subject: Subject) -> str:
    return "+".join(member.name for member in _members(subject))


def _check_declaration(
    id: str,
    subjects: list[Any],
    source: object,
    exists: bool,
    chance: float | None,
    figures: Sequence[object],
) -> None:
    __tracebackhide__ = True
    if not isinstance(id, str) or not re.fullmatch(ID_PATTERN, id):
        raise InputError(
            f"a claim id takes letters, digits and . _ + -, so that -k can find it: {id!r}"
        )
    members = [member for subject in subjects for member in _members(subject)]
    if not members or not all(isinstance(member, ModelSource) for member in members):
        raise InputError(f"{id}: on takes a Recipe, CustomRecipe or Pretrained, or a list or tuple")
    if source is not None and not isinstance(source, Source):
        raise InputError(f"{id}: source must be a Source, got {source!r}")
    if chance is not None and (exists or not 0 < chance < 1):
        raise InputError(f"{id}: chance must lie between 0 and 1, and cannot go with exists")
    if not all(isinstance(plot, Plot) for plot in figures):
        raise InputError(f"{id}: each of figures must be a function decorated with @figure")


def _for_each(
    id: str, argument: str, value: Any, subjects: list[Subject]
) -> dict[Subject, dict[str, Band]]:
    """The bands by subject and then by number, from any of the shorter ways to write them."""
    __tracebackhide__ = True
    if not isinstance(value, Mapping) or all(isinstance(key, str) for key in value):
        value = dict.fromkeys(subjects, value)
    by_subject = {}
    for subject, bands in value.items():
        if subject not in subjects:
            raise InputError(f"{id}: {argument} names {subject!r}, which is not in on")
        by_name = dict(bands) if isinstance(bands, Mapping) else {LONE_VALUE: bands}
        if not all(isinstance(band, Band) for band in by_name.values()):
            raise InputError(
                f"{id}: {argument} takes at_least(), about() and the like, or a dict of them; "
                f"got {bands!r}"
            )
        by_subject[subject] = by_name
    return by_subject
