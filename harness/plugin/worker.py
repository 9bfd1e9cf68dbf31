"""A process that runs claims: it plans after collection, and gives each result an outcome."""

import pytest
import torch

from circuitclaims.judge.gate import reason_to_fail
from circuitclaims.judge.results import ClaimResult
from circuitclaims.model_zoo.errors import InputError, TrainingError
from circuitclaims.model_zoo.files import require_writable
from circuitclaims.plugin.command_line import accepting_command, options_of, out_folder, relative
from circuitclaims.plugin.controller import CHANNEL, CONTROLLER
from circuitclaims.plugin.items import case_of, selected_cases, why_partial
from circuitclaims.report.terminal import explain_failure
from circuitclaims.report.wording import counted
from circuitclaims.run.engine import Engine, Measure
from circuitclaims.run.events import Emit, Refused, encode
from circuitclaims.run.plan import Plan
from circuitclaims.run.scheduler import Scheduler

ENGINE = pytest.StashKey[Engine]()
SWEEPING = pytest.StashKey[bool]()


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
        plan = Plan(list(cases.values()), options)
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
        plan.announce(emit, why_partial(session, plan.cases), tests)


def run_claim(item: pytest.Item, measure: Measure) -> None:
    __tracebackhide__ = True
    engine, case = item.config.stash[ENGINE], case_of(item)
    assert case is not None
    result, cause = engine.judge(case, measure)
    if cause and not isinstance(cause, InputError | TrainingError):
        raise cause
    if engine.plan.options.verdicts_only:
        return
    accept = accepting_command(item, result.id)
    if failure := _failure(result, item.config, accept):
        pytest.fail(f"{relative(case.file, item.config)}:{case.line}: {failure}", pytrace=False)
    if result.verdict != "replicated":
        # Not a marker, which would also hide a crash in a fixture.
        pytest.xfail(f"{result.verdict}: holds in {counted(result)}")


def _failure(result: ClaimResult, config: pytest.Config, accept: str) -> str | None:
    if result.verdict == "error":
        return f"{result.id}: {result.error}"
    fail_on, outside = config.option.claims_fail_on, bool(config.option.zoo_checkpoint)
    recording = config.option.claims_record
    if reason := reason_to_fail(result, fail_on, recording=recording, outside=outside):
        # Recording cannot mend a verdict that the user demands, or another model's.
        can_accept = not outside and (fail_on != "unreplicated" or result.regressed)
        return explain_failure(result, reason, accept if can_accept else None)
    broken = [f"the figure {f.name} raised {f.error}" for f in result.figures if f.error]
    return broken[0] if broken else None


def _emitter(config: pytest.Config) -> Emit:
    if hasattr(config, "workerinput"):
        channel = config.workerinput[CHANNEL]
        return lambda event: channel.send(encode(event))
    return config.stash[CONTROLLER].reporting().receive
