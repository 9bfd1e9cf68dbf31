"""What a model does on its examples, intact and with its embedding or its inputs edited."""

from collections.abc import Iterable
from typing import Any, Literal, TypeVar

from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.measure.examples import Examples, in_order
from circuitclaims.measure.networks import AnyModel, network_of, transformer_of
from circuitclaims.measure.networks.base import Network, Transformer
from circuitclaims.model_zoo.hooks import Hooks, noting_edits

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
    return _accuracy_under(hooks or {}, network, examples)


def _accuracy_under(hooks: Hooks, network: Network, examples: Examples) -> float:
    edited: set[str] = set()
    noting = noting_edits(hooks, edited)
    scores = in_order(
        examples.scores(network, rows, noting) for rows in examples.inputs.by_length()
    )
    for name in sorted(edited):
        network.require_effect(name, examples.probe(network))
    return float(scores.mean())


def averaged_embeddings(model: SameKind, tokens: Iterable[int]) -> SameKind:
    """A copy in which these tokens share their mean embedding, taken before any LayerNorm."""
    network = transformer_of(model)
    rows, W_E = list(tokens), network.weight("embed.W_E").clone()
    W_E[rows] = W_E[rows].mean(0)
    copied: SameKind = network.with_embedding(W_E)
    return copied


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
    if writer >= reader:
        raise InputError(f"layer {reader} cannot read layer {writer}, which is not before it")
    network = transformer_of(model)
    network.require_layer(reader)
    network.require_plain_stream()
    examples = Examples.checked(network, tokens, answers)
    intact = _accuracy_under({}, network, examples)
    return intact - _accuracy_without(network, examples, path, writer, reader)


def _accuracy_without(
    network: Transformer, examples: Examples, path: str, writer: int, reader: int
) -> float:
    block = f"blocks.{reader}"
    written, stream = list[Tensor](), list[Tensor]()

    def without_written(whole: Tensor) -> Tensor:
        edited = network.norm(f"{block}.ln1")(stream.pop() - written.pop())
        if path != "v" and network.is_shortformer:
            return edited + network.weight("pos_embed.W_pos")[: whole.shape[1]]
        return edited

    hooks: Hooks = {
        f"blocks.{writer}.hook_attn_out": written.append,
        f"{block}.hook_resid_pre": stream.append,
        # TransformerLens 4 never fires hook_q_input and its like, and hook_in comes after the norm.
        f"{block}.attn.{path}.hook_in": without_written,
    }
    return _accuracy_under(hooks, network, examples)
