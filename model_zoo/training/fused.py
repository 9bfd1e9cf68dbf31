"""kernel.py, compiled by Numba, as a training step."""

import functools
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Adam, AdamW, Optimizer

from circuitclaims.model_zoo.settings import Settings
from circuitclaims.model_zoo.tasks.task import Task, answered_positions
from circuitclaims.model_zoo.training import forward, kernel
from circuitclaims.model_zoo.training.init import is_frozen
from circuitclaims.model_zoo.training.stack import Stack, Step

# In the order of `kernel.Views`.
WEIGHTS = (
    *("embed.W_E", "pos_embed.W_pos", "unembed.W_U"),
    *(f"blocks.0.attn.{name}" for name in ("W_Q", "W_K", "W_V", "W_O", "b_Q", "b_V", "b_O")),
    *("unembed.b_U", "blocks.0.ln1.w", "blocks.0.ln1.b", "ln_final.w", "ln_final.b"),
)


def applies_to(task: Task, settings: Settings) -> bool:
    """Whether the fused step can train this model: one layer, no MLP, and one answer.

    The last position sees every other, so the mask makes no difference.
    """
    is_one_layer = settings.n_layers == 1 and not settings.d_mlp
    return is_one_layer and answered_positions(task) < task.length


def why_unavailable() -> str | None:
    try:
        import numba  # noqa: F401
        import threadpoolctl  # noqa: F401
    except ImportError as error:  # Also what Numba raises beside a NumPy that is too new for it.
        return str(error)
    return None


def make_step(stack: Stack, settings: Settings) -> Step:
    compiled = build(stack.parameter.dtype)
    rows, d_rows = stack.parameter.numpy(), stack.gradient.numpy()
    spans = np.array([stack.spans.get(name, (0, 0)) for name in WEIGHTS], dtype=np.int64)
    frozen = [slice(*span) for name, span in stack.spans.items() if is_frozen(name, settings)]
    norm = kernel.NormOptions(settings.norm != "none", settings.norm != "rms", forward.EPSILON)
    layout = spans, settings.n_heads, settings.d_model, norm

    def step(tokens: Tensor, answers: Tensor) -> Tensor:
        losses = np.empty(len(rows))
        batch = (np.ascontiguousarray(part, np.int64) for part in (tokens.numpy(), answers.numpy()))
        compiled(rows, d_rows, losses, *batch, *layout)
        for span in frozen:
            d_rows[:, span] = 0
        return torch.from_numpy(losses)

    return step


def take_over(optimizer: Optimizer) -> None:
    """Have the kernel take the optimiser's steps, if it is a plain Adam or AdamW.

    Its options are read at every step, so a schedule can change them.
    """
    group, *other_groups = optimizer.param_groups
    is_adam = type(optimizer) in (Adam, AdamW)
    if not is_adam or other_groups or group["amsgrad"] or group["maximize"]:
        return
    (parameter,) = group["params"]
    weights, gradient = parameter.numpy().ravel(), parameter.grad.numpy().ravel()
    moments = np.zeros((2, len(weights)), weights.dtype)
    is_decoupled = isinstance(optimizer, AdamW) or group.get("decoupled_weight_decay", False)
    adam, counter = _build_adam(), count(1)

    def update(optimizer: Optimizer) -> None:
        options = group["lr"], *group["betas"], group["eps"], group["weight_decay"]
        adam(weights, gradient, moments, next(counter), *map(float, options), is_decoupled)

    # A schedule wraps the method of the instance.
    vars(optimizer)["step"] = MethodType(update, optimizer)


@functools.cache
def _build_adam() -> Any:
    """The compiled update. It builds in a moment, so it needs no cache."""
    import numba

    return numba.njit(error_model="numpy")(kernel.adam)


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep SciPy's BLAS, with which Numba multiplies matrices, from taking every core."""
    import scipy.linalg  # noqa: F401
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        yield


@functools.cache
def build(dtype: torch.dtype) -> Any:
    """The compiled kernel. Sizes are read at run time, so one build serves every model."""
    import numba
    from numba.extending import register_jitable

    common: dict[str, Any] = {"error_model": "numpy", "no_rewrites": True}
    # A helper that is not inlined is optimised twice, and the process that compiled it would call
    # the first version, which rounds differently from the cached one. Inlining is slow, and
    # float64 only checks the kernel, so there the rounding does not matter.
    helper = {"forceinline": dtype == torch.float32, "no_cfunc_wrapper": True, **common}
    # Numba keeps options and cache files by function, so each build has copies of its own.
    copies = dict(vars(kernel))
    for name, function in vars(kernel).items():
        if inspect.isfunction(function) and function.__module__ == kernel.__name__:
            copies[name] = FunctionType(function.__code__, copies)
            # Sums may be reordered, and so vectorised, but NaN must still spread.
            liberties = {"contract"} if function is kernel.exp else {"contract", "reassoc", "nsz"}
            register_jitable(fastmath=liberties, **helper)(copies[name])
    whole = copies[kernel.losses_and_gradients.__name__]
    whole.__qualname__ += f"_{dtype.itemsize}"
    try:
        return numba.njit(cache=True, **common)(whole)
    except RuntimeError:  # No folder for the cache can be written.
        return numba.njit(**common)(whole)
