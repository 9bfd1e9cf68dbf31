"""A reader follows the report's Methods in an empty folder, and gets the same results."""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from browsing import visit

import circuitclaims.claims
from circuitclaims.plugin.command_line import options_of
from circuitclaims.plugin.commands import Repeating
from conftest import REPOSITORY

SCRIPTS = {"pytest": ("pytest", "console_main"), "circuitclaims": ("circuitclaims.cli", "main")}
STUDY = """
from pathlib import Path

@claim("t.scaled", on=TINY, expect=above(0))
def test_scaled(model, seed, pytestconfig):
    scale = float(Path(pytestconfig.getoption("scale")).read_text())
    return (seed + 1) * scale * pytestconfig.getoption("num_tokens")
"""
CONFTEST = """
def pytest_addoption(parser):
    parser.addoption("--num-tokens", type=int, default=1)
    parser.addoption("--scale")
    parser.addoption("--api-token")
"""


def follow_methods(browser, report, folder, study=None):
    """Gives the results. It skips the step that installs, which has a test of its own."""
    methods = visit(browser, report).locator("#methods")
    install, commands = methods.locator("pre").all_inner_texts()
    assert f"pytest=={pytest.__version__}" in install
    assert ("in a folder named study" in methods.inner_text()) == (study is not None)
    folder.mkdir()
    if study:
        shutil.copytree(study, folder / "study", ignore=shutil.ignore_patterns("reports", "zoo"))
    # As the installed scripts, but with `sys.executable`, which starts sooner.
    (scripts := folder.with_name("scripts")).mkdir()
    for name, (module, main) in SCRIPTS.items():
        code = f"import sys, {module}; sys.exit({module}.{main}())"
        (scripts / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "{code}" "$@"')
        (scripts / name).chmod(0o755)
    environment = os.environ | {"PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", commands], cwd=folder, env=environment, capture_output=True)
    (results,) = folder.rglob("results.json")
    return results


def measured(results):
    claims = json.loads(results.read_bytes())["claims"]
    assert claims
    assert all(claim["seeds"] for claim in claims)
    return {claim["id"]: claim["seeds"] for claim in claims}


@pytest.mark.parametrize("place", ["", "test_min_mirror.py"])
def test_the_bundled_claims_with_options(project, browser, tmp_path, place):
    options = ["-kmin.accuracy", "--zoo-seeds=2", "--zoo-set=steps=9", "--zoo-backend=autograd"]
    project.run_apart(Path(circuitclaims.claims.__path__[0], place), *options)
    again = follow_methods(browser, project.report, tmp_path / "empty")
    assert measured(again) == measured(project.results_file)


def test_the_default_run_is_a_command_that_works_anywhere(project):
    config = project.pytester.parseconfig(circuitclaims.claims.__path__[0])
    assert Repeating(config, options_of(config)).run() == "circuitclaims run"


@pytest.fixture
def own(project):
    for name in ("claims", "notes", ".git"):
        (project.path / name).mkdir()
    project.write(STUDY, "claims/test_study.py")
    project.pytester.makeini("[pytest]\nclaims_repository = https://example.org/study")
    project.pytester.makeconftest(CONFTEST)
    (project.path / "scale.txt").write_text("3")
    return project


@pytest.mark.parametrize("start", [".", "notes", "claims", ".."])
def test_a_study_of_ones_own_from_any_folder(own, browser, tmp_path, monkeypatch, start):
    monkeypatch.chdir(own.path / start)
    options = [
        "--num-tokens=50",
        f"--scale={own.path}/scale.txt",
        f"--claims-out={own.report.parent}",
    ]
    own.run(own.path / "claims", *options).assert_outcomes(passed=1)
    again = follow_methods(browser, own.report, tmp_path / "empty", own.path)
    assert measured(again) == measured(own.results_file)
    assert own.claims["t.scaled[tiny]"]["seeds"][1]["values"] == {"value": 150}


def test_to_repeat_a_recording_measures_its_seeds_and_records_nothing(own, browser, tmp_path):
    own.run("claims", "--scale=scale.txt", "--claims-record")
    (own.path / "scale.txt").write_text("4")
    again = follow_methods(browser, own.report, tmp_path / "empty", own.path)
    assert len(measured(again)["t.scaled[tiny]"]) == 32
    theirs, ours = (
        p / "claims" / "baseline.json" for p in (tmp_path / "empty" / "study", own.path)
    )
    assert theirs.read_bytes() == ours.read_bytes()


@pytest.mark.skipif(
    not os.environ.get("TEST_INSTALL"), reason="set TEST_INSTALL: it installs torch"
)
def test_every_step_in_a_new_environment(own, browser, tmp_path, real_python):
    own.run("claims", "--scale=scale.txt")
    steps = visit(browser, own.report).locator("#methods pre").all_inner_texts()
    folder, scripts = tmp_path / "empty", tmp_path / "environment" / "bin"
    shutil.copytree(own.path, folder / "study", ignore=shutil.ignore_patterns("reports", "zoo"))
    unbuilt = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "tests")
    shutil.copytree(REPOSITORY, folder / "circuitclaims", ignore=unbuilt)
    venv.create(scripts.parent, with_pip=True)
    inherited = {n: v for n, v in os.environ.items() if not n.startswith(("PYTEST_", "PYTHON"))}
    environment = inherited | {
        "PATH": f"{scripts}{os.pathsep}{os.defpath}",
        "CIRCUITCLAIMS_ZOO": str(tmp_path / "new-zoo"),
        "PIP_COMPILE": "0",
    }
    subprocess.run(["sh", "-ec", "\n".join(steps)], cwd=folder, env=environment, check=True)
    assert measured(folder / "study" / "reports" / "results.json") == measured(own.results_file)
    assert list((tmp_path / "new-zoo").glob("*/*.safetensors"))


def test_the_page_says_what_to_supply(own, browser, tmp_path):
    (tmp_path / "outside.txt").write_text("3")
    own.run("claims", f"--scale={tmp_path}/outside.txt", "--api-token=hunter22")
    methods = visit(browser, own.report).locator("#methods")
    assert methods.locator(".code a").get_attribute("href") == "https://example.org/study"
    said = methods.locator(".withheld").inner_text()
    assert "Replace …/outside.txt with the path" in said
    assert "(hidden) with your own secret value" in said


@pytest.mark.parametrize("masked", ["--claims-baseline=…/baseline.json", "--api-token=(hidden)"])
def test_a_masked_command_never_runs(own, masked):
    run = own.run("claims", "--claims-record", "--scale=scale.txt", masked)
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    assert "was masked for sharing" in run.stdout.str() + run.stderr.str()
    assert list(own.path.rglob("baseline.json")) == []
