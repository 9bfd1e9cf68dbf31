"""A study written against commit 4d8d5f6, with the files that it stored, keeps working."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from circuitclaims.model_zoo.store.history import every_snapshot
from circuitclaims.model_zoo.store.zoo import Zoo

STORED = Path(__file__).parent / "samples" / "third-study"
THEN = {c["id"]: c for c in json.loads((STORED / "results.json").read_bytes())["claims"]}


@pytest.fixture
def released(project):
    shutil.copy(STORED / "study.py", project.path / "test_study.py")
    for name in ("baseline.json", "slopes.txt"):
        shutil.copy(STORED / name, project.path)
    shutil.copytree(STORED / "zoo", project.zoo)
    return project


def test_it_runs_and_its_baseline_still_gates(released):
    released.run().assert_outcomes(passed=5)
    assert released.claims.keys() == THEN.keys()
    for claim_id, now in released.claims.items():
        for field in ("verdict", "rule", "published", "parameters", "baseline", "holds_from"):
            assert now[field] == THEN[claim_id][field]

    (released.path / "slopes.txt").write_text("0 1 2")
    released.run().assert_outcomes(passed=3, failed=2)
    assert released.claims["third.largest[line]"]["regressed"]


@pytest.mark.parametrize("recipe", ["last", "line"])
def test_the_same_weights_give_the_same_values(released, recipe):
    (folder,) = STORED.glob(f"zoo/{recipe}-*")
    assert released.run(f"--zoo-checkpoint={recipe}={folder}").ret == 0
    assert released.claims
    for claim_id, now in released.claims.items():
        then = {f"seed-{s['label']}.safetensors": s for s in THEN[claim_id]["seeds"]}
        for seed in now["seeds"]:
            assert seed["values"] == pytest.approx(then[seed["label"]]["values"], rel=1e-4)
            assert seed["labels"] == then[seed["label"]]["labels"]


@pytest.mark.parametrize(("recipe", "steps"), [("last", [0, 10, 60]), ("line", [10, 20])])
def test_its_snapshots_end_in_its_checkpoints(recipe, steps):
    (folder,) = STORED.glob(f"zoo/{recipe}-*")
    zoo, entry = Zoo(STORED / "zoo", pytest.fail), f"{folder.name}/seed-0.safetensors"
    snapshots = every_snapshot(zoo, entry)
    assert list(snapshots)[-len(steps) :] == steps
    torch.testing.assert_close(snapshots[steps[-1]], zoo.read(entry).weights, atol=0, rtol=0)
