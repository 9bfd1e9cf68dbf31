"""A stored model is reused exactly when training would read the same things today."""

import json
import os
import re
import shutil
import textwrap
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch
from serving import serving

from circuitclaims.model_zoo.reads import contents

STUDY = """
import functools, glob, json, subprocess, sys, urllib.request
from pathlib import Path
import numpy as np
{top}

def build():
    return torch.nn.Linear(2, 1)

def load(seed):
{body}

def train(model, seed):
    model.weight.data[0, 0] = float(load(seed))

M = CustomRecipe("m", build, train, seeds=3)

@claim("t.level", on=M, expect=at_least(0))
def test_level(model):
    return model.weight[0, 0]
"""


def write(project, body, top=""):
    body = textwrap.indent(textwrap.dedent(body), "    ")
    project.write(STUDY.format(body=body, top=textwrap.dedent(top)))
    (project.path / "pytest.ini").write_text("[pytest]\n")


def put(path, number):
    """In the format that its ending names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"x": [number]}), path)
    elif path.suffix == ".safetensors":
        safetensors.torch.save_file({"x": torch.tensor(number)}, path)
    elif path.suffix == ".pt":
        torch.save(torch.tensor(number), path)
    elif path.suffix == ".bin":
        np.array([number], dtype=np.float64).tofile(path)
    else:
        path.write_text(str(number))


class Outcome:
    def __init__(self, project, *options, apart=False):
        run = (project.run_apart if apart else project.run)(*options)
        self.output = run.stdout.str()
        assert run.ret == 0
        self.trained = sum(map(int, re.findall(r"(\d+) models? ready", self.output)))
        seeds = project.claims["t.level[m]"]["seeds"]
        self.levels = [seed["values"]["value"] for seed in seeds]


def move(project, monkeypatch, *, without=()):
    """To a second checkout with the zoo restored, as CI has it."""
    first, second = project.path, project.path.with_name(f"{project.path.name}-deeper") / "checkout"
    ignored = shutil.ignore_patterns("reports", "runpytest-*", *without)
    shutil.copytree(first, second, ignore=ignored)
    for path in (path for path in first.iterdir() if not path.name.startswith("runpytest-")):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    project.path, project.zoo = second, second / "zoo"
    project.results_file = second / "reports" / "results.json"
    monkeypatch.chdir(second)
    monkeypatch.setenv("CIRCUITCLAIMS_ZOO", str(project.zoo))


HERE = "HERE = Path(__file__).parent"
ARROW = "import pyarrow.parquet as pq\n" + HERE
LOADER = """
class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return float(Path("".join(["ro", "ws"]), f"{index}.dat").read_text())
"""
READERS = {
    "open": ("data.txt", "return open('data' + '.txt').read()", ""),
    "torch": ("in/x.pt", "return torch.load(HERE / 'in' / 'x.pt')", HERE),
    "memory map": ("x.bin", "return np.memmap('x' + '.bin', dtype=np.float64)[0]", ""),
    "named parquet": ("x.parquet", "return pq.read_table('x.parquet')['x'][0].as_py()", ARROW),
    "joined parquet": (
        "in/x.parquet",
        "return pq.read_table(Path(__file__).parent / 'in' / 'x.parquet')['x'][0].as_py()",
        ARROW,
    ),
    "computed parquet": (
        "p1.parquet",
        "return pq.read_table(f'{HERE}/p{1 + 0}.parquet')['x'][0].as_py()",
        ARROW,
    ),
    "folder of parquet": ("in/a/p.parquet", "return pq.read_table('in')['x'][0].as_py()", ARROW),
    "globbed parquet": (
        "in/p.parquet",
        "return pq.read_table(glob.glob('i' + 'n/*')[0])['x'][0].as_py()",
        ARROW,
    ),
    "safetensors": (
        "x.safetensors",
        "return load_file(FILE)['x']",
        "from safetensors.torch import load_file\nFILE = Path(__file__).with_name('x.safetensors')",
    ),
    "subprocess": ("x.dat", "return subprocess.check_output(['cat', 'x' + '.dat'])", ""),
    "forked workers": (
        "rows/0.dat",
        "return next(iter(torch.utils.data.DataLoader(Rows(), num_workers=2)))",
        LOADER,
    ),
    "thread": (
        "x.dat",
        "return ThreadPoolExecutor().submit(np.loadtxt, 'x' + '.dat').result()",
        "from concurrent.futures import ThreadPoolExecutor",
    ),
    "functools.cache": (
        "x.dat",
        "return once()",
        "@functools.cache\ndef once():\n    return open('x' + '.dat').read()",
    ),
    "a cache of one's own": (
        "x.dat",
        "if not KEPT:\n    KEPT.append(open('x' + '.dat').read())\nreturn KEPT[0]",
        "KEPT = []",
    ),
}


@pytest.mark.parametrize(("file", "body", "top"), READERS.values(), ids=READERS)
def test_a_changed_file_retrains_and_nothing_else_does(project, monkeypatch, file, body, top):
    write(project, body, top)
    put(project.path / file, 1.0)
    assert Outcome(project).levels == [1, 1, 1]
    assert Outcome(project).trained == 0

    move(project, monkeypatch)
    put(project.path / "notes.txt", 7.0)
    assert Outcome(project).trained == 0

    put(project.path / file, 2.0)
    changed = Outcome(project)
    assert changed.levels == [2, 2, 2]
    assert changed.output.count(f"Retraining m: {file} has changed") == 1


def test_a_spawned_worker_is_watched_too(project, real_python):
    (project.path / "rows.py").write_text("import torch\nfrom pathlib import Path\n" + LOADER)
    loader = "DataLoader(Rows(), num_workers=1, multiprocessing_context='spawn')"
    write(project, f"return next(iter(torch.utils.data.{loader}))", "from rows import Rows")
    put(project.path / "rows/0.dat", 1.0)
    Outcome(project, "--zoo-seeds=1")
    (listed,) = project.zoo.glob("*/*.reads")
    assert list(json.loads(listed.read_bytes())["reads"]["opened"]) == ["./rows/0.dat"]


def test_going_back_to_earlier_data_trains_nothing(project):
    write(project, "return open('data.txt').read()")
    for number, trained in ((1.0, 3), (2.0, 3), (1.0, 0), (2.0, 0)):
        put(project.path / "data.txt", number)
        outcome = Outcome(project)
        assert (outcome.levels, outcome.trained) == ([number] * 3, trained)


def test_only_the_seed_whose_file_changed_is_retrained(project):
    write(project, "return open(f'in/{seed}.txt').read()")
    for seed in (123, 0, 1):
        put(project.path / f"in/{seed}.txt", 1.0)
    Outcome(project)
    put(project.path / "in/0.txt", 2.0)
    outcome = Outcome(project)
    assert (outcome.levels, outcome.trained) == ([1, 2, 1], 1)


@pytest.mark.parametrize(
    ("body", "file", "reason"),
    [
        ("return len(os.listdir('in'))", "in/b.md", "in/b.md is new"),
        ("return len([open(f).read() for f in glob.glob('*.txt')])", "b.txt", "b.txt is new"),
        ("return len([*Path('in').rglob('*.txt')])", "in/deep/b.txt", "in/deep is new"),
        ("return 1 + os.path.exists('more.json')", "more.json", "more.json is new"),
        (
            "try:\n    return open('mo' + 're').read()\nexcept OSError:\n    return 1",
            "more",
            "more is new",
        ),
    ],
)
def test_a_file_that_comes_or_goes_retrains(project, body, file, reason):
    write(project, body)
    put(project.path / "a.txt", 1.0)
    put(project.path / "in/a.txt", 1.0)
    assert Outcome(project).levels == [1, 1, 1]
    assert Outcome(project).trained == 0
    put(project.path / file, 2.0)
    outcome = Outcome(project)
    assert (outcome.levels, reason in outcome.output) == ([2, 2, 2], True)
    (project.path / file).unlink()
    assert Outcome(project).levels == [1, 1, 1]


@pytest.mark.parametrize(
    "body",
    [
        "return os.environ.get('LEVEL', 1)",
        "return os.getenv('LEV' + 'EL') or 1",
        "return os.environ.copy().get('LEVEL', 1)",
        "return os.environ.setdefault('LEVEL', '1')",
    ],
)
def test_a_variable_that_the_users_code_reads_retrains(project, monkeypatch, body):
    write(project, body)
    Outcome(project)
    monkeypatch.setenv("UNRELATED", "changed")
    assert Outcome(project).trained == 0
    monkeypatch.setenv("LEVEL", "2")
    outcome = Outcome(project)
    assert (outcome.levels, "m: $LEVEL has changed" in outcome.output) == ([2, 2, 2], True)


def test_a_variable_that_names_a_folder_moves_with_the_checkout(project, monkeypatch):
    write(project, "return Path(os.environ['DATA'], 'x.txt').read_text()")
    put(project.path / "in/x.txt", 1.0)
    monkeypatch.setenv("DATA", str(project.path / "in"))
    Outcome(project)
    move(project, monkeypatch)
    monkeypatch.setenv("DATA", str(project.path / "in"))
    assert Outcome(project).trained == 0


def test_what_a_sessions_fixture_prepares_counts(project):
    write(project, "return open('data.txt').read()")
    put(project.path / "data.txt", 1.0)
    Outcome(project)
    project.pytester.makeconftest("""
        import pathlib, pytest

        @pytest.fixture(scope="session", autouse=True)
        def data():
            pathlib.Path("data.txt").write_text("2")
    """)
    assert Outcome(project).levels == [2, 2, 2]


def test_a_tasks_later_examples_count(project):
    project.write("""
        import dataclasses, functools
        import numpy as np

        @dataclasses.dataclass(frozen=True)
        class Stored(Task):
            d_vocab: int = 4
            length: int = 2

            @functools.cached_property
            def tokens(self):
                return np.load("tok" + "ens.npy")

            def training_data(self, seed):
                while True:
                    yield self.tokens, self.tokens[:, 0]

            def held_out(self, seed):
                return self.tokens, self.tokens[:, 0]

        M = Recipe("m", Stored(), d_model=4, steps=9, batch_size=256, seeds=2, biases=False)

        @claim("t.level", on=M, expect=at_least(0))
        def test_level(model):
            return model.loss_curve[-1][1]
    """)
    tokens = np.random.default_rng(0).integers(4, size=(2048, 2))
    np.save(project.path / "tokens.npy", tokens)
    before = Outcome(project, "--zoo-backend=autograd").levels
    tokens[1500:] = 3
    np.save(project.path / "tokens.npy", tokens)
    assert Outcome(project, "--zoo-backend=autograd").levels != before


def test_a_model_that_starts_from_another_follows_the_others_data(project):
    top = """
        def first(model):
            model.weight.data[0, 0] = float(open("x" + ".dat").read())

        BASE = CustomRecipe("base", lambda: torch.nn.Linear(2, 1), first)
    """
    write(project, "return load_model(BASE, seed).weight[0, 0].item()", top)
    for number in (1.0, 2.0):
        put(project.path / "x.dat", number)
        assert Outcome(project).levels == [number] * 3
    assert Outcome(project).trained == 0


def test_an_edit_during_a_run_is_an_error_and_the_next_run_retrains(project):
    write(project, "return open('data.txt').read()")
    project.pytester.makeconftest("""
        import os, pathlib, time
        from circuitclaims.model_zoo.sources.chunk import Chunk

        def pytest_configure(config):
            train = Chunk.train

            def edit_afterwards(*arguments):
                outcomes = train(*arguments)
                pathlib.Path("data.txt").write_text("2")
                return outcomes

            Chunk.train = edit_afterwards
            config.add_cleanup(lambda: setattr(Chunk, "train", train))
    """)
    put(project.path / "data.txt", 1.0)
    assert "were trained on different data" in project.run().stdout.str()
    (project.path / "conftest.py").unlink()
    outcome = Outcome(project)
    assert (outcome.levels, outcome.trained) == ([2, 2, 2], 1)


@pytest.fixture
def address(tmp_path):
    put(tmp_path / "served/data.txt", 1.0)
    with serving(tmp_path / "served") as server:
        yield f"{server.address}/files/data.txt"


BUSY_LOOP = """
    data, runs = HERE / "download" / "data.txt", HERE / "runs"
    if not data.exists():
        data.parent.mkdir(exist_ok=True)
        urllib.request.urlretrieve(ADDRESS, draft := data.with_suffix(f".{seed}"))
        draft.replace(data)
    runs.mkdir(exist_ok=True)
    version = runs / f"version_{seed}_{len(os.listdir(runs))}"
    version.mkdir()
    if os.path.exists(last := runs / f"last_{seed}.pt"):
        torch.load(last)
    with open("train.log", "a") as log:
        print(seed, time.time(), file=log)
    torch.save(torch.rand(3) * time.time(), last)
    save_file({"x": torch.rand(3)}, version / "best.safetensors")
    torch.save(torch.rand(3), best := f"best{seed}.pt")
    torch.load(best)
    return next(iter(torch.utils.data.DataLoader(Download(data), num_workers=2)))
"""
BUSY_TOP = """
    import time
    from safetensors.torch import save_file
    HERE, ADDRESS = Path(__file__).parent, "{}"

    class Download(torch.utils.data.Dataset):
        def __init__(self, path):
            self.path = path

        def __len__(self):
            return 1

        def __getitem__(self, index):
            return float(self.path.read_text())
"""


@pytest.mark.parametrize("workers", [0, 2])
def test_what_training_writes_is_no_input(project, monkeypatch, address, workers):
    write(project, BUSY_LOOP, BUSY_TOP.format(address))
    run = partial(Outcome, project, f"-n{workers}", apart=bool(workers))
    assert run().trained == 3
    assert run().trained == 0
    assert run("--zoo-seeds=4").trained == 1
    assert run("--zoo-retrain").trained == 3
    assert run().trained == 0

    move(project, monkeypatch, without=["download", "runs", "*.pt", "*.log"])
    assert run("--zoo-seeds=4").trained == 0


def test_a_download_that_someone_replaces_retrains_every_seed(project, address):
    write(project, BUSY_LOOP, BUSY_TOP.format(address))
    Outcome(project)
    put(project.path / "download/data.txt", 2.0)
    assert Outcome(project).levels == [2, 2, 2]


def test_a_cache_that_is_gone_stands_for_what_it_was_made_from(project):
    body = """
        if not os.path.exists(cache := "ca" + "che"):
            torch.save(torch.tensor(float(open("r" + "aw").read())), cache)
        return torch.load(cache)
    """
    write(project, body)
    put(project.path / "raw", 1.0)
    Outcome(project)
    (project.path / "cache").unlink()
    assert Outcome(project).trained == 0
    put(project.path / "raw", 2.0)
    assert Outcome(project).levels == [2, 2, 2]


def test_data_that_is_gone_is_an_error_and_no_verdict(project):
    write(project, "return open('data.txt').read()")
    put(project.path / "data.txt", 1.0)
    Outcome(project)
    (project.path / "data.txt").unlink()
    assert "m: data.txt is gone" in project.run().stdout.str()
    assert project.claims["t.level[m]"]["verdict"] == "error"


@pytest.mark.parametrize("damage", [os.unlink, lambda path: path.write_text('{"reads": {}}')])
def test_a_lost_list_retrains(project, damage):
    write(project, "return open('data.txt').read()")
    put(project.path / "data.txt", 1.0)
    Outcome(project)
    damage(*project.zoo.glob("*/*.reads"))
    assert Outcome(project).trained == 3
    assert Outcome(project).trained == 0


def test_a_file_is_read_again_only_if_it_may_have_changed(tmp_path, monkeypatch):
    read, path = [], tmp_path / "data.txt"
    sha256 = contents._sha256
    monkeypatch.setattr(contents, "_sha256", lambda path: read.append(path) or sha256(path))
    path.write_text("1")
    first = contents.file_digests([str(path)])
    contents.file_digests([str(path)])
    assert len(read) == 2, "it is too young to trust"

    monkeypatch.setattr(contents, "NANOSECONDS_UNTIL_STEADY", 0)
    assert contents.file_digests([str(path)]) == contents.file_digests([str(path)]) == first
    assert len(read) == 3
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_text("2")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert contents.file_digests([str(path)]) != first


def test_a_mirror_gives_no_name_away_and_serves_only_the_same_data(
    project, command, monkeypatch, tmp_path, address
):
    outside = tmp_path / "hospital" / "ward7.txt"
    body = f"""
        if not os.path.exists("fetched.txt"):
            urllib.request.urlretrieve("{address}", "fetched.txt")
        files = ["fetched.txt", "{outside}", *glob.glob("patients/*")]
        return sum(float(open(f).read()) for f in files) + len(os.environ["COHORT"])
    """
    write(project, body)
    put(outside, 1.0)
    put(project.path / "patients/lovelace.txt", 1.0)
    monkeypatch.setenv("COHORT", "tuesdays")
    Outcome(project, "--claims-record", "--zoo-seeds=3")
    command("zoo", "publish", mirror := tmp_path / "mirror")
    shared = [*mirror.rglob("*.*"), *project.report.parent.iterdir(), project.baseline]
    for path in [*shared, *project.checkpoints]:
        private = rb"hospital|ward7|patients|lovelace|fetched|COHORT|tuesdays"
        assert not re.search(private, path.read_bytes()), path

    def origins():
        shutil.rmtree(project.zoo)
        (project.path / "fetched.txt").unlink(missing_ok=True)
        Outcome(project, f"--zoo-mirror={mirror}")
        return {file["origin"] for file in project.results["models"]["m"]["files"]}

    assert origins() == {"downloaded"}
    assert Outcome(project).trained == 0
    monkeypatch.setenv("COHORT", "mondays")
    assert origins() == {"trained"}
    monkeypatch.setenv("COHORT", "tuesdays")
    put(project.path / "patients/babbage.txt", 1.0)
    assert origins() == {"trained"}


def install(project, level, version="1.0", direct_url=None, installer="pip"):
    site = project.path / "env" / "site-packages"
    shutil.rmtree(site, ignore_errors=True)
    put(site / "mylab" / "level.txt", level)
    code = "import pathlib\ndef level():\n    return pathlib.Path(__file__).with_name('level.txt')"
    (site / "mylab" / "__init__.py").write_text(
        f"{code}.read_text()\ndef fixed():\n  return {level}"
    )
    (about := site / f"my_lab-{version}.dist-info").mkdir()
    (about / "METADATA").write_text(f"Name: my-lab\nVersion: {version}\n")
    (about / "RECORD").write_text(f"mylab/__init__.py,sha256={level},1\n")
    (about / "INSTALLER").write_text(installer)
    if direct_url:
        (about / "direct_url.json").write_text(json.dumps({"url": "file:///x", direct_url: {}}))
    (project.path / "pytest.ini").write_text("[pytest]\npythonpath = env/site-packages\n")


@pytest.mark.parametrize("function", ["fixed", "level"])
@pytest.mark.parametrize("direct_url", ["dir_info", "vcs_info", "archive_info"])
def test_ones_own_installed_package_retrains(project, monkeypatch, direct_url, function):
    write(project, f"return mylab.{function}()", "import mylab")
    install(project, 1.0, direct_url=direct_url)
    Outcome(project, apart=True)
    move(project, monkeypatch)
    assert Outcome(project, apart=True).trained == 0
    install(project, 2.0, direct_url=direct_url)
    assert Outcome(project, apart=True).levels == [2, 2, 2]


@pytest.mark.parametrize("how", [{}, {"direct_url": "dir_info", "installer": "conda"}])
def test_a_librarys_version_counts_unless_the_user_says_otherwise(project, command, tmp_path, how):
    write(project, "import mylab\nreturn mylab.fixed()")
    install(project, 1.0, **how)
    Outcome(project, apart=True)
    command("zoo", "publish", tmp_path / "mirror")
    install(project, 2.0, "1.1", **how)
    for options in (["--zoo-any-versions"], ["--zoo-dir=other", f"--zoo-mirror={tmp_path}/mirror"]):
        assert Outcome(project, *options, apart=True).levels == [1, 1, 1]
        assert "3 of these were trained with mylab 1.0" in project.report.read_text("utf-8")
    upgraded = Outcome(project, apart=True)
    assert upgraded.levels == [2, 2, 2]
    assert "Retraining m: mylab was 1.0, and is 1.1" in upgraded.output


def test_an_edit_to_the_code_is_named_as_the_reason(project):
    write(project, "return 1")
    assert "Retraining" not in Outcome(project).output
    write(project, "return 2")
    assert "Retraining m: the train function changed" in Outcome(project).output
