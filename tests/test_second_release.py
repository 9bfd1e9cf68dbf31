"""A study written against commit 88a1897, with the files that it stored, keeps working."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from circuitclaims import load_model
from circuitclaims.model_zoo.spacing import Logarithmic
from circuitclaims.model_zoo.store.history import read_history
from circuitclaims.model_zoo.store.zoo import Zoo

STORED = Path(__file__).parent / "samples" / "second-study"
THEN = {c["id"]: c for c in json.loads((STORED / "results.json").read_bytes())["claims"]}


@pytest.fixture
def released(project):
    shutil.copy(STORED / "study.py", project.path / "test_study.py")
    for name in ("baseline.json", "theirs.safetensors"):
        shutil.copy(STORED / name, project.path)
    return project


def test_it_runs_and_its_baseline_still_gates(released):
    released.run().assert_outcomes(passed=5, failed=2)
    assert released.claims.keys() == THEN.keys()
    for claim_id, now in released.claims.items():
        for field in ("verdict", "rule", "published", "source", "afterwards"):
            assert now[field] == THEN[claim_id][field]
        # That release did not record which head `head0` stands for.
        assert now["stale_baseline"] == ("head" in claim_id)
        assert now["baseline"] == (None if "head" in claim_id else THEN[claim_id]["baseline"])

    released.run("--zoo-set=pick.lr=0", "--zoo-seeds=5", "-k", "second.accuracy[pick]")
    assert released.claims["second.accuracy[pick]"]["regressed"]


def test_the_same_weights_give_the_same_values(released):
    (folder,) = STORED.glob("zoo/pick-*")
    released.run(f"--zoo-checkpoint=pick={folder}").assert_outcomes(passed=4, deselected=3)
    for claim_id, now in released.claims.items():
        then = {f"seed-{s['label']}.safetensors": s["values"] for s in THEN[claim_id]["seeds"]}
        for seed in now["seeds"]:
            assert seed["values"] == pytest.approx(then[seed["label"]], rel=1e-4, abs=1e-6)
    assert load_model(folder / "seed-0.safetensors").cfg.d_mlp == 4


@pytest.mark.parametrize(
    "file", sorted(STORED.glob("zoo/*/seed-0.safetensors")), ids=lambda file: file.parent.name
)
def test_its_snapshots_end_in_its_checkpoints(file):
    zoo, entry = Zoo(STORED / "zoo", pytest.fail), f"{file.parent.name}/{file.name}"
    snapshots = read_history(zoo, entry, Logarithmic(3))
    assert len(snapshots) == 3
    torch.testing.assert_close(snapshots[max(snapshots)], zoo.read(entry).weights, atol=0, rtol=0)
