"""What a model does on its examples, intact and with its embedding or its inputs edited."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar

from torch import Tensor

from circuitclaims.measure.examples import Examples, are_correct, log_probabilities
from circuitclaims.measure.networks import AnyModel, network_of, transformer_of
from circuitclaims.measure.networks.base import Transformer
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.hooks import Hooks, noting_edits
from circuitclaims.model_zoo.model import Model
from circuitclaims.model_zoo.tasks.task import NO_ANSWER

SameKind = TypeVar("SameKind", bound=AnyModel)


def accuracy(
    model: AnyModel, hooks: Hooks | None = None, *, tokens: Any = None, answers: Any = None
) -> float:
    """The share of the answers that the real pass gets right, LayerNorm included.

    A `Model` has its held-out tokens and answers by default. `hooks` are as `Model.logits` takes
    them. Positions whose answer is -100 do not count.
    """
    network = network_of(model)
    examples = Examples.checked(network, tokens, answers)
    edited: set[str] = set()
    scores = examples.scores(network, slice(None), noting_edits(hooks, edited))
    # For some architectures, TransformerLens calls a hook only after the model has moved on.
    for name in sorted(edited) if isinstance(network, Transformer) else []:
        network.require_effect(name, examples.inputs)
    return float(scores.mean())


def share_correct(logits: Tensor, answers: Tensor) -> float:
    return float(are_correct(logits, answers).mean())


def answer_log_probabilities(model: Model) -> Tensor:
    """One for each held-out answer."""
    tokens, answers = model.held_out()
    asked = answers != NO_ANSWER
    logits = model.logits(tokens, every_position=answers.ndim == 2)
    return log_probabilities(logits[asked], answers[asked])


def averaged_embeddings(model: SameKind, tokens: Iterable[int]) -> SameKind:
    """A copy in which these tokens share their mean embedding, taken before any LayerNorm."""
    network = transformer_of(model)
    rows, W_E = list(tokens), network.weight("embed.W_E").clone()
    W_E[rows] = W_E[rows].mean(0)
    copied: SameKind = network.with_embedding(W_E)
    return copied


def without_direction(model: Model, direction: Tensor) -> Model:
    """A copy with a unit `direction` projected out of the centred embedding."""
    W_E = model.weights["embed.W_E"].double()
    along = (W_E - W_E.mean(0)) @ direction
    return model.edited({"embed.W_E": W_E - along[:, None] * direction})


def composition_drop(
    model: AnyModel,
    path: Literal["q", "k", "v"],
    *,
    writer: int = 0,
    reader: int = 1,
    tokens: Any = None,
    answers: Any = None,
) -> float:
    """The accuracy lost when layer `writer`'s attention output is taken from one input of `reader`.

    It is taken out before the reader's LayerNorm, which then normalises what is left.
    """
    hooks = without_composition(model, path, writer=writer, reader=reader)
    intact, without = (accuracy(model, h, tokens=tokens, answers=answers) for h in (None, hooks))
    return intact - without


def without_composition(model: AnyModel, path: str, *, writer: int = 0, reader: int = 1) -> Hooks:
    if writer >= reader:
        raise InputError(f"layer {reader} cannot read layer {writer}, which is not before it")
    written: list[Tensor] = []
    edit = input_hooks(model, reader, path, lambda residual: residual - written.pop())
    return {f"blocks.{writer}.hook_attn_out": written.append, **edit}


def input_hooks(model: AnyModel, layer: int, path: str, edit: Callable[[Tensor], Tensor]) -> Hooks:
    """Hooks that edit the residual stream for one of a layer's q, k and v, before its norm."""
    network, block = transformer_of(model), f"blocks.{layer}"
    network.require_layer(layer)
    network.require_plain_stream()
    before: list[Tensor] = []

    def edited_input(whole: Tensor) -> Tensor:
        edited = network.norm(f"{block}.ln1")(edit(before.pop()))
        if path != "v" and network.is_shortformer:
            return edited + network.weight("pos_embed.W_pos")[: whole.shape[1]]
        return edited

    # TransformerLens 4 never fires hook_q_input and its like, and hook_in comes after the norm.
    return {f"{block}.hook_resid_pre": before.append, f"{block}.attn.{path}.hook_in": edited_input}
