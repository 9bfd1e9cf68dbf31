"""Run pytest inside this process, where the imports are already paid for."""

import io
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout

import pytest

from circuitclaims.declaring import Case
from circuitclaims.judge.results import Results
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.plugin import case_of
from circuitclaims.session.options import EMBEDDING, Embedding, Options


class _Listener:
    def __init__(self, run_id: str = "") -> None:
        self._run_id = run_id
        self.results: list[Results] = []
        self.cases: list[Case] = []
        self.options: Options | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[EMBEDDING] = Embedding(self._run_id, self.results.append)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = filter(case_of, items)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.cases = list(filter(None, map(case_of, session.items)))
        self.options = Options.of(session.config)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # pytest would end only this cell's run, and the sweep would go on.
        if excinfo.type is KeyboardInterrupt:
            raise KeyboardInterrupt


def collect(arguments: Sequence[str]) -> tuple[list[Case], Options]:
    listener = _Listener()
    status, output = _pytest([*arguments, "--collect-only"], listener)
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise InputError(f"could not collect the claims: {output}")
    if not listener.cases or listener.options is None:
        raise InputError("no claim is selected")
    return listener.cases, listener.options


def judge(arguments: Sequence[str], run_id: str) -> Results:
    listener = _Listener(run_id)
    _, output = _pytest(arguments, listener)
    if not listener.results:
        raise InputError(output)
    return listener.results[0]


def _pytest(arguments: Sequence[str], listener: _Listener) -> tuple[int, str]:
    output = io.StringIO()
    quiet = ["-n0", "-qq", "--tb=short", "--disable-warnings", "--color=no"]
    with redirect_stdout(output), redirect_stderr(output):
        status = pytest.main([*arguments, *quiet], plugins=[listener])
    return status, output.getvalue().strip()
