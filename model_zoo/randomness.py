"""The random generators of Python, NumPy and torch."""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

Generator = random.Random | np.random.Generator | np.random.RandomState | torch.Generator


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the three global generators on the CPU, and put them back afterwards."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        random.seed(seed)
        np.random.seed(seed % 2**32)
        # `torch.manual_seed` takes milliseconds, to queue a call for each kind of device.
        torch.default_generator.manual_seed(seed)
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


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


def state_of(generator: Generator) -> object:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.get_state()
