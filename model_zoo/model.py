"""The model that a claim on a `Recipe` receives. It runs through TransformerLens."""

import dataclasses
import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from circuitclaims.model_zoo.architecture import Architecture, Operations
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.lens import borrowed_bridge, new_bridge
from circuitclaims.model_zoo.tasks.task import Task, checked, require_answers

Hooks = Mapping[str, Callable[..., Tensor | None]]

# All of max3's held-out set at once would take 900 MB.
EXAMPLES_PER_PASS = 4096


@dataclasses.dataclass(eq=False)
class Model:
    """One seed's weights, under `HookedTransformer`'s names. They are the claim's own to edit."""

    weights: dict[str, Tensor]
    task: Task
    seed: int
    loss_curve: Sequence[tuple[int, float]] = ()
    operations: Operations = dataclasses.field(default_factory=Operations)

    def __repr__(self) -> str:
        return f"Model({self.task!r}, seed={self.seed})"

    @property
    def architecture(self) -> Architecture:
        return Architecture.of(self.weights, self.operations)

    def contents(self) -> tuple[object, ...]:
        """Equal for two models that would give the same measurements."""
        total = hashlib.sha256()
        for name, weight in sorted(self.weights.items()):
            total.update(name.encode() + weight.detach().numpy().tobytes())
        return total.digest(), self.architecture, self.task, self.seed

    def held_out(self) -> tuple[Tensor, Tensor]:
        """Tokens [example, position], and answers [example] or [example, position]."""
        tokens, answers = checked(self.task, self.task.held_out(self.seed))
        require_answers(self.task, "held_out", answers)
        return tokens, answers

    def logits(
        self, tokens: Tensor, hooks: Hooks | None = None, *, every_position: bool = False
    ) -> Tensor:
        """The last position's logits [example, vocabulary], or [example, position, vocabulary].

        `hooks` maps a TransformerLens hook's name to a function of the activation, which may
        return a replacement, and may have TransformerLens's `hook` parameter. It sees at most
        4,096 examples at a time.
        """
        hooked = partial(borrowed_bridge, self.weights, self.operations)
        return hooked_logits(hooked, tokens.split(EXAMPLES_PER_PASS), hooks, every_position)

    def activations(self, tokens: Tensor, names: Sequence[str]) -> list[Tensor]:
        """The activation at each of these hooks, in order."""
        return activations_of(partial(self.logits, tokens), names)

    def edited(self, changes: Mapping[str, Tensor]) -> "Model":
        """A copy with some weights replaced."""
        for name, weight in changes.items():
            if name not in self.weights or weight.shape != self.weights[name].shape:
                raise InputError(f"the model has no {name} of shape {tuple(weight.shape)}")
        weights = {n: changes.get(n, w).to(w.dtype, copy=True) for n, w in self.weights.items()}
        return dataclasses.replace(self, weights=weights)

    def lens(self) -> Any:
        """A new `TransformerBridge` with a copy of the weights."""
        return new_bridge(self.weights, self.operations)


def hooked_logits(
    hooked: Callable[[Hooks], AbstractContextManager[Any]],
    batches: Sequence[Tensor],
    hooks: Hooks | None,
    every_position: bool,
) -> Tensor:
    """`Model.logits` for any bridge, which `hooked` lends with the hooks in place."""
    fired: set[str] = set()
    adapted = adapted_hooks(hooks, fired)
    wanted = set(adapted)
    if not every_position and not any("unembed" in name for name in wanted):
        adapted["unembed.hook_in"] = lambda residual, hook: residual[:, -1:]
    kept = slice(None) if every_position else -1
    with hooked(adapted) as bridge, torch.no_grad():
        parts = [bridge(batch)[:, kept].contiguous() for batch in batches]
    # TransformerLens accepts names that it never calls, and an ablation then shows no effect.
    if silent := wanted - fired:
        raise InputError(f"the hook {min(silent)} never fired")
    return torch.cat(parts)


def activations_of(run: Callable[[Hooks], object], names: Sequence[str]) -> list[Tensor]:
    if isinstance(names, str):
        raise InputError(f"names must be a list, such as [{names!r}]")
    seen: dict[str, list[Tensor]] = {name: [] for name in names}
    run({name: parts.append for name, parts in seen.items()})
    return [torch.cat(seen[name]) for name in names]


def adapted_hooks(hooks: Hooks | None, fired: set[str]) -> dict[str, Callable[..., Tensor]]:
    """As TransformerLens calls them. Each adds its name to `fired` when it runs."""
    if not isinstance(hooks := hooks or {}, Mapping):
        raise InputError("hooks must be a dict from hook names to functions, not a list")
    return {name: _adapt(name, edit, fired) for name, edit in hooks.items()}


def _adapt(name: str, edit: Callable[..., Tensor | None], fired: set[str]) -> Callable[..., Tensor]:
    if name.endswith("hook_attn_scores"):
        raise InputError(
            f"{name} gives the pattern after softmax in TransformerLens 4, and ignores edits; "
            "compute scores from hook_q and hook_k"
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
