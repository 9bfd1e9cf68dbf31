"""Is the restored module the one that was trained? We run both, on an input seen in training."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.modules.attributes import (
    Opaque,
    attributes_of,
    copied,
    differing,
    name_of,
)
from circuitclaims.model_zoo.randomness import seeded

# A loop may never call the whole module, and must not pay for the watch at every step.
MOST_CALLS_WATCHED = 1000
TOLERANCE = 1e-4


class Call(NamedTuple):
    arguments: tuple[Any, ...]
    named: dict[str, Any]


@contextmanager
def first_calls(model: nn.Module) -> Iterator[dict[str, Call]]:
    """A context that notes each submodule's first input, and leaves the module as it is."""
    paths, calls = {id(part): path for path, part in model.named_modules()}, dict[str, Call]()
    remaining = MOST_CALLS_WATCHED

    def note(module: nn.Module, arguments: tuple[Any, ...], named: dict[str, Any], _: Any) -> None:
        nonlocal remaining
        if torch.compiler.is_compiling():
            return
        path = paths.get(id(module), paths.get(id(getattr(module, "_orig_mod", None))))
        if path is not None:
            remaining -= 1
            calls[path] = calls.get(path) or Call(copied(arguments), copied(named))
            if path == "" or remaining <= 0:
                handle.remove()

    handle = nn.modules.module.register_module_forward_hook(note, with_kwargs=True)
    with handle, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*global hooks on modules")
        try:
            yield calls
        finally:
            # The handle leaves this entry behind, and torch.compile would warn of it for ever.
            vars(nn.modules.module)["_global_forward_hooks_with_kwargs"].pop(handle.id, None)


def require_same(trained: nn.Module, restored: nn.Module, calls: Mapping[str, Call]) -> None:
    """Raise unless the two compute the same. Where they cannot be run, they need the same code."""
    ours, theirs = attributes_of(trained), attributes_of(restored)
    lost = list(dict.fromkeys([*differing(ours, theirs), *differing(theirs, ours)]))
    # An object that training only left there, such as a trainer, has code that no pass runs.
    visitors = {place for place in lost if _is_object(ours.get(place))}
    lost = [p for p in lost if visitors.isdisjoint(p[:end] for end in range(len(p)))]
    code = [p for p in lost if any(_is_code(side.get(p)) for side in (ours, theirs))]
    trained_parts, restored_parts = (dict(model.named_modules()) for model in (trained, restored))
    checked: list[str] = []
    for path in sorted(calls.keys() & trained_parts.keys(), key=len):
        if any(_is_within(path, outer) for outer in checked):
            continue
        parts = trained_parts[path], restored_parts.get(path, nn.Module())
        if (agree := _agree(*parts, calls[path])) is False:
            suspects = [p for p in code or lost if _is_within(str(p[0]), path)]
            raise _refusal(f"{name_of((path,))} gives other outputs when it is restored", suspects)
        checked += [path] if agree else []
    if unchecked := [p for p in code if not any(_is_within(str(p[0]), path) for path in checked)]:
        raise _refusal("the restored model would run other code", unchecked)


def _agree(trained: nn.Module, restored: nn.Module, call: Call) -> bool | None:
    """Whether the two give the same output. None if the trained one fails, or varies by itself."""
    if not (wanted := _outputs(trained, call)):
        return None
    # A trainer for mixed precision may leave its wrapper around `forward`.
    for dtype in (None, torch.bfloat16, torch.float16):
        with torch.autocast(wanted[0].device.type, dtype) if dtype else nullcontext():
            if _are_close(wanted, _outputs(restored, call)):
                return True
    return False if _are_close(wanted, _outputs(trained, call)) else None


def _outputs(module: nn.Module, call: Call) -> list[Tensor]:
    # The user's module may refuse a second pass in any way.
    with suppress(Exception), seeded(0):
        return list(tensors_in(module(*copied(call.arguments), **copied(call.named))))
    return []


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value.detach()
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def _are_close(first: list[Tensor], second: list[Tensor]) -> bool:
    def is_close(ours: Tensor, theirs: Tensor) -> bool:
        ours, theirs = (x.to_dense().to(torch.complex128) for x in (ours, theirs))
        size = float(ours.abs().nan_to_num(0, 0, 0).max()) if ours.numel() else 0.0
        return torch.allclose(ours, theirs, rtol=0, atol=TOLERANCE * size, equal_nan=True)

    is_alike = [x.shape for x in first] == [x.shape for x in second]
    return is_alike and all(map(is_close, first, second))


def _is_code(value: object) -> bool:
    return isinstance(value, Opaque) and value.is_code


def _is_object(value: object) -> bool:
    return isinstance(value, Opaque) and not isinstance(
        value.value, list | tuple | dict | nn.Module
    )


def _is_within(path: str, outer: str) -> bool:
    return not outer or f"{path}.".startswith(f"{outer}.")


def _refusal(finding: str, suspects: list[Any]) -> InputError:
    what = ", ".join(map(name_of, suspects[:3])) or "something that the module only refers to"
    return InputError(
        f"{finding}: train changed {what}, and only data can be stored; set that in build, and "
        "have train change a number, a string or a tensor of the module that controls it"
    )
