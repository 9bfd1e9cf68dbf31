"""Models built by hand, whose answers are known, and a way to put a bundled claim to one."""

import importlib
import math
import pkgutil
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import torch

import circuitclaims.claims
from circuitclaims import Model, Task
from circuitclaims.declare.case import cases_of
from circuitclaims.model_zoo.hardware import Hardware
from circuitclaims.model_zoo.settings import Settings
from circuitclaims.model_zoo.sources.chunk import Chunk
from circuitclaims.model_zoo.store.checkpoint import Checkpoint
from circuitclaims.model_zoo.tasks.extremum import Extremum
from circuitclaims.model_zoo.tasks.ioi import SymbolicIOI
from circuitclaims.model_zoo.training.init import weight_shapes
from circuitclaims.run.measuring import Measuring

CASES = {
    repr(case): case
    for module in pkgutil.iter_modules(circuitclaims.claims.__path__)
    if module.name.startswith("test_")
    for value in vars(importlib.import_module(f"circuitclaims.claims.{module.name}")).values()
    for case in cases_of(value)
}


@dataclass(frozen=True)
class RunningMax(Task):
    """The largest token so far. It is not asked for at a zero, so batches differ in their count."""

    d_vocab: int = 7
    length: int = 5

    def training_data(self, seed):
        rng = np.random.default_rng([seed, 0])
        while True:
            yield self._draw(rng)

    def held_out(self, seed):
        return self._draw(np.random.default_rng([seed, 1]))

    def _draw(self, rng):
        tokens = rng.integers(self.d_vocab, size=(200, self.length))
        return tokens, np.where(tokens > 0, np.maximum.accumulate(tokens, axis=1), -100)


def judged(claim_id, model):
    case = CASES[claim_id]
    run = SimpleNamespace(seed=0, draw=0, label="0", model=lambda step: model)
    return Measuring(case, case.measure, {}, {}).by(case.measure, run)


def blank(task, **settings):
    settings = Settings(**settings)
    shapes = weight_shapes(settings, task.d_vocab, task.length)
    weights = {name: torch.zeros(shape) for name, shape in shapes.items()}
    return Model(weights, task, 0, (), settings.operations)


def scrambled(task, seed, scale=0.7, **settings):
    """Every weight and bias is random."""
    model, generator = blank(task, **settings), torch.Generator().manual_seed(seed)
    for weight in model.weights.values():
        weight.normal_(0, scale, generator=generator)
    return model


def max_circuit(length=3, d_vocab=16, *, target="max", sharpness=20.0, copy=10.0, sizes=None):
    """The embedding is a one-hot token, its size, and a constant that the query reads."""
    size, constant, d_model = d_vocab, d_vocab + 1, d_vocab + 2
    model = blank(Extremum(length, d_vocab, target), d_model=d_model)
    weights, one_hot = model.weights, torch.eye(d_vocab)
    weights["embed.W_E"][:, :d_vocab] = one_hot
    weights["embed.W_E"][:, size] = torch.arange(d_vocab) if sizes is None else sizes
    weights["embed.W_E"][:, constant] = 1
    sign = 1 if target == "max" else -1
    weights["blocks.0.attn.W_Q"][0, constant, 0] = sign * sharpness * math.sqrt(d_model)
    weights["blocks.0.attn.W_K"][0, size, 0] = 1
    weights["blocks.0.attn.W_V"][0, :d_vocab, :d_vocab] = one_hot
    weights["blocks.0.attn.W_O"][0, :d_vocab, :d_vocab] = copy * one_hot
    weights["unembed.W_U"][:d_vocab] = one_hot
    return model


# The IOI models' residual stream: the token, the position, what layer 0 notes, and the output.
TOKEN, POSITION, NOTE, OUTPUT, WIDTH = 0, 8, 13, 21, 29
SHARP = 30 * math.sqrt(WIDTH)


def _ioi_blank(**settings):
    model = blank(SymbolicIOI(), d_model=WIDTH, d_head=WIDTH, **settings)
    model.weights["embed.W_E"][:, TOKEN : TOKEN + 8] = torch.eye(8)
    model.weights["pos_embed.W_pos"][:, POSITION : POSITION + 5] = torch.eye(5)
    model.weights["unembed.W_U"][OUTPUT : OUTPUT + 8] = torch.eye(8)
    return model


class _Head:
    def __init__(self, model, layer, head=0):
        for name in ("W_Q", "W_K", "W_V", "W_O", "b_Q"):
            setattr(self, name, model.weights[f"blocks.{layer}.attn.{name}"][head])

    def look_at(self, *positions, strength=1.0):
        self.b_Q[20] = strength * SHARP
        self.W_K[[POSITION + position for position in positions], 20] = 1
        return self

    def avoid_match(self, query, key):
        self.W_Q[query : query + 6, :6] = -SHARP * torch.eye(6)
        self.W_K[key : key + 6, :6] = torch.eye(6)
        return self

    def move(self, source, destination, gain=1.0):
        self.W_V[source : source + 6, source : source + 6] = torch.eye(6)
        self.W_O[source : source + 6, destination : destination + 6] = gain * torch.eye(6)
        return self


def two_heads(n_heads=2):
    """Head 0 adds both names. Head 1 subtracts S2, by position alone. Any others are idle."""
    model = _ioi_blank(n_heads=n_heads)
    _Head(model, 0, 0).look_at(1, 2).move(TOKEN, OUTPUT, 20)
    _Head(model, 0, 1).look_at(3).move(TOKEN, OUTPUT, -10)
    return model


def composing_through(path):
    """Solves IOI with two layers that meet only in layer 1's query, key or value."""
    model = _ioi_blank(n_layers=2)
    first, second = _Head(model, 0), _Head(model, 1)
    if path == "q":
        # <MID> fetches S2, and then looks for the first name that differs from it.
        first.look_at(3).move(TOKEN, NOTE)
        second.look_at(1, 2, strength=2).avoid_match(NOTE, TOKEN).move(TOKEN, OUTPUT)
        second.W_K[POSITION + 1, 20] += 0.1
    elif path == "v":
        # Layer 0 notes both names at S2, and layer 1 carries that note less S2's own token.
        first.look_at(1, 2).move(TOKEN, NOTE, 2)
        second.look_at(3).move(NOTE, OUTPUT).move(TOKEN, OUTPUT, -1)
    else:
        # Layer 0 writes both names to <MID>'s output, and notes at each position how much of its
        # attention went to the second name: none at the first name, and half from then on.
        first.look_at(1, 2).move(TOKEN, OUTPUT, 2)
        first.W_V[POSITION + 2, 20] = first.W_O[20, NOTE] = 1
        # Only with that note does S2's key beat the first name's. The winner is subtracted.
        second.look_at(1, 3).move(TOKEN, OUTPUT, -1)
        second.W_K[POSITION + 1, 20] = 1.5
        second.W_K[NOTE, 20] = 2
    return model


def outside(recipe, path, **settings):
    """The files as `--zoo-checkpoint` opens them."""
    return recipe.on_files(path).overridden(settings).open(None)


def train(recipe, seeds, hardware=None):
    """Each seed's checkpoint, or the reason that it has none."""
    outcomes = Chunk(recipe.open(), seeds).train(hardware or Hardware())
    return {
        seed: own if isinstance(own, str) else Checkpoint.from_bytes(own.checkpoint)
        for seed, own in outcomes.items()
    }


def entry(recipe, seed):
    return recipe.open().entry(seed)
