"""A claim measured on the snapshots of its models' training."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from circuitclaims.declare.claim import Case
from circuitclaims.judge.history import aligned, history_of, holds_from
from circuitclaims.judge.results import ClaimResult, SeedResult
from circuitclaims.judge.verdicts import Measurement, seed_result
from circuitclaims.model_zoo.errors import InputError, TrainingError, one_line
from circuitclaims.model_zoo.store.zoo import Zoo
from circuitclaims.run.events import Emit, Warned
from circuitclaims.run.plan import Plan

Load = Callable[[], Any]
MeasureAt = Callable[[int, int, Load], Measurement | None]
"""Takes the seed, the step and a way to load the model."""


def add_history(
    result: ClaimResult,
    case: Case,
    seeds: list[int],
    plan: Plan,
    zoo: Zoo,
    measure_at: MeasureAt,
    emit: Emit,
) -> None:
    faults: list[str] = []

    def judge(seed: int, step: int, load: Load) -> SeedResult:
        try:
            values = measure_at(seed, step, load)
        except Exception as error:
            # It counts as not holding: left out, the seeds that remain could make it hold.
            faults.append(f"at step {step}, {one_line(error)}")
            values = dict.fromkeys(result.rule.expect, math.nan)
        return seed_result(str(seed), values, result.rule)

    try:
        by_seed = [
            {step: judge(seed, step, load) for step, load in _loads(case, seed, plan, zoo).items()}
            for seed in seeds
        ]
    except (InputError, TrainingError, OSError) as error:
        result.history_error = one_line(error)
        emit(Warned(text=f"no history: {result.history_error}"))
        return
    if faults:
        emit(Warned(text=f"{case!r} does not hold in a snapshot where it raises: {faults[0]}"))
    result.history = history_of(result, by_seed)
    result.holds_from = holds_from(result)


def _loads(case: Case, seed: int, plan: Plan, zoo: Zoo) -> dict[int, Load]:
    members = []
    for source in plan.sources_of(case):
        if source.why_no_history:
            raise InputError(f"{source.name} has no snapshots, since {source.why_no_history}")
        members.append(source.snapshots(seed, zoo, plan.options.history))
        if not members[-1]:
            raise InputError(f"the train function of {source.name} never called snapshot")

    def together(loads: list[Load]) -> Any:
        return case.as_model([load() for load in loads])

    return {
        step: partial(together, loads)
        for step, loads in aligned(members).items()
        if len(loads) == len(members)
    }
