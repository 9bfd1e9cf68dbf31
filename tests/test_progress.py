"""What a person sees while models train."""

import os
import queue
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from circuitclaims.run.backlog import Backlog
from circuitclaims.run.events import Job, Progressed, Queued
from circuitclaims.run.progress import Display
from conftest import OFTEN

STUDY = """
import time

def build():
    return torch.nn.Linear(1, 1)

def train(model, snapshot):
    model.bias.data += 1
    # Bars take several updates and a redraw, however quick the machine is.
    for step in range(1000, 1012):
        time.sleep(0.05)
        snapshot(step)

@claim("t.slow", on=CustomRecipe("slow", build, train, seeds=2), expect=above(0))
def test_slow(model):
    return 0.75
"""


def on_a_terminal(*arguments):
    ours, theirs = os.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80", "PYTHONUTF8": "1"}
    command, shown = [sys.executable, "-m", *arguments], b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        # Linux ends the stream with an error.
        with suppress(OSError):
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    assert process.returncode == 0, shown
    return shown.decode()


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(
    "arguments",
    [
        ["pytest"],
        ["pytest", "-n2", "--zoo-seeds=4"],
        ["circuitclaims.cli", "sweep", "--claims=.", "--vary=pause=0.05", "--workers=1"],
    ],
)
def test_a_terminal_gets_bars_with_seeds_steps_and_time_left(project, arguments):
    with_a_setting = STUDY.replace("model, snapshot", "model, snapshot, pause")
    project.write(with_a_setting.replace("seeds=2", "seeds=2, settings={'pause': 1}"))
    project.pytester.makeconftest(OFTEN)
    shown = on_a_terminal(*arguments)
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", shown)
    assert re.search(r"training slow.*, seed \d+ +[━╸╺ ]+step 1,0\d\d", text)
    assert re.search(r"[123] of [24] models +[━╸╺ ]+the rest in about \d+ s", text)
    assert text.count("models ready") == 1
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l"), "the cursor is hidden"


def test_a_log_gets_no_line_for_each_seed(project, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setattr(Display, "seconds_between_updates", 3600)
    project.write(STUDY.replace("0.05", "0"))
    output = project.run("--color=no", "--zoo-seeds=20").stdout
    output.re_match_lines(["Training slow", "20 models ready"], consecutive=True)
    assert "\x1b" not in output.str()


def at(job, stage="training", share=0.0):
    return Progressed(job=job, title=job, stage=stage, share=share)


def test_a_log_hears_of_work_that_reports_nothing():
    lines = queue.Queue()
    with Display(lines.put) as display:
        display.seconds_between_updates = 0.01
        display(Queued(jobs={"a": Job(name="max2", models=5)}))
        display(at("a", "compiling"))
        assert "This happens once" in lines.get()
        assert lines.get(timeout=60).endswith("0 of 5 models; compiling for max2")


@pytest.fixture
def work():
    made = Backlog()
    made.expect({"a": Job(name="a", cost=1), "b": Job(name="b", cost=3)})
    return made


def test_the_time_left_covers_jobs_that_have_not_begun_and_ignores_a_slow_start(work):
    for now, share in [(0, 0), (30, 0.25), (40, 0.75)]:
        work.note(at("a", share=share), now)
    assert work.seconds_left() == pytest.approx(5 + 60)


@pytest.mark.parametrize(
    "events",
    [
        [(0, at("a"))],
        [(0, at("a", share=0.1)), (1, at("a", share=0.5))],
        [(0, at("a", share=0.1)), (9, at("a", share=0.5)), (9, at("b", "compiling"))],
        [(0, at("a", "waiting")), (9, at("a", "done"))],
    ],
    ids=["no progress", "too brief", "compiling", "trained by another run"],
)
def test_there_is_no_estimate_without_a_basis(work, events):
    for now, event in events:
        work.note(event, now)
    assert work.seconds_left() is None


def test_one_custom_recipe_says_nothing_of_anothers_pace():
    work = Backlog()
    work.expect({key: Job(name=key[0], scale=key[0]) for key in ("a1", "a2", "b1", "b2")})
    for now, event in [(0, at("a1")), (4, at("a1", "done")), (4, at("b1"))]:
        work.note(event, now)
    assert work.seconds_left() is None
    work.note(at("b1", "done"), 14)
    assert work.seconds_left() == pytest.approx(4 + 10)
