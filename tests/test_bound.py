"""The certified bound must never claim more than the model does."""

import functools
import itertools

import pytest
import torch
from built import max_circuit, scrambled, train
from hypothesis import given, settings
from hypothesis import strategies as st

from circuitclaims import Model, Recipe
from circuitclaims.claims.max_bound import certified_accuracy
from circuitclaims.measure import accuracy
from circuitclaims.model_zoo.tasks.extremum import Extremum

seeded = settings(max_examples=150, deadline=None, derandomize=True, database=None)
sizes = {"length": st.integers(2, 4), "d_vocab": st.sampled_from([3, 6])}
seeds = st.integers(0, 10**6)


def exhaustive_accuracy(model):
    tokens = torch.tensor([*itertools.product(range(model.task.d_vocab), repeat=model.task.length)])
    return accuracy(model, tokens=tokens, answers=tokens.amax(1))


@functools.cache
def trained(length, d_vocab, steps):
    task = Extremum(length, d_vocab)
    recipe = Recipe("small", task, d_model=8, steps=steps, lr=0.02, batch_size=32)
    return Model(train(recipe, [0])[0].weights, task, 0)


def disturbed(model, seed, noise):
    added = scrambled(model.task, seed, noise, d_model=model.weights["embed.W_E"].shape[1]).weights
    return model.edited({name: weight + added[name] for name, weight in model.weights.items()})


@seeded
@given(
    **sizes, steps=st.sampled_from([1, 15, 150]), seed=seeds, noise=st.sampled_from([0, 0.1, 0.3])
)
def test_sound_on_trained_and_half_trained_models(length, d_vocab, steps, seed, noise):
    model = disturbed(trained(length, d_vocab, steps), seed, noise)
    assert certified_accuracy(model) <= exhaustive_accuracy(model)


@seeded
@given(**sizes, seed=seeds, scale=st.sampled_from([0.1, 1, 5]))
def test_sound_on_random_weights(length, d_vocab, seed, scale):
    model = scrambled(Extremum(length, d_vocab), seed, scale, d_model=8)
    assert certified_accuracy(model) <= exhaustive_accuracy(model)


@seeded
@given(**sizes, seed=seeds, sharpness=st.floats(0, 3), positions=st.floats(0, 2))
def test_sound_when_positions_compete_with_sizes(length, d_vocab, seed, sharpness, positions):
    model = disturbed(max_circuit(length, d_vocab, sharpness=sharpness), seed, 0.02)
    generator = torch.Generator().manual_seed(seed)
    model.weights["pos_embed.W_pos"][:, d_vocab] = positions * torch.randn(
        length, generator=generator
    )
    assert certified_accuracy(model) <= exhaustive_accuracy(model)


@pytest.mark.parametrize("length", [1, 2, 3, 4])
def test_a_perfect_model_is_certified_whole(length):
    assert certified_accuracy(max_circuit(length, 64)) == 1


def test_the_bound_says_something_about_a_trained_model():
    assert certified_accuracy(trained(4, 6, 150)) > 0.5


def test_a_vocabulary_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="d_vocab is 257, and its limit is 256"):
        certified_accuracy(scrambled(Extremum(2, 257), 0, d_model=2))
