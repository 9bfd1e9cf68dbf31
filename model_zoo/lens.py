"""The one place that builds TransformerLens models from a recipe's weights."""

import atexit
import functools
import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.architecture import Architecture, Operations, Weights
from circuitclaims.model_zoo.hooks import Attached

# Only None removes LayerNorm; the string "none" silently keeps it.
NORMS = {"none": None, "ln": "LN", "lnpre": "LNPre", "rms": "RMS"}
EPSILON = 1e-5


def new_bridge(weights: Weights, operations: Operations) -> Any:
    """A `TransformerBridge` with these weights, which belongs to the caller."""
    bridge = _boot(Architecture.of(weights, operations))
    _load(weights, bridge, bridge.state_dict())
    return bridge


@contextmanager
def borrowed_bridge(weights: Weights, operations: Operations, hooks: Attached) -> Iterator[Any]:
    """A bridge with these weights and hooks, for a while: booting costs far more than loading."""
    architecture = Architecture.of(weights, operations)
    idle = _idle_bridges(architecture)
    # None is idle when a hook runs another model of the same shape, as in activation patching.
    kept = idle.pop() if idle else _Kept(architecture)
    with ExitStack() as undo:
        undo.callback(idle.append, kept)
        _load(weights, kept.bridge, kept.state)
        for name, hook in hooks:
            if name not in kept.hook_points:
                raise InputError(f"the model has no hook {name}; model.lens().hook_dict lists them")
            kept.hook_points[name].add_hook(hook)
            undo.callback(kept.hook_points[name].remove_hooks)
        yield kept.bridge


class _Kept:
    """A bridge, with the two tables that it would otherwise build again for every pass."""

    def __init__(self, architecture: Architecture) -> None:
        self.bridge = _boot(architecture)
        self.state = self.bridge.state_dict()
        self.hook_points = self.bridge.hook_dict
        # As in training: after this is freed, glibc keeps each pass's memory for the next.
        torch.empty(30 * 2**20, dtype=torch.uint8)


@functools.lru_cache(maxsize=16)
def _idle_bridges(architecture: Architecture) -> list[_Kept]:
    return []


@functools.cache
def _import_transformer_lens() -> None:
    """Import TransformerLens. That waits until now, since it is slow and training does without."""
    # It makes millions of objects that never die, which the collector would keep walking.
    collecting = gc.isenabled()
    gc.disable()
    try:
        importlib.import_module("transformer_lens.model_bridge")
        gc.freeze()
        if "triton" in sys.modules:
            # It comes with torch's CUDA build, and prints a page of leaks if left frozen at exit.
            atexit.register(gc.unfreeze)
    finally:
        if collecting:
            gc.enable()


def _boot(architecture: Architecture) -> Any:
    _import_transformer_lens()
    from transformer_lens.config import TransformerBridgeConfig
    from transformer_lens.model_bridge import TransformerBridge

    sizes = ("n_layers", "n_heads", "d_model", "d_head", "d_vocab", "d_vocab_out", "n_ctx")
    mlp = {"d_mlp": architecture.d_mlp, "act_fn": architecture.act_fn}
    config = TransformerBridgeConfig(
        **{name: getattr(architecture, name) for name in sizes},
        **(mlp if architecture.d_mlp else {"attn_only": True}),
        normalization_type=NORMS[architecture.norm],
        eps=EPSILON,
        attention_dir=architecture.attention,
        positional_embedding_type=architecture.positional_embedding_type,
        device="cpu",
    )
    with torch.random.fork_rng(devices=[]):
        return TransformerBridge.boot_native(config)


def _load(weights: Weights, bridge: Any, state: Weights) -> None:
    """Copy weights into the bridge's tensors, which is many times faster than `load_state_dict`."""
    from transformer_lens.utilities.tl_checkpoint_conversion import convert_tl_checkpoint

    converted = convert_tl_checkpoint(weights, bridge.cfg)
    if odd := converted.keys() ^ state.keys():
        raise InputError(f"the weights and the architecture disagree about {min(odd)}")
    with torch.no_grad():
        for name, tensor in state.items():
            tensor.copy_(converted[name])
