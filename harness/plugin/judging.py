"""A process that runs claims: it plans after collection, and gives each result an outcome."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import cast

import pytest
import torch

from circuitclaims.common.errors import InputError, TrainingError, visible
from circuitclaims.common.files import require_writable
from circuitclaims.declare.case import Case
from circuitclaims.judge.gate import failure_of
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.plugin import selections
from circuitclaims.plugin.command_line import options_of, out_folder, relative
from circuitclaims.plugin.commands import Repeating
from circuitclaims.plugin.controller import CHANNEL, CONTROLLER
from circuitclaims.plugin.coverage import expected_entries, is_resumed, omissions
from circuitclaims.plugin.items import CASE, keep_claims, selected_cases
from circuitclaims.report.failures import explain
from circuitclaims.report.words import reasons
from circuitclaims.run.baselines import Baselines
from circuitclaims.run.engine import Coverage, Engine
from circuitclaims.run.events import Emit, Event, Planned, Refused, Retiring, encode
from circuitclaims.run.measuring import Measure
from circuitclaims.run.options import Options
from circuitclaims.run.plan import Plan
from circuitclaims.run.scheduler import Scheduler

Judging = Callable[[pytest.Item, Measure], None]

JUDGING = pytest.StashKey[Judging]()
"""What a claim's test does. A sweep puts its own here before collection."""
PROVISION = pytest.StashKey[Callable[[], None]]()


def start(session: pytest.Session) -> None:
    config = session.config
    if JUDGING in config.stash:
        return
    worker, emit = getattr(config, "workerinput", None), _emitter(config)
    try:
        options = options_of(config)
        cases = selected_cases(session, list(options.checkpoints))
        expected = expected_entries(config, list(cases.values()))
        selectable = [] if is_resumed(config) else list(map(repr, cases.values()))
        if options.only:
            cases, expected = _only(session, cases, options.only), {}
        if config.option.collectonly:
            return
        if config.option.claims_retire or not cases:
            _start_without_claims(session, expected, emit)
            return
        selected = list(cases.values())
        baselines = Baselines.read(selected, options)
        plan = Plan(selected, options, emit, recorded_seeds=baselines.recorded)
        planned = plan.loaded_digests(plan.opened)
        require_writable(out_folder(config), "the report")
        scheduler = Scheduler(options, emit, worker and worker["testrunuid"])
        scheduler.hardware.require_present()
        scheduler.request(plan.chunks)
    except InputError as error:
        if not worker:
            raise pytest.UsageError(str(error)) from None
        # Raised in a worker, it would come out as pages of internal error.
        emit(Refused(reason=str(error)))
        session.items.clear()
        return
    if worker:
        # Each worker's torch would otherwise take every core.
        torch.set_num_threads(1)
    engine = Engine(plan, baselines, scheduler, emit)
    config.stash[PROVISION] = lambda: _provision(engine, planned)
    config.stash[JUDGING] = cast(Judging, partial(_run_claim, engine))
    if not config.getoption("setuponly", False):
        tests = {repr(case): item.nodeid for item, case in cases.items()}
        engine.announce(Coverage(omissions(session, plan.cases), expected, selectable), tests)


def _only(
    session: pytest.Session, cases: dict[pytest.Item, Case], named: Sequence[str]
) -> dict[pytest.Item, Case]:
    among = set(map(repr, cases.values()))
    ids = selections.read("--claims-only", named, among, "the selected checks")
    kept = {item: case for item, case in cases.items() if repr(case) in ids}
    keep_claims(session, kept.__contains__)
    return kept


def _start_without_claims(session: pytest.Session, expected: dict[str, Path], emit: Emit) -> None:
    if named := session.config.option.claims_retire:
        ids = selections.read("--claims-retire", named, expected, "the baseline's checks")
        emit(Retiring(entries={claim_id: expected[claim_id] for claim_id in sorted(ids)}))
        session.items.clear()
    elif expected and not session.config.getoption("setuponly", False):
        emit(Planned(file=next(iter(expected.values())), recorded=sorted(expected)))


def _provision(engine: Engine, planned: dict[str, str]) -> None:
    """Train what is lacking. A fixture or an earlier test may have changed what training reads."""
    engine.follow_changes(planned)
    engine.provision()


def _run_claim(engine: Engine, item: pytest.Item, measure: Measure) -> None:
    __tracebackhide__ = True
    case = item.stash[CASE]
    outcome = engine.with_evidence(case, measure, engine.verdict(case, measure))
    result = _with_failure(outcome.result, item, engine.plan.options)
    if outcome.cause or result.fails_for:
        result = result.replaced(place=f"{relative(case.file, item.config)}:{case.line}")
    engine.report(outcome._replace(result=result))
    if outcome.cause and not isinstance(outcome.cause, InputError | TrainingError):
        raise outcome.cause
    if outcome.cause or result.fails_for:
        pytest.fail("\n".join(explain([result], engine.plan.options.overrides)), pytrace=False)
    if result.verdict != "replicated":
        # Not a marker, which would also hide a crash in a fixture.
        pytest.xfail(reasons.expected_failure(result))


def _with_failure(result: ClaimResult, item: pytest.Item, options: Options) -> ClaimResult:
    how = {"recording": options.recording, "outside": bool(options.checkpoints)}
    if not result.judged or not (failure := failure_of(result, options.fail_on, **how)):
        return result
    result = result.replaced(fails_for=failure)
    result = result.replaced(failure=reasons.failure(result))
    # Recording cannot mend a figure, a verdict that the user demands, or another model's.
    is_demanded = "unreplicated" in options.fail_on and failure == "verdict"
    if result.has_broken_evidence or is_demanded or options.checkpoints:
        return result
    return result.replaced(accept=Repeating(item.config, options).accepting([result], among=()))


def make_printable(report: pytest.TestReport) -> None:
    """Escape an error's text, which could steer the terminal or fail to pass through xdist."""
    if isinstance(report.longrepr, tuple):
        report.longrepr = (*report.longrepr[:2], visible(report.longrepr[2]))
    elif (text := visible(str(report.longrepr))) != str(report.longrepr):
        report.longrepr = text


def _emitter(config: pytest.Config) -> Emit:
    if not hasattr(config, "workerinput"):
        return config.stash[CONTROLLER].reporting().receive
    channel = config.workerinput[CHANNEL]

    def send(event: Event) -> None:
        channel.send(encode(event))
        if isinstance(event, Planned):
            # Nothing runs until the last run's report is gone.
            channel.receive()

    return send
