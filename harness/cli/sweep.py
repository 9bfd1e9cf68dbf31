"""`sweep`, which passes any option that it does not know on to pytest."""

import argparse
import sys
from contextlib import AbstractContextManager

from circuitclaims.cli.run import BUNDLED
from circuitclaims.common.errors import InputError, visible
from circuitclaims.judge.records.sweep import Cell, Sweep
from circuitclaims.judge.sensitivity import fits_by_study
from circuitclaims.model_zoo.hardware import Hardware
from circuitclaims.plugin.sweep_session import run_sweep
from circuitclaims.report.sweep_view import LEAD, fit_summary, label
from circuitclaims.report.words.phrases import title
from circuitclaims.report.words.plain import command_text
from circuitclaims.run.options import usable_cores
from circuitclaims.run.progress import display_on
from circuitclaims.run.sweep_plan import parse_grid
from circuitclaims.run.training_pools import Pool, dask_workers, local_workers


def sweep(arguments: argparse.Namespace) -> int:
    # The plausible cells join this one, the recipes' own, once the claims are collected.
    cells = [Cell(settings=settings) for settings in parse_grid(arguments.vary or [])]
    if arguments.workers is not None and arguments.workers < 1:
        raise InputError(f"--workers must be 1 or more, got {arguments.workers}")

    def workers(hardware: Hardware) -> AbstractContextManager[Pool]:
        if arguments.scheduler:
            return dask_workers(arguments.scheduler, display.say)
        return local_workers(hardware, arguments.workers or usable_cores())

    axes = [f"--vary={axis}" for axis in arguments.vary or []] or ["--plausible"]
    command = command_text(["circuitclaims", "sweep", *axes])
    grid = Sweep(command=command, plausible=arguments.plausible, cells=cells)
    for_pytest = [*(arguments.claims or BUNDLED), *arguments.for_pytest]
    with display_on(sys.stdout) as display:
        out = run_sweep(grid, for_pytest, workers, display)
    faults = [f"{label(cell)}: {fault}" for cell in grid.cells for fault in cell.faults()[:1]]
    fits = [
        visible(f"{title(study.source)}: {fit_summary(study)}") for study in fits_by_study(grid)
    ]
    lead = [LEAD] if fits else []
    print(
        *fits,
        *lead,
        *(f"Warning: {warning}" for warning in grid.warnings),
        *faults,
        f"Report: {out / 'sweep.html'}, with sweep.json and sweep.csv",
        sep="\n",
    )
    return 1 if faults else 0
