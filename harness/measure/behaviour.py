"""What a model does on its held-out examples, intact and under interventions."""

from collections.abc import Iterable
from typing import Literal

from torch import Tensor

from circuitclaims.model_zoo.model import Hooks, Model


def accuracy(model: Model, hooks: Hooks | None = None) -> float:
    """On the held-out examples, under `hooks` as `Model.logits` takes them."""
    tokens, answers = model.held_out()
    return share_correct(model.logits(tokens, hooks), answers)


def share_correct(logits: Tensor, answers: Tensor) -> float:
    return int((logits.argmax(1) == answers).sum()) / len(answers)


def answer_log_probabilities(model: Model) -> Tensor:
    tokens, answers = model.held_out()
    # In float32, a confident model's loss rounds to zero.
    return model.logits(tokens).double().log_softmax(1).gather(1, answers[:, None])[:, 0]


def averaged_embeddings(model: Model, tokens: Iterable[int]) -> Model:
    """A copy that cannot tell these tokens apart: each has their mean embedding."""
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
    """The accuracy lost when layer `writer`'s whole output is taken from one input of `reader`."""
    return accuracy(model) - accuracy_without_composition(model, path, writer=writer, reader=reader)


def accuracy_without_composition(
    model: Model, path: str, *, writer: int = 0, reader: int = 1
) -> float:
    written: list[Tensor] = []
    # TransformerLens 4 never fires hook_q_input and its like.
    hooks = {
        f"blocks.{writer}.hook_attn_out": written.append,
        f"blocks.{reader}.attn.{path}.hook_in": lambda residual: residual - written.pop(),
    }
    return accuracy(model, hooks)
