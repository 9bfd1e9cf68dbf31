"""Claims as pytest items."""

import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pytest

from circuitclaims.common.errors import InputError
from circuitclaims.declare.case import Case, cases_of
from circuitclaims.declare.claim import IS_OURS, JUDGE, parameter_names, supplied_to
from circuitclaims.plugin.command_line import relative

CASE = pytest.StashKey[Case]()
IDS = pytest.StashKey[dict[Case, set[str]]]()
"""The ids that each declared case has with its parameters, selected or not."""


def make_items(collector: pytest.Collector, name: str, function: Callable[..., Any]) -> Any:
    """A pytest item for each of a claim's cases and parameters.

    pytest collects a stand-in, whose signature names the fixtures and not `model` or `seed`.
    """

    @functools.wraps(function)
    def test(*arguments: Any, **named: Any) -> Any:
        return function(*arguments, **named)

    supplied = supplied_to(function)
    for mark in vars(function)["pytestmark"]:
        if mark.name == "parametrize":
            parameter_names(mark.args[0] if mark.args else mark.kwargs["argnames"], supplied)
    own = [p for p in inspect.signature(function).parameters.values() if p.name not in supplied]
    ours = inspect.Parameter(JUDGE, inspect.Parameter.KEYWORD_ONLY)
    each_case = pytest.mark.parametrize(JUDGE, cases_of(function), ids=repr, indirect=True)
    vars(test).update(
        __signature__=inspect.Signature(sorted([*own, ours], key=lambda p: p.kind)),
        pytestmark=[each_case.mark, *vars(test)["pytestmark"]],
        _claim_cases=[],
    )
    made = collector.ihook.pytest_pycollect_makeitem(collector=collector, name=name, obj=test)
    ids = collector.config.stash.setdefault(IDS, {})
    for item in made if isinstance(made, list) else [made]:
        item.stash[CASE] = case = _parametrised(item)
        item.extra_keyword_matches.add(repr(case))
        ids.setdefault(item.callspec.params[JUDGE], set()).add(repr(case))
    return made


def _parametrised(item: pytest.Function) -> Case:
    parameters: dict[str, Any] = dict(item.callspec.params)
    case: Case = parameters.pop(JUDGE)
    whole = item.callspec.id
    own = repr(case) if repr(case) in whole else repr(case).encode("unicode_escape").decode()
    # A parametrised fixture's id stands before the claim's, and a mark's after it.
    before, _, after = whole.partition(own)
    return case.parametrised(before + after[1:] if after else before[:-1], parameters)


def refuse_shadowed_fixtures(request: pytest.FixtureRequest) -> None:
    """Fail a claim that expects a fixture's value, where the engine would supply its own."""
    case = request.node.stash[CASE]
    for name in inspect.signature(case.measure).parameters:
        if name in case.supplied - {"model", "seed"}:
            with suppress(pytest.FixtureLookupError):
                request.getfixturevalue(name)
                pytest.fail(IS_OURS.format(name), pytrace=False)


def case_of(item: pytest.Item) -> Case | None:
    return item.stash.get(CASE, None)


def selected_cases(session: pytest.Session, only_on: Sequence[str] = ()) -> dict[pytest.Item, Case]:
    """Each selected claim's case. `only_on` deselects those that are not on one of these alone."""
    _reject_duplicates(session)
    if only_on:
        _keep_claims_on(only_on, session)
    return {
        item: case.skipped_by(item.iter_markers())
        for item in session.items
        if (case := case_of(item))
    }


def _reject_duplicates(session: pytest.Session) -> None:
    places: dict[str, str] = {}
    for case in filter(None, map(case_of, session.items)):
        place = f"{relative(case.file, session.config)}:{case.line}"
        if repr(case) in places:
            first = places[repr(case)]
            why = (
                f"as {place} is imported elsewhere" if first == place else f"at {first} and {place}"
            )
            raise InputError(f"the claim id {case!r} is used twice, {why}")
        places[repr(case)] = place


def _keep_claims_on(names: Sequence[str], session: pytest.Session) -> None:
    alone = {
        item: case.sources[0].name
        for item in session.items
        if (case := case_of(item)) and len(case.sources) == 1
    }
    if unknown := [name for name in names if name not in alone.values()]:
        raise InputError(
            f"no selected claim is on {unknown[0]} alone; "
            f"the recipes are {', '.join(dict.fromkeys(alone.values())) or 'none'}"
        )
    keep_claims(session, lambda item: alone.get(item) in names)


def keep_claims(session: pytest.Session, is_kept: Callable[[pytest.Item], bool]) -> None:
    """Deselect the other claims."""
    dropped = dict.fromkeys(item for item in session.items if case_of(item) and not is_kept(item))
    session.config.hook.pytest_deselected(items=list(dropped))
    session.items[:] = [item for item in session.items if item not in dropped]
