"""Habits in a user's `build` and `train` that would silently store the wrong model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from circuitclaims.model_zoo import keys
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.randomness import Generator, state_of


def require_new_weights(first: torch.nn.Module, second: torch.nn.Module) -> None:
    """Two builds may share a frozen part, and nothing that trains."""
    earlier = {id(weight) for weight in first.parameters() if weight.requires_grad}
    for name, weight in second.named_parameters():
        if id(weight) in earlier:
            raise InputError(
                f"build returns the same {name} each time, so one seed's training would carry "
                "into the next; make the module inside build, or copy it there"
            )


@contextmanager
def no_draws_from(generators: Sequence[Generator]) -> Iterator[None]:
    def states() -> str:
        return keys.value_digest(list(map(state_of, generators)), beside=state_of)

    before = states()
    yield
    if states() != before:
        raise InputError(
            "it drew from a random generator that all seeds share, so its weights would depend "
            "on what was trained before; make the generator inside the function, from seed"
        )


@contextmanager
def nothing_unsaved(model: torch.nn.Module) -> Iterator[None]:
    before = _unsaved_attributes(model)
    yield
    if lost := dict(before.items() - _unsaved_attributes(model).items()):
        raise InputError(
            f"train changed {min(lost)}, which is not in the state dict and would be lost; "
            "keep it with register_buffer"
        )


def losses_in(returned: Any, model: torch.nn.Module) -> list[float]:
    """What `train` returned, as a list of losses."""
    if returned is None or returned is model:
        return []
    if isinstance(returned, torch.nn.Module):
        raise InputError("train returned another module; train the one it is given")
    is_series = isinstance(returned, Iterable) and not isinstance(returned, Mapping | str)
    # A `train` that yields its losses does its work here, and its own errors must stay its own.
    losses = list(returned) if is_series and getattr(returned, "ndim", None) != 0 else [returned]
    try:
        return [float(loss.detach() if torch.is_tensor(loss) else loss) for loss in losses]
    except (TypeError, ValueError, RuntimeError):
        raise InputError(
            f"train must return nothing or its losses, one number each, got {repr(returned)[:60]}"
        ) from None


def _unsaved_attributes(model: torch.nn.Module) -> dict[str, str]:
    """A digest of each plain number or tensor, which loading would set back to its first value."""
    # TransformerLens gives its weights second names, such as `b` for `bias`.
    saved = {_memory_of(value) for value in model.state_dict().values()} - {None}
    return {
        f"{path or 'model'}.{name}": keys.value_digest(value, beside=type(model))
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, int | float | torch.Tensor)
        and name != "training"
        and name[0] != "_"
        and _memory_of(value) not in saved
    }


def _memory_of(value: object) -> int | None:
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        return value.untyped_storage().data_ptr()
    return None
