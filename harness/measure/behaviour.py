"""What a model does on its held-out examples, intact and under interventions."""

from collections.abc import Callable, Iterable
from typing import Literal

import torch
from torch import Tensor

from circuitclaims.measure.norms import normalised
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.model import EXAMPLES_PER_PASS, Hooks, Model
from circuitclaims.model_zoo.tasks.task import NO_ANSWER


def accuracy(model: Model, hooks: Hooks | None = None) -> float:
    """The share of the held-out answers that the real pass gets right, LayerNorm included.

    `hooks` are as `Model.logits` takes them. Positions whose answer is -100 do not count.
    """
    tokens, answers = model.held_out()
    return share_correct(model.logits(tokens, hooks, every_position=answers.ndim == 2), answers)


def share_correct(logits: Tensor, answers: Tensor) -> float:
    return int((_choices(logits) == answers).sum()) / int((answers != NO_ANSWER).sum())


def _choices(logits: Tensor) -> Tensor:
    # NumPy's argmax is vectorised, and torch's is not.
    return torch.from_numpy(logits.numpy().argmax(-1))


def answer_log_probabilities(model: Model) -> Tensor:
    """One for each held-out answer."""
    tokens, answers = model.held_out()
    asked = answers != NO_ANSWER
    logits = model.logits(tokens, every_position=answers.ndim == 2)
    return log_probabilities(logits[asked], answers[asked])


def log_probabilities(logits: Tensor, answers: Tensor) -> Tensor:
    # In float32, a confident model's loss rounds to zero.
    parts = zip(logits.split(EXAMPLES_PER_PASS), answers.split(EXAMPLES_PER_PASS), strict=True)
    return torch.cat([x.double().log_softmax(1).gather(1, y[:, None])[:, 0] for x, y in parts])


def averaged_embeddings(model: Model, tokens: Iterable[int]) -> Model:
    """A copy in which these tokens share their mean embedding, taken before any LayerNorm."""
    rows, W_E = list(tokens), model.weights["embed.W_E"].clone()
    W_E[rows] = W_E[rows].mean(0)
    return model.edited({"embed.W_E": W_E})


def without_direction(model: Model, direction: Tensor) -> Model:
    """A copy with a unit `direction` projected out of the centred embedding."""
    W_E = model.weights["embed.W_E"].double()
    along = (W_E - W_E.mean(0)) @ direction
    return model.edited({"embed.W_E": W_E - along[:, None] * direction})


def composition_drop(
    model: Model, path: Literal["q", "k", "v"], *, writer: int = 0, reader: int = 1
) -> float:
    """The accuracy lost when layer `writer`'s attention output is taken from one input of `reader`.

    It is taken out before the reader's LayerNorm, which then normalises what is left.
    """
    return accuracy(model) - accuracy_without_composition(model, path, writer=writer, reader=reader)


def accuracy_without_composition(
    model: Model, path: str, *, writer: int = 0, reader: int = 1
) -> float:
    if writer >= reader:
        raise InputError(f"layer {reader} cannot read layer {writer}, which is not before it")
    if reader >= (layers := model.architecture.n_layers):
        raise InputError(f"the model has n_layers={layers}, so no layer {reader} to do the reading")
    written: list[Tensor] = []
    edit = input_hooks(model, reader, path, lambda residual: residual - written.pop())
    return accuracy(model, {f"blocks.{writer}.hook_attn_out": written.append, **edit})


def input_hooks(model: Model, layer: int, path: str, edit: Callable[[Tensor], Tensor]) -> Hooks:
    """Hooks that edit the residual stream for one of a layer's q, k and v, before its norm."""
    block = f"blocks.{layer}"
    before: list[Tensor] = []

    def edited_input(whole: Tensor) -> Tensor:
        edited = normalised(model, f"{block}.ln1", edit(before.pop()))
        if path != "v" and model.operations.positional_embedding_type == "shortformer":
            return edited + model.weights["pos_embed.W_pos"][: whole.shape[1]]
        return edited

    # TransformerLens 4 never fires hook_q_input and its like, and hook_in comes after the norm.
    return {f"{block}.hook_resid_pre": before.append, f"{block}.attn.{path}.hook_in": edited_input}
