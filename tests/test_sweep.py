"""Sweeps, on local processes and on a real Dask cluster."""

import csv
import gc
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloudpickle
import psutil
import pytest
import torch
from distributed import LocalCluster

from circuitclaims import CustomRecipe, load_model
from circuitclaims.common.errors import InputError, TrainingError
from circuitclaims.model_zoo.hardware import Hardware
from circuitclaims.model_zoo.keys import code
from circuitclaims.model_zoo.keys.ownership import is_own
from circuitclaims.run import training_pools
from circuitclaims.run.sweep_plan import parse_grid
from conftest import OFTEN

STUDY = """
from pathlib import Path

def build():
    return torch.nn.Linear(1, 1)

def train(model, seed, lr):
    # Whichever worker first finds this file takes it and dies.
    try:
        Path(os.environ["POISON"]).unlink()
    except FileNotFoundError:
        model.bias.data += lr
    else:
        os.kill(os.getpid(), 9)

OWN = CustomRecipe("own", build, train, settings={"lr": 0.1})

@claim("t.own", on=OWN, expect=at_least(-5))
def test_own(model):
    return model.bias

@claim("t.moved", on=TINY, expect=above(0))
def test_moved(model):
    return model.weights["unembed.b_U"].abs().max()
"""
GRID = ["sweep", "--claims=.", "--vary=lr=0,0.01", "--zoo-seeds=2"]


@pytest.fixture
def study(project, monkeypatch):
    monkeypatch.setenv("POISON", str(project.path / "poison"))
    project.write(STUDY)
    return project


def cells(project):
    return json.loads((project.path / "reports" / "sweep.json").read_bytes())["cells"]


def start(*arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "circuitclaims.cli", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A test run in the background would otherwise pass on its deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def finish(process):
    output = process.communicate(timeout=600)[0]
    return process.returncode, output


def test_the_grid():
    assert parse_grid(["a=1..2,5", "betas=(0.9,0.95)"]) == [
        {"a": a, "betas": "(0.9,0.95)"} for a in "125"
    ]
    for axes in (["a"], ["a=1,,2"], ["a=3..1"], ["a=1", "a=2"]):
        with pytest.raises(InputError):
            parse_grid(axes)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--vary=stepz=1,2", "unknown setting 'stepz'"),
        ("--vary=steps=5,0", "steps: Input should be greater than 0"),
        ("--workers=0", "--workers must be 1 or more"),
        ("-knothing", "no claim is selected"),
    ],
)
def test_bad_input_stops_before_training(study, command, option, cause):
    status, output = command(*GRID, option)
    assert (status, cause in output, study.checkpoints) == (2, True, [])


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_failed_cells_do_not_lose_the_others(study):
    (study.path / "poison").touch()
    status, output = finish(start(*GRID, "--vary=n_heads=1,3", "--vary=d_model=6,8", "--workers=1"))
    assert status == 1
    assert "8 combinations of settings × 2 claims" in output
    assert "crashed or was killed" in output
    with (study.path / "reports" / "sweep.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert ["does not divide" in row["error"] for row in rows if not row["claim"]] == [True] * 2
    assert {(row["lr"], row["verdict"]) for row in rows if row["claim"] == "t.moved[tiny]"} == {
        ("0", "not-replicated"),
        ("0.01", "replicated"),
    }


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_an_interrupted_sweep_goes_on_from_the_zoo(study):
    arguments = ["sweep", "--claims=.", "-kt.moved", "--vary=steps=5,10000000", "--workers=1"]
    sweep = start(*arguments)
    next(line for line in sweep.stdout if line.startswith("steps=5:"))
    sweep.send_signal(signal.SIGINT)
    assert finish(sweep)[0] == 130
    assert [cell["results"] is not None for cell in cells(study)] == [True, False]

    status, output = finish(start(*arguments[:3], "--vary=steps=5,6"))
    assert (status, "5 are in the zoo and 5 to train" in output) == (0, True)


def test_threads_of_one_worker_can_start_jobs_together(tiny):
    job = training_pools.pack(
        cloudpickle.dumps(tiny.open()), tiny.open().chunks([0])[0], Hardware()
    )
    alone = training_pools.train_packed(job)

    def let_another_thread_run(phase, info):
        time.sleep(0.0001)

    # A new worker has no digest yet, and a collection can switch threads while it parses.
    code._read.cache_clear()
    code._definitions.cache_clear()
    gc.callbacks.append(let_another_thread_run)
    try:
        with ThreadPoolExecutor(4) as threads:
            together = list(threads.map(training_pools.train_packed, [job] * 4))
    finally:
        gc.callbacks.remove(let_another_thread_run)
    assert together == [alone] * 4


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("how", ["SIGTERM", "SIGKILL"])
def test_a_killed_sweep_leaves_no_worker_and_no_earlier_sweep(study, how, real_python):
    (study.path / "reports").mkdir()
    (study.path / "reports" / "sweep.html").write_text("an earlier sweep")
    study.pytester.makeconftest(OFTEN)
    sweep = start("sweep", "--claims=.", "-kt.moved", "--vary=steps=1000000000000", "--workers=1")
    if how == "SIGTERM":
        assert " years" in next(line for line in sweep.stdout if "the rest in" in line)
    while len(children := psutil.Process(sweep.pid).children(recursive=True)) < 2:
        time.sleep(0.1)
    sweep.send_signal(getattr(signal, how))
    try:
        # The workers hold the pipe too, so this ends only when they have.
        sweep.communicate(timeout=120)
    finally:
        for child in filter(psutil.Process.is_running, children):
            child.kill()
    assert "This sweep is not complete" in (study.path / "reports" / "sweep.html").read_text(
        "utf-8"
    )


def test_a_library_outside_site_packages_is_not_taken_for_the_users_code(tmp_path, monkeypatch):
    for name in ("installed_elsewhere", "beside_it"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").touch()
    (tmp_path / "anything-1.0.dist-info").mkdir()
    (tmp_path / "anything-1.0.dist-info" / "RECORD").write_text("installed_elsewhere/__init__.py,,")
    monkeypatch.syspath_prepend(tmp_path)
    assert (is_own("installed_elsewhere.core"), is_own("beside_it")) == (False, True)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_dask_gives_the_local_results_even_when_a_worker_is_killed(study, tmp_path, monkeypatch):
    grid = [*GRID, "--vary=norm=ln", "--vary=d_mlp=4", "--vary=act_fn=gelu"]
    assert finish(start(*grid, "--workers=1"))[0] == 0
    local = cells(study)

    (study.path / "poison").touch()
    # The workers start elsewhere, where they can see neither the test file nor a zoo.
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        patch.setenv("CIRCUITCLAIMS_ZOO", str(tmp_path / "unused"))
        cluster = LocalCluster(
            n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        )
    with cluster:
        status, output = finish(
            start(*grid, "--scheduler", cluster.scheduler_address, "--zoo-dir=z2")
        )
    assert (status, "8 to train" in output) == (0, True), output
    assert not (study.path / "poison").exists()
    assert not (tmp_path / "unused").exists()
    assert cells(study) == local
    trained = load_model(next(study.path.glob("z2/tiny*/*.safetensors"))).cfg
    assert (trained.normalization_type, trained.d_mlp, trained.act_fn) == ("LN", 4, "gelu")


def test_a_job_that_kills_its_workers_is_tried_twice_at_most(monkeypatch):
    begun = set()

    class Event:
        def __init__(self, name):
            self.is_set = lambda: name in begun
            self.set = lambda: begun.add(name)

        def clear(self):
            """A dead worker never gets here."""

    monkeypatch.setattr("distributed.Event", Event)
    monkeypatch.setattr(training_pools, "train_packed", lambda job: "trained")
    assert [training_pools._train_at_most_twice(b"", "job") for _ in range(2)] == ["trained"] * 2
    with pytest.raises(TrainingError, match="crashed or was killed, twice"):
        training_pools._train_at_most_twice(b"", "job")


def test_a_cluster_without_workers_says_so():
    said = []
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        training_pools.dask_workers(cluster.scheduler_address, said.append),
    ):
        assert said == ["The scheduler has no workers yet, so training waits until one joins."]


def test_a_workers_other_copy_of_the_data_is_refused(tmp_path, monkeypatch):
    def train(model):
        model.bias.data.fill_(float(Path("data.txt").read_text()))

    monkeypatch.chdir(tmp_path)
    (chunk,) = CustomRecipe("m", lambda: torch.nn.Linear(1, 1), train).open().chunks([0])
    assert "data files do not travel" in training_pools._checked_here(
        chunk.train(Hardware())[0], chunk
    )
    Path("data.txt").write_text("1")
    stored = chunk.train(Hardware())[0]
    assert training_pools._checked_here(stored, chunk) is stored
    Path("data.txt").write_text("2")
    assert "the worker's copy of a file differs" in training_pools._checked_here(stored, chunk)
