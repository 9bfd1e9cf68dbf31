import gc
import importlib.util
import json
import multiprocessing.spawn
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
import torch
import warming
from playwright.sync_api import Error, sync_playwright

from circuitclaims.model_zoo.sources.recipe import Recipe
from circuitclaims.model_zoo.store.zoo import Zoo
from circuitclaims.model_zoo.tasks.extremum import Extremum
from circuitclaims.run.options import Options
from circuitclaims.run.scheduler import Scheduler

# More threads only slow models this small, and badly so beside other workers.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"

# Their baselines have no claims beside them, which would fail the run.
collect_ignore = ["samples"]

REAL_PYTHON = sys.executable
REPOSITORY = Path(__file__).parent.parent

PRELUDE = """
import os
import pytest
import torch
from circuitclaims import *
from circuitclaims.model_zoo.tasks.extremum import Extremum

TINY = Recipe("tiny", Extremum(2, 8), d_model=8, steps=5, batch_size=16, baseline_seeds=32)
OTHER = Recipe("other", Extremum(3, 8), d_model=8, steps=5, batch_size=16, baseline_seeds=32)
"""

# A conftest.py, by which a log gets its lines of progress at once.
OFTEN = """
from circuitclaims.run import backlog, progress
progress.Display.seconds_between_updates = backlog.FEWEST_SECONDS_TO_ESTIMATE_FROM = 0.1
"""


def fill(zoo, recipe, seeds, **options):
    """Provides these seeds, and gives the titles of the chunks that were trained."""
    events = []
    scheduler = Scheduler(Options(**options), events.append)
    scheduler.zoo = zoo
    scheduler.provide(recipe.open().chunks(seeds))
    return trained_in(events)


def trained_in(events):
    training = (event for event in events if getattr(event, "stage", "") == "training")
    return list(dict.fromkeys(event.title for event in training))


class Project:
    """A user's folder, with a zoo of its own."""

    def __init__(self, pytester, prepared):
        self.pytester, self._prepared = pytester, prepared
        self.path = pytester.path
        self.zoo = self.path / "zoo"
        self.baseline = self.path / "baseline.json"
        self.report = self.path / "reports" / "report.html"
        self.results_file = self.path / "reports" / "results.json"

    def write(self, source, name="test_study.py"):
        (self.path / name).write_text(PRELUDE + textwrap.dedent(source), encoding="utf-8")

    def prepare(self, steps):
        """Takes `steps()` once for the session. Later tests get a copy of the folder it left."""
        if (key := steps.__code__) not in self._prepared:
            returned, copy = steps(), self.path.with_name(f"{self.path.name}-prepared")
            self._prepared[key] = shutil.copytree(self.path, copy), returned
        copy, returned = self._prepared[key]
        shutil.copytree(copy, self.path, dirs_exist_ok=True)
        return returned

    def run(self, *arguments):
        return self.pytester.runpytest_inprocess(*arguments)

    def run_apart(self, *arguments):
        return self.pytester.runpytest_subprocess(*arguments, timeout=600)

    def load(self, name="test_study.py"):
        """The study as a module, as a notebook would import it."""
        spec = importlib.util.spec_from_file_location("study", self.path / name)
        sys.modules["study"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    @property
    def results(self):
        def refuse(constant):
            raise ValueError(f"{constant} is not strict JSON")

        return json.loads(self.results_file.read_bytes(), parse_constant=refuse)

    @property
    def claims(self):
        return {claim["id"]: claim for claim in self.results["claims"]}

    @property
    def checkpoints(self):
        return sorted(self.zoo.glob("*/*.safetensors"))


@pytest.fixture(autouse=True)
def private_zoo(monkeypatch, tmp_path):
    monkeypatch.setenv("CIRCUITCLAIMS_ZOO", str(tmp_path / "default-zoo"))


@pytest.fixture(scope="session")
def lazy_imports_done():
    """pytester unloads every module that a run imports, and some cannot be imported twice."""
    warming.import_everything(("claims", "cli", "plugin", "run", "model_zoo.sources"))
    # Each of pytest's runs collects garbage several times, and would walk through all of that.
    gc.freeze()


@pytest.fixture(scope="session")
def warm_python():
    """The path of an executable that warm_python.py stands behind."""
    script = Path(__file__).with_name("warm_python.py")
    # A socket's path must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory() as folder:
        address, executable = f"{folder}/socket", Path(folder, "python")
        caller = shlex.join([REAL_PYTHON, "-IS", str(script), "call", address])
        executable.write_text(f'#!/bin/sh\nexec {caller} "$@"\n')
        executable.chmod(0o755)
        serve = [REAL_PYTHON, script, "serve", address, executable]
        with subprocess.Popen(serve, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            server.stdout.readline()
            yield str(executable)


@pytest.fixture
def real_python():
    """For a test that is about how Python starts, or about its tree of processes."""


@pytest.fixture
def quick_processes(request, pytester, monkeypatch):
    # Finding and loading the environment's other plugins costs each run more than its claims do.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "circuitclaims.plugin,xdist.plugin,pytest_metadata.plugin")
    options = ["-phtml", "-pno:unraisableexception", "-Wignore::pytest.PytestAssertRewriteWarning"]
    monkeypatch.setenv("PYTEST_ADDOPTS", " ".join(options))
    if sys.platform == "linux" and "real_python" not in request.fixturenames:
        monkeypatch.setattr(sys, "executable", request.getfixturevalue("warm_python"))
        monkeypatch.setattr(multiprocessing.spawn, "_python_exe", os.fsencode(sys.executable))


@pytest.fixture(scope="session")
def prepared():
    return {}


@pytest.fixture
def project(quick_processes, lazy_imports_done, private_zoo, prepared, pytester, monkeypatch):
    monkeypatch.setenv("CIRCUITCLAIMS_ZOO", str(pytester.path / "zoo"))
    # A test may rewrite a file within one tick of the clock.
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    return Project(pytester, prepared)


@pytest.fixture
def tiny():
    return Recipe("tiny", Extremum(2, 8), d_model=8, steps=5, batch_size=16)


@pytest.fixture
def warned():
    return []


@pytest.fixture
def zoo(tmp_path, warned):
    return Zoo(tmp_path / "zoo", warned.append)


@pytest.fixture
def command(capsys):
    """Runs `circuitclaims`, and gives its status and everything that it printed."""
    from circuitclaims.cli import main

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    with sync_playwright() as playwright:
        try:
            launched = playwright.chromium.launch(executable_path=found)
        except Error:
            if os.environ.get("CI"):
                raise
            pytest.skip("needs Chromium: run `playwright install chromium`")
        yield launched
        launched.close()


@pytest.fixture
def reference():
    folder = REPOSITORY.parent / "shared" / "reference"
    if not folder.is_dir():
        pytest.skip("the reference model is not beside this checkout")
    return folder
