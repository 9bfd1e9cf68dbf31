"""The usual changes stay easy: a new kind of source, and a claim copied into a user's study."""

import ast
import json
import re
import shutil

import pytest

import circuitclaims
import circuitclaims.measure
from conftest import REPOSITORY

NEW_SOURCE = """
from circuitclaims.model_zoo.keys.digests import code_digest
from circuitclaims.model_zoo.sources.opened import Facts, OpenedSource
from circuitclaims.model_zoo.sources.run import Run
from circuitclaims.model_zoo.sources.source import SourceOfRuns

class Wired(SourceOfRuns):
    kind = "wired"

    def __init__(self, name, wire, gain):
        self.wire, self.settings = wire, {"gain": gain}
        super().__init__(name)

    def setting_values(self):
        return self.settings

    def _read_setting(self, name, text):
        return float(text)

    def _set(self, values):
        self.settings = {**self.settings, **values}

    def ingredients(self):
        return self.wire, self.settings

    def open(self, download):
        return OpenedWired(self)

class OpenedWired(OpenedSource):
    def __init__(self, source):
        self.source = source
        code, meanings = {"wiring": code_digest(source.wire)}, {"gain": "How loud it is."}
        self.facts = Facts(source.digest(), code, source.settings, meanings)

    def runs(self, seeds, zoo):
        return [WiredRun(self.source, seed) for seed in seeds]

class WiredRun(Run):
    def model(self, step=None):
        return self.source.wire(self.seed, self.source.settings["gain"])

    def untrained(self):
        return self.source.wire(self.seed, 0)

def wire(seed, gain):
    return torch.tensor(gain + seed / 1000)

@claim("t.loud", on=Wired("mine", wire, gain=2.0), expect=above(1))
def test_loud(model):
    return model
"""


def test_a_new_kind_of_source_takes_one_file(project, command):
    project.write(NEW_SOURCE)
    project.run("--claims-record", "--claims-history").assert_outcomes(passed=1)
    assert "How loud it is." in project.report.read_text(encoding="utf-8")
    project.run("--zoo-set=gain=0").assert_outcomes(failed=1)
    assert project.claims["t.loud[mine]"]["differences"] == ["mine.gain: 2.0 → 0.0"]
    project.write(NEW_SOURCE.replace("gain + seed", "gain - seed"))
    project.run()
    assert project.claims["t.loud[mine]"]["differences"] == ["mine: the wiring changed"]
    assert command("sweep", "--claims=.", "--vary=gain=0,2")[0] == 0
    assert ",t.loud[mine],not-replicated," in project.report.with_name("sweep.csv").read_text()


@pytest.mark.parametrize("file", sorted((REPOSITORY / "claims").glob("*.py")), ids=lambda f: f.name)
def test_the_bundled_claims_import_only_documented_names(file):
    documented = {
        "circuitclaims": circuitclaims.__all__,
        "circuitclaims.measure": circuitclaims.measure.__all__,
        "circuitclaims.model_zoo": ["recipes"],
        "circuitclaims.model_zoo.recipes": re.findall(
            r"`(\w+)`", (REPOSITORY / "docs" / "reference" / "api.md").read_text(encoding="utf-8")
        ),
    }
    imported = [
        (node.module, name.name)
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.ImportFrom) and re.match(r"circuitclaims(?!\.claims)", node.module)
        for name in node.names
    ]
    assert [(m, name) for m, name in imported if name not in documented.get(m, ())] == []


def test_the_public_names_stay_in_their_modules():
    """A digest of a user's code names each by its module, so a move makes their baselines stale."""
    homes = json.loads((REPOSITORY / "tests" / "samples" / "homes.json").read_bytes())
    public = (circuitclaims, circuitclaims.measure)
    found = {n: getattr(p, n).__module__ for p in public for n in p.__all__ if n != "measure"}
    assert found.items() >= homes.items()


def test_a_copy_of_the_bundled_claims_is_a_study_of_its_own(project):
    ignored = shutil.ignore_patterns("__pycache__")
    for file in shutil.copytree(REPOSITORY / "claims", project.path / "mine", ignore=ignored).glob(
        "*.py"
    ):
        text = file.read_text(encoding="utf-8").replace("circuitclaims.claims", "mine")
        file.write_text(text.replace("GUESSING = 0.5", "GUESSING = -1"), encoding="utf-8")
    project.run("mine", "-k", "composition_q", "--zoo-seeds=2", "--zoo-set=steps=300")
    values = [seed["values"] for seed in project.claims["ioi.composition_q[ioi-2l1h]"]["control"]]
    assert [own["towards_guessing"] is not None for own in values] == [True, True]
