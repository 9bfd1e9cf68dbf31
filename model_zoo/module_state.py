"""From a user's module to tensors that safetensors takes, and back, with nothing lost."""

import io
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.errors import InputError, one_line
from circuitclaims.model_zoo.keys.digests import code_digest

PACKED = ":packed"
"""Ends the name of an entry that is kept as the bytes of `torch.save`."""
PLAIN_TYPES = (
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool),
)


def storable(state: Mapping[str, Any]) -> Weights:
    weights = {}
    for name, value in state.items():
        if nn.parameter.is_lazy(value):
            raise InputError(f"{name} has no shape yet, because train never ran its lazy module")
        if torch.is_tensor(value) and value.layout == torch.strided and value.dtype in PLAIN_TYPES:
            # A new tensor, because safetensors refuses tied weights, views and odd strides.
            weights[name] = torch.empty(value.shape, dtype=value.dtype).copy_(value.detach())
        else:
            weights[name + PACKED] = _packed(name, value)
    return weights


def loaded(model: nn.Module, weights: Weights) -> nn.Module:
    state = {
        n.removesuffix(PACKED): _unpacked(w) if n.endswith(PACKED) else w
        for n, w in weights.items()
    }
    model.load_state_dict(state)
    _derive_weights(model)
    return model


def require_whole(trained: nn.Module, weights: Weights, fresh: nn.Module) -> None:
    """Raise unless loading `weights` into a `fresh` build gives the trained model back."""
    lazy = {path for path, part in fresh.named_modules() if isinstance(part, LazyModuleMixin)}
    try:
        loaded(fresh, weights)
    except RuntimeError as error:
        raise InputError(
            f"what train leaves does not fit what build makes ({one_line(error)}); "
            "give the module its whole structure in build"
        ) from error
    _derive_weights(trained)
    ours, theirs = (dict(_unsaved(model, lazy)) for model in (trained, fresh))
    # An attribute that only training has is most likely a note of its own, such as its last loss.
    parts = {path: part for path, part in trained.named_modules() if path in ours}
    if lost := [name for name in theirs | parts if ours.get(name) != theirs.get(name)]:
        raise InputError(
            f"train changed {lost[0]}, which is not in the state dict and would be lost; "
            "keep it with register_buffer, or set it in build"
        )


def differing_data(first: nn.Module, second: nn.Module) -> str | None:
    """The name of an attribute or a buffer in which two builds of one module differ."""
    ours, theirs = (
        {
            f"{path}.{name}".lstrip("."): code_digest(plain)
            for path, part in model.named_modules()
            for name, value in (vars(part) | part._buffers).items()
            if name not in ("_parameters", "_buffers") and (plain := _data_in(value)) is not None
        }
        for model in (first, second)
    )
    return next((name for name in ours if ours[name] != theirs.get(name)), None)


def _data_in(value: Any) -> Any:
    """Its tensors, arrays and numbers."""
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [data for item in items if (data := _data_in(item)) is not None]
    if isinstance(value, Tensor):
        return value.detach()
    return value if isinstance(value, np.ndarray | np.number | int | float) else None


def _derive_weights(model: nn.Module) -> None:
    """These hooks would set `weight` only at the next pass, and a claim may read it before."""
    for part in model.eval().modules():
        for hook in part._forward_pre_hooks.values():
            if isinstance(hook, WeightNorm | SpectralNorm | BasePruningMethod):
                hook(part, ())


def _unsaved(model: nn.Module, lazy: set[str]) -> Iterator[tuple[str, str]]:
    """Each submodule's class, and a digest of its public numbers, strings and tensors."""
    # TransformerLens gives its weights second names, such as `b` for `bias`.
    saved = set(map(_memory_of, model.state_dict().values())) - {None}
    for path, part in model.named_modules():
        # A lazy module takes its class and sizes from its first pass.
        if path in lazy:
            continue
        yield path or "model", type(part).__name__
        for name, value in vars(part).items():
            is_value = isinstance(value, int | float | str | Tensor) and name[0] != "_"
            if is_value and _memory_of(value) not in saved:
                plain = value.detach() if isinstance(value, Tensor) else value
                yield f"{path or 'model'}.{name}", code_digest(plain)


def _memory_of(value: object) -> int | None:
    if isinstance(value, Tensor) and value.layout == torch.strided:
        return value.untyped_storage().data_ptr()
    return None


def _packed(name: str, value: Any) -> Tensor:
    buffer = io.BytesIO()
    try:
        torch.save(value, buffer)
        packed = torch.frombuffer(bytearray(buffer.getvalue()), dtype=torch.uint8)
        _unpacked(packed)
    except Exception as error:  # Neither direction of pickling has one kind of error.
        raise InputError(
            f"{name} holds a {type(value).__name__} that cannot be stored without code; "
            "keep it to tensors, numbers, strings, lists and dicts"
        ) from error
    return packed


def _unpacked(packed: Tensor) -> Any:
    return torch.load(io.BytesIO(packed.numpy().tobytes()), map_location="cpu", weights_only=True)
