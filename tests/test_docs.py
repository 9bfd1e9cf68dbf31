"""The docs' code runs, and their list of the public API is the real one."""

import re

import circuitclaims
import circuitclaims.measure
from conftest import REPOSITORY

DOCS = REPOSITORY / "docs"


def test_the_walk_through_runs_beside_folders_named_like_ours(project):
    text = (DOCS / "your-own-study.md").read_text(encoding="utf-8")
    for name in ("harness", "claims"):
        project.pytester.mkpydir(name)
    source = "\n\n".join(re.findall(r"```python\n(.*?)```", text, flags=re.DOTALL))
    (project.path / "claims" / "test_first.py").write_text(source, encoding="utf-8")
    project.run("claims").assert_outcomes(passed=4)
    assert project.claims["first.attends[first]"]["figures"][0]["png"]


def test_the_reference_names_the_whole_public_api():
    reference = (DOCS / "api.md").read_text(encoding="utf-8")
    for module in (circuitclaims, circuitclaims.measure):
        for name in module.__all__:
            assert getattr(module, name)
            assert re.search(rf"`@?{name}\b", reference), name


def test_every_option_is_documented(pytester):
    usage = pytester.runpytest_inprocess("--help").stdout.str()
    options = set(re.findall(r"--(?:zoo|claims)-[a-z-]+", usage))
    reference = (DOCS / "commands.md").read_text(encoding="utf-8")
    assert options == set(re.findall(r"--(?:zoo|claims)-[a-z-]+", reference))
