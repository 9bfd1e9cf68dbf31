"""A user's hooks, made to do under TransformerLens 4 what their names say."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from circuitclaims.common.errors import InputError

Hooks = Mapping[str, Callable[..., Tensor | None]]
Attached = list[tuple[str, Callable[..., Tensor | None]]]
"""Hooks in the form in which TransformerLens calls them, in the order in which they are added."""

MID = ".hook_resid_mid"


def hooked_logits(
    hooked: Callable[[Attached], AbstractContextManager[Any]],
    batches: Sequence[Tensor],
    hooks: Hooks | None,
    every_position: bool,
) -> Tensor:
    """`Model.logits` for any bridge, which `hooked` lends with the hooks in place."""
    fired: set[str] = set()
    adapted = adapted_hooks(hooks, fired)
    attached: Attached = [pair for pair in adapted.items() if not pair[0].endswith(MID)]
    for name in (name for name in adapted if name.endswith(MID)):
        attached = _MidStream(name.removesuffix(MID), adapted[name]).around(attached)
    if not every_position and not any("unembed" in name for name in adapted):
        attached.append(("unembed.hook_in", lambda residual, hook: residual[:, -1:]))
    kept = slice(None) if every_position else -1
    with hooked(attached) as bridge, torch.no_grad():
        parts = [bridge(batch)[:, kept].contiguous() for batch in batches]
    # TransformerLens accepts names that it never calls, and an ablation then shows no effect.
    if silent := adapted.keys() - fired:
        raise InputError(f"the hook {min(silent)} never fired")
    return torch.cat(parts)


class _MidStream:
    """Carries an edit of `hook_resid_mid` into the stream, where it would reach only the MLP."""

    def __init__(self, block: str, edit: Callable[..., Tensor]) -> None:
        self._block, self._edit = block, edit

    def around(self, others: Attached) -> Attached:
        """The hooks to attach.

        `others` may edit what the MLP writes, and see the corrected stream.
        """
        return [
            (f"{self._block}{MID}", self._edit_input),
            (f"{self._block}.hook_resid_post", self._correct_output),
            *others,
            (f"{self._block}.hook_mlp_out", self._note_mlp),
        ]

    def _edit_input(self, stream: Tensor, hook: object) -> Tensor:
        self._original, self._edited = stream, self._edit(stream, hook)
        return self._edited

    def _note_mlp(self, written: Tensor, hook: object) -> None:
        self._written = written

    def _correct_output(self, stream: Tensor, hook: object) -> Tensor:
        if torch.equal(self._edited, self._original):
            return stream
        rounding = 8 * torch.finfo(stream.dtype).eps * float(stream.nan_to_num().abs().max())
        if not torch.allclose(stream, self._original + self._written, 0, rounding, equal_nan=True):
            raise InputError(
                f"{self._block}{MID} cannot be edited, since this layer's output is not that "
                "stream plus the MLP's; edit hook_resid_pre, hook_attn_out or hook_resid_post"
            )
        return self._edited + self._written


def activations_of(run: Callable[[Hooks], object], names: Sequence[str]) -> list[Tensor]:
    if isinstance(names, str):
        raise InputError(f"names must be a list, such as [{names!r}]")
    seen: dict[str, list[Tensor]] = {name: [] for name in names}
    run({name: parts.append for name, parts in seen.items()})
    return [torch.cat(seen[name]) for name in names]


def adapted_hooks(hooks: Hooks | None, fired: set[str]) -> dict[str, Callable[..., Tensor]]:
    """The hooks as TransformerLens calls them. Each adds its name to `fired` when it runs."""
    if not isinstance(hooks := hooks or {}, Mapping):
        raise InputError("hooks must be a dict from hook names to functions, not a list")
    return {name: _adapt(name, edit, fired) for name, edit in hooks.items()}


def noting_edits(hooks: Hooks | None, edited: set[str]) -> Hooks:
    """The same hooks. Each adds its name to `edited` when it changes an activation."""

    def noting(name: str, edit: Callable[..., Tensor], activation: Tensor, hook: object) -> Tensor:
        replacement = edit(activation, hook)
        if activation.is_floating_point() and not torch.equal(replacement, activation):
            edited.add(name)
        return replacement

    return {name: partial(noting, name, edit) for name, edit in adapted_hooks(hooks, set()).items()}


def _adapt(name: str, edit: Callable[..., Tensor | None], fired: set[str]) -> Callable[..., Tensor]:
    if name.endswith("hook_attn_scores"):
        raise InputError(
            f"{name} gives the pattern after softmax in TransformerLens 4, and ignores edits; "
            "compute scores from hook_q and hook_k. To mask a position, set hook_pattern to zero "
            "there, and renormalise each row to a sum of 1"
        )
    try:
        # A built-in has no such parameter, and its signature is slow to read.
        takes_hook = not inspect.isbuiltin(edit) and "hook" in inspect.signature(edit).parameters
    except ValueError:
        takes_hook = False

    def run(activation: Tensor, hook: object) -> Tensor:
        fired.add(name)
        # The inputs of Q, K and V are one tensor, so an edit in place would reach all three.
        own = activation.clone()
        replacement = edit(own, hook=hook) if takes_hook else edit(own)
        return own if replacement is None else replacement

    return run
