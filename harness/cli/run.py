"""`run`: pytest on the bundled claims."""

import argparse

import pytest

from circuitclaims.run.options import usable_cores

BUNDLED = ["--pyargs", "circuitclaims.claims"]


def run(arguments: argparse.Namespace) -> int:
    # The user's options come last, so that their own -n wins.
    return pytest.main([*BUNDLED, "-n", str(usable_cores()), *arguments.for_pytest])
