"""Any module, for the instruments."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from circuitclaims.common.errors import InputError
from circuitclaims.measure.networks.base import (
    Network,
    Transformer,
    evaluating,
    in_training,
)
from circuitclaims.model_zoo.hooks import Hooks, adapted_hooks
from circuitclaims.model_zoo.randomness import seeded

PROBED_EXAMPLES = 7


class ModuleNetwork(Network):
    """A user's own module. Its hooks are its submodules' outputs, by their names."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._in_training = in_training(module)

    def logits(
        self, inputs: Tensor, hooks: Hooks | None = None, *, every_position: bool = False
    ) -> Tensor:
        parts = [self._one_pass(inputs[rows], hooks) for rows in self.batches(inputs)]
        return torch.cat([x[:, -1] if x.ndim == 3 and not every_position else x for x in parts])

    def require_separate_examples(self, inputs: Tensor) -> None:
        # With a batch size, the user has said that batches matter.
        if self.batch_size or len(mixed := inputs[:PROBED_EXAMPLES]) < 2:
            return
        row = len(mixed) // 2
        alone = mixed[row].expand_as(mixed)
        outputs = []
        # The module may need whole batches. The user's own hooks must not see these passes.
        with suppress(RuntimeError), _without_hooks(self._module):
            for batch in (mixed, alone, mixed):
                with seeded(0):
                    outputs.append(self._one_pass(batch, None)[row])
        if outputs[2:] and _agree(outputs[0], outputs[2]) and not _agree(*outputs[:2]):
            raise InputError(
                "an example's output depends on the others in its batch. The model gets "
                "[example, position], so wrap a module that takes positions first, or give it "
                "batch_first=True. If it mixes examples on purpose, give Experiment a batch_size"
            )

    def has_channels(self) -> bool:
        return any(isinstance(part, nn.Conv1d) for part in self._module.modules())

    def _one_pass(self, inputs: Tensor, hooks: Hooks | None) -> Tensor:
        fired: set[str] = set()
        with evaluating(self._in_training), torch.no_grad(), ExitStack() as undo:
            for name, edit in adapted_hooks(hooks, fired).items():
                hook = partial(_edit_output, name, edit, fired)
                undo.enter_context(self._submodule(name).register_forward_hook(hook))
            returned = self._module(inputs.clone())
        if silent := set(hooks or ()) - fired:
            raise InputError(f"the submodule {min(silent)} was never called")
        logits = _main_output("the model", _logits_in(returned))
        if logits.shape[:1] != inputs.shape[:1]:
            raise InputError(
                f"the model's output has shape {tuple(logits.shape)}, and its first axis must be "
                f"the {len(inputs)} examples"
            )
        return logits.cpu()

    def _submodule(self, name: str) -> nn.Module:
        named = dict(self._module.named_modules(remove_duplicate=False))
        if not name or name not in named:
            known = [known for known in named if known]
            listing = ", ".join(known[:12]) + (", …" if len(known) > 12 else "")
            raise InputError(f"the model has no submodule {name!r}; it has {listing or 'none'}")
        submodule: nn.Module = named[name]
        return submodule

    def as_transformer(self) -> Transformer:
        raise InputError(
            f"heads and layers are known only in a Model or a TransformerBridge, and this is a "
            f"{type(self._module).__name__}; an Experiment can ablate or patch its submodules, "
            "by their names"
        )


def _agree(first: Tensor, second: Tensor) -> bool:
    share = 0.05 if first.element_size() < 4 else 1e-3
    size = float(first.abs().nan_to_num(0, 0, 0).max()) if first.is_floating_point() else 0
    return bool(torch.isclose(first, second, rtol=0, atol=share * size, equal_nan=True).all())


@contextmanager
def _without_hooks(module: nn.Module) -> Iterator[None]:
    hooks = {part: part._forward_hooks for part in module.modules() if part._forward_hooks}
    try:
        for part in hooks:
            part._forward_hooks = OrderedDict()
        yield
    finally:
        for part, own in hooks.items():
            part._forward_hooks = own


def _logits_in(returned: object) -> object:
    if not isinstance(returned, Mapping):
        return getattr(returned, "logits", returned)
    if "logits" not in returned:
        raise InputError(f"the model returns a dict without 'logits'; it has {[*returned]}")
    return returned["logits"]


def _edit_output(
    name: str, edit: Callable[..., Tensor], fired: set[str], module: nn.Module, _: Any, output: Any
) -> Any:
    if name in fired:
        raise InputError(f"the submodule {name} is called twice in a pass, so it has two outputs")
    edited = edit(_main_output(name, output), module)
    return edited if isinstance(output, Tensor) else (edited, *output[1:])


def _main_output(name: str, output: object) -> Tensor:
    """A submodule's output. Attention and recurrent layers return a tuple that starts with it."""
    first = output[0] if type(output) in (tuple, list) and output else output  # type: ignore[index]
    if not isinstance(first, Tensor):
        raise InputError(f"{name} must return a tensor, or a tuple that starts with one")
    return first
