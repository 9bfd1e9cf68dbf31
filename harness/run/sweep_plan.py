"""Claims against other settings: a plan for each cell, and one scheduler for them all."""

import dataclasses
import re
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import product
from math import prod

from circuitclaims.common.errors import InputError, with_place
from circuitclaims.common.unit import Unit
from circuitclaims.declare.case import Case
from circuitclaims.judge.records.results import Results
from circuitclaims.judge.records.sweep import Cell, Sweep
from circuitclaims.model_zoo.keys.digests import trainer_read_once
from circuitclaims.model_zoo.sources.needs import lineage
from circuitclaims.model_zoo.sources.overrides import Override, changes_by_source
from circuitclaims.model_zoo.sources.source import MOST_CELLS, SourceOfRuns
from circuitclaims.report.sweep_view import label
from circuitclaims.report.words.notices import tally
from circuitclaims.report.words.phrases import checks
from circuitclaims.report.words.plain import plural
from circuitclaims.run.events import Emit
from circuitclaims.run.options import Options
from circuitclaims.run.plan import Plan, Shared, distinct_sources
from circuitclaims.run.scheduler import Scheduler


class SweepPlan:
    def __init__(self, sweep: Sweep, cases: Sequence[Case], options: Options, emit: Emit) -> None:
        if options.recording or options.checkpoints:
            raise InputError("a sweep takes neither --claims-record nor --zoo-checkpoint")
        if options.settle:
            raise InputError("a sweep takes no --claims-settle; ask for more with --zoo-seeds")
        if options.history or options.figures:
            option = "--claims-history" if options.history else "--claims-figures"
            raise InputError(f"a sweep takes no {option}; pass that to pytest itself")
        options = dataclasses.replace(options, history=False)
        self._sweep, self._cases, self._emit = sweep, cases, emit
        self._options = options
        self._sources, self._shared = distinct_sources(cases), Shared()
        self._waiting: deque[tuple[Cell, Plan]] = deque()
        if sweep.plausible:
            varied = plausible_cells(self._sources)
            sweep.cells += [Cell(settings={key: value}) for key, value in varied]
            self._varied = [[], *varied.values()]
        else:
            self._varied = [[*map(_override, cell.settings.items())] for cell in sweep.cells]

    def size(self) -> str:
        """How large the sweep is, in words. It opens no source, which is slow in a large grid."""
        recipes: set[tuple[SourceOfRuns, str]] = set()
        lineages = {source.name: [own.name for own in lineage(source)] for source in self._sources}
        for cell, varied in zip(self._sweep.cells, self._varied, strict=True):
            changes = changes_by_source(self._sources, [*self._options.overrides, *varied])
            by_name = {source.name: sorted(own.items()) for source, own in changes.items()}
            recipes |= {(s, str([by_name[name] for name in lineages[s.name]])) for s in changes}
            direct = {
                source.name
                for source, own in changes.items()
                if any(o.applies_to(source) and own[o.key] == o.value for o in varied)
            }
            cell.reached = [
                name for name, needed in lineages.items() if direct.intersection(needed)
            ]
        seeds = self._most_seeds()
        models = sum(seeds[source.name] for source, _ in recipes if source.unit is Unit.SEED)
        cells, claims = (
            plural(len(self._sweep.cells), "combination"),
            checks([*map(repr, self._cases)]),
        )
        return f"{cells} of settings × {claims}, on at most {plural(models, 'trained model')}"

    def _most_seeds(self) -> dict[str, int]:
        """For each source, the most seeds that a claim takes of it."""
        most = dict.fromkeys((source.name for source in self._sources), 0)
        for case in self._cases:
            for source in case.sources:
                count = len(self._options.seeds or source.default_seeds())
                for needed in lineage(source):
                    most[needed.name] = max(most[needed.name], count * case.declaration.together)
        return most

    def request(self, scheduler: Scheduler) -> str:
        """Queue the training, cell by cell, and say how much the zoo lacks."""
        with trainer_read_once():
            self._plan_cells()
        # A grid may supply a setting without which its files cannot be read.
        with suppress(InputError):
            self._sweep.models = self._plan([]).models
        self._shared.opened.clear()
        lacking = sum(scheduler.request(plan.chunks) for _, plan in self._waiting)
        # Cells often share models, as when a setting reaches only some of the recipes.
        models_needed = {
            e for _, plan in self._waiting for c in plan.chunks for e in c.entries + c.needed
        }
        return (
            f"{plural(len(models_needed), 'model')}, of which {len(models_needed) - lacking} are "
            f"in the zoo and {lacking} to train"
        )

    def _plan(self, varied: list[Override]) -> Plan:
        options = dataclasses.replace(self._options, overrides=[*self._options.overrides, *varied])
        return Plan(self._cases, options, self._emit, shared=self._shared)

    def _plan_cells(self) -> None:
        for cell, varied in zip(self._sweep.cells, self._varied, strict=True):
            try:
                self._waiting.append((cell, self._plan(varied)))
            except Exception as error:  # The user's task may refuse the settings.
                cell.error = with_place(error)
        # A value that fails in every cell is a typing mistake. One bad combination is only a cell.
        working = {item for cell, _ in self._waiting for item in cell.settings.items()}
        for cell in self._sweep.cells:
            if not working >= cell.settings.items():
                raise InputError(f"{label(cell)}: {cell.error}")

    def run(self, judge: Callable[[Plan], Results], say: Callable[[str], None]) -> None:
        while self._waiting:
            # Let go of each plan, since it may hold a pretrained model.
            cell, plan = self._waiting.popleft()
            cell.results = judge(plan)
            reached = cell.results.replaced(claims=self._sweep.claims_of(cell))
            say(f"{label(cell)}: {tally(reached)}")
        self._sweep.complete = True


def plausible_cells(sources: Sequence[SourceOfRuns]) -> dict[tuple[str, str], list[Override]]:
    """For each setting and value, the overrides of the sources that call it plausible."""
    cells: dict[tuple[str, str], list[Override]] = {}
    for source in sources:
        for key, value in ((key, v) for key, values in source.plausible.items() for v in values):
            cells.setdefault((key, value), []).append(Override(source.family, key, value))
    if not cells:
        names = ", ".join(source.name for source in sources)
        raise InputError(f"--plausible finds nothing to vary; give plausible= to one of {names}")
    _require_few(len(cells) + 1)
    return cells


def _override(item: tuple[str, str]) -> Override:
    return Override.parse("=".join(item))


def _require_few(cells: int) -> None:
    if cells > MOST_CELLS:
        raise InputError(f"the grid has {cells:,} combinations, and the limit is {MOST_CELLS:,}")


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
    _require_few(prod(map(len, values.values())))
    return [dict(zip(values, cell, strict=True)) for cell in product(*values.values())]


def _expand(item: str) -> list[str]:
    if not (match := re.fullmatch(r"([0-9]+)\.\.([0-9]+)", item)):
        return [item]
    first, last = int(match[1]), int(match[2])
    if not 0 <= last - first < MOST_CELLS:
        raise InputError(f"the range {item} must rise, by less than {MOST_CELLS:,}")
    return [str(value) for value in range(first, last + 1)]
