"""`run` and `sweep`, which pass any option that they do not know on to pytest."""

import argparse
import shlex
from functools import partial
from typing import Any

from circuitclaims.cores import usable_cores
from circuitclaims.model_zoo.errors import InputError

BUNDLED = ["--pyargs", "circuitclaims.claims"]
MACHINE_OPTIONS = ("--zoo-dir", "--zoo-mirror", "--claims-out")


def add_commands(commands: Any) -> None:
    passed_on = "Other options go to pytest, such as -k, --zoo-seeds, --zoo-set and --claims-out."
    run = commands.add_parser(
        "run", help="judge the bundled claims", epilog=passed_on, allow_abbrev=False
    )
    run.set_defaults(handler=_run, for_pytest=[])

    sweep = commands.add_parser(
        "sweep", help="judge claims over a grid of settings", epilog=passed_on, allow_abbrev=False
    )
    sweep.add_argument(
        "--vary",
        action="append",
        required=True,
        metavar="KEY=V1,V2",
        help="one axis of the grid; 2..6 is a range, and a pair is written 0.9:0.95",
    )
    sweep.add_argument(
        "--claims", action="append", metavar="PATH", help="your own claims, in place of the bundled"
    )
    where = sweep.add_mutually_exclusive_group()
    where.add_argument(
        "--workers", type=int, metavar="N", help="local processes (default: the cores)"
    )
    where.add_argument("--scheduler", metavar="ADDRESS", help="train on this Dask cluster")
    sweep.set_defaults(handler=_sweep, for_pytest=[])


def _run(arguments: argparse.Namespace) -> int:
    import pytest

    # The user's options come last, so that their own -n wins.
    return pytest.main([*BUNDLED, "-n", str(usable_cores()), *arguments.for_pytest])


def _sweep(arguments: argparse.Namespace) -> int:
    from circuitclaims.sweep.grid import parse_grid

    grid = parse_grid(arguments.vary)
    if arguments.workers is not None and arguments.workers < 1:
        raise InputError(f"--workers must be 1 or more, got {arguments.workers}")

    from circuitclaims.sweep import workers
    from circuitclaims.sweep.output import Cell, Sweep
    from circuitclaims.sweep.run import Sweeper

    sweep = Sweep(command=_command(arguments), cells=[Cell(settings=cell) for cell in grid])
    say = partial(print, flush=True)
    sweeper = Sweeper(sweep, [*(arguments.claims or BUNDLED), *arguments.for_pytest], say)
    if arguments.scheduler:
        sweeper.run(workers.dask_workers(arguments.scheduler))
    else:
        sweeper.hardware.require_present()
        sweeper.run(workers.local_workers(arguments.workers or usable_cores()))
    faults = [f"{cell.label}: {fault}" for cell in sweep.cells for fault in cell.faults()[:1]]
    say(
        "\n".join([*faults, f"Matrix: {sweeper.out / 'sweep.html'}, with sweep.json and sweep.csv"])
    )
    return 1 if faults else 0


def _command(arguments: argparse.Namespace) -> str:
    """Without the options that only say where things lie on this machine."""
    from circuitclaims.session.privacy import without_folders

    words = [f"--vary={axis}" for axis in arguments.vary]
    words += [f"--claims={path}" for path in arguments.claims or []]
    rest = iter(arguments.for_pytest)
    for word in rest:
        if word in MACHINE_OPTIONS:
            next(rest, None)
        elif word.partition("=")[0] not in MACHINE_OPTIONS:
            words.append(word)
    return without_folders(shlex.join(["circuitclaims", "sweep", *words]))
