"""What a release stored must open in every later one. Never regenerate tests/samples."""

import json
from pathlib import Path

import pytest

from circuitclaims import load_model
from circuitclaims.judge.baseline import Baseline
from circuitclaims.judge.cells import Sweep
from circuitclaims.judge.results import Results
from circuitclaims.model_zoo.store.checkpoint import Checkpoint
from circuitclaims.model_zoo.store.mirror import Manifest
from circuitclaims.report.page import report_page

SAMPLES = Path(__file__).parent / "samples" / "format-1"
LATER_STUDIES = ["second-study", "third-study"]


def assert_whole(stored, loaded):
    """Later releases may add fields, and may lose none."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_whole(value, loaded[key])
    elif isinstance(stored, list):
        for value, counterpart in zip(stored, loaded, strict=True):
            assert_whole(value, counterpart)
    else:
        assert stored == loaded


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("baseline.json", Baseline.read),
        ("results.json", Results.read),
        ("sweep.json", Sweep.read),
        ("manifest.json", lambda path: Manifest.parse(path.read_bytes())),
    ],
)
def test_json_samples_open_whole(name, read):
    assert_whole(json.loads((SAMPLES / name).read_bytes()), read(SAMPLES / name).model_dump())


@pytest.mark.parametrize("study", LATER_STUDIES)
@pytest.mark.parametrize(
    ("name", "kind"), [("baseline", Baseline), ("results", Results), ("sweep", Sweep)]
)
def test_a_released_studys_json_files_open_whole(study, name, kind):
    file = SAMPLES.with_name(study) / f"{name}.json"
    assert_whole(json.loads(file.read_bytes()), kind.read(file).model_dump(mode="json"))


@pytest.mark.parametrize("study", LATER_STUDIES)
def test_a_released_studys_results_and_sweep_still_join(study, command, tmp_path):
    stored, page = SAMPLES.with_name(study), tmp_path / "page.html"
    command("report", stored / "results.json", "--with", stored / "sweep.json", "--out", page)
    assert "fails with steps=1" in page.read_text(encoding="utf-8")


def test_the_sample_results_draw():
    page = report_page(Results.read(SAMPLES / "results.json"))
    assert "One seed is enough to draw." in page
    assert "data:image/png;base64,iVBOR" in page


def test_the_sample_sweep_draws(command, tmp_path):
    sweep = SAMPLES / "sweep.json"
    assert command("report", sweep, f"--out={tmp_path / 'page.html'}")[0] == 0
    assert "What the results depend on" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "1,max.copying[max2],not-replicated,0,1,1" in command("report", sweep, "--format=csv")[1]
    status, output = command("diff", SAMPLES / "results.json", sweep)
    assert (status, "sweep.json holds a sweep" in output) == (2, True)


def test_the_sample_checkpoint_opens_by_its_path():
    path = SAMPLES / "checkpoint.safetensors"
    checkpoint = Checkpoint.from_bytes(path.read_bytes())
    assert (checkpoint.metadata["recipe"], checkpoint.metadata["seed"]) == ("sample", 123)
    assert load_model(path).W_E.tolist() == checkpoint.weights["embed.W_E"].tolist()


def test_a_checkpoint_of_format_2_opens_with_its_architecture():
    cfg = load_model(SAMPLES.with_name("format-2") / "checkpoint.safetensors").cfg
    stated = (cfg.normalization_type, cfg.act_fn, cfg.d_mlp, cfg.attention_dir, cfg.n_ctx)
    assert stated == ("LNPre", "gelu", 3, "bidirectional", 5)
