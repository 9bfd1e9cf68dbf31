"""The three tests of a circuit, on a model in which two heads of four do the work."""

import math
import random

import pytest
import torch
from built import blank, two_heads

from circuitclaims.common.errors import InputError
from circuitclaims.measure import MLP, Experiment, Head, Residual
from circuitclaims.measure.circuit_tests import faithfulness
from circuitclaims.measure.random_circuits import others_like
from circuitclaims.model_zoo.tasks.ioi import SymbolicIOI

NAMES, SUBJECT, SPARE = Head(0, 0), Head(0, 1), Head(0, 2)


def experiment(**how):
    return Experiment(two_heads(n_heads=4), **how)


@pytest.mark.parametrize("how", ["zero", "mean", "resample"])
def test_the_true_circuit_passes_all_three(how):
    torch.manual_seed(0)
    tested, circuit = experiment(), {NAMES, SUBJECT}
    for test in (tested.sufficient, tested.necessary):
        found = test(circuit, how)
        assert found["score"] == pytest.approx(1)
        assert found["random"] < 0.8
    assert tested.sufficient(circuit, how)["beats"] == 1
    minimal = tested.minimal(circuit, how)
    assert minimal["score"] > 0.4
    assert minimal["random"] <= 0
    assert minimal["beats"] == 1


def test_a_spare_head_fails_minimality_alone():
    tested, circuit = experiment(), [NAMES, SUBJECT, SPARE]
    assert tested.minimal(circuit)["score"] == 0
    assert tested.sufficient(circuit)["score"] == pytest.approx(1)
    assert tested.necessary(circuit)["score"] == pytest.approx(1)


@pytest.mark.parametrize("head", [NAMES, SUBJECT])
def test_a_missing_head_fails_sufficiency(head):
    assert experiment().sufficient([head])["score"] < 0.5


def test_idle_heads_are_not_necessary():
    found = experiment().necessary([SPARE, Head(0, 3)])
    assert (found["score"], found["beats"]) == (0, 0)


def test_a_lower_loss_is_better():
    assert experiment(metric="loss").sufficient([NAMES, SUBJECT])["score"] == pytest.approx(1)
    assert experiment(metric="loss").sufficient([SPARE])["score"] == pytest.approx(0)


def test_a_model_whose_parts_add_nothing_has_no_circuit():
    found = Experiment(blank(SymbolicIOI(), n_heads=4)).sufficient([NAMES])
    assert set(map(math.isnan, found.values())) == {True}


def test_two_examples_that_nearly_agree_are_no_scale_for_faithfulness():
    assert math.isnan(faithfulness([torch.tensor([1.0, 1.2]), torch.zeros(2)], 2)[0])


def test_a_gain_within_noise_is_no_scale_for_faithfulness():
    noise, empty = torch.tensor([1.0, -1.0] * 50), torch.zeros(100)
    assert math.isnan(faithfulness([noise + 0.25, empty, empty + 0.25], len(noise))[2])
    assert faithfulness([noise + 0.5, empty, empty + 0.25], len(noise)) == [1, 0, 0.5]


@pytest.mark.parametrize(("most", "count"), [(5, 5), (28, 28), (29, 29), (99, 29)])
def test_random_sets_differ_and_have_as_many_heads_and_mlps(most, count):
    random.seed(0)
    everything = [*(Head(0, head) for head in range(5)), *map(MLP, range(3))]
    circuit = frozenset([Head(0, 0), Head(0, 4), MLP(1)])
    others = others_like(circuit, everything, most)
    assert len(set(others) - {circuit}) == len(others) == count
    assert {(len(o), sum(isinstance(part, MLP) for part in o)) for o in others} == {(3, 1)}


def test_an_index_from_argmax_names_the_same_head():
    assert {Head(0, torch.tensor([0, 1]).argmax())} == {SUBJECT}


@pytest.mark.parametrize(
    ("circuit", "count", "cause"),
    [
        ([Head(0, head) for head in range(4)], 1, "the whole model"),
        ([Head(0, 4)], 1, r"has Head\(layer=0, head=4\)"),
        ([Residual(0)], 1, "has Residual"),
        ([NAMES], 0, "from 1 to 100,000"),
    ],
)
def test_what_is_no_circuit_is_refused(circuit, count, cause):
    with pytest.raises(InputError, match=cause):
        experiment().sufficient(circuit, random_sets=count)
