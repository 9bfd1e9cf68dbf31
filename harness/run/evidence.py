"""What stands beside a verdict, and never changes it: the control, plots, note and history."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from circuitclaims.common.errors import InputError, TrainingError, one_line
from circuitclaims.common.privacy import Text, shareable
from circuitclaims.common.unit import Unit
from circuitclaims.declare.case import Case
from circuitclaims.declare.figures import Evidence
from circuitclaims.judge.history import history_of, holds_from
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.observations import RunResult
from circuitclaims.judge.verdicts import run_result
from circuitclaims.model_zoo.sources.run import Run, Untrained
from circuitclaims.model_zoo.spacing import Spacing
from circuitclaims.run.figure_files import FigureFiles
from circuitclaims.run.measuring import Measuring

__tracebackhide__ = True

FEWEST_CONTROL_SAMPLES = 2
SAMPLES_PER_CONTROL = 8

Measured = Mapping[Run, RunResult]
Warn = Callable[[str], None]


def with_control(
    result: ClaimResult, measured: Measured, measuring: Measuring, warn: Warn
) -> ClaimResult:
    """The result with the claim's own control, or else with its values on untrained models."""
    if control := measuring.case.control:
        return _with_own_control(result, measured, measuring, control)
    if measuring.case.reads_model:
        runs = _runs_to_control(list(measured))
        return result.replaced(control=[_untrained(run, measuring, warn) for run in runs])
    return result


def with_figures(
    result: ClaimResult, measured: Measured, case: Case, files: FigureFiles | None
) -> ClaimResult:
    figures = [
        plot.render(
            Evidence(measured, result.rule), files and files.path(result, plot.draw.__name__)
        )
        for plot in case.figures
    ]
    return result.replaced(figures=figures)


def with_computed_note(result: ClaimResult, measured: Measured, case: Case) -> ClaimResult:
    if not callable(case.note):
        return result
    try:
        note = str(case.note(Evidence(measured, result.rule)))
    except Exception as error:
        return result.replaced(note_error=one_line(error))
    # Unlike a note that its author wrote out, it may hold anything that the process knows.
    return result.replaced(note=shareable(note, kind=Text.TYPED))


def with_history(
    result: ClaimResult, runs: Sequence[Run], measuring: Measuring, spacing: Spacing, warn: Warn
) -> ClaimResult:
    """The result with the claim judged at each step of training that has a snapshot."""
    faults: list[str] = []

    def measured_at(step: int, run: Run) -> RunResult:
        try:
            return measuring.of(run, step)
        except Exception as error:
            # It counts as not holding: left out, the runs that remain could make it hold.
            faults.append(f"at step {step}, {one_line(error)}")
            return run_result(run.label, dict.fromkeys(result.rule.expect, math.nan), result.rule)

    # One run's snapshots are in memory at a time.
    with_steps = (run.with_snapshots(spacing) for run in runs)
    try:
        by_run = [{step: measured_at(step, run) for step in run.steps} for run in with_steps]
    except (InputError, TrainingError, OSError) as error:
        warn(f"no history: {one_line(error)}")
        return result.replaced(history_error=one_line(error))
    if faults:
        warn(f"{result.id} does not hold in a snapshot where it raises: {faults[0]}")
    result = result.replaced(history=history_of(result, by_run))
    return result.replaced(holds_from=holds_from(result))


def _runs_to_control(runs: list[Run]) -> list[Run]:
    """All the runs, unless they are samples of prompts, which share one untrained model."""
    if all(member.unit is Unit.PROMPT_SAMPLE for member in runs[0].members):
        return runs[: max(FEWEST_CONTROL_SAMPLES, len(runs) // SAMPLES_PER_CONTROL)]
    return runs


def _untrained(run: Run, measuring: Measuring, warn: Warn) -> RunResult:
    try:
        return measuring.by(measuring.measure, Untrained(run))
    except Exception as error:
        warn(
            f"{measuring.case!r} has no control, so give it one with control=. On an untrained "
            f"model the claim raised: {one_line(error)}"
        )
        return measuring.unusable(run)


def _with_own_control(
    result: ClaimResult, measured: Measured, measuring: Measuring, control: Callable[..., Any]
) -> ClaimResult:
    bound, found = _with_arguments_of(measuring, control), []
    for run in (run for run, own in measured.items() if own.usable):
        try:
            own = measuring.by(bound, run)
        except Exception as error:
            return result.replaced(control_error=f"{one_line(error)} ({run})")
        # NaN never holds, so it would pass for a null that the claim has beaten.
        is_finite = all(own.values.get(name, 0) is not None for name in result.rule.expect)
        found.append(own if is_finite or own.never else measuring.unusable(run))
    return result.replaced(control=found)


def _with_arguments_of(measuring: Measuring, control: Callable[..., Any]) -> Callable[..., Any]:
    """The control, with those of the claim's parameters and fixtures that it names."""
    own = inspect.signature(measuring.measure).parameters
    bound = {name: p.default for name, p in own.items() if p.default is not p.empty}
    named = inspect.signature(control).parameters.keys() - measuring.case.supplied
    fixed = getattr(control, "keywords", {})
    return partial(control, **{name: bound[name] for name in named & bound.keys() - fixed.keys()})
