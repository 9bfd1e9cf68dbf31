"""The bundled claims share forward passes, and none ever stands in for another."""

from unittest import mock

import pytest
import torch
from built import max_circuit

from circuitclaims import Model, at_least, claim, evaluate
from circuitclaims.measure import accuracy, attention_pattern
from circuitclaims.model_zoo import model as model_module
from circuitclaims.model_zoo import reuse
from circuitclaims.model_zoo.tasks.extremum import Extremum

HOOK = "blocks.0.attn.hook_pattern"


@pytest.fixture
def passes(monkeypatch):
    made, run = [], model_module.hooked_logits
    monkeypatch.setattr(model_module, "hooked_logits", lambda *given: made.append(1) or run(*given))
    return made


@pytest.fixture
def in_a_run():
    with reuse.reusing(reuse.Memory()):
        yield


def test_bundled_claims_share_a_pass_within_one_run_alone(project, passes):
    quick = ["--pyargs", "circuitclaims.claims", "--zoo-seeds=1", "--zoo-set=steps=300", "-k"]
    project.run(*quick, "ioi.composes")
    for_one_claim = len(passes)
    assert for_one_claim
    project.run(*quick, "ioi.composes or ioi.composition_v")
    assert len(passes) == 2 * for_one_claim


def test_a_users_claim_sees_its_own_patch_of_torch(tiny):
    @claim("t.patched", on=tiny, expect=at_least(0))
    def measure(model):
        tokens = model.held_out()[0]
        attention_pattern(model, tokens)
        with mock.patch("torch.nn.functional.softmax", lambda scores, dim: 0 * scores.sign()):
            return attention_pattern(model, tokens).sum()

    assert evaluate(measure, seeds=1).claims[0].seeds[0].values == {"value": 0}


def uniform(model, tokens, *_, **__):
    return torch.zeros(len(tokens), 16)


CHANGES = {
    "a weight": lambda model, patch: model.weights["unembed.W_U"].neg_(),
    "the data": lambda model, patch: patch.setattr(
        Extremum, "held_out", lambda *_: ([[1, 2, 3]], [0])
    ),
    "the method": lambda model, patch: patch.setattr(Model, "logits", uniform),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_measured_anew(in_a_run, monkeypatch, change):
    model = max_circuit()
    assert accuracy(model) == 1
    CHANGES[change](model, monkeypatch)
    assert accuracy(model) < 0.1


def test_an_edit_to_activations_reaches_no_later_caller(in_a_run):
    model = max_circuit()
    for _ in range(3):
        (pattern,) = model.activations(model.held_out()[0], [HOOK])
        assert pattern.any()
        pattern.zero_()


def test_memory_is_bounded(monkeypatch, passes):
    monkeypatch.setattr(reuse, "MOST_BYTES", 100)
    model = max_circuit()
    with reuse.reusing(reuse.Memory()):
        for _ in range(2):
            model.activations(model.held_out()[0], [HOOK])
    assert len(passes) == 2
