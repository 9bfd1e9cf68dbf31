"""`evaluate`: judge claims in this process, as a notebook or a script would."""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pytest

from circuitclaims.common.errors import one_line
from circuitclaims.common.files import require_writable
from circuitclaims.declare.case import Case
from circuitclaims.declare.claim import JUDGE
from circuitclaims.judge.records.results import Results
from circuitclaims.model_zoo.seeds import most_seeds, seeds_from
from circuitclaims.model_zoo.spacing import spacing_from
from circuitclaims.report.listing import listing
from circuitclaims.report.page import notebook_html
from circuitclaims.report.tables import seed_rows
from circuitclaims.report.terminal import WIDTH
from circuitclaims.report.words.notices import about_files, tally
from circuitclaims.report.words.reasons import broken_evidence
from circuitclaims.run.baselines import Baselines
from circuitclaims.run.collecting import collect
from circuitclaims.run.engine import Coverage, Engine
from circuitclaims.run.events import Event
from circuitclaims.run.ledger import Ledger
from circuitclaims.run.options import MOST_SEEDS_TO_SETTLE, Options
from circuitclaims.run.outputs import write_report
from circuitclaims.run.plan import Plan
from circuitclaims.run.progress import display_on
from circuitclaims.run.scheduler import Scheduler

PARTIAL = "It holds the claims that were passed to evaluate, which may not be all of their study."


class Evaluation(Results):
    """The fields of results.json, such as `claims[0].held`. It prints as a table."""

    def rows(self) -> list[dict[str, Any]]:
        """A row for each claim, seed and named value, ready for `pandas.DataFrame`.

        The keys are claim, model, verdict, seed, usable, held, number (the name) and value. Then
        come label, for a claim that has labels, and the claim's parameters. What was not measured
        is None, so that no claim or seed goes missing.
        """
        return [row for claim in self.claims for row in seed_rows(claim)]

    def save(self, folder: str | Path = "reports") -> Path:
        """Write report.html and results.json into `folder`, and return the report's path."""
        require_writable(Path(folder).expanduser(), "the report")
        return write_report(self, Path(folder).expanduser())

    def __repr__(self) -> str:
        faults = [
            f"{claim.id}: {fault}"
            for claim in self.claims
            for fault in (claim.error, *broken_evidence(claim))
            if fault
        ]
        after = [*about_files(self), *self.run.problems, *faults]
        return "\n".join([*listing(self.claims, WIDTH, verbosity=2), tally(self), *after])

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return notebook_html(self)


def evaluate(
    claims: object,
    *,
    seeds: int | Iterable[int] | None = None,
    settle: bool | int = False,
    history: bool | int | str | Iterable[int] = False,
    zoo_dir: str | Path | None = None,
    repository: str | None = None,
    title: str = "",
    intro: str = "",
) -> Evaluation:
    """Judge claims over many seeds, as pytest would, training what the zoo lacks.

    Args:
        claims: A function decorated with `@claim`, a module, a class, or a list of those. No
            fixture or conftest.py takes part, and a claim that asks for a fixture is refused.
        seeds: How many of the seeds 123, 0, 1, 2, …, or the seeds themselves. By default, each
            source's own count, and more for a claim that does worse than its baseline.
        settle: Double a claim's seeds until its verdict is settled and the gate has decided. True
            goes up to 256 seeds, and a number up to that many.
        history: Also judge each claim on snapshots of its training. True takes 12 on a log scale, a
            number that many, "linear:12" spaces them evenly, and a list gives the steps.
        zoo_dir: The model store. By default $CIRCUITCLAIMS_ZOO, or else the user's cache.
        repository: The address of the study's code, for the report.
        title: The report's title.
        intro: Its opening paragraph.

    Returns:
        The fields of results.json, with `rows()` and `save(folder)`. A claim that raises gets the
        verdict `error`; call it on one model to see the traceback.
    """
    functions = collect(claims)
    most = MOST_SEEDS_TO_SETTLE if settle is True else settle
    options = Options(
        zoo_dir=zoo_dir,
        repository=repository,
        title=title,
        intro=intro,
        seeds=None if seeds is None else seeds_from(seeds),
        settle=None if settle is False else most_seeds(most, "settle"),
        history=spacing_from(history, "history"),
    )
    ledger = Ledger()
    with display_on(sys.stderr) as display:

        def emit(event: Event) -> None:
            ledger(event)
            display(event)

        baselines = Baselines.read(list(functions), options)
        plan = Plan(list(functions), options, emit, recorded_seeds=baselines.recorded)
        engine = Engine(plan, baselines, Scheduler(options, emit), emit)
        engine.announce(Coverage(PARTIAL), {})
        engine.provision()
        for case, function in functions.items():
            _judge(case, function, engine, ledger)
    return Evaluation(**dict(ledger.results(_command(functions, options), options)))


def _judge(case: Case, function: Callable[..., Any], engine: Engine, ledger: Ledger) -> None:
    def judge(measure: Callable[..., Any]) -> None:
        engine.report(engine.with_evidence(case, measure, engine.verdict(case, measure)))

    try:
        if case.skip is not None:
            pytest.skip(case.skip)
        function(**{JUDGE: judge})
    except pytest.skip.Exception as skip:
        ledger.note_skip(repr(case), one_line(skip))
    except (pytest.fail.Exception, Exception) as error:
        ledger.note_fault(repr(case), one_line(error))


def _command(cases: Iterable[Case], options: Options) -> str:
    names = ", ".join(dict.fromkeys(case.measure.__name__ for case in cases))
    seeds = "" if options.seeds is None else f", seeds={list(options.seeds)}"
    settle = f", settle={options.settle}" if options.settle else ""
    spacing = str(options.history or "")
    is_bare = spacing.isdigit() or spacing == "True"
    history = f", history={spacing if is_bare else repr(spacing)}" if spacing else ""
    return f"circuitclaims.evaluate([{names}]{seeds}{settle}{history})"
