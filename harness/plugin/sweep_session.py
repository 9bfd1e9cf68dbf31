"""A sweep's one pytest session. It collects the claims, and lends them their fixtures."""

import io
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, redirect_stderr, redirect_stdout
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest

from circuitclaims.common.errors import InputError
from circuitclaims.common.files import require_writable
from circuitclaims.judge.records.results import Invocation, Results
from circuitclaims.judge.records.sweep import Sweep
from circuitclaims.model_zoo.hardware import Hardware
from circuitclaims.plugin.command_line import (
    options_of,
    out_folder,
    secrets_of,
)
from circuitclaims.plugin.commands import Repeating
from circuitclaims.plugin.controller import CONTROLLER
from circuitclaims.plugin.coverage import omissions
from circuitclaims.plugin.items import CASE, case_of, selected_cases
from circuitclaims.plugin.judging import JUDGING, PROVISION
from circuitclaims.plugin.reporting import note_report
from circuitclaims.run.baselines import Baselines
from circuitclaims.run.engine import Coverage, Engine, Outcome
from circuitclaims.run.ledger import Ledger, origin
from circuitclaims.run.measuring import Measure
from circuitclaims.run.outputs import write_sweep
from circuitclaims.run.plan import Plan
from circuitclaims.run.progress import Display
from circuitclaims.run.scheduler import Scheduler
from circuitclaims.run.sweep_plan import SweepPlan
from circuitclaims.run.training_pools import Pool, training_on

Workers = Callable[[Hardware], AbstractContextManager[Pool]]


def run_sweep(sweep: Sweep, arguments: Sequence[str], workers: Workers, display: Display) -> Path:
    """Run a sweep in one pytest session. `arguments` are pytest's, and complete its command.

    Returns the output folder, which is written however the sweep ends.
    """
    loop, output = _Loop(sweep, workers, display), io.StringIO()
    # Capturing at the file descriptors would take the progress too.
    quiet = ["-n0", "-qq", "--capture=sys", "--tb=short", "--disable-warnings", "--color=no"]
    quiet.append("--override-ini=claims_html=false")
    with redirect_stdout(output), redirect_stderr(output):
        pytest.main([*arguments, *quiet], plugins=[loop])
    if loop.fault:
        raise loop.fault
    if loop.out is None:
        raise InputError(f"could not collect the claims: {output.getvalue().strip()}")
    return loop.out


class _Loop:
    _engine: Engine

    def __init__(self, sweep: Sweep, workers: Workers, display: Display) -> None:
        self._sweep, self._workers, self._display = sweep, workers, display
        self._ledger, self._claim_id = Ledger(), ""
        self._origin: dict[str, Any] = {}
        self._judged: dict[tuple[str, ...], Outcome] = {}
        self.fault: BaseException | None = None
        self.out: Path | None = None

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[PROVISION] = lambda: self._engine.provision()
        config.stash[JUDGING] = self._run_claim
        config.pluginmanager.unregister(config.stash[CONTROLLER])

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        try:
            if not session.testsfailed:
                self._run(session)
        except BaseException as fault:  # pytest would turn it into an exit status.
            self.fault = fault
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        note_report(self._ledger, self._claim_id, report)

    def _run(self, session: pytest.Session) -> None:
        cases, options = selected_cases(session), options_of(session.config)
        if session.config.option.collectonly:
            raise InputError("a sweep takes no --collect-only; pass that to pytest itself")
        if options.only or session.config.option.claims_retire:
            raise InputError("a sweep takes neither --claims-only nor --claims-retire; use -k")
        if not cases:
            raise InputError("no claim is selected")
        self.out = out_folder(session.config)
        require_writable(self.out, "the sweep")
        plan = SweepPlan(self._sweep, list(cases.values()), options, self._display)
        self._display.say(plan.size())
        scheduler = Scheduler(options, self._display)
        self._display.say(plan.request(scheduler))
        self._origin = origin(next(iter(cases.values())).file)
        overrides = list(map(str, options.overrides))
        repeating = Repeating(session.config, options, shared=True)
        self._sweep.run = Invocation(
            **self._origin,
            overrides=overrides,
            repository=options.repository,
            title=options.title,
            folder=repeating.folder,
        )
        self._sweep.command = repeating.sweep(self._sweep.command)
        write = partial(write_sweep, self._sweep, self.out, secrets_of(session.config))
        coverage = Coverage(omissions(session, list(cases.values())))
        judge = partial(self._judge, session, coverage, scheduler)
        with self._workers(scheduler.hardware) as pool:
            # Before any training: a sweep that is killed leaves this, which says it did not finish.
            write()
            try:
                with training_on(pool, scheduler):
                    plan.run(judge, self._display.say)
            finally:
                write()

    def _run_claim(self, item: pytest.Item, measure: Measure) -> None:
        engine, case = self._engine, item.stash[CASE]
        # A setting may not reach this claim's models, and an earlier cell has then judged it.
        subject = repr(case), *(engine.plan.models[s.name].identity for s in case.sources)
        outcome = self._judged.get(subject) or engine.verdict(case, measure)
        if not outcome.cause and case not in engine.loads_models:
            self._judged[subject] = outcome
        engine.report(outcome)

    def _judge(
        self, session: pytest.Session, covered: Coverage, scheduler: Scheduler, plan: Plan
    ) -> Results:
        self._ledger = Ledger(self._origin)
        self._engine = Engine(
            plan, Baselines(plan.cases, plan.options, {}), scheduler, self._ledger
        )
        self._engine.announce(covered, {})
        for item, following in pairwise([*filter(case_of, session.items), None]):
            assert item is not None
            self._claim_id = repr(case_of(item))
            item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        command = Repeating(session.config, plan.options, shared=True).run()
        return self._ledger.results(command, plan.options)
