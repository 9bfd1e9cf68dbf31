"""Digests that name how a model was made, and not what its bytes are."""

import ast
import dataclasses
import functools
import hashlib
import inspect
import json
import os
import re
import sys
import sysconfig
import textwrap
import typing
from collections.abc import Mapping
from logging import Logger
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch

from circuitclaims.model_zoo import training
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.syntax import canonical, dotted_names
from circuitclaims.model_zoo.task import Task
from circuitclaims.model_zoo.training.batches import blocks

PROBE_SEED = 0
PROBE_EXAMPLES = 1024
# One of their classes may serve as `build`, which does not make them the user's code.
MODEL_LIBRARIES = ("torch", "transformers", "transformer_lens")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@functools.cache
def trainer_digest(folder: Path = Path(training.__file__).parent) -> str:
    files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("[!.]*.py")}
    return digest({name: canonical(ast.parse(file.read_bytes())) for name, file in files.items()})


def task_digest(task: Task) -> str:
    """The task's source and its first examples: data may also come from files or libraries."""
    first, again = (
        [part.tolist() for part in next(blocks(task, PROBE_SEED, PROBE_EXAMPLES))] for _ in range(2)
    )
    if first != again:
        raise InputError(
            f"{type(task).__name__}.training_data gives other examples for the same seed; "
            "draw from a generator made from the seed, such as np.random.default_rng(seed)"
        )
    return digest([code_digest(type(task)), first])


def code_digest(code: Any) -> str:
    """A function or class, with the helpers and constants of the user's own that it names."""
    return value_digest(code, beside=code)


def value_digest(value: Any, beside: Any) -> str:
    """Any value. Code is followed when it is in the package of `beside`, or in none."""
    while isinstance(beside, functools.partial):
        beside = beside.func
    return digest(_Describer(beside.__module__).describe(value))


def readable_name(value: Any) -> str:
    """What to show for a setting that is not JSON. Its repr could hold an address or a path."""
    return str(getattr(value, "__name__", type(value).__name__))


class _Describer:
    def __init__(self, home: str) -> None:
        self._home = home
        # The objects are kept, so that no id is used again.
        self._seen: dict[int, Any] = {}

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, bool | int | float | str | bytes | range | PurePath):
            return ascii(value)
        if isinstance(value, list | tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(json.dumps(self.describe(item)) for item in value)
        if isinstance(value, Mapping) and value is not os.environ:
            return self.describe(list(value.items()))
        if isinstance(value, torch.Tensor):
            return self.describe(
                (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
            )
        if isinstance(value, np.ndarray | np.generic):
            if value.dtype == object:
                return self.describe(value.tolist())
            return [value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        if isinstance(value, functools.partial):
            return self.describe([value.func, value.args, value.keywords])
        if inspect.ismethod(value):
            return self.describe([value.__func__, value.__self__])
        value = inspect.unwrap(value) if callable(value) else value
        if inspect.isfunction(value) or inspect.isclass(value):
            return self._describe_code(value)
        if dataclasses.is_dataclass(value):
            fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
            return self.describe([type(value), fields])
        return self._describe_object(value)

    def _describe_object(self, value: Any) -> Any:
        # These differ from run to run in ways that have nothing to do with training.
        is_ambient = inspect.ismodule(value) or isinstance(value, Logger) or value is os.environ
        if is_ambient or id(value) in self._seen:
            return type(value).__name__
        self._seen[id(value)] = value
        state = dict(getattr(value, "__dict__", {}))
        is_network = isinstance(value, torch.nn.Module)
        if is_network or not self._is_followed(type(value).__module__):
            state = {name: item for name, item in state.items() if not name.startswith("_")}
        if is_network:
            state |= {"children": dict(value.named_children()), "state": value.state_dict()}
        return self.describe([type(value), state or re.sub(r"0x[0-9a-fA-F]+", "", repr(value))])

    def _describe_code(self, code: Any) -> Any:
        if id(code) in self._seen or not self._is_followed(code.__module__):
            return code.__name__
        self._seen[id(code)] = code
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
        except (OSError, TypeError, SyntaxError) as error:
            raise InputError(
                f"cannot read the source of {code.__qualname__}, so a change to it would go "
                "unnoticed; write it with def or class, in a file"
            ) from error
        if inspect.isclass(code):
            scope = vars(sys.modules[code.__module__])
        else:
            scope = code.__globals__ | dict(inspect.getclosurevars(code).nonlocals)
        used = {}
        for first, *attributes in sorted(set(dotted_names(tree))):
            if first not in scope:
                continue
            name, value = first, scope[first]
            while attributes and inspect.ismodule(value) and self._is_followed(value.__name__):
                name, value = f"{name}.{attributes[0]}", getattr(value, attributes.pop(0), None)
            if name not in used and not name.startswith("__") and not _is_annotation(value):
                used[name] = self.describe(value)
        return [canonical(tree), used]

    def _is_followed(self, module: str) -> bool:
        package = module.partition(".")[0]
        if package in MODEL_LIBRARIES:
            return False
        if module == self._home:
            return True
        beside_home = package == self._home.partition(".")[0] and package != "circuitclaims"
        return beside_home or is_uninstalled(module)


def is_uninstalled(module: str) -> bool:
    """Whether a loaded module is the user's own file, and part of no library."""
    # Read from the namespace, since some libraries' modules import on any attribute access.
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    if not isinstance(file, str) or not Path(file).is_absolute():
        return False
    installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
    in_stdlib = Path(file).is_relative_to(sysconfig.get_path("stdlib"))
    return not installed and not in_stdlib and module.partition(".")[0] != "circuitclaims"


def _is_annotation(value: Any) -> bool:
    """The classes behind type hints differ between Python and NumPy versions."""
    return type(value).__module__ == "typing" or typing.get_origin(value) is not None
