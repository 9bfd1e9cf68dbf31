"""What stands beside a verdict, and never changes it: the control, plots, note and history."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from circuitclaims.declare.figures import Evidence
from circuitclaims.judge.history import aligned, history_of, holds_from
from circuitclaims.judge.results import ClaimResult, SeedResult
from circuitclaims.model_zoo.errors import InputError, TrainingError, one_line
from circuitclaims.model_zoo.privacy import Text, shareable
from circuitclaims.model_zoo.sources.models import NoSnapshots
from circuitclaims.model_zoo.spacing import Spacing
from circuitclaims.run.figure_files import FigureFiles
from circuitclaims.run.measuring import Measuring

__tracebackhide__ = True

Load = Callable[[], Any]
BySeed = dict[int, SeedResult]


def with_evidence(
    verdict: ClaimResult,
    seeds: list[int],
    measuring: Measuring,
    snapshots: Spacing | None,
    files: FigureFiles | None,
) -> ClaimResult:
    result, by_seed = verdict.model_copy(), dict(zip(seeds, verdict.seeds, strict=True))
    if control := measuring.case.control:
        _add_own_control(result, by_seed, measuring, control)
    elif measuring.case.reads_model:
        result.control = [_untrained(seed, measuring) for seed in seeds]
    if result.usable:
        _illustrate(result, by_seed, measuring, files)
    if snapshots:
        _add_history(result, seeds, measuring, snapshots)
    if files and result.usable:
        files.write_standard_plots(result)
    return result


def _untrained(seed: int, measuring: Measuring) -> SeedResult:
    case, values = measuring.case, None
    try:
        values = measuring.measurement(measuring.measure, measuring.untrained(seed), seed)
    except Exception as error:
        measuring.zoo.warn(
            f"{case!r} has no control, so give it one with control=. On an untrained model the "
            f"claim raised: {one_line(error)}"
        )
    return measuring.result(seed, values)


def _add_own_control(
    result: ClaimResult, by_seed: BySeed, measuring: Measuring, control: Callable[..., Any]
) -> None:
    bound, found = _with_arguments_of(measuring.measure, control), []
    for seed in (seed for seed, own in by_seed.items() if own.usable):
        try:
            values = measuring.measurement(bound, measuring.load(seed), seed)
        except Exception as error:
            result.control_error = f"{one_line(error)} ({result.replicate} {measuring.label(seed)})"
            return
        # NaN never holds, so it would pass for a null that the claim has beaten.
        deciding = (values[name] for name in result.rule.expect)
        is_finite = all(math.isfinite(value) for value in deciding if isinstance(value, float))
        found.append(measuring.result(seed, values if is_finite else None))
    result.control = found


def _with_arguments_of(measure: Any, control: Callable[..., Any]) -> Callable[..., Any]:
    """The control, with those of the claim's parameters and fixtures that it names."""
    own = inspect.signature(measure).parameters
    bound = {name: p.default for name, p in own.items() if p.default is not p.empty}
    named = inspect.signature(control).parameters.keys() - {"model", "seed"}
    fixed = getattr(control, "keywords", {})
    return partial(control, **{name: bound[name] for name in named & bound.keys() - fixed.keys()})


def _illustrate(
    result: ClaimResult, by_seed: BySeed, measuring: Measuring, files: FigureFiles | None
) -> None:
    case, evidence = measuring.case, partial(Evidence, by_seed, measuring.load, result.rule)
    result.figures = [
        plot.render(evidence(), result.replicate, files and files.path(result, plot.draw.__name__))
        for plot in case.figures
    ]
    try:
        if case.note:
            # Unlike a note that its author wrote out, it may hold anything that the run knows.
            result.note = shareable(str(case.note(evidence())), kind=Text.TYPED)
    except Exception as error:
        result.note_error = one_line(error)


def _add_history(result: ClaimResult, seeds: list[int], measuring: Measuring, at: Spacing) -> None:
    faults: list[str] = []

    def judge(seed: int, step: int, load: Load) -> SeedResult:
        try:
            values = measuring.of(seed, load, step)
        except Exception as error:
            # It counts as not holding: left out, the seeds that remain could make it hold.
            faults.append(f"at step {step}, {one_line(error)}")
            values = dict.fromkeys(result.rule.expect, math.nan)
        return measuring.result(seed, values)

    try:
        by_seed = [
            {step: judge(seed, step, load) for step, load in _loads(seed, measuring, at).items()}
            for seed in seeds
        ]
    except (InputError, TrainingError, OSError) as error:
        result.history_error = one_line(error)
        measuring.zoo.warn(f"no history: {result.history_error}")
        return
    if faults:
        measuring.zoo.warn(f"{result.id} does not hold in a snapshot where it raises: {faults[0]}")
    result.history = history_of(result, by_seed)
    result.holds_from = holds_from(result)


def _loads(seed: int, measuring: Measuring, at: Spacing) -> dict[int, Load]:
    members = []
    for source, models in zip(measuring.case.sources, measuring.members, strict=True):
        try:
            members.append(models.snapshots(seed, measuring.zoo, at))
        except NoSnapshots as why:
            raise InputError(f"{source.name} has no snapshots, since {why}") from None

    def together(loads: list[Load]) -> Any:
        return measuring.case.as_model([load() for load in loads])

    return {
        step: partial(together, loads)
        for step, loads in aligned(members).items()
        if len(loads) == len(members)
    }
