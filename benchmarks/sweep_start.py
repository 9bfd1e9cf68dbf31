"""How soon a sweep of 1,000 cells over all the bundled claims says how large it is.

Usage: python benchmarks/sweep_start.py [--keyed]

With --keyed it also waits for the second line, which says how many models the zoo lacks.
"""

import os
import subprocess
import sys
import tempfile
import time

GRID = ["--vary=steps=101..110", "--vary=d_head=1..10", "--vary=batch_size=11..20"]
ROUNDS = 5


def main() -> None:
    lines = 2 if "--keyed" in sys.argv else 1
    # A user's second run finds compiled bytecode, unless this variable forbids it.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for _ in range(1 if lines == 2 else ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "circuitclaims.cli", "sweep", *GRID, "--zoo-dir=zoo"]
            started = time.perf_counter()
            with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as sweep:
                assert sweep.stdout
                for _ in range(lines):
                    line = sweep.stdout.readline().strip()
                    print(f"{time.perf_counter() - started:.1f} s: {line}", flush=True)
                sweep.kill()


if __name__ == "__main__":
    main()
