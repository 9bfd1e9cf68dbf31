"""However a run ends, its outputs are its own, agree, and say at the top what went wrong."""

import csv
import hashlib
import io
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from built import train

from circuitclaims import evaluate
from circuitclaims.common import files
from circuitclaims.judge import baseline
from circuitclaims.judge.records.results import Results
from circuitclaims.report.page import report_page
from circuitclaims.run.outputs import write_report
from conftest import REPOSITORY

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
AROUND = """
@claim("t.before", on=TINY, expect=above(0))
def test_before(model):
    return 1

@claim("t.fatal", on=TINY, expect=above(0))
def test_fatal(model):
    {}

@claim("t.after", on=TINY, expect=above(0))
def test_after(model):
    return 1
"""


def top(project):
    """The page's first lines, once it is shown to be the page of the results beside it."""
    page = project.report.read_text(encoding="utf-8")
    assert page == report_page(Results.read(project.results_file))
    return page[page.index("<header") : page.index("<section")]


@pytest.fixture
def green(project):
    """After a run that passed, and was recorded."""
    project.write(AROUND.format("return 1"))
    recording = ["--claims-record", "--zoo-seeds=5", "-o", "claims_html=true"]
    project.prepare(lambda: project.run(*recording).assert_outcomes(passed=3))
    return project


def assert_incomplete(project, verdicts, reason):
    assert [claim["verdict"] for claim in project.results["claims"]] == verdicts
    assert project.results["complete"] is False
    assert reason in top(project)


def test_an_interruption_loses_no_claim(project):
    project.write(AROUND.format("raise KeyboardInterrupt"))
    project.pytester.runpytest_inprocess("--claims-record", no_reraise_ctrlc=True)
    assert_incomplete(project, ["replicated", "not-run", "not-run"], "was interrupted")
    assert "Of these, 1 holds and 2 did not run." in top(project)
    assert not project.baseline.exists()


def test_a_crashed_worker_loses_no_claim(project):
    project.write(AROUND.format("os._exit(1)"))
    project.run_apart("-n", "1")
    assert_incomplete(project, ["replicated", "error", "replicated"], "worker process crashed")


def test_a_collection_error_loses_no_claim(project):
    project.write(AROUND.format("return 1"))
    project.write("import no_such_module", "test_broken.py")
    project.run()
    assert_incomplete(project, ["not-run"] * 3, "test_broken.py could not be collected")


@pytest.mark.parametrize("workers", [0, 1])
def test_the_last_report_does_not_outlive_the_collection_of_its_only_file(project, workers):
    project.write(AROUND.format("return 1"))
    project.run().assert_outcomes(passed=3)
    project.write("import no_such_module\n" + AROUND.format("return 1"))
    project.run("--collect-only")
    assert project.results["complete"]
    project.run_apart("-n", str(workers))
    assert_incomplete(project, [], "test_study.py could not be collected")


def test_a_broken_file_without_claims_writes_no_report(project):
    project.write(f"import no_such_module\nEXAMPLE = '''{AROUND}'''")
    project.run().assert_outcomes(errors=1)
    assert not project.report.parent.exists()


@posix_only
@pytest.mark.parametrize(
    ("fatal", "workers"),
    [
        ("os.kill(int(os.environ['CONTROLLER']), 15)", 1),
        ("os.kill(int(os.environ['CONTROLLER']), 9)", 1),
        ("os.kill(os.getpid(), 11)", 0),
    ],
)
def test_a_killed_run_leaves_no_earlier_report(green, fatal, workers):
    green.pytester.makeconftest("import os; os.environ.setdefault('CONTROLLER', str(os.getpid()))")
    green.write(AROUND.format(f"{fatal}; os._exit(1)"))
    assert green.run_apart(f"-n{workers}").ret < 0
    assert_incomplete(green, ["not-run"] * 3, "is still going, or was killed")
    assert not (green.path / "reports" / "pytest.html").exists()


@posix_only
def test_ctrl_c_under_the_set_up_script_lets_pytest_write_its_report(green, tmp_path, real_python):
    (green.path / "scripts").mkdir()
    script = green.path / "scripts" / "bootstrap.py"
    script.write_bytes((REPOSITORY / "scripts" / "bootstrap.py").read_bytes())
    (green.path / "pyproject.toml").touch()
    # An environment that counts as set up, and whose Python is this one.
    python = tmp_path / "venv" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    stamp = hashlib.sha256(bytes(green.path.resolve())).hexdigest()
    (tmp_path / "venv" / "circuitclaims-claims.stamp").write_text(stamp)
    green.pytester.mkdir("claims")
    waiting = "open('waiting', 'w').close(); __import__('time').sleep(600)"
    green.write(AROUND.format(waiting), "claims/test_slow.py")
    with subprocess.Popen(
        [sys.executable, script, "claims", "-n1"],
        env=os.environ | {"CIRCUITCLAIMS_VENV": str(tmp_path / "venv")},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        while run.poll() is None and not (green.path / "waiting").exists():
            time.sleep(0.1)
        os.killpg(run.pid, signal.SIGINT)
    assert run.returncode == pytest.ExitCode.INTERRUPTED
    assert_incomplete(green, ["replicated", "not-run", "not-run"], "was interrupted")


def test_an_interruption_while_the_page_is_drawn_records_nothing(project):
    project.write(
        AROUND.format("return 1")
        + """
@pytest.fixture(autouse=True)
def interrupted_later():
    from circuitclaims.run import outputs
    draw = outputs.report_page
    def interrupt(results):
        outputs.report_page = draw
        raise KeyboardInterrupt
    if draw.__name__ != "interrupt":
        outputs.report_page = interrupt
"""
    )
    with pytest.raises(KeyboardInterrupt):
        project.run("--claims-record")
    assert_incomplete(project, ["not-run"] * 3, "not complete")
    assert not project.baseline.exists()


LAST = """
@pytest.fixture(scope="session")
def shared():
    yield
    {teardown}

@figure(caption="c", alt="a")
def picture(canvas, evidence):
    canvas.subplots()
    {figure}

@claim("t.first", on=TINY, expect=above(0))
def test_first(model):
    return 1

@claim("t.last", on=TINY, expect=above(0), figures=[picture])
def test_last(model, shared, subtests):
    with subtests.test():
        {subtest}
    if not model.loss_curve:
        {control}
    return 1
{after}
"""
ALARM = (
    "import signal, time; signal.signal(signal.SIGALRM, lambda *_: pytest.fail('Timeout')); "
    "signal.setitimer(signal.ITIMER_REAL, 0.01); time.sleep(600)"
)


@pytest.mark.parametrize(
    "parts",
    [
        {"control": "raise KeyboardInterrupt"},
        {"figure": "raise KeyboardInterrupt"},
        {"teardown": "raise KeyboardInterrupt"},
        {"teardown": "pytest.exit('enough', 0)"},
        {"control": "pytest.skip('no')"},
        {"figure": "pytest.skip('no')"},
        {"control": "pytest.xfail('no')"},
        pytest.param({"control": ALARM}, marks=posix_only),
        {"teardown": "1 / 0"},
        {"teardown": "1 / 0", "after": "def test_plain(): assert True"},
        {"subtest": "assert model.seed != 2"},
    ],
    ids=str,
)
def test_a_fault_around_the_last_claim_is_neither_complete_nor_recorded(project, parts):
    project.write(
        LAST.format(
            **dict.fromkeys(["teardown", "figure", "subtest", "control", "after"], "pass") | parts
        )
    )
    run = project.pytester.runpytest_inprocess(
        "--claims-record", "--zoo-seeds=5", no_reraise_ctrlc=True
    )
    assert (run.ret != 0, project.results["complete"], project.baseline.exists()) == (
        True,
        False,
        False,
    )
    assert "This run is not complete" in top(project)
    if "teardown" not in parts or parts == {"teardown": "1 / 0"}:
        assert project.claims["t.last[tiny]"]["verdict"] != "replicated"


BROKEN_FIGURE = "figure(caption='c', alt='a')(lambda *_: 1 / 0)"


@pytest.mark.parametrize(
    ("arguments", "option", "reason"),
    [
        ("'t.new', expect=above(5)", "-q", "1 does not hold"),
        ("'t.fatal', expect=above(5)", "--claims-fail-on=unreplicated", "1 does not hold"),
        ("'t.fatal', expect=above(0), note=lambda _: 1 / 0", "--claims-record", "the note raised"),
        (f"'t.fatal', expect=above(0), figures=[{BROKEN_FIGURE}]", "--claims-record", "the figure"),
    ],
)
def test_whatever_fails_a_claim_shows_at_the_top(green, arguments, option, reason):
    before = green.baseline.read_bytes()
    assert "alert" not in top(green)
    declared = '"t.fatal", on=TINY, expect=above(0)'
    green.write(AROUND.format("return 1").replace(declared, f"{arguments}, on=TINY"))
    green.run(option).assert_outcomes(failed=1, passed=2)
    assert reason in top(green)
    assert "error" not in {claim["verdict"] for claim in green.results["claims"]}
    assert green.baseline.read_bytes() == before


def test_another_tests_failure_shows_too(green):
    green.write("def test_plain(): assert 0", "test_plain.py")
    green.run().assert_outcomes(failed=1, passed=3)
    assert "Besides the claims, 1 test failed" in top(green)


SKIP = "pytestmark = pytest.mark.skip"


@pytest.mark.parametrize("skip", [SKIP, "pytest.importorskip('no_such_module')"])
def test_a_run_that_skips_every_claim_says_so(green, skip):
    green.write(skip + AROUND.format("return 1"))
    assert green.run().ret != 0
    assert "Every claim was skipped" in top(green)
    green.write("def test_plain(): assert True", "test_plain.py")
    assert green.run().ret == 1
    green.baseline.unlink()
    assert green.run().ret == 0
    assert green.run("--claims-fail-on=missing").ret == 1


ANOTHER = '@claim("u.more", on=TINY, expect=above(0))\ndef test_more(model):\n    return 1\n'


@pytest.mark.parametrize("name", ["test_more.py", "other/test_more.py"])
def test_a_recorded_claim_that_is_skipped_or_deleted_is_missing(green, name):
    green.pytester.mkdir("other")
    green.write(ANOTHER, name)
    strict = ["--claims-fail-on=missing", "--claims-fail-on=drift"]
    green.run("--claims-record", "--zoo-seeds=5")
    for choice in (
        ["-k", "t.before"],
        ["test_study.py"],
        [f"--ignore={name}"],
        ["test_study.py::test_after"],
    ):
        assert (green.run(*choice, *strict).ret, green.results["run"]["missing"]) == (0, [])

    for then in (SKIP, "pytest.importorskip('no_such_module')", None):
        green.write(f"{then}\n{ANOTHER}", name) if then else (green.path / name).unlink()
        assert green.run().ret == 1, then
        assert "this run lacks: u.more[tiny]" in top(green), then


def test_missing_fails_when_no_claim_is_left(green):
    green.write("def test_plain(): assert True")
    assert green.run("--claims-fail-on=missing").ret == 1
    assert green.results["claims"] == []


def test_a_named_baseline_must_exist_even_in_its_usual_place(project, command):
    project.write(AROUND.format("return 1"))
    assert "there is no baseline" in project.run("--claims-baseline=baseline.json").stderr.str()


def test_an_edit_to_given_makes_the_entry_stale(project):
    study = """
        LEAST = 0
        def usable(model):
            return model.seed >= LEAST

        @claim("t.given", on=TINY, expect=above(0), given=usable)
        def test_given(model):
            return 1
    """
    project.write(study)
    project.run("--claims-record", "--zoo-seeds=5")
    for old, new, stale in [
        ("LEAST\n", "LEAST  # Words\n", False),
        (">=", ">", True),
        ("= 0", "= 1", True),
    ]:
        project.write(study.replace(old, new))
        project.run()
        assert project.claims["t.given[tiny]"]["stale_baseline"] == stale


def test_infinity_never_holds_and_regresses(green):
    green.run("--claims-record")
    green.write(AROUND.format("return float('inf')"))
    green.run().assert_outcomes(passed=2, failed=1)
    claim = green.claims["t.fatal[tiny]"]
    assert (claim["held"], claim["regressed"]) == (0, True)


@pytest.mark.parametrize("value", ["1e308", "1.7e308 * (-1) ** model.seed", "5e-324 * model.seed"])
def test_extreme_values_are_drawn(project, value):
    project.write(AROUND.format(f"return {value}"))
    for options in (["--claims-record", "--zoo-seeds=6"], []):
        assert project.run(*options).ret == 0
        assert "alert" not in top(project)
        assert not {"nan", "inf"} & set(project.report.read_text("utf-8").split('"'))


def test_what_could_not_be_measured_is_never_counted_silently(project, command):
    project.write(AROUND.format("return model.loss_curve[0][0] * (1 if model.seed else torch.nan)"))
    project.run().stdout.fnmatch_lines(["*no control; 1 value not finite*"])
    assert "there is no control" in project.report.read_text(encoding="utf-8")
    table = command("report", project.results_file, "--format=csv")[1]
    assert list(csv.DictReader(io.StringIO(table)))[1]["mean"] == (
        "1.0000 (sd 0, 95% 1.0000 to 1.0000, without 1 not finite)"
    )


@pytest.mark.parametrize("workers", [0, 1])
def test_escapes_and_bytes_that_are_not_utf8_stay_text(project, command, workers):
    project.write(AROUND.format(r"raise OSError('\x1b[2J' + os.fsdecode(b'caf\xe9'))"))
    run = project.run_apart(f"-n{workers}", "-o", "claims_html=true")
    run.assert_outcomes(passed=2, failed=1)
    assert r"\x1b[2Jcaf\udce9" in project.claims["t.fatal[tiny]"]["error"]
    assert "Raised an error" in top(project)
    results = project.results
    results["claims"][0]["statement"] = results["run"]["partial"] = "\x1b]0;title\x07\x9b\udce9"
    project.results_file.write_text(json.dumps(results))
    tables = [
        command("report", project.results_file, f"--format={f}")[1] for f in ("csv", "markdown")
    ]
    assert not set("\x1b\x07\x9b") & set("".join([run.stdout.str(), *tables]))


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_a_file_name_that_is_not_utf8(project, tiny):
    project.write(AROUND.format("return 1"))
    file = project.path / os.fsdecode(b"caf\xe9.safetensors")
    file.write_bytes(train(tiny, [0])[0].to_bytes())
    project.run(f"--zoo-checkpoint=tiny={file.name}").assert_outcomes(passed=3)
    assert project.claims["t.fatal[tiny]"]["seeds"][0]["label"] == r"caf\udce9.safetensors"
    assert "alert" not in top(project)


RECORDER = """
import os, sys, time
from pathlib import Path
from circuitclaims.judge import baseline
from circuitclaims.judge.records.results import Results

results = Results.read(Path("reports/results.json"))
os.fsync = lambda descriptor: time.sleep(0.3)
print(flush=True)
sys.stdin.read()
baseline.record(Path("together.json"), [results.claims[int(sys.argv[1])]], results.models)
"""


def test_recordings_that_finish_together_lose_no_entry(green):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    runs = [subprocess.Popen([sys.executable, "-c", RECORDER, n], **pipes) for n in "012"]
    for run in runs:
        run.stdout.readline()
    for run in runs:
        run.stdin.close()
    assert [run.wait(120) for run in runs] == [0, 0, 0]
    assert (green.path / "together.json").read_bytes() == green.baseline.read_bytes()
    assert not list(green.path.glob("*.lock"))


def test_runs_that_share_a_folder_leave_one_runs_pair(green, monkeypatch):
    module, replace, first = green.load(), files.Path.replace, threading.Event()

    def pausing(draft, path):
        replace(draft, path)
        if not first.is_set():
            first.set()
            time.sleep(1)

    both = [evaluate(module.test_before), evaluate(module.test_after)]
    monkeypatch.setattr(files.Path, "replace", pausing)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(write_report, both, [green.report.parent] * 2))
    assert "We tested 1 claim" in top(green)


def test_a_lock_that_a_killed_writer_left_is_broken(green, monkeypatch):
    monkeypatch.setattr(files, "SECONDS_UNTIL_ABANDONED", 0.2)
    (green.path / ".baseline.json.lock").write_text("1\nanother-host\n")
    assert green.run("--claims-record", "--zoo-seeds=6").ret == 0
    assert baseline.Baseline.read(green.baseline).claims["t.after[tiny]"].seeds == 6
