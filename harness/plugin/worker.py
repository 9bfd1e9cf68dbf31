"""A process that runs claims: it plans after collection, and gives each result an outcome."""

import pytest
import torch

from circuitclaims.judge.results import ClaimResult
from circuitclaims.model_zoo.errors import InputError, TrainingError, visible
from circuitclaims.model_zoo.files import require_writable
from circuitclaims.plugin.command_line import accepting_command, options_of, out_folder, relative
from circuitclaims.plugin.controller import CHANNEL, CONTROLLER
from circuitclaims.plugin.coverage import coverage
from circuitclaims.plugin.items import case_of, selected_cases
from circuitclaims.report.terminal import explain_failure
from circuitclaims.report.wording import counted
from circuitclaims.run.engine import Engine, Measure
from circuitclaims.run.events import Acceptable, Emit, Event, Planned, Refused, encode
from circuitclaims.run.plan import Plan
from circuitclaims.run.scheduler import Scheduler

ENGINE = pytest.StashKey[Engine]()
SWEEPING = pytest.StashKey[bool]()
LOADED = pytest.StashKey[dict[str, str]]()


def start(session: pytest.Session) -> None:
    config = session.config
    if SWEEPING in config.stash:
        return
    worker, emit = getattr(config, "workerinput", None), _emitter(config)
    try:
        options = options_of(config)
        cases = selected_cases(session, list(options.checkpoints))
        if config.option.collectonly or not cases:
            return
        plan = Plan(list(cases.values()), options, emit)
        config.stash[LOADED] = plan.loaded_digests()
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
    config.stash[ENGINE] = Engine(plan, scheduler, emit)
    if not config.getoption("setuponly", False):
        tests = {repr(case): item.nodeid for item, case in cases.items()}
        plan.announce(emit, coverage(session, plan.cases), tests)


def provision(config: pytest.Config) -> None:
    """A session's fixture, or an earlier test, may have changed a value that training reads."""
    if LOADED in config.stash:
        config.stash[ENGINE].follow_changes(config.stash[LOADED])
    config.stash[ENGINE].provision()


def run_claim(item: pytest.Item, measure: Measure) -> None:
    __tracebackhide__ = True
    engine, case = item.config.stash[ENGINE], case_of(item)
    assert case is not None
    result, cause = engine.judge(case, measure)
    if cause and not isinstance(cause, InputError | TrainingError):
        raise cause
    if engine.plan.options.verdicts_only:
        return
    if failure := _failure(result, item):
        place = f"{relative(case.file, item.config)}:{case.line}"
        pytest.fail(f"{place}: {failure}", pytrace=False)
    if result.verdict != "replicated":
        # Not a marker, which would also hide a crash in a fixture.
        pytest.xfail(f"{result.verdict}: holds in {counted(result)}")


def make_printable(report: pytest.TestReport) -> None:
    """An error's text could steer the terminal, and xdist cannot send one that is not UTF-8."""
    if isinstance(report.longrepr, tuple):
        report.longrepr = (*report.longrepr[:2], visible(report.longrepr[2]))
    elif (text := visible(str(report.longrepr))) != str(report.longrepr):
        report.longrepr = text


def _failure(result: ClaimResult, item: pytest.Item) -> str | None:
    if result.verdict == "error":
        return f"{result.id}: {result.error}"
    if result.failure is None:
        return None
    options = item.config.stash[ENGINE].plan.options
    # Recording cannot mend a figure, a verdict that the user demands, or another model's.
    is_demanded = "unreplicated" in (options.fail_on or ()) and not result.regressed
    if not (result.side_faults or is_demanded or options.checkpoints):
        result.accept = accepting_command(item, result.id)
        _emitter(item.config)(Acceptable(claim_id=result.id, command=result.accept))
    return explain_failure(result, result.failure)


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
