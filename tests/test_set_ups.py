"""Machines and folders other than the one on which this project is written."""

import errno
import os
import sys
from pathlib import Path

import pytest
import torch

from circuitclaims.common.errors import InputError
from circuitclaims.common.files import require_writable
from circuitclaims.common.installed import is_in_a_library_folder
from circuitclaims.model_zoo.randomness import repeatable_on, seeded

STUDY = """
import statistics

def train(model):
    model.bias.data.fill_(statistics.mean([1, 3]))

OWN = CustomRecipe("own", lambda: torch.nn.Linear(1, 1), train)

@claim("t.any", on=[TINY, OWN], expect=above(0))
def test_any(model, request):
    return request.config.getoption("--prompts")
"""


@pytest.fixture
def study(project):
    project.write(STUDY)
    project.pytester.makeconftest("""
        def pytest_addoption(parser):
            parser.addoption("--prompts", type=int, default=1)
            parser.addoption("--unused")
    """)
    return project


def test_homebrews_python_trains_and_sweeps_under_the_same_keys(
    study, monkeypatch, tmp_path, real_python
):
    study.run("--claims-record", "--zoo-seeds=2")
    usual = study.results["models"]
    (tmp_path / "prefix").symlink_to(sys.base_prefix)
    monkeypatch.setenv("LINK_TO_PREFIX", str(tmp_path / "prefix"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "homebrew"))
    study.pytester.makepyfile(
        test_link="import sys\ndef test(): assert 'prefix' in sys.base_prefix"
    )

    study.run_apart("--zoo-seeds=2", "--zoo-retrain").assert_outcomes(passed=3)
    assert [m["key"] for m in study.results["models"].values()] == [
        m["key"] for m in usual.values()
    ]
    sweep = ["sweep", "--claims=.", "--vary=steps=2", "--workers=1"]
    assert study.pytester.run(sys.executable, "-m", "circuitclaims.cli", *sweep).ret == 0


def test_windows_keeps_some_of_the_standard_library_in_dlls():
    assert is_in_a_library_folder(Path(sys.base_exec_prefix, "DLLs", "_socket.pyd"))
    assert not is_in_a_library_folder(Path(sys.base_exec_prefix, "src", "statistics.py"))


def test_a_conftests_options_are_in_the_command(study):
    study.run("--prompts=3").assert_outcomes(passed=2)
    assert study.results["run"]["command"].endswith("-n auto --prompts=3")


BRIEFLY = ["-k", "ioi.one_head_fails", "--zoo-seeds=2"]


@pytest.mark.parametrize("conftest", ["conftest.py", "tests/conftest.py"])
def test_the_bundled_claims_load_no_conftest_of_the_current_folder(project, conftest):
    project.pytester.mkdir("tests")
    (project.path / conftest).write_text("import a_library_that_is_missing")
    arguments = ["run", "-n1", "--zoo-set=steps=2", *BRIEFLY]
    project.pytester.run(sys.executable, "-m", "circuitclaims.cli", *arguments)
    assert project.claims["ioi.one_head_fails[ioi-1l1h]"]["usable"] == 2


def test_unless_it_defines_an_option_that_is_given(study):
    study.run("--pyargs", "circuitclaims.claims", "--zoo-set=steps=2", "--prompts=3", *BRIEFLY)
    assert "--prompts=3" in study.results["run"]["command"]


def test_a_folder_that_denies_access_is_tried_once(tmp_path, monkeypatch):
    attempts = []

    def deny(path, *arguments, **options):
        attempts.append(path)
        raise PermissionError(errno.EACCES, "Access is denied")

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", deny)
        with pytest.raises(InputError, match="Access is denied"):
            require_writable(tmp_path, "the report")
    assert len(attempts) == 1


def test_a_gpus_generators_are_seeded_and_put_back(monkeypatch):
    calls = []
    for name in ("is_available", "is_initialized"):
        monkeypatch.setattr(torch.cuda, name, lambda: True)
    monkeypatch.setattr(torch.cuda, "get_rng_state_all", lambda: "earlier")
    for name in ("manual_seed_all", "set_rng_state_all"):
        monkeypatch.setattr(torch.cuda, name, calls.append)
    with seeded(7):
        assert calls == [7]
    assert calls == [7, "earlier"]


@pytest.mark.parametrize(("device", "is_asked"), [("cuda:1", True), ("cpu", False)])
def test_training_on_a_gpu_asks_for_deterministic_kernels(monkeypatch, device, is_asked):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":16:8")
    with repeatable_on(device):
        assert torch.are_deterministic_algorithms_enabled() == is_asked
    assert not torch.are_deterministic_algorithms_enabled()
