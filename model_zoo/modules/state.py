"""From a user's module to tensors that safetensors takes, and back.

Its state dict is stored by name. Any other data that training changed is stored as JSON, under
ATTRIBUTES.
"""

import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from circuitclaims.common.errors import InputError
from circuitclaims.common.privacy import Text, shareable
from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.modules.attributes import (
    CONTAINERS,
    SCALARS,
    Attributes,
    Opaque,
    Place,
    differing,
    put,
)
from circuitclaims.model_zoo.store.checkpoint import ATTRIBUTES, state_dict_of

PACKED = ":packed"
"""The end of the name of an entry that is kept as the bytes of `torch.save`."""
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


def storable_changes(now: Attributes, built: Attributes) -> Weights:
    """The data that a new build lacks. What cannot be stored is left to `require_same`."""
    changes, tensors = list[object](), dict[str, Tensor]()
    for place in differing(now, built):
        # Checkpoints are published, and a trainer may leave a path or a token in a module.
        if _can_be_put(place, now, built) and _is_public(place[-1], now[place]):
            changes.append([place, _encoded(now[place], tensors)])
    if not changes:
        return {}
    text = torch.frombuffer(bytearray(json.dumps(changes).encode()), dtype=torch.uint8)
    return storable({ATTRIBUTES: text, **tensors})


def _can_be_put(place: Place, now: Attributes, built: Attributes) -> bool:
    """Whether it is data, and a new build has the objects that hold it."""
    outer = [place[:end] for end in range(len(place)) if place[:end] in now]
    return (
        not isinstance(now[place], Opaque)
        and (place[0], "__class__") in built
        and all(isinstance(built.get(p), Opaque) and built[p] == now[p] for p in outer)
        and not any(isinstance(now[p].value, tuple) for p in outer[-1:])
    )


def loaded(model: nn.Module, weights: Weights, *, as_stored: bool = True) -> nn.Module:
    """A new build with these weights, in eval mode. With `as_stored`, it takes their dtypes."""
    stored = {
        name.removesuffix(PACKED): _unpacked(weight) if name.endswith(PACKED) else weight
        for name, weight in weights.items()
    }
    for name, own in model.state_dict(keep_vars=True).items() if as_stored else ():
        if torch.is_tensor(own) and torch.is_tensor(stored.get(name)):
            _give_dtype(own, stored[name].dtype)
    model.load_state_dict(state_dict_of(stored))
    if ATTRIBUTES in stored:
        device = next(model.parameters(), stored[ATTRIBUTES]).device
        for place, value in json.loads(stored[ATTRIBUTES].numpy().tobytes()):
            put(model, tuple(place), _decoded(value, stored, device))
    # Last, since a layer may do something with its weights here, as LoRA merges its adapter.
    return ready_to_measure(model)


def ready_to_measure(model: nn.Module) -> nn.Module:
    model.eval()
    # These hooks would set `weight` only at the next pass, and a claim may read it before.
    for part in model.modules():
        for hook in part._forward_pre_hooks.values():
            if isinstance(hook, WeightNorm | SpectralNorm | BasePruningMethod):
                hook(part, ())
    return model


def _give_dtype(tensor: Tensor, dtype: torch.dtype) -> None:
    if tensor.dtype != dtype and (dtype.is_floating_point or not tensor.requires_grad):
        tensor.data = tensor.data.to(dtype)


def _is_public(name: object, value: Any) -> bool:
    if isinstance(value, dict):
        return all(_is_public("", key) and _is_public(key, item) for key, item in value.items())
    if isinstance(value, list | tuple | set):
        return all(_is_public(name, item) for item in value)
    return not isinstance(value, str) or shareable({name: value}, kind=Text.TYPED) == {name: value}


def _encoded(value: Any, tensors: dict[str, Tensor]) -> Any:
    if type(value) in SCALARS:
        return value
    if type(value) in CONTAINERS:
        items = value.items() if isinstance(value, dict) else value
        items = sorted(items, key=repr) if isinstance(value, set) else items
        return {type(value).__name__: [_encoded(item, tensors) for item in items]}
    tensors[name := f"{ATTRIBUTES}.{len(tensors)}"] = torch.as_tensor(value)
    kind = "tensor" if isinstance(value, Tensor) else "array"
    return {"number" if isinstance(value, np.generic) else kind: name}


def _decoded(value: Any, tensors: Mapping[str, Tensor], device: torch.device) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, inner),) = value.items()
    for container in CONTAINERS:
        if kind == container.__name__:
            return container([_decoded(item, tensors, device) for item in inner])
    tensor = tensors[inner].clone()
    if kind == "tensor":
        return tensor.to(device)
    return tensor.numpy()[()] if kind == "number" else tensor.numpy()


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
