"""What a person sees while a run goes on, and when it ends."""

import io
import os
import re
import subprocess
import sys
from contextlib import suppress

import pytest
from built import CASES
from rich.cells import cell_len

from circuitclaims.judge.baseline import Baseline
from circuitclaims.judge.results import Change, Results
from circuitclaims.judge.verdicts import seed_result, with_verdict
from circuitclaims.report.terminal import summary_lines
from circuitclaims.run import progress
from circuitclaims.run.events import Progressed
from conftest import REPOSITORY

STUDY = """
import time

class Slow(Extremum):
    # A time left takes several updates and a redraw, however quick the machine is.
    def training_data(self, seed):
        for examples in super().training_data(seed):
            time.sleep(0.15)
            yield examples

SLOW = Recipe("slow", Slow(2, 8), d_model=8, steps=3000, batch_size=16)

@claim("t.slow", on=[SLOW, TINY], expect=above(0), published=about(0.5, within=0.1))
def test_slow(model):
    return 0.75
"""


def on_a_terminal(*arguments):
    ours, theirs = os.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "PYTHONUTF8": "1"}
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
        ["pytest", "-n2"],
        ["circuitclaims.cli", "sweep", "--claims=.", "--vary=lr=0.01"],
    ],
)
def test_a_terminal_gets_bars_with_time_left(project, arguments):
    project.write(STUDY)
    shown = on_a_terminal(*arguments)
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", shown)
    assert re.search(
        r"training slow( lr=0\.01)?, 5 seeds \(123, 0, \.\.\., 3\) +[━╸╺ ]+\d+% \d:\d\d:\d\d left",
        text,
    )
    assert re.search(r"all models +[━╸╺ ]+\d+% \d:\d\d:\d\d left", text)
    assert text.count("Filled the zoo") == 1
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l"), "the cursor is hidden"


def test_a_log_gets_plain_lines_and_the_measured_value(project, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    project.write(STUDY)
    output = project.run("--color=no", "--zoo-set=steps=5").stdout
    output.re_match_lines(
        [r"training slow steps=5, 5", r"t\.slow\[slow\] +replicated +5/5 +0\.750 +↑ 0\.5"]
    )
    assert "\x1b" not in output.str()


def test_plain_lines_give_the_time_left_without_counting_a_slow_start(monkeypatch):
    log = io.StringIO()
    display = progress.display_on(log)
    for now, share in [(0, 0), (30, 0.001), (40, 0.251)]:
        monkeypatch.setattr(progress.time, "monotonic", lambda now=now: now)
        display(Progressed(job="j", title="it", stage="training", share=share))
    assert log.getvalue() == "training it\n  it: 25%, about 30 s left\n"


def recorded_results():
    """Every bundled claim with its baseline's values, as if it had moved: the widest case."""
    entries, claims = Baseline.read(REPOSITORY / "claims" / "baseline.json").claims, []
    for claim_id, case in CASES.items():
        entry, claim = entries[claim_id], case.description
        columns = zip(*entry.values.values(), strict=True)
        values = [dict(zip(entry.values, (v or 0 for v in row), strict=True)) for row in columns]
        claim = with_verdict(claim, [seed_result("0", row, claim.rule) for row in values])
        claims.append(claim.model_copy(update={"baseline": entry, "change": Change(kind="noise")}))
    return Results(complete=True, claims=claims)


@pytest.mark.parametrize("width", [100, 80])
def test_the_bundled_table_fits(width):
    lines = summary_lines(recorded_results(), width)
    assert max(map(cell_len, lines)) <= width
    assert "…" not in "".join(lines)
    if width == 100:
        assert {line.split()[0] for line in lines if line} >= CASES.keys()


def test_text_stays_text_in_the_table():
    results = recorded_results()
    results.claims[0].id = "a[bold]b[/]:smile:\x1b[2J" + "長" * 80
    lines = summary_lines(results)
    assert lines[1].startswith("a[bold]b[/]:smile:")
    assert "\x1b" not in "".join(lines)
    assert max(map(cell_len, lines)) <= 100
