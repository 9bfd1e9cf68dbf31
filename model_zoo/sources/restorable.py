"""Loading a pretrained model takes seconds, so one bridge is put back between measurements."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

PLAIN = (bool, int, float, str, type(None))

# A method that is replaced on its class would outlive even a new load.
_METHODS_BEFORE_THE_CLAIM: dict[type, dict[str, object]] = {}


@contextmanager
def keeping_classes() -> Iterator[None]:
    """A context whose edits to a model's classes are undone. A fixture's earlier patch stays."""
    _note_classes()
    try:
        yield
    finally:
        undo_class_edits()


def undo_class_edits() -> None:
    for cls, before in _METHODS_BEFORE_THE_CLAIM.items():
        now = _methods(cls)
        for name in now.keys() - before.keys():
            delattr(cls, name)
        for name in (name for name in before if now.get(name) is not before[name]):
            setattr(cls, name, before[name])


def _note_classes(more: Iterable[type] = ()) -> None:
    _METHODS_BEFORE_THE_CLAIM.update({c: _methods(c) for c in [*_METHODS_BEFORE_THE_CLAIM, *more]})


def _methods(cls: type) -> dict[str, object]:
    return {name: member for name, member in vars(cls).items() if callable(member)}


class Restorable:
    def __init__(self, bridge: Any) -> None:
        self.bridge = bridge.eval()
        self.prompts = prompts = set[int]()
        """Hashes of the prompts that the model has read since it was last put back."""
        bridge.original_model.get_input_embeddings().register_forward_pre_hook(
            lambda _, inputs: prompts.update(hash(str(row)) for x in inputs for row in x.tolist())
        )
        self._first_checksums = self._checksums()
        self._classes = {type(part): _methods(type(part)) for part in self._parts()}
        _note_classes(self._classes)
        self._attributes = [(vars(part), dict(vars(part))) for part in self._parts()]
        # The objects are kept, so that no id is used again.
        self._first_objects: list[object] = []
        self._first_structure = self._structure(self._first_objects)

    def restore(self) -> bool:
        """Undo a claim's hooks and gradients. False when it changed more than those."""
        # The bridge may hold on to methods that a fixture had patched when it was loaded.
        if any(_methods(cls) != first for cls, first in self._classes.items()):
            return False
        self.prompts.clear()
        self.bridge.reset_hooks(including_permanent=True)
        if any(attributes.get("training") for attributes, _ in self._attributes):
            self.bridge.eval()  # It takes longer than a small model's pass.
        self._restore_private_attributes()
        if self._structure([]) != self._first_structure:
            return False
        self.bridge.original_model.zero_grad()
        return self._checksums() == self._first_checksums

    def _checksums(self) -> list[int]:
        """A checksum of each tensor. A copy to put back would double the model's memory."""
        flat = (tensor.detach().contiguous().view(-1) for tensor in self._tensors())
        return [zlib.crc32(values.view(torch.uint8).numpy().data) for values in flat]

    def _restore_private_attributes(self) -> None:
        """Undo the notes that TransformerLens keeps in any pass, which must not cost a new load."""
        for now, first in self._attributes:
            for name in [name for name in now if name[0] == "_"]:
                if name in first:
                    now[name] = first[name]
                else:
                    del now[name]

    def _parts(self) -> list[Any]:
        # The bridge does not count the model that it wraps among its own modules.
        bridge, model = self.bridge, self.bridge.original_model
        modules = dict.fromkeys([*bridge.modules(), *model.modules()])
        return [bridge.cfg, bridge.tokenizer, model.config, *modules]

    def _tensors(self) -> list[torch.Tensor]:
        model = self.bridge.original_model
        return [*model.parameters(), *model.buffers()]

    def _structure(self, met: list[object]) -> list[object]:
        """Every attribute of every part: plain values as they are, and the rest by identity."""
        return [
            [(id(t), t.shape, t.dtype, t.device, t.requires_grad) for t in self._tensors()],
            [{n: _outline(v, met) for n, v in vars(part).items()} for part in self._parts()],
            len(self.bridge.tokenizer),
        ]


def _outline(value: Any, met: list[object]) -> object:
    if isinstance(value, dict):
        return [(name, _outline(item, met)) for name, item in value.items()] if value else None
    if isinstance(value, (list, tuple)):
        return [_outline(item, met) for item in value]
    met.append(value)
    return repr(value) if isinstance(value, PLAIN) else id(value)
