"""`@claim`: from a function that measures one model to a pytest test over many seeds."""

import dataclasses
import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

import pytest
from pydantic import ValidationError

from circuitclaims.common.errors import InputError, first_problem
from circuitclaims.declare.case import SETTINGS, Case, cases_of, supplied_for
from circuitclaims.declare.figures import Evidence, Plot
from circuitclaims.declare.subjects import (
    Subject,
    check_subjects,
    compared_in,
    label_of,
    members_of,
    size_of,
)
from circuitclaims.judge.band import LONE_VALUE, Band
from circuitclaims.judge.records.declaration import Citation, Declaration, Rule
from circuitclaims.model_zoo.spacing import spacing_from

Bands = Band | Mapping[str, Band]
PerSubject = Bands | Mapping[Any, Bands]
Function = TypeVar("Function", bound=Callable[..., Any])

ID_PATTERN = r"\w[\w.+-]*"
IS_OURS = "{} is supplied by each run, so rename your own fixture or parameter of that name"
JUDGE = "_claim_judge"
"""The keyword, and the fixture, through which a run hands a claim's function to the engine."""


@dataclass(frozen=True)
class Source:
    """Someone else's write-up, for `@claim(source=…)`. For your own work, use `Study`.

    `citation` names its authors, and `about` says in a sentence what it studies. `caveat` qualifies
    all its verdicts. `thresholds` says how you chose them, and `terms` explains the words and
    symbols that its claims use.
    """

    title: str
    _: KW_ONLY
    citation: str = ""
    about: str = ""
    url: str | None = None
    caveat: str = ""
    extension: bool = False
    place: str = ""
    thresholds: str = ""
    terms: Mapping[str, str] = dataclasses.field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        try:
            Citation(**vars(self))
        except ValidationError as error:
            raise InputError(f"{type(self).__name__}: {first_problem(error)}") from None

    def at(self, place: str) -> "Source":
        """The same write-up, at the section or figure that makes a claim."""
        return dataclasses.replace(self, place=place)


@dataclass(frozen=True)
class Study(Source):
    """Your own work, for `@claim(source=…)`. The report then speaks of results, not of replication.

    It takes what a `Source` does. `citation` says who did the work, and `about` what it studies.
    """

    extension: bool = dataclasses.field(default=True, kw_only=True)


def claim(
    id: str,
    *,
    on: Subject | list[Any],
    expect: PerSubject,
    source: Source | None = None,
    published: PerSubject | None = None,
    given: Callable[..., Any] | None = None,
    control: Callable[..., Any] | None = None,
    exists: bool = False,
    always: bool = False,
    chance: float | None = None,
    headline: str | None = None,
    caveat: str = "",
    meanings: str | Mapping[str, str] = "",
    note: str | Callable[[Evidence], str] = "",
    figures: Sequence[Plot] = (),
    history: bool | int | str | Iterable[int] = False,
) -> Callable[[Function], Function]:
    """Declare that a function of `model` measures a claim, which its docstring states.

    The function returns a number, a label, or a dict of either. A label is a string, or a set of
    strings, integers or parts such as `Head`. The function may also take `seed`, `model_settings`
    (a dict), fixtures, and the parameters of `@pytest.mark.parametrize`. pytest and `evaluate` run
    it over many seeds. Called directly, it measures the one model that it is given.

    Args:
        id: Letters, digits and `._+-`. A result's id adds the model: `max.copying[max3]`.
        on: A model source, such as a `Recipe`. A list gives a result for each item. A
            tuple gives one result, and `model` is then a tuple of models with the same seed. So it
            is with `SOURCE.over(lr=[0.1, 1])`, and with `SOURCE.together(2)` for different seeds.
        expect: What a seed must meet: a band such as `at_least(0.9)` or `one_of("pentagon")`, a
            dict of bands by name, or a dict of either by the items of `on`.
        source: The write-up, as a `Source` or `SOURCE.at("Figure 2")`. Your own results take a
            `Study`, or none.
        published: The write-up's values, written as `expect` is. They never change the verdict.
        given: A function of the model, and optionally `seed`, that says whether a seed is usable.
            The report explains it by its docstring.
        control: The claim's own null, in place of untrained models: a function like the claim's,
            such as the same intervention on other parts. Its docstring names it in the report.
        exists: If true, one seed is enough.
        always: If true, one seed in which the claim does not hold refutes it.
        chance: The share of seeds in which the claim would hold by luck.
        headline: A title that puts the claim on the report's first screen.
        caveat: What a reader should know before trusting it, such as a setting that you assumed.
        meanings: What the value measures, such as "rank correlation", or a dict of that by name.
            The report labels its plots with these.
        note: Text for the report, or a function from `Evidence` to text.
        figures: Functions decorated with `@figure`.
        history: Steps of training, written as for `evaluate`. A function with a parameter
            `history` gets the run's `History` at these steps. Any other is also judged at each of
            them, or at those that `--claims-history` names.
    """
    __tracebackhide__ = True
    subjects = on if isinstance(on, list) else [on]
    _check_declaration(id, subjects, source, figures)
    _check_rule(id, exists, always, chance)
    expected = _for_each(id, "expect", expect, subjects)
    if lacking := [subject for subject in subjects if not expected.get(subject)]:
        raise InputError(f"{id}: expect says nothing about {label_of(lacking[0])}")
    if any(band.runs for bands in expected.values() for band in bands.values()):
        raise InputError(f"{id}: runs= describes a published value, and has no meaning in expect")
    figures_published = _for_each(id, "published", published or {}, subjects)
    for subject, bands in figures_published.items():
        _require_numbers(id, bands, expected[subject])
    spacing = spacing_from(history, f"{id}: history")
    condition = None if given is None else getattr(given, "__name__", type(given).__name__)
    control_name = None if control is None else _control_name(id, control)

    def declare(measure: Function) -> Function:
        __tracebackhide__ = True
        parameters = inspect.signature(measure).parameters
        takes_history = spacing is not None and "history" in parameters
        supplied = {subject: supplied_for(subject, takes_history) for subject in subjects}
        _check_parameters(id, measure, control, list(supplied.values()))
        if any(_has_default_settings(own) for own in (measure, given, control) if own):
            raise InputError(f"{id}: {IS_OURS.format(SETTINGS)}")
        code, caller = inspect.unwrap(measure).__code__, sys._getframe(1)
        for hidden in cases_of(caller.f_locals.get(measure.__name__)):
            # A cell that runs again, or a reloaded module, replaces its own earlier claim.
            if hidden.declared_by is caller.f_code and hidden.line != code.co_firstlineno:
                raise InputError(
                    f"{id}: its function {measure.__name__} would replace that of {hidden!r} "
                    f"at line {hidden.line}; give it another name"
                )
        cases = [
            Case(
                declaration=Declaration(
                    id=f"{id}[{label_of(subject)}]",
                    statement=_docstring(measure),
                    given_text=_docstring(given),
                    file=Path(code.co_filename).name if code.co_filename.endswith(".py") else "",
                    caveat=caveat,
                    meanings=_by_name(id, meanings),
                    own_control=control_name,
                    headline=headline,
                    source=Citation(**vars(source)) if source else None,
                    models=[member.name for member in members_of(subject)],
                    together=size_of(subject),
                    rule=Rule(
                        expect=expected[subject],
                        given=condition,
                        exists=exists,
                        always=always,
                        chance=chance,
                        over=compared_in(subject),
                        history=str(spacing) if takes_history else "",
                    ),
                    published=figures_published.get(subject, {}),
                ),
                subject=subject,
                measure=measure,
                given=given,
                control=control,
                note=note,
                figures=[plot for plot in figures if plot.only in (None, subject)],
                history=spacing,
                file=Path(code.co_filename),
                line=code.co_firstlineno,
                declared_by=caller.f_code,
            )
            for subject in subjects
        ]
        return _judgeable(measure, cases)

    return declare


def parameter_names(argnames: str | Sequence[str], supplied: frozenset[str]) -> list[str]:
    """The names in the first argument of `pytest.mark.parametrize`."""
    __tracebackhide__ = True
    names = re.findall(r"\w+", argnames) if isinstance(argnames, str) else list(argnames)
    if ours := set(names) & supplied:
        raise InputError(
            f"{min(ours)} cannot be parametrised, since each run supplies it; rename it"
        )
    return names


def supplied_to(function: Callable[..., Any]) -> frozenset[str]:
    """The parameters of a claim's function that the engine fills in."""
    first, *others = (case.supplied for case in cases_of(function))
    return first.intersection(*others)


def _check_parameters(
    id: str, measure: Any, control: Callable[..., Any] | None, supplied: list[frozenset[str]]
) -> None:
    """Check what a claim and its control ask for, against what each of its subjects supplies."""
    __tracebackhide__ = True
    parameters = set(inspect.signature(measure).parameters)
    to_all, to_some = frozenset.intersection(*supplied), frozenset.union(*supplied)
    if not parameters & to_all & {"model", "history"}:
        hint = ", or history= in @claim" if "history" in parameters else ""
        raise InputError(f"{id}: {measure.__name__} needs a parameter named model{hint}")
    if partly := parameters & (to_some - to_all):
        raise InputError(f"{id}: it takes {min(partly)}, which only some of its sources need")
    if unknown := _required(control) - to_all - parameters:
        raise InputError(f"{id}: its control takes {min(unknown)}, and the claim does not")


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

    # Without the plugin, this fixture is missing, so that a claim cannot pass unjudged.
    ours = [pytest.mark.usefixtures(JUDGE).mark, pytest.mark.claim.mark]
    # Stored and not called, since a mark takes a lambda for its own argument.
    marks = [*getattr(measure, "pytestmark", []), *ours]
    # With `__test__`, a claim is collected even if its name lacks the `test` prefix.
    vars(function).update(__test__=True, _claim_cases=cases, pytestmark=marks)
    return cast(Function, function)


def _control_name(id: str, control: Any) -> str:
    __tracebackhide__ = True
    if not callable(control) or not {"model", "history"} & {*inspect.signature(control).parameters}:
        raise InputError(
            f"{id}: control must be a function with a parameter named model or history"
        )
    if not (name := _docstring(control)):
        raise InputError(f"{id}: control needs a docstring, by which the report names it")
    return name


def _docstring(function: Callable[..., Any] | None) -> str:
    own = function.func if isinstance(function, functools.partial) else function
    return " ".join((own.__doc__ or "").split()) if own is not None else ""


def _required(function: Callable[..., Any] | None) -> set[str]:
    parameters = inspect.signature(function).parameters.values() if function else ()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return {parameter.name for parameter in named if parameter.default is parameter.empty}


def _has_default_settings(function: Callable[..., Any]) -> bool:
    parameter = inspect.signature(function).parameters.get(SETTINGS)
    return parameter is not None and parameter.default not in (None, parameter.empty)


def _check_declaration(
    id: str, subjects: list[Any], source: object, figures: Sequence[object]
) -> None:
    __tracebackhide__ = True
    if not isinstance(id, str) or not re.fullmatch(ID_PATTERN, id):
        raise InputError(
            f"a claim id takes letters, digits and . _ + -, so that -k can find it: {id!r}"
        )
    check_subjects(id, subjects)
    if source is not None and not isinstance(source, Source):
        raise InputError(f"{id}: source must be a Source, got {source!r}")
    if not all(isinstance(plot, Plot) for plot in figures):
        raise InputError(f"{id}: each of figures must be a function decorated with @figure")


def _check_rule(id: str, exists: bool, always: bool, chance: float | None) -> None:
    __tracebackhide__ = True
    if chance is not None and (exists or not 0 < chance < 1):
        raise InputError(f"{id}: chance must lie between 0 and 1, and cannot go with exists")
    if always and (exists or chance is not None):
        raise InputError(f"{id}: always cannot go with exists or chance")


def _require_numbers(id: str, published: Mapping[str, Band], expect: Mapping[str, Band]) -> None:
    __tracebackhide__ = True
    for name, band in published.items():
        if band.is_counted or expect.get(name, band).is_counted:
            raise InputError(
                f"{id}: published takes about() or between(), for a number that has a mean. "
                "State a published label in expect"
            )


def _by_name(id: str, meanings: object) -> dict[str, str]:
    __tracebackhide__ = True
    named: Mapping[Any, Any] = meanings if isinstance(meanings, Mapping) else {LONE_VALUE: meanings}
    if not all(isinstance(text, str) for pair in named.items() for text in pair):
        raise InputError(f"{id}: meanings takes a text, or a dict of texts by name")
    return {name: text for name, text in named.items() if text}


def _for_each(
    id: str, argument: str, value: Any, subjects: list[Subject]
) -> dict[Subject, dict[str, Band]]:
    """The bands by subject and then by name, from any of the shorter ways to write them."""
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
                f"{id}: {argument} takes at_least(), one_of() and the like, or a dict of them; "
                f"got {bands!r}"
            )
        by_subject[subject] = by_name
    return by_subject
