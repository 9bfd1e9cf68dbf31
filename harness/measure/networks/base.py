"""What instruments ask of a model, whatever its kind."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from circuitclaims.common.errors import InputError
from circuitclaims.measure.norms import Norm
from circuitclaims.model_zoo.hooks import Hooks, activations_of
from circuitclaims.model_zoo.model import EXAMPLES_PER_PASS
from circuitclaims.model_zoo.randomness import seeded


class Network(ABC):
    pad_is_also_text = False
    """Whether the padding token also begins or ends a text, as GPT-2's does."""
    batch_size: int | None = None
    """How many examples a pass takes, if the user has chosen that."""

    @abstractmethod
    def logits(
        self, inputs: Tensor, hooks: Hooks | None = None, *, every_position: bool = False
    ) -> Tensor:
        """As `Model.logits`. No hook outlives the call, and the owner's own hooks stay."""

    def examples_per_pass(self, inputs: Tensor) -> int:
        return EXAMPLES_PER_PASS

    def batches(self, inputs: Tensor) -> list[slice]:
        """The rows that take one pass each."""
        size = self.batch_size or self.examples_per_pass(inputs)
        return [slice(start, start + size) for start in range(0, len(inputs), size)]

    def activations(self, inputs: Tensor, names: list[str]) -> list[Tensor]:
        return activations_of(partial(self.logits, inputs), names)

    def activations_by_name(self, inputs: Tensor, names: list[str]) -> dict[str, Tensor]:
        """The activation at each of these hooks. With none, the model does not run."""
        return dict(zip(names, self.activations(inputs, names), strict=True)) if names else {}

    def held_out(self) -> tuple[Tensor, Tensor]:
        raise InputError("only a Model has held-out examples of its own; give tokens and answers")

    def require_fit(self, inputs: Tensor) -> None:
        if not inputs.ndim or not len(inputs):
            raise InputError("there are no examples; they lie along the first axis")

    def padding(self, inputs: Tensor) -> Tensor | None:
        """Where prompts have ended, as [example, position].

        None if none has, or without a tokenizer.
        """
        return None

    def require_no_padding_at(self, inputs: Tensor, positions: Any, what: str) -> None:
        if (padding := self.padding(inputs)) is not None and padding[:, positions].any():
            raise padding_error(what)

    def require_effect(self, name: str, inputs: Tensor) -> None:
        """Raise if the model ignores edits to this hook, which would look like having no effect."""

        def run(hooks: Hooks) -> Tensor:
            # Dropout that stays on must not pass for an effect.
            with seeded(0):
                return self.logits(inputs, hooks, every_position=True)

        if torch.equal(run({name: _spoiled}), run({})):
            raise InputError(
                f"an edit of {name} never reaches the model's output; edit what follows it"
            )

    def require_separate_examples(self, inputs: Tensor) -> None:
        """Raise if one example's output depends on the others in its batch."""
        return

    def has_channels(self) -> bool:
        """Whether an activation with three axes may be [example, channel, position]."""
        return False

    @abstractmethod
    def as_transformer(self) -> "Transformer": ...


class Transformer(Network):
    """A network whose layers and heads are known. Weights go by `HookedTransformer`'s names."""

    n_layers: int
    n_heads: int
    d_vocab: int
    has_mlps: bool
    is_shortformer: bool
    n_ctx: int
    is_known_to_be_plain = False
    """Whether it has a recipe's architecture, which needs no trial before it is taken apart."""

    @abstractmethod
    def weight(self, name: str) -> Tensor: ...

    @abstractmethod
    def norm(self, name: str) -> Norm: ...

    @abstractmethod
    def with_embedding(self, W_E: Tensor) -> Any:
        """A copy of the model, of its own kind, with another embedding."""

    @abstractmethod
    def require_plain_stream(self) -> None:
        """Raise unless heads add z W_O to the residual stream, which known norms and W_U read."""

    @contextmanager
    def noting_layers(self) -> Iterator[dict[int, object]]:
        """A context in which a pass notes what each layer returned, if skipping them would pay."""
        yield {}

    @contextmanager
    def skipping(self, returned: Mapping[int, object]) -> Iterator[None]:
        """A context in which these layers do no work, and return what they did before."""
        yield

    @property
    def final_residual(self) -> str:
        return f"blocks.{self.n_layers - 1}.hook_resid_post"

    def as_transformer(self) -> "Transformer":
        return self

    def trial_tokens(self) -> Tensor:
        """One short prompt, on which to try what the model's architecture allows."""
        return torch.arange(min(4, self.n_ctx))[None] % self.d_vocab

    def require_layer(self, layer: int) -> None:
        if not 0 <= layer < self.n_layers:
            raise InputError(f"the model has n_layers={self.n_layers}, so no layer {layer}")

    def require_one_width(self) -> None:
        """Raise unless the embedding is as wide as the residual stream, as every `Model`'s is."""

    def mlp_reads_heads(self, layer: int, inputs: Tensor) -> bool:
        """Whether a layer's MLP reads its heads.

        In a parallel block, as Pythia has, it does not.
        """
        block, seen = f"blocks.{layer}", list[Tensor]()
        spoil = {f"{block}.attn.hook_z": lambda z: torch.full_like(z, torch.nan)}
        self.logits(inputs, {**spoil, f"{block}.hook_mlp_out": seen.append})
        return bool(seen[0].isnan().any())

    def require_fit(self, inputs: Tensor) -> None:
        super().require_fit(inputs)
        if inputs.ndim != 2 or inputs.is_floating_point():
            raise InputError(
                "tokens must be integers [example, position], "
                f"got {inputs.dtype} of shape {tuple(inputs.shape)}"
            )
        if inputs.min() < 0 or inputs.max() >= self.d_vocab:
            span = f"{int(inputs.min())} to {int(inputs.max())}"
            raise InputError(f"tokens must lie from 0 to {self.d_vocab - 1}, got {span}")


def _spoiled(activation: Tensor) -> Tensor:
    if activation.is_floating_point() or activation.is_complex():
        return torch.full_like(activation, torch.nan)
    return (activation == 0).to(activation.dtype)


def padding_error(what: str) -> InputError:
    return InputError(
        f"some prompts end in padding, which would be used for {what}; leave it out, since an "
        "Experiment takes a list of prompts of different lengths"
    )


def in_training(*roots: nn.Module) -> list[nn.Module]:
    return [module for root in roots for module in root.modules() if module.training]


@contextmanager
def evaluating(modules: list[nn.Module]) -> Iterator[None]:
    """Put modules in eval mode for a while, so that dropout and batch norm stay still."""
    # Through `vars`, since a module's own `__setattr__` would cost as much as a small pass.
    try:
        for module in modules:
            vars(module)["training"] = False
        yield
    finally:
        for module in modules:
            vars(module)["training"] = True
