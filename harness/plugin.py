"""The pytest plugin's options and hooks.

It loads in every pytest run of the environment, so it imports the rest only once a claim is seen.
"""

import json
import re
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from circuitclaims.declaring import Case
    from circuitclaims.session.runner import Runner

CASE_ARGUMENT = "claim_case"
RUNNER_FIXTURE = "_claim_runner"
CHANNEL = "circuitclaims_channel"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("circuitclaims", "claims over many seeds").addoption
    add(
        "--zoo-dir",
        metavar="DIR",
        help="the model store (default: $CIRCUITCLAIMS_ZOO, or the cache)",
    )
    add(
        "--zoo-seeds", metavar="N|A:B", help="the first N seeds, or seeds A to B-1, of every recipe"
    )
    add("--zoo-set", metavar="[RECIPE.]KEY=VALUE", action="append", help="override a setting")
    add("--zoo-checkpoint", metavar="RECIPE=PATH", action="append", help="judge a file or folder")
    add("--zoo-mirror", metavar="SOURCE", help="a URL, hf://owner/repo or folder to try first")
    add("--zoo-device", metavar="DEVICE", default="cpu", help="where to train: cpu or cuda[:N]")
    add("--zoo-compile", action="store_true", help="train under torch.compile")
    add("--claims-out", metavar="DIR", default="reports", help="where the report and results go")
    add("--claims-baseline", metavar="FILE", help="default: baseline.json beside the claim's file")
    add("--claims-record", action="store_true", help="write this run into the baseline")
    add(
        "--claims-fail-on",
        choices=("regression", "drift", "unreplicated"),
        default="regression",
        help="what fails a claim, besides an error (default: regression)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "claim: a test made by circuitclaims.claim")
    if not hasattr(config, "workerinput"):
        config.stash[INBOX] = Inbox(config)
        config.pluginmanager.register(config.stash[INBOX])
    option = config.option
    if option.zoo_seeds is not None or option.zoo_set or option.zoo_checkpoint:
        from circuitclaims.session.options import reject_mistyped

        reject_mistyped(config)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    if any(case_of(item) for item in session.items):
        from circuitclaims.session.start import start

        start(session)


@pytest.fixture(scope="session", name=RUNNER_FIXTURE)
def claim_runner(pytestconfig: pytest.Config) -> "Runner":
    """Measures claims, once the zoo holds the models that the selected ones need."""
    runner = pytestconfig.stash[RUNNER]
    runner.provision()
    return runner


def case_of(item: pytest.Item) -> "Case | None":
    callspec = getattr(item, "callspec", None)
    return (
        callspec.params.get(CASE_ARGUMENT)
        if callspec and item.get_closest_marker("claim")
        else None
    )


def sender(config: pytest.Config) -> Callable[[str, Any], None]:
    """Sends an event to the inbox, as one JSON string: xdist aborts on anything more exotic."""
    if hasattr(config, "workerinput"):
        deliver = config.workerinput[CHANNEL].send
    else:
        deliver = config.stash[INBOX].receive
    return lambda kind, payload: deliver(json.dumps([kind, payload]))


class Inbox:
    """Gathers, in the process that owns the terminal, what the measuring processes report."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.started = time.time()
        self.events: dict[str, list[Any]] = {}
        self.reports: list[pytest.TestReport | pytest.CollectReport] = []
        self.summary: list[str] = []

    def receive(self, message: str) -> None:
        kind, payload = json.loads(message)
        repeated = kind == "warning" and payload in self.events.get(kind, [])
        if kind != "progress" and not repeated:
            self.events.setdefault(kind, []).append(payload)
        if kind in ("progress", "warning") and not repeated:
            from circuitclaims.session.terminal import say

            say(self._config, payload if kind == "progress" else f"warning: {payload}")

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        # A test report arrives too late for progress, and not at all from a worker that crashes.
        node.workerinput[CHANNEL] = node.gateway.newchannel()
        node.workerinput[CHANNEL].setcallback(self.receive)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        if error:
            self.events.setdefault("crash", []).append(str(error))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.reports.append(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if "plan" in self.events:
            self.reports.append(report)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if "plan" not in self.events and (file := self._uncollected_claims()):
            # Were nothing written, the last run's report would pass for this one's.
            self.events["plan"] = [{"claims": {}, "models": {}, "partial": None, "file": str(file)}]
        if "plan" in self.events or "refusal" in self.events:
            from circuitclaims.session.finish import finish

            self.summary = finish(session, self)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        yield
        for line in self.summary:
            terminalreporter.write_line(line)

    def _uncollected_claims(self) -> Path | None:
        """A file that could not be imported, and whose text declares a claim."""
        for report in [] if self._config.option.collectonly else self.reports:
            file = self._config.rootpath / report.fspath
            text = file.read_bytes() if file.is_file() else b""
            outside_strings = re.sub(rb"(?s)('{3}|\"{3}).*?\1", b"", text)
            if re.search(rb"(?m)^\s*@(?:\w+\.)?claim\(", outside_strings):
                return file
        return None


INBOX = pytest.StashKey[Inbox]()
RUNNER = pytest.StashKey["Runner"]()
