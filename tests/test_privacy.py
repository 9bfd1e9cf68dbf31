"""Nothing private reaches a file that people share."""

import getpass
import json
import shlex
import sys
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import pytest
from pydantic import BaseModel
from test_formats import SAMPLES

from circuitclaims import above, claim, evaluate
from circuitclaims.common.privacy import Text, shareable
from circuitclaims.judge.baseline import Entry
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.results import Results
from circuitclaims.judge.records.sweep import Sweep
from circuitclaims.report.words.plain import command_text

MARKER = "/home/someone/PRIVATE/data.csv at https://ada:PRIVATE@PRIVATE.example/m.pt?sig=PRIVATE"
# The author's own words, and digests. To add one is to decide that it is safe.
AS_WRITTEN = {
    "Afterwards": {"label"},
    "Citation": {"title", "citation", "about", "url", "caveat", "place", "thresholds", "terms"},
    "ClaimResult": {"statement", "note", "headline", "caveat", "own_control", "given_text"}
    | {"meanings", "code", "given_code", "parameter_digest", "objects_digest"},
    "Entry": {"code", "given_code", "parameter_digest", "objects_digest"},
    "FigureResult": {"caption", "alt", "png"},
    "Fingerprint": {"code", "reads"},
    "ModelFile": {"sha256", "reads"},
    "Invocation": {"repository", "title", "intro"},
    "SourceResult": {"code", "reads", "key", "note", "meanings"},
}


def planted(kind):
    """A value of this type, with the marker wherever it can hold text."""
    origin, inner = get_origin(kind), [a for a in get_args(kind) if a not in (NoneType, ...)]
    if kind is str:
        return MARKER
    if kind is Any:
        return {MARKER: [MARKER]}
    if origin is Literal:
        return inner[0]
    if origin in (Union, UnionType, Annotated):
        return planted(inner[0])
    if origin is dict:
        return {MARKER: planted(inner[1])}
    if origin in (list, tuple):
        return origin(map(planted, inner))
    if issubclass(kind, Enum):
        return next(iter(kind))
    if issubclass(kind, BaseModel):
        fields = kind.model_fields.items()
        return kind.model_construct(**{name: planted(field.annotation) for name, field in fields})
    return kind()


def leaks(data, place=None):
    if isinstance(data, BaseModel):
        parts = [((type(data).__name__, name), value) for name, value in data]
    elif isinstance(data, dict | list | tuple):
        parts = [(place, item) for item in (data.items() if isinstance(data, dict) else data)]
    else:
        return {place} if "PRIVATE" in str(data) else set()
    return {leak for own, part in parts for leak in leaks(part, own)}


def test_a_marker_in_every_field_survives_only_in_the_authors_own_words():
    found = leaks(shareable([planted(kind) for kind in (Results, Sweep, Entry)]))
    assert found == {(record, field) for record, fields in AS_WRITTEN.items() for field in fields}


def test_a_new_field_is_masked_without_anyone_asking():
    class Later(ClaimResult):
        hints: dict[str, list[str]]

    later = shareable(Later(id="a[b]", hints={MARKER: [MARKER]}))
    assert "PRIVATE" not in later.model_dump_json()


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ("no file '/home/ada/My Old Work/x.pt'", "no file '…/x.pt'"),
        ("/Users/o'brien/runs/12:30:00/x.pt:7", "…/x.pt:7"),
        ("~ada/work/x.pt and /home/ada", "…/x.pt and …/"),
        (r"'failed\n/mnt/ada/x.pt', ../../home/ada/y.pt", r"'failed\n…/x.pt', ../..…/y.pt"),
        (r"C:\Users\ada\x.pt is empty", "…/x.pt is empty"),
        (r"'C:\\Users\\ada\\x.pt', D:/ada/y.pt", "'…/x.pt', …/y.pt"),
        (r"\\server\share\x.pt", "…/x.pt"),
        ("404 for https://ada:pw@lab.example/zoo", "404 for (address)"),
        ("(at 'HTTP://ada:p)w'd@lab/zoo?sig=1').", "(at '(address)')."),
        ("ada:pw@lab.example/db, git@lab.example:ada/x.git", "(address), (address)"),
        (
            "exceeded with url: /m.pt?sig=abc&n=1 (Caused",
            "exceeded with url: /m.pt?(hidden) (Caused",
        ),
        ("Config(api_key='a b', width=2)", "Config(api_key=(hidden), width=2)"),
        ("{'password': 'a b'}", "{'password': (hidden)}"),
        (f"Bearer abcd.1234, hf_{'a' * 34}", "(hidden), (hidden)"),
    ],
)
def test_what_is_masked(text, shared):
    assert shareable(text) == shared
    assert shareable(shared) == shared


@pytest.mark.parametrize(
    "text",
    [
        "claims/test_a.py::test_b: 3/4 </script>",
        "x[:, 0]@W_Q.T has token=5 and key=3",
        r"\\input{x} and a\\b\\c",
        "--ignore-glob=*/old/* ../claims/a.py",
    ],
)
def test_what_is_left(text):
    assert shareable(text) == text


def test_names_stay_apart_and_keep_a_word_that_is_also_the_users(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "max")
    names = shareable(["max.copying", "/a/1/m.pt", "/a/2/m.pt"], kind=Text.NAME)
    assert names[0] == "max.copying"
    assert names[1] != names[2]
    assert shareable(names, kind=Text.NAME) == names


def test_an_authors_address_loses_only_its_password():
    shared = shareable("https://ci:token@example.org/a?id=1", kind=Text.WRITTEN)
    assert shared == "https://example.org/a?id=1"


STUDY = """
PATH, ADDRESS = "/home/someone/PRIVATE/data.csv", "https://ada:PRIVATE@lab.example/x"

def train(model, data, more, hub_token, snapshot):
    model.bias.data += 1
    snapshot(PATH)

BASE = CustomRecipe("base", lambda: torch.nn.Linear(1, 1), train, plausible=dict(data=[ADDRESS]),
                    settings=dict(data="", more=dict(files=[PATH]), hub_token="PRIVATE"))
OWN = BASE.variant("own", data=PATH, seeds=2, plausible=dict(data=[ADDRESS, "/PRIVATE/data.csv"]))

@pytest.fixture
def token(request):
    return request.config.getoption("--api-token")

def fail(*arguments):
    raise OSError(f"{PATH} {ADDRESS} {os.environ['LAB_SECRET']}")

def control(model, token):
    "It fails."
    raise OSError(f"{PATH} refuses {token}")

@claim("t.sides", on=OWN, expect=above(0), control=control, note=fail,
       figures=[figure(caption="c", alt="a")(fail)])
def test_sides(model, token):
    return 1

@claim("t.error", on=OWN, expect=above(0))
def test_error(model, token):
    raise OSError(f"{PATH} refuses {token}")

@claim("t.skipped", on=OWN, expect=above(0))
def test_skipped(model):
    pytest.skip(PATH)

@pytest.mark.parametrize("where", [PATH, PATH.replace("someone", "other"), ADDRESS])
@claim("t.where", on=OWN, expect=below(0))
def test_where(model, where):
    return 1

@claim("t.sound", on=OWN, expect=above(0))
def test_sound(model):
    return 1
"""
OPTIONS = ["--api-token", "PRIVATE-1", "--store=db://ada:PRIVATE@lab", "--num-tokens=50"]


@pytest.fixture
def private(project, monkeypatch):
    monkeypatch.setenv("LAB_SECRET", "PRIVATE-2")
    project.write(STUDY)
    project.pytester.makeini("[pytest]\nclaims_repository = https://ci:PRIVATE@example.org/study")
    project.pytester.makeconftest("""
        def pytest_addoption(parser):
            parser.addoption("--api-token")
            parser.addoption("--store")
            parser.getgroup("study").addoption("--num-tokens")
    """)
    return project


def holding_the_marker(*files):
    assert files
    return [file.name for file in files if b"PRIVATE" in file.read_bytes()]


def test_a_runs_files_hold_nothing_private(private):
    private.run(*OPTIONS, "--claims-history").assert_outcomes(passed=1, failed=5, skipped=1)
    private.run(*OPTIONS, "--claims-record", "-kt.sound", "--zoo-seeds=2", "--claims-out=other")
    files = [*private.report.parent.iterdir(), private.baseline, *private.checkpoints]
    assert holding_the_marker(*files) == []
    assert private.claims["t.sides[own]"]["control_error"].startswith(
        "OSError: …/data.csv refuses (hidden)"
    )


def test_a_masked_setting_is_still_compared_with_the_baselines(private):
    def differences(*options):
        private.run("-kt.sound", *options)
        return private.claims["t.sound[own]"]["differences"]

    private.run("--claims-record", "-kt.sound", "--zoo-seeds=2")
    assert differences() == []
    assert len(differences("--zoo-set=data=/elsewhere/data.csv")) == 1


def test_a_sweeps_files_hold_nothing_private(private, command):
    command("sweep", "--claims=.", "--plausible", "--workers=1", *OPTIONS)
    assert holding_the_marker(*private.report.parent.iterdir()) == []
    assert shlex.split(Sweep.read(private.report.with_name("sweep.json")).command)[2:] == [
        *("--plausible", "--claims=.", "--api-token=(hidden)"),
        *("--store=(address)", "--num-tokens=50"),
    ]


def test_a_checkpoints_address_is_not_in_the_command(private):
    stored = private.zoo / "released" / ("0" * 64)
    address = f"http://ada:PRIVATE@127.0.0.1/m.pt?sig=PRIVATE#sha256={stored.name}"
    private.write("@pytest.mark.skip\n@claim('t.a', on=TINY, expect=above(0))\ndef a(model): ...")
    private.run(f"--zoo-checkpoint=tiny={address}")
    assert "--zoo-checkpoint=tiny=(address)" in shlex.split(private.results["run"]["command"])
    assert holding_the_marker(private.report, private.results_file) == []


@pytest.mark.parametrize("ending", ["html", "tex", "md", "csv"])
def test_what_an_earlier_release_let_through_is_masked_when_drawn_again(command, tmp_path, ending):
    results = json.loads((SAMPLES / "results.json").read_bytes())
    results["run"]["command"] = results["claims"][0]["error"] = MARKER
    (tmp_path / "results.json").write_text(json.dumps(results))
    command("report", tmp_path / "results.json", f"--out={tmp_path / 'again'}.{ending}")
    assert holding_the_marker(tmp_path / f"again.{ending}") == []


def test_a_command_has_the_quotes_that_cmd_exe_knows():
    assert command_text(["pytest", "-k", "a[b] or c's"]) == 'pytest -k "a[b] or c\'s"'


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
def test_a_posix_shell_reads_a_command_as_its_words(pytester):
    words = ["a[b]", "$HOME", "`id`", 'say "no"', "back\\slash", "wow!", "it's", ""]
    shell = pytester.run("sh", "-c", command_text(["printf", "%s\n", *words]))
    assert shell.outlines == words


@pytest.mark.parametrize(
    "settings",
    [
        {"token": "FAKEtoken000002"},
        {"neptune_token": "FAKEneptune00003"},
        {"logging": {"wandb": {"key": "0123456789abcdefFAKE0123456789abcdef0123"}}},
        {"login": "x7Kq2mZp9FAKE4vR8nT3wY6bC1dJ5hL0"},
        {"aws": "AKIAFAKEFAKEFAKE0123"},
        {"notify": "ada.FAKE@example.org"},
        {"out": "/scratch/FAKE"},
    ],
)
def test_a_secret_is_known_by_what_it_looks_like(settings):
    assert "FAKE" not in str(shareable(settings, kind=Text.NAME))


@pytest.mark.parametrize(
    "settings",
    [
        {"eos_token": "<|endoftext|>", "sort_key": "val_accuracy_top5", "token": "Mary"},
        {"model": "meta-llama/Llama-3.1-8B-Instruct", "other": "Qwen2ForSequenceClassification"},
        {"revision": "607a30d783dfa663caf39e06633721c8d4cfcd7e"},
        {"head": "9.9@end:S2", "metric": "recall@10", "edge": "a9.h9@pos:3"},
    ],
)
def test_what_a_reader_needs_stays_readable(settings):
    assert shareable(settings, kind=Text.NAME) == settings


def test_nothing_that_is_shared_depends_on_a_secret():
    first, second = (
        shareable({"password": word, "data": f"https://ada:{word}@host/x"}, kind=Text.NAME)
        for word in ("1234", "4321")
    )
    assert first == second
    assert shareable({"password": "(hidden) (03ac6742)"}) == {"password": "(hidden)"}


def test_a_computed_note_is_masked(tiny, tmp_path):
    how = {"expect": above(0), "note": lambda evidence: "From /home/ada/private/prompts.txt"}
    page = evaluate(claim("t.a", on=tiny, **how)(lambda model: 1), seeds=1).save(tmp_path)
    assert "From …/prompts.txt" in page.read_text(encoding="utf-8")
