"""Claims as pytest items."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pytest

from circuitclaims.declare.claim import JUDGE, SUPPLIED, Case, cases_of
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.plugin.command_line import relative


def make_items(collector: pytest.Collector, name: str, function: Callable[..., Any]) -> Any:
    """pytest collects a stand-in, whose signature names the fixtures and not `model` or `seed`."""

    @functools.wraps(function)
    def test(*arguments: Any, **named: Any) -> Any:
        return function(*arguments, **named)

    own = [p for p in inspect.signature(function).parameters.values() if p.name not in SUPPLIED]
    ours = inspect.Parameter(JUDGE, inspect.Parameter.KEYWORD_ONLY)
    each_case = pytest.mark.parametrize(JUDGE, cases_of(function), ids=repr, indirect=True)
    vars(test).update(
        __signature__=inspect.Signature(sorted([*own, ours], key=lambda p: p.kind)),
        pytestmark=[each_case.mark, *vars(test)["pytestmark"]],
        _claim_cases=[],
    )
    return collector.ihook.pytest_pycollect_makeitem(collector=collector, name=name, obj=test)


def case_of(item: pytest.Item) -> Case | None:
    callspec = getattr(item, "callspec", None)
    return callspec.params.get(JUDGE) if callspec else None


def selected_cases(session: pytest.Session, only_on: Sequence[str] = ()) -> dict[pytest.Item, Case]:
    """`only_on` deselects the claims that are not on one of these sources alone."""
    _reject_duplicates(session)
    if only_on:
        _keep_claims_on(only_on, session)
    return {
        item: dataclasses.replace(case, skip="skipped") if _skipped(item) else case
        for item in session.items
        if (case := case_of(item))
    }


def _reject_duplicates(session: pytest.Session) -> None:
    places: dict[str, str] = {}
    for case in filter(None, map(case_of, session.items)):
        place = f"{relative(case.file, session.config)}:{case.line}"
        if repr(case) in places:
            first = places[repr(case)]
            why = f"at {first} and {place}"
            if first == place:
                why = (
                    f"as {place} is imported elsewhere, lists a model twice, or is parametrised; "
                    "in place of parameters, return named numbers or give each claim its own id"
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
    dropped = [item for item in session.items if case_of(item) and alone.get(item) not in names]
    session.config.hook.pytest_deselected(items=dropped)
    session.items[:] = [item for item in session.items if item not in dropped]


def _skipped(item: pytest.Item) -> bool:
    conditions = [condition for mark in item.iter_markers("skipif") for condition in mark.args]
    return item.get_closest_marker("skip") is not None or any(c is True for c in conditions)


def why_partial(session: pytest.Session, selected: Sequence[Case]) -> str | None:
    """A study is a folder, and a run is partial when it leaves out any claim in that folder."""
    modules = {i.module for i in session.items if isinstance(i, pytest.Function) and case_of(i)}
    holders = [*modules, *(v for m in modules for v in vars(m).values() if isinstance(v, type))]
    declared = {c for holder in holders for value in vars(holder).values() for c in cases_of(value)}
    files = {Path(module.__file__) for module in modules}
    unread = {
        sibling
        for folder in {file.parent for file in files}
        for pattern in session.config.getini("python_files")
        for sibling in folder.glob(pattern)
        if sibling not in files and b"claim(" in sibling.read_bytes()
    }
    omissions = []
    if left_out := len(set(map(repr, declared)) - set(map(repr, selected))):
        omissions.append(f"{left_out} of the claims in the files that it ran")
    if unread:
        omissions.append(f"all the claims in {', '.join(sorted(file.name for file in unread))}")
    return f"It leaves out {', and '.join(omissions)}." if omissions else None
