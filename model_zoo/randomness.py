"""The random generators of Python, NumPy and torch."""

import os
import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

Generator = random.Random | np.random.Generator | np.random.RandomState | torch.Generator


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, and put them back afterwards."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    # Reading these would start CUDA, which a run on the CPU has no use for.
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    try:
        random.seed(seed)
        np.random.seed(seed % 2**32)
        # `torch.manual_seed` takes milliseconds, to queue a call for each kind of device.
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_available():
            torch.cuda.manual_seed_all(seed)
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
        torch.cuda.set_rng_state_all(on_gpus)


@contextmanager
def repeatable_on(device: str) -> Iterator[None]:
    """A context in which a GPU sums in a fixed order. Otherwise one seed could give two models."""
    if torch.device(device).type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def is_global(value: object) -> bool:
    """Whether it is one of those that `seeded` sets."""
    shared = (
        getattr(random.random, "__self__", None),
        np.random.mtrand._rand,
        torch.default_generator,
    )
    return any(value is generator for generator in shared)


def global_states() -> tuple[object, ...]:
    return (
        random.getstate(),
        pickle.dumps(np.random.get_state()),
        torch.get_rng_state().numpy().tobytes(),
    )


def generator_state(generator: Generator) -> object:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.get_state()
