"""Claims against a grid of settings: a plan for each cell, and one scheduler for them all."""

import dataclasses
import re
from collections import deque
from collections.abc import Callable, Sequence
from itertools import product
from math import prod

from circuitclaims.declare.claim import Case
from circuitclaims.judge.results import Results
from circuitclaims.judge.sweep import Cell, Sweep
from circuitclaims.model_zoo.errors import InputError, with_place
from circuitclaims.model_zoo.sources.overrides import Override
from circuitclaims.report.terminal import tally
from circuitclaims.report.wording import plural
from circuitclaims.run.events import Emit
from circuitclaims.run.options import Options
from circuitclaims.run.plan import Plan
from circuitclaims.run.privacy import scrub, shareable
from circuitclaims.run.scheduler import Scheduler

MOST_CELLS = 10_000


class SweepPlan:
    def __init__(self, sweep: Sweep, cases: Sequence[Case], options: Options, emit: Emit) -> None:
        if options.recording or options.checkpoints:
            raise InputError("a sweep takes neither --claims-record nor --zoo-checkpoint")
        if options.settle:
            raise InputError("a sweep takes no --claims-settle; give every cell more --zoo-seeds")
        self._sweep, self._claims = sweep, len(cases)
        self._waiting: deque[tuple[Cell, Plan]] = deque()
        for cell in sweep.cells:
            varied = [Override.parse(f"{key}={value}") for key, value in cell.settings.items()]
            overrides = [*options.overrides, *varied]
            try:
                own = dataclasses.replace(options, overrides=overrides, verdicts_only=True)
                self._waiting.append((cell, Plan(cases, own, emit)))
            except Exception as error:  # The user's task may refuse the settings.
                cell.error = scrub(with_place(error))
        # A value that fails in every cell is a typing mistake. One bad combination is only a cell.
        working = {item for cell, _ in self._waiting for item in cell.settings.items()}
        for cell in sweep.cells:
            if not working >= cell.settings.items():
                raise InputError(f"{cell.label}: {cell.error}")

    def request(self, scheduler: Scheduler) -> str:
        """Queue the training, cell by cell, and say how large the job is."""
        lacking = sum(scheduler.request(plan.chunks) for _, plan in self._waiting)
        # Cells often share models, as when a setting reaches only some of the recipes.
        models = len({e for _, plan in self._waiting for c in plan.chunks for e in c.entries})
        return (
            f"{plural(len(self._sweep.cells), 'cell')} × {plural(self._claims, 'claim')}: "
            f"{plural(models, 'model')}, of which {models - lacking} are in the zoo and "
            f"{lacking} to train"
        )

    def run(self, judge: Callable[[Plan], Results], say: Callable[[str], None]) -> None:
        while self._waiting:
            # Let go of each plan, since it may hold a pretrained model.
            cell, plan = self._waiting.popleft()
            cell.results = shareable(judge(plan))
            say(f"{cell.label}: {tally(cell.results)}")
        self._sweep.complete = True


def parse_grid(axes: Sequence[str]) -> list[dict[str, str]]:
    """Every combination of the values, with the last axis changing fastest."""
    values: dict[str, list[str]] = {}
    for axis in axes:
        key, _, listed = (part.strip() for part in axis.partition("="))
        # A comma inside brackets belongs to a pair, such as betas=(0.9,0.95).
        items = [item.strip() for item in re.split(r",(?![^(\[]*[)\]])", listed)]
        if not key or not all(items):
            raise InputError(f"--vary takes KEY=VALUE,VALUE,…, got {axis!r}")
        if key in values:
            raise InputError(f"--vary names {key} twice; list all its values at once")
        values[key] = list(dict.fromkeys(value for item in items for value in _expand(item)))
    if (cells := prod(map(len, values.values()))) > MOST_CELLS:
        raise InputError(f"the grid has {cells:,} cells, and the limit is {MOST_CELLS:,}")
    return [dict(zip(values, cell, strict=True)) for cell in product(*values.values())]


def _expand(item: str) -> list[str]:
    if not (match := re.fullmatch(r"([0-9]+)\.\.([0-9]+)", item)):
        return [item]
    first, last = int(match[1]), int(match[2])
    if not 0 <= last - first < MOST_CELLS:
        raise InputError(f"the range {item} must rise, by less than {MOST_CELLS:,}")
    return [str(value) for value in range(first, last + 1)]
