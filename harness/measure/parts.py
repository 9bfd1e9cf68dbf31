"""The parts of a model that an experiment can name."""

import hashlib
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.common.values import Labelled
from circuitclaims.measure.sequences import as_tensor

ALL_INPUTS = "qkv"


@dataclass(frozen=True)
class _OfLayer:
    layer: int

    def __post_init__(self) -> None:
        # An index often comes from `argmax`, and tensors that are equal have different hashes.
        for name, index in vars(self).items():
            vars(self)[name] = operator.index(index)


@dataclass(frozen=True)
class Head(_OfLayer):
    """An attention head. What is ablated or patched is its `z`, before W_O."""

    head: int

    def __str__(self) -> str:
        return f"{self.layer}.{self.head}"


@dataclass(frozen=True)
class MLP(_OfLayer):
    """A layer's MLP, by its output."""


@dataclass(frozen=True)
class Residual(_OfLayer):
    """The residual stream as it enters a layer. `Residual(n_layers)` is what the logits read."""


Node = Head | MLP | Residual
Whole = Node | str


@dataclass(frozen=True)
class Neuron(Labelled):
    """One neuron of a layer's MLP, after its activation function.

    With a name in place of the layer, it is one unit of that submodule's or hook's output.
    """

    layer: int | str
    index: int

    def __post_init__(self) -> None:
        try:
            vars(self)["index"] = operator.index(self.index)
            if not isinstance(self.layer, str):
                vars(self)["layer"] = operator.index(self.layer)
        except TypeError:
            raise InputError(
                f"a Neuron takes a layer or a name, and one integer index; got {self!r:.80}"
            ) from None
        if self.index < 0:
            raise InputError(f"neurons are counted from 0, got the index {self.index}")

    def __str__(self) -> str:
        if isinstance(self.layer, str):
            return f"{self.layer}[{self.index}]"
        return f"L{self.layer}N{self.index}"


@dataclass(frozen=True, repr=False)
class Subspace(Labelled):
    """The component of a part's activation that lies in the span of `basis`.

    `basis` is [k, width], or [width] for one direction. Its rows need not be orthogonal.
    """

    part: Whole
    basis: Tensor = field(compare=False)
    fitted_to: frozenset[bytes] = field(default=frozenset(), kw_only=True)
    """Fingerprints of the examples on which `find_subspace` fitted it. They are never scored."""
    frame: Tensor = field(init=False, compare=False)
    """Orthonormal rows with the same span."""
    digest: str = field(init=False)

    def __post_init__(self) -> None:
        if not isinstance(self.part, Whole):
            raise InputError(
                f"a Subspace lies in a Head, an MLP, a Residual or a name, got {self.part!r:.60}"
            )
        basis = _as_rows(self.basis)
        digest = hashlib.sha256(basis.numpy().tobytes()).hexdigest()
        vars(self).update(basis=basis, frame=_orthonormal(basis), digest=digest)

    def __repr__(self) -> str:
        # With the digest, two different subspaces never pass for one label.
        return f"{len(self.frame)}-d subspace {self.digest[:8]} of {in_words(self.part)}"


def _as_rows(given: Any) -> Tensor:
    is_list_of_rows = isinstance(given, list | tuple) and given and hasattr(given[0], "ndim")
    rows = [row.tolist() for row in given] if is_list_of_rows else given
    basis = torch.atleast_2d(as_tensor("basis", rows))
    if basis.ndim != 2 or basis.is_complex() or not basis.isfinite().all():
        raise InputError(
            "a basis must be finite real numbers of shape [k, width], "
            f"got {basis.dtype} of shape {tuple(basis.shape)}"
        )
    if not basis.any():
        raise InputError("the basis has rank zero, so its subspace holds nothing to change")
    copied: Tensor = basis.detach().to("cpu", torch.float64, copy=True)
    return copied


def _orthonormal(basis: Tensor) -> Tensor:
    # Rows of one length, so that a short one is not taken for rounding.
    rows = basis[basis.any(1)]
    _, sizes, directions = torch.linalg.svd(
        rows / rows.norm(dim=1, keepdim=True), full_matrices=False
    )
    rounding = sizes[0] * max(rows.shape) * torch.finfo(torch.float32).eps
    frame: Tensor = directions[sizes > rounding]
    return frame


@dataclass(frozen=True)
class Remainder:
    """What is left of a part's activation without these orthogonal subspaces."""

    part: Whole
    subspaces: tuple[Subspace, ...]


@dataclass(frozen=True)
class Edge(Labelled):
    """What one head, MLP or the logits read from one earlier part, along the residual stream.

    As a sender, `Residual(0)` is the embeddings, and `Residual(layer)` the whole stream there. As
    a receiver, `Residual(n_layers)` is the logits. `through` names a head's query, key and value.
    """

    sender: Node
    receiver: Node
    through: str = ALL_INPUTS

    def __post_init__(self) -> None:
        vars(self)["through"] = input_letters(self.through)
        if depth(self.sender) >= depth(self.receiver):
            raise InputError(
                f"the edge {self} leads backwards: its receiver is not after its sender"
            )
        if self.through != ALL_INPUTS and not isinstance(self.receiver, Head):
            raise InputError(f"through= names inputs of a head, and {self.receiver!r} is none")

    def __str__(self) -> str:
        arrow = f"{in_words(self.sender)} → {in_words(self.receiver)}"
        return arrow if self.through == ALL_INPUTS else f"{arrow} ({self.through})"

    def singly(self) -> list["Edge"]:
        """This edge, as one edge for each input of its receiver."""
        if len(self.through) == 1 or not isinstance(self.receiver, Head):
            return [self]
        return [Edge(self.sender, self.receiver, letter) for letter in self.through]


Piece = Neuron | Subspace | Remainder
Part = Whole | Piece | Edge
Parts = Part | Iterable[Part] | Mapping[Any, Any]
"""One part, several, or a dict that gives each its positions."""

ORDER_IN_A_LAYER = {Residual: 0, Head: 1, MLP: 2}


def listed(parts: Parts, *, may_be_empty: bool = False) -> list[Part]:
    """One part or several, each once."""
    found = [parts] if isinstance(parts, str) or not isinstance(parts, Iterable) else list(parts)
    for part in found:
        if not isinstance(part, Part):
            raise InputError(
                "a part is Head(layer, head), MLP(layer), Residual(layer), a name, or a Neuron, "
                f"Subspace or Edge, got {part!r}"
            )
    if not found and not may_be_empty:
        raise InputError("no part is named, so nothing would change")
    return list(dict.fromkeys(found))


def owner(part: Part) -> Part:
    """The part to which a neuron or a subspace belongs. Any other part is its own."""
    if isinstance(part, Neuron):
        return part.layer if isinstance(part.layer, str) else MLP(part.layer)
    return part.part if isinstance(part, Subspace | Remainder) else part


def depth(part: Part) -> tuple[int, int]:
    """How deep a part lies in the model. It can read only the parts of a smaller depth."""
    if not isinstance(part, Node):
        what = f"the name {part!r}" if isinstance(part, str) else repr(part)
        raise InputError(f"a path or an edge runs between Head, MLP and Residual, and not {what}")
    return part.layer, ORDER_IN_A_LAYER[type(part)]


def input_letters(through: str) -> str:
    """The inputs of a head that `through` names, in their usual order."""
    if not isinstance(through, str) or not through or set(through) - set(ALL_INPUTS):
        raise InputError(f"through takes some of the letters q, k and v, got {through!r}")
    return "".join(letter for letter in ALL_INPUTS if letter in through)


def in_words(part: Part) -> str:
    if isinstance(part, MLP | Residual):
        return f"{type(part).__name__} {part.layer}"
    return f"head {part}" if isinstance(part, Head) else str(part)
