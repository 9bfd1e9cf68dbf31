"""The zoo loses nothing."""

import errno
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from built import entry, train
from filelock import FileLock, SoftFileLock

from circuitclaims import load_model
from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.hardware import Hardware
from circuitclaims.model_zoo.recipes import BUNDLED
from circuitclaims.model_zoo.sources.chunk import Chunk
from circuitclaims.model_zoo.store import locks
from circuitclaims.model_zoo.store.checkpoint import Checkpoint, DamagedCheckpoint
from circuitclaims.model_zoo.store.zoo import Zoo
from circuitclaims.run.options import Options
from circuitclaims.run.progress import Display
from circuitclaims.run.scheduler import Scheduler
from conftest import fill, trained_in

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and permissions")
NOBODY = 65534


def test_only_missing_seeds_are_trained(zoo, tiny):
    assert fill(zoo, tiny, [0, 1]) == ["tiny, 2 seeds (0, 1)"]
    assert fill(zoo, tiny, [0, 1, 2]) == ["tiny, seed 2"]
    assert fill(zoo, tiny, [2, 0]) == []


def test_many_seeds_are_cut_into_even_chunks():
    chunks = BUNDLED["max6"].open().chunks(range(50))
    assert [len(chunk.seeds) for chunk in chunks] == [13, 13, 13, 11]


def test_a_worker_that_meets_a_lock_takes_other_work(zoo, tiny):
    lock_path = (zoo.folder / entry(tiny, 0)).with_suffix(".lock")
    lock_path.parent.mkdir(parents=True)
    events, is_waiting = [], threading.Event()

    def emit(event):
        events.append(event)
        if getattr(event, "stage", "") == "waiting":
            is_waiting.set()

    chunks = [Chunk(tiny.open(), [0]), Chunk(tiny.open(), [1])]
    scheduler = Scheduler(Options(zoo_dir=zoo.folder), emit)
    worker = threading.Thread(target=scheduler.provide, args=[chunks], daemon=True)
    with FileLock(lock_path):
        worker.start()
        assert is_waiting.wait(120)
        zoo.add(entry(tiny, 0), chunks[0].train(Hardware())[0].checkpoint)
    worker.join(120)
    assert trained_in(events) == ["tiny, seed 1"]


def test_a_lock_from_another_host_is_waited_for_only_while_it_is_touched(zoo, tiny, monkeypatch):
    monkeypatch.setattr(locks, "FileLock", SoftFileLock)
    monkeypatch.setattr(locks, "SECONDS_BETWEEN_TOUCHES", 0.01)
    monkeypatch.setattr(locks, "SECONDS_UNTIL_ABANDONED", 1.0)
    path, warned = (zoo.folder / entry(tiny, 0)).with_suffix(".lock"), []
    waiter = locks.Locks(warned.append)
    with locks.Locks(print).attempt(path):
        for _ in range(15):
            with waiter.attempt(path) as ours:
                assert not ours
            time.sleep(0.1)
    path.write_text("1\nanother-host\n")
    said = []
    Scheduler(Options(zoo_dir=zoo.folder), Display(said.append)).provide(tiny.open().chunks([0]))
    assert "seems gone" in said[0]
    assert said[1].startswith("Training tiny")
    assert not warned


def test_a_failure_is_shared_within_a_run_and_retried_in_the_next(zoo, tiny):
    diverging = tiny.overridden({"lr": "1e15"})
    assert fill(zoo, diverging, [0])
    assert not fill(Zoo(zoo.folder, print, zoo.run_id), diverging, [0])
    assert fill(Zoo(zoo.folder, print), diverging, [0])


def test_no_flipped_byte_changes_what_loads(tiny):
    contents = train(tiny, [0])[0].to_bytes()
    for place in range(0, len(contents), 7):
        damaged = bytearray(contents)
        damaged[place] ^= 1
        try:
            loaded = Checkpoint.from_bytes(bytes(damaged))
        except DamagedCheckpoint:
            continue
        # The last digit of a loss can change without changing the number.
        assert loaded.to_bytes() == contents


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:], lambda b: b[:100], lambda b: b""]
)
def test_a_damaged_file_is_set_aside_and_retrained(zoo, tiny, warned, damage):
    fill(zoo, tiny, [0, 1])
    path = zoo.folder / entry(tiny, 1)
    sound = path.read_bytes()
    path.write_bytes(damage(sound))
    assert fill(zoo, tiny, [0, 1]) == ["tiny, seed 1"]
    assert path.read_bytes() == sound
    assert [file.read_bytes() for file in path.parent.glob("*.damaged")] == [damage(sound)]
    assert "is damaged" in warned[0]


def test_a_file_under_another_seeds_name_is_not_believed(zoo, tiny):
    fill(zoo, tiny, [0])
    (zoo.folder / entry(tiny, 0)).rename(zoo.folder / entry(tiny, 1))
    assert fill(zoo, tiny, [1]) == ["tiny, seed 1"]


def test_a_newer_format_is_refused_and_kept(zoo, tiny, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("circuitclaims.model_zoo.store.checkpoint.FORMAT", 3)
        fill(zoo, tiny, [0])
    with pytest.raises(InputError, match="format 3 is newer"):
        fill(zoo, tiny, [0])
    assert (zoo.folder / entry(tiny, 0)).exists()


def test_a_full_disk_costs_the_run_nothing_and_leaves_no_part(zoo, tiny, warned, monkeypatch):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", no_space)
    fill(zoo, tiny, [0])
    assert zoo.read(entry(tiny, 0)).metadata["seed"] == 0
    assert "No space left" in warned[0]
    assert not list(zoo.folder.glob("*/*.safetensors*"))


TRAINER = """
import os, signal, sys
from circuitclaims.cli import main
from circuitclaims.model_zoo.training import loop

def die(*arguments):
    os.kill(os.getpid(), signal.SIGKILL)

{}
sys.exit(main(["zoo", "train", "max2", "ioi-1l1h", "--zoo-set=steps=30", "--zoo-seeds=3"]))
"""


def start_trainer(sabotage=""):
    program = TRAINER.format(sabotage)
    return subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True)


@posix_only
@pytest.mark.parametrize("sabotage", ["loop.Stack.differentiate = die", "os.fsync = die"])
def test_a_kill_during_training_or_a_write_leaves_a_zoo_that_works(
    sabotage, command, quick_processes
):
    killed = start_trainer(sabotage)
    killed.communicate(timeout=300)
    assert killed.returncode == -signal.SIGKILL
    assert command("zoo", "verify") == (0, "0 of 0 checkpoints are sound.\n")
    assert command("zoo", "train", "max2", "--zoo-set=steps=30", "--zoo-seeds=3")[0] == 0
    assert command("zoo", "verify") == (0, "3 of 3 checkpoints are sound.\n")


def test_two_runs_at_once_train_each_model_once(command, quick_processes):
    telling = """
from circuitclaims.model_zoo.sources.chunk import Chunk
train = Chunk.train
Chunk.train = lambda chunk, *rest: print("training", chunk) or train(chunk, *rest)
"""
    runs = [start_trainer(telling), start_trainer(telling)]
    output = "".join(run.communicate(timeout=300)[0] for run in runs)
    assert [run.returncode for run in runs] == [0, 0]
    assert (output.count("training max2"), output.count("training ioi")) == (1, 1)
    assert command("zoo", "verify") == (0, "6 of 6 checkpoints are sound.\n")


@contextmanager
def unable_to_write(folder):
    """As a second user where the tests run as root, whom permissions do not stop."""
    paths = [folder, *folder.glob("*/")]
    for path in paths:
        path.chmod(0o555)
    is_root = os.geteuid() == 0
    try:
        if is_root:
            os.seteuid(NOBODY)
        yield
    finally:
        if is_root:
            os.seteuid(0)
        for path in paths:
            path.chmod(0o755)


@posix_only
def test_a_read_only_zoo_serves_a_second_user(tiny):
    with tempfile.TemporaryDirectory() as folder:
        zoo, umask = Zoo(Path(folder), print), os.umask(0o022)
        fill(zoo, tiny, [0])
        os.umask(umask)
        assert (zoo.folder / entry(tiny, 0)).stat().st_mode & 0o777 == 0o644
        with unable_to_write(zoo.folder):
            assert fill(zoo, tiny, [0]) == []
            assert zoo.read(entry(tiny, 0)).metadata["seed"] == 0
            with pytest.raises(InputError, match="cannot write models"):
                fill(zoo, tiny, [1])


def test_list_verify_and_prune(zoo, tiny, command):
    max2 = BUNDLED["max2"]
    variant = max2.overridden({"steps": "1"})
    fill(zoo, variant, [0, 1])
    fill(zoo, tiny, [0])
    current = zoo.folder / entry(max2, 0)
    strangers = [
        zoo.folder / "notes.txt",
        zoo.folder / variant.open().folder / "mine.safetensors",
    ]
    for path in [current, *strangers]:
        path.parent.mkdir(exist_ok=True)
        path.write_text("not a checkpoint")
    where = f"--zoo-dir={zoo.folder}"

    listing = command("zoo", "list", where)[1]
    assert [listing.count(s) for s in ("current", "other settings", "not bundled")] == [1, 1, 1]
    status, output = command("zoo", "verify", where)
    assert (status, output.splitlines()[-1]) == (1, "3 of 4 checkpoints are sound.")

    assert (
        f"{variant.open().facts.key}{os.sep}seed-1.safetensors" in command("zoo", "prune", where)[1]
    )
    assert zoo.has(entry(variant, 1))
    command("zoo", "prune", where, "--yes")
    assert not zoo.has(entry(variant, 1))
    assert all(path.exists() for path in [current, (zoo.folder / entry(tiny, 0)), *strangers])


def test_the_list_shows_how_the_variants_of_a_recipe_differ(zoo, tiny, command):
    for changes in ({}, {"steps": "6"}, {"lr": "0.5"}):
        fill(zoo, tiny.overridden(changes), [0])
    fill(zoo, tiny.variant("lone", steps=7), [0])
    rows = command("zoo", "list", f"--zoo-dir={zoo.folder}")[1].splitlines()[2:]
    assert {frozenset(row.partition("not bundled")[2].split()) for row in rows} == {
        frozenset(),
        frozenset({"steps=5", "lr=0.001"}),
        frozenset({"steps=6", "lr=0.001"}),
        frozenset({"steps=5", "lr=0.5"}),
    }


def test_one_line_gives_a_transformer_lens_model(zoo, tiny):
    bridge = load_model(tiny, seed=4, zoo_dir=zoo.folder)
    assert torch.equal(bridge.W_E, zoo.read(entry(tiny, 4)).weights["embed.W_E"])
    assert torch.equal(load_model(zoo.folder / entry(tiny, 4)).W_U, bridge.W_U)
    model = load_model(tiny, seed=4, zoo_dir=zoo.folder, lens=False)
    assert (model.seed, model.task, model.lens().W_E.tolist()) == (
        4,
        tiny.task,
        bridge.W_E.tolist(),
    )
    with pytest.raises(InputError, match="nor a bundled recipe"):
        load_model("max9")
