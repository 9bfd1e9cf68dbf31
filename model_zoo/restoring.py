"""Loading a pretrained model takes seconds, so one bridge is put back between measurements."""

from typing import Any

import torch


class Restorable:
    def __init__(self, bridge: Any) -> None:
        self.bridge = bridge.eval()
        self._pristine = [(tensor, tensor.detach().clone()) for tensor in self._tensors()]
        self._first_structure = self._structure()

    def restore(self) -> bool:
        """Undo a claim's hooks, weights and gradients. False when it changed more than those."""
        self.bridge.reset_hooks(including_permanent=True)
        self.bridge.eval()
        if self._structure() != self._first_structure:
            return False
        with torch.no_grad():
            for tensor, values in self._pristine:
                tensor.copy_(values)
                tensor.grad = None
        return True

    def _modules(self) -> list[torch.nn.Module]:
        # The bridge does not count the model that it wraps among its own modules.
        return list(dict.fromkeys([*self.bridge.modules(), *self.bridge.original_model.modules()]))

    def _tensors(self) -> list[torch.Tensor]:
        model = self.bridge.original_model
        return [*model.parameters(), *model.buffers()]

    def _structure(self) -> list[object]:
        """What compatibility mode, a `set_use_…` switch, a new layer or another dtype changes."""
        modules = self._modules()
        return [
            [(id(t), t.shape, t.dtype, t.device, t.requires_grad) for t in self._tensors()],
            [(m, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in modules],
            [_switches(part) for part in (self.bridge.cfg, self.bridge.tokenizer, *modules)],
        ]


def _switches(part: object) -> dict[str, object]:
    return {
        name: value
        for name, value in vars(part).items()
        if isinstance(value, bool | int | float | str) and not name.startswith("_")
    }
