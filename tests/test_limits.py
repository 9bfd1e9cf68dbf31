"""Oversized or malformed input gets one line, before it can cost time or memory."""

import json
import os
import subprocess
import sys

import pytest
from test_formats import SAMPLES

from circuitclaims.common.errors import InputError
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.observations import RunResult
from circuitclaims.judge.records.results import Results
from circuitclaims.report.page import notebook_html, report_page

# The cap is on processor time, which a busy machine does not stretch.
CAPPED = """
import io, json, resource, sys
from contextlib import redirect_stderr, redirect_stdout
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))
from circuitclaims.cli import main

for arguments in json.loads(sys.argv[1]):
    used = resource.getrusage(resource.RUSAGE_SELF)
    resource.setrlimit(resource.RLIMIT_CPU, (int(used.ru_utime + used.ru_stime) + 20, -1))
    with redirect_stderr(io.StringIO()) as said, redirect_stdout(io.StringIO()):
        status = main(arguments)
    print(json.dumps([status, said.getvalue().strip()]))
"""
RUN = ["run", "-n0", "-k"]
REFUSALS = {
    "the number of parameters is 401,300,000": [*RUN, "[max2]", "--zoo-set=d_model=10000"],
    "the number of activations in a batch": [*RUN, "[max2]", "--zoo-set=batch_size=1000000000"],
    "n_layers is 10,000,000": [*RUN, "[max2]", "--zoo-set=n_layers=10000000"],
    "length is 1,000,000,000": [*RUN, "[max2]", "--zoo-set=length=1000000000"],
    "held_out_size × length": [*RUN, "[max6]", "--zoo-set=held_out_size=1000000000"],
    "the number of parameters is 32": ["zoo", "train", "max6", "--zoo-set=d_mlp=5000000"],
    "baseline is nested more than 100 deep": [*RUN, "[max2]", "--claims-baseline=deep.json"],
    "results file is nested more than 100 deep": ["report", "deep.json"],
    "larger than the limit of 512 MiB": ["report", "huge.json"],
    "counts 99 of 5": ["report", "miscounted.json"],
    "appears twice": ["diff", "twice.json", "twice.json"],
    "t.pdf does not end in .html": ["report", str(SAMPLES / "results.json"), "--out=t.pdf"],
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
def test_each_refusal_fits_in_two_gigabytes_and_twenty_seconds(project, real_python):
    sample = json.loads((SAMPLES / "results.json").read_bytes())
    first = sample["claims"][0]
    for name, claims in {
        "miscounted": [first | {"held": 99, "usable": 5}],
        "twice": [first] * 2,
    }.items():
        (project.path / f"{name}.json").write_text(json.dumps(sample | {"claims": claims}))
    (project.path / "deep.json").write_text('{"a":' * 10_000 + "1" + "}" * 10_000)
    with (project.path / "huge.json").open("wb") as file:
        file.truncate(2**32)
    command = [sys.executable, "-c", CAPPED, json.dumps(list(REFUSALS.values()))]
    # Each thread reserves memory of its own, and a large machine would start many.
    few_threads = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    answers = subprocess.check_output(command, text=True, env=few_threads).splitlines()
    for cause, (status, said) in zip(REFUSALS, map(json.loads, answers), strict=True):
        assert (status in (2, 4), cause in said, said.count("\n")) == (True, True, 0), said
    assert not project.checkpoints
    assert not (project.path / "t.pdf").exists()


@pytest.mark.parametrize("own_control", [None, "Other heads."])
def test_drawing_reads_each_of_a_claims_values_a_fixed_number_of_times(monkeypatch, own_control):
    def times_read(names):
        values, reads = dict.fromkeys(map(str, range(names)), 1.0), []
        seed = RunResult(label="0", usable=True, held=True, values=values)
        seeds = {"seeds": [seed], "control": [seed], "own_control": own_control}
        claim = ClaimResult(id="t[m]", verdict="replicated", held=1, usable=1, **seeds)
        with monkeypatch.context() as patch:
            sample = ClaimResult.sample
            patch.setattr(
                ClaimResult, "sample", lambda c: reads.extend(c.seeds[0].values) or sample(c)
            )
            for draw in (report_page, notebook_html):
                draw(Results(complete=True, claims=[claim]))
        return reads.count("0")

    assert times_read(50) == times_read(1)


def test_a_sweep_prints_to_a_file_whose_encoding_lacks_our_signs(project):
    project.write('@claim("t.any", on=TINY, expect=above(0))\ndef test_any(model):\n    return 1\n')
    arguments = ["-m", "circuitclaims.cli", "sweep", "--claims=.", "--vary=steps=5", "--workers=1"]
    cyrillic = os.environ | {"PYTHONIOENCODING": "cp1251"}
    assert b"settings \\xd7 1 claim" in subprocess.check_output(
        [sys.executable, *arguments], env=cyrillic
    )


@pytest.mark.parametrize(
    ("arguments", "limit"),
    [
        ({"seeds": 10**9}, "100,000"),
        ({"baseline_seeds": 10**9}, "100,000"),
        ({"plausible": {"steps": range(1, 10**30)}}, "can try 10,000"),
        ({"plausible": {"lr": [1], "steps": range(1, 10_000)}}, "can try 10,000"),
    ],
)
def test_a_declaration_past_a_limit_is_refused(tiny, arguments, limit):
    with pytest.raises(InputError, match=limit):
        tiny.variant("huge", **arguments)
