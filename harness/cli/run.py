"""`run`: pytest on the bundled claims."""

import argparse

import pytest

from circuitclaims.plugin.conftests import BUNDLED_PACKAGE
from circuitclaims.run.options import usable_cores

BUNDLED = ["--pyargs", BUNDLED_PACKAGE]


def run(arguments: argparse.Namespace) -> int:
    # The user's options come last, so that their own -n wins.
    ours = ["-n", str(usable_cores()), "--override-ini=claims_html=true"]
    return pytest.main([*BUNDLED, *ours, *arguments.for_pytest])
