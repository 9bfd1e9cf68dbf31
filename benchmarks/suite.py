"""Wall time and memory of whole runs. Usage: python benchmarks/suite.py [--scaling]"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import torch
from runs import Run, run_claims

from circuitclaims.claims.max_bound import certified_accuracy
from circuitclaims.model_zoo.recipes import MAX4


def show(name: str, run: Run) -> None:
    print(
        f"| {name} | {run.seconds:.0f} s | {run.peak_megabytes:.0f} MB | exit {run.status} |",
        flush=True,
    )


def default_runs(scratch: Path) -> None:
    show("max and min, cold", run_claims(scratch / "max", "-k", "max. or min."))
    show("all claims, cold", run_claims(scratch / "all"))
    warm = sorted((run_claims(scratch / "all") for _ in range(3)), key=lambda run: run.seconds)
    show("all claims, warm (median of 3)", warm[1])


def ten_times_the_seeds(scratch: Path) -> None:
    for recipe, seeds in (("max3", 5), ("ioi-2l1h", 32)):
        for count in (seeds, 10 * seeds):
            run = run_claims(
                scratch / f"{recipe}-{count}", "-k", f"[{recipe}]", f"--zoo-seeds={count}"
            )
            show(f"{recipe}, {count} seeds, cold", run)


def bound_seconds() -> float:
    torch.set_num_threads(1)
    model, started = MAX4.untrained(0), time.perf_counter()
    for _ in range(10):
        certified_accuracy(model)
    return (time.perf_counter() - started) / 10


def plugin_milliseconds() -> float:
    """What the plugin costs a project without claims, where it only adds its options."""
    command = [sys.executable, "-X", "importtime", "-c", "import pytest, circuitclaims.plugin"]
    timings = []
    for _ in range(9):
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        timings.append(int(re.findall(r"(\d+) \| circuitclaims.plugin", log)[0]) / 1000)
    return median(timings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scaling", action="store_true", help="compare default and tenfold seeds")
    with tempfile.TemporaryDirectory() as scratch:
        if parser.parse_args().scaling:
            ten_times_the_seeds(Path(scratch))
            return
        default_runs(Path(scratch))
    print(f"The certified bound: {bound_seconds():.3f} s a model")
    print(f"Importing the plugin: {plugin_milliseconds():.1f} ms")


if __name__ == "__main__":
    main()
