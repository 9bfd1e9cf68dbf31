"""After collection: choose the claims, check the request, and announce the plan."""

from collections.abc import Sequence
from pathlib import Path

import pytest

from circuitclaims.declaring import Case, cases_of
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.plugin import RUNNER, case_of, sender
from circuitclaims.session.options import Options, relative
from circuitclaims.session.plan import Plan
from circuitclaims.session.runner import Runner


def start(session: pytest.Session) -> None:
    config, send = session.config, sender(session.config)
    try:
        options = Options.of(config)
        _reject_duplicates(session)
        if options.checkpoints:
            _keep_claims_on(list(options.checkpoints), session)
        if config.option.collectonly:
            return
        cases = {item.nodeid: case for item in session.items if (case := case_of(item))}
        plan = Plan.of(list(cases.values()), options)
        running = [cases[i.nodeid] for i in session.items if i.nodeid in cases and not _skipped(i)]
        config.stash[RUNNER] = Runner(plan, running, config)
    except InputError as error:
        if not hasattr(config, "workerinput"):
            raise pytest.UsageError(str(error)) from None
        # Raised in a worker, it would come out as pages of internal error.
        send("refusal", str(error))
        session.items.clear()
        return
    if config.getoption("setuponly", False):
        return
    partial = _why_partial(session, plan.cases)
    for warning in plan.warnings(whole_study=partial is None):
        send("warning", warning)
    announcement = {
        "claims": {node: plan.blank_result(case).model_dump() for node, case in cases.items()},
        "models": {name: model.model_dump() for name, model in plan.models.items()},
        "baselines": {repr(case): str(plan.baseline_path(case)) for case in plan.cases},
        "file": str(plan.cases[0].file),
        "partial": partial,
    }
    send("plan", announcement)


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


def _keep_claims_on(names: list[str], session: pytest.Session) -> None:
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


def _why_partial(session: pytest.Session, selected: Sequence[Case]) -> str | None:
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
    if left_out := len(declared - set(selected)):
        omissions.append(f"{left_out} of the claims in the files that it ran")
    if unread:
        omissions.append(f"all the claims in {', '.join(sorted(file.name for file in unread))}")
    return f"It leaves out {', and '.join(omissions)}." if omissions else None
