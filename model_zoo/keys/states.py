"""What tells an object from others of its class: for most, what pickle would save of it."""

import copyreg
import functools
import inspect
import io
import os
import random
import sys
import threading
import weakref
from abc import ABC, abstractmethod
from logging import Logger
from typing import Any

import numpy as np
import torch
from numpy.lib.npyio import NpzFile
from safetensors import safe_open

from circuitclaims.model_zoo import randomness

# These hold nothing that training could read.
INERT = (Logger, random.SystemRandom, type(threading.Lock()), type(threading.RLock()))
# Nor do these, which show progress or lend threads. They go by name, so that none is imported.
INERT_NAMES = {
    *("rich.console.Console", "rich.live.Live", "rich.progress.Progress", "rich.status.Status"),
    *("torch.utils.tensorboard.writer.SummaryWriter", "tensorboardX.writer.SummaryWriter"),
    "concurrent.futures.thread.ThreadPoolExecutor",
}
WRAPPED = ("__wrapped__", "_torchdynamo_orig_callable", "_torchdynamo_inline")
# transformers keeps a config's `hash()` in it, which differs in every process.
OWN_HASH = "_original_object_hash"


class Keyed(ABC):
    """A source of models, which another's training may use."""

    @abstractmethod
    def ingredients(self) -> object:
        """All that shapes its models."""


def code_inside(value: Any, *, is_library: bool) -> tuple[Any, ...] | None:
    """The functions that an object merely stands for, with what is bound to them. Else None."""
    if inspect.ismethod(value):
        return value.__func__, value.__self__
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, property):
        return value.fget, value.fset, value.fdel
    if isinstance(value, functools.cached_property):
        return (value.func,)
    if is_library and (wrapped := [name for name in WRAPPED if name in dir(value)]):
        # A cache or a compiler. The rest of its state is what it has worked out so far.
        attributes = getattr(value, "__dict__", {}).items()
        options = {n: v for n, v in attributes if n[0] != "_" and isinstance(v, int | float | str)}
        return *(getattr(value, name) for name in wrapped), options
    return None


def state_of(value: Any) -> Any:
    """What pickling would keep of an object. It raises whatever the object raises."""
    if isinstance(value, INERT) or randomness.is_global(value) or _is_surroundings(value):
        return None
    if INERT_NAMES & (kinds := {f"{c.__module__}.{c.__name__}" for c in type(value).__mro__}):
        return None
    if "tqdm.std.tqdm" in kinds:
        return value.iterable, value.total
    if isinstance(value, NpzFile):
        return dict(value)
    if isinstance(value, safe_open):
        return {name: value.get_tensor(name) for name in value.keys()}  # noqa: SIM118
    if isinstance(value, randomness.Generator):
        return randomness.generator_state(value)
    if isinstance(value, Keyed):
        return value.ingredients()
    if isinstance(value, weakref.ref):
        return value()
    if isinstance(value, torch.nn.Module):
        return vars(value)
    if type(value) in (torch.Tensor, torch.nn.Parameter) and not value.is_meta:
        flat = torch.empty(value.numel(), dtype=value.dtype)
        flat.copy_(value.detach().to_dense().reshape(-1))
        return str(value.dtype), [*value.shape], value.requires_grad, flat.view(torch.uint8).numpy()
    if (type(value) is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        return str(value.dtype), value.shape, value.tobytes()
    return _pickled(value)


def cached_properties(value: Any) -> dict[str, Any]:
    """An object's cached properties that hold a value."""
    members = (
        (n, inspect.getattr_static(type(value), n, None)) for n in getattr(value, "__dict__", ())
    )
    return {n: member for n, member in members if isinstance(member, functools.cached_property)}


def _pickled(value: Any) -> Any:
    reduce = copyreg.dispatch_table.get(type(value))
    reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return getattr(value, "__module__", None), reduced
    make, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    if type(state) is dict:
        # Filling a cache changes nothing.
        derived = {OWN_HASH, *cached_properties(value)}
        state = {name: item for name, item in state.items() if name not in derived} or None
    return make, arguments, state, list(items or ()), list(pairs or ())


def _is_surroundings(value: Any) -> bool:
    """Whether it is an output stream, or the environment, whose variables are tracked elsewhere."""
    if value is os.environ or value is sys.stdout or value is sys.stderr:
        return True
    return isinstance(value, io.IOBase) and not value.closed and not value.readable()
