"""What a release stored must open in every later one. Never regenerate tests/samples."""

import json
from pathlib import Path

import pytest

from circuitclaims import load_model
from circuitclaims.judge.baseline import Baseline
from circuitclaims.judge.records.results import Results
from circuitclaims.judge.records.sweep import Sweep
from circuitclaims.model_zoo.store.checkpoint import Checkpoint
from circuitclaims.model_zoo.store.mirror import Manifest
from circuitclaims.report.page import report_page

SAMPLES = Path(__file__).parent / "samples" / "format-1"
LATER_STUDIES = ["second-study", "third-study"]


def assert_whole(stored, loaded):
    """Later releases may add fields, and may lose none. Version 2 renamed one."""
    if isinstance(stored, dict):
        for key in stored.keys() - {"format"}:
            assert_whole(stored[key], loaded["unit" if key == "replicate" else key])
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


@pytest.mark.parametrize("study", ["format-1", "released-study", *LATER_STUDIES])
def test_upgraded_results_read_back_the_same_and_compare_with_the_original(
    study, command, tmp_path
):
    old, new = SAMPLES.with_name(study) / "results.json", tmp_path / "results.json"
    new.write_text(Results.read(old).to_json(), encoding="utf-8")
    assert [json.loads(file.read_bytes())["format"] for file in (old, new)] == [1, 2]
    assert Results.read(new) == Results.read(old)
    assert command("report", new, "--format=latex") == command("report", old, "--format=latex")
    status, output = command("diff", old, new)
    assert (status, output.count("\n"), output.startswith("Identical in both")) == (0, 1, True)


def test_an_early_regression_keeps_its_cause_and_its_command(tmp_path):
    """The first two releases stored the cause in words alone, and a sentence in the command."""
    stored = json.loads((SAMPLES / "results.json").read_bytes())
    stored["claims"][0] |= {
        "regressed": True,
        "failure": "regressed",
        "differences": ["max2.lr: 0.001 → 0.0"],
        "accept": "put the overrides into the recipe, then: pytest --claims-record",
    }
    (file := tmp_path / "results.json").write_text(json.dumps(stored))
    page = report_page(Results.read(file))
    assert "max2.lr: 0.001 → 0.0" in page
    assert "<pre>pytest --claims-record</pre>" in page


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda stored: stored.pop("claims"), "claims is missing"),
        (lambda stored: stored.update(claims=[7]), "a field has the wrong type"),
        (lambda stored: stored.update(models=[]), "a field has the wrong type"),
        (lambda stored: stored.update(format=3), "upgrade circuitclaims"),
    ],
)
def test_damaged_results_of_version_1_are_refused(damage, cause, command, tmp_path):
    damage(stored := json.loads((SAMPLES / "results.json").read_bytes()))
    (file := tmp_path / "results.json").write_text(json.dumps(stored))
    status, output = command("report", file)
    assert (status, cause in output) == (2, True)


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
