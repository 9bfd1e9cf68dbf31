"""Lines that must reach the terminal while a test is running."""

from contextlib import nullcontext

import pytest


def say(config: pytest.Config, line: str) -> None:
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    capture = config.pluginmanager.get_plugin("capturemanager")
    if reporter is None:
        return
    with capture.global_and_fixture_disabled() if capture else nullcontext():
        # One write, since xdist's thread may be printing dots meanwhile.
        start = "\n" if config.get_terminal_writer().width_of_current_line else ""
        reporter.write(f"{start}{line}\n", flush=True)
