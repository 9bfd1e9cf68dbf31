"""A study written against commit 1e34dec, with the files that it stored, keeps working."""

import json
import shutil
from pathlib import Path

import pytest

from circuitclaims import evaluate, load_model

STORED = Path(__file__).parent / "samples" / "released-study"
THEN = {c["id"]: c for c in json.loads((STORED / "results.json").read_bytes())["claims"]}


@pytest.fixture
def released(project):
    shutil.copy(STORED / "study.py", project.path / "test_study.py")
    shutil.copy(STORED / "baseline.json", project.baseline)
    return project


def test_it_runs_and_its_baseline_still_gates(released):
    released.run(f"--zoo-mirror={STORED / 'mirror'}").assert_outcomes(passed=6, xfailed=1)
    for claim_id, now in released.claims.items():
        for field in ("verdict", "rule", "published", "statement", "note", "baseline"):
            assert now[field] == THEN[claim_id][field]
        assert (now["source"] or {}).items() >= (THEN[claim_id]["source"] or {}).items()
        assert not [text for text in now["differences"] if "→" in text]
    assert released.claims.keys() == THEN.keys()
    assert released.claims["old.accuracy[first]"]["figures"][0]["png"]

    broken = ["--zoo-set=first.lr=0", "--zoo-set=first.norm=ln"]
    released.run(*broken, "-k", "old.accuracy").assert_outcomes(passed=1, failed=1)
    assert released.claims["old.accuracy[first]"]["regressed"]
    assert "first.norm: none → ln" in released.claims["old.accuracy[first]"]["differences"]
    assert evaluate(released.load().test_accuracy).claims[0].baseline.seeds == 32


@pytest.mark.parametrize("recipe", ["first", "deep"])
def test_the_same_weights_give_the_same_values(released, recipe):
    (folder,) = STORED.glob(f"mirror/{recipe}-*")
    released.run(f"--zoo-checkpoint={recipe}={folder}", "-k", "accuracy or instruments")
    assert released.claims
    for claim_id, now in released.claims.items():
        then = {f"seed-{s['label']}.safetensors": s["values"] for s in THEN[claim_id]["seeds"]}
        for seed in now["seeds"]:
            assert seed["values"] == pytest.approx(then.pop(seed["label"]), rel=1e-4, abs=1e-6)
        assert not then
    assert load_model(folder / "seed-0.safetensors").cfg.d_model == 8


def test_its_results_sweep_and_checkpoints_open(released, command):
    assert command("zoo", "verify", f"--zoo-dir={STORED / 'mirror'}") == (
        0,
        "15 of 15 checkpoints are sound.\n",
    )
    for name in ("results", "sweep"):
        assert command("report", STORED / f"{name}.json", f"--out={name}.html")[0] == 0
        assert "old.accuracy[deep]" in Path(f"{name}.html").read_text(encoding="utf-8")
    released.run()
    status, output = command("diff", STORED / "results.json", released.results_file)
    assert (status, "regressed" in output, "only in" in output) == (0, False, False)
