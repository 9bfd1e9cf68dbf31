"""Digests that name how a model was made, and not what its bytes are."""

import ast
import functools
import hashlib
import json
from pathlib import Path
from typing import Any

import torch

from circuitclaims.model_zoo import training
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.keys.fingerprint import Describer, canonical
from circuitclaims.model_zoo.randomness import Generator
from circuitclaims.model_zoo.tasks.task import Task, blocks, require_answers

PROBE_SEED = 0
PROBE_EXAMPLES = 1024


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@functools.cache
def trainer_digest(folder: Path = Path(training.__file__).parent) -> str:
    files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("[!.]*.py")}
    return digest({name: canonical(ast.parse(file.read_bytes())) for name, file in files.items()})


def task_digest(task: Task) -> str:
    """The task's source and its first examples: data may also come from files or libraries."""
    first, again = (next(blocks(task, PROBE_SEED, PROBE_EXAMPLES)) for _ in range(2))
    if not all(map(torch.equal, first, again)):
        raise InputError(
            f"{type(task).__name__}.training_data gives other examples for the same seed; "
            "draw from a generator made from the seed, such as np.random.default_rng(seed)"
        )
    tokens, answers = first
    require_answers(task, "training_data", answers)
    return digest([code_digest(type(task)), [tokens.tolist(), answers.squeeze(1).tolist()]])


def code_digest(code: Any, generators: list[Generator] | None = None) -> str:
    """A function or class, with the helpers and constants of the user's own that it names.

    The random generators among those are added to `generators`.
    """
    return value_digest(code, code, generators)


def value_digest(value: Any, beside: Any, generators: list[Generator] | None = None) -> str:
    """Any value. Code is followed when it is in the package of `beside`, or in none."""
    while isinstance(beside, functools.partial):
        beside = beside.func
    describer = Describer(beside.__module__)
    description = describer.describe(value)
    if generators is not None:
        generators += describer.generators()
    return digest(description)


def readable_name(value: Any) -> str:
    """What to show for a setting that is not JSON. Its repr could hold an address or a path."""
    return str(getattr(value, "__name__", type(value).__name__))
