"""The claims plugin loads through its entry point. This file serves the repository alone."""

import pytest

from circuitclaims.run.options import usable_cores

pytest_plugins = ["pytester"]


@pytest.hookimpl(optionalhook=True, wrapper=True)
def pytest_xdist_auto_num_workers():
    return min((yield), usable_cores())
