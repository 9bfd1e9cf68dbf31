"""Sets of edges: all that join some parts, or those that another tool has listed."""

import re
from collections.abc import Iterable, Iterator, Set
from typing import Any

from circuitclaims.common.errors import InputError
from circuitclaims.measure.parts import (
    ALL_INPUTS,
    MLP,
    Edge,
    Head,
    Node,
    Parts,
    Residual,
    depth,
    input_letters,
    listed,
)

HEAD_NAME = re.compile(r"a([0-9]+)\.h?([0-9]+)(?:[.<]([qkv])>?)?")
MLP_NAME = re.compile(r"(?:mlp |m)([0-9]+)")


class Edges(Set[Edge]):
    """A set of edges, in which one through a head's query, key and value counts as three.

    So taking away an edge works however `through` was written on either side.
    """

    def __init__(self, given: Iterable[object] = ()) -> None:
        self._members = dict.fromkeys(single for edge in given for single in _edge(edge).singly())

    def __contains__(self, edge: object) -> bool:
        return isinstance(edge, Edge) and all(single in self._members for single in edge.singly())

    def __iter__(self) -> Iterator[Edge]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Set) and self._members == Edges(other)._members

    def __sub__(self, other: Iterable[Any]) -> "Edges":
        taken = Edges(other)
        return Edges(edge for edge in self if edge not in taken)

    def __rsub__(self, other: Iterable[Any]) -> "Edges":
        return Edges(other) - self

    def __and__(self, other: Iterable[Any]) -> "Edges":
        return self - (self - other)

    __rand__ = __and__

    def __repr__(self) -> str:
        return f"<{len(self):,} edges>"


def _edge(given: object) -> Edge:
    if not isinstance(given, Edge):
        raise InputError(f"edges cannot go with another kind of part, such as {given!r:.60}")
    return given


def edges(senders: Parts, receivers: Parts, through: str = ALL_INPUTS) -> Edges:
    """Every edge that leads forwards from one of `senders` to one of `receivers`.

    `through` chooses among the inputs of the receivers that are heads. Join sets of edges with
    `|`, and take one from another with `-`.
    """
    letters = input_letters(through)
    starts: list[Any] = listed(senders)
    ends: list[Any] = listed(receivers)
    if letters != ALL_INPUTS and not any(isinstance(end, Head) for end in ends):
        raise InputError("through= names inputs of the receiving heads, and there are none")
    found = Edges(
        Edge(start, end, letters if isinstance(end, Head) else ALL_INPUTS)
        for end in ends
        for start in starts
        if depth(start) < depth(end)
    )
    if not found:
        raise InputError("every edge would lead backwards: no receiver is after a sender")
    return found


def named_edges(names: Iterable[object], n_layers: int) -> Edges:
    """Edges by auto-circuit's or EAP-IG's names, such as `A5.1->A9.1.Q` or `m8->logits`.

    `n_layers` is the model's, and says where the logits are.
    """
    return Edges(
        _named(str(name), n_layers) for name in ([names] if isinstance(names, str) else names)
    )


def _named(name: str, n_layers: int) -> Edge:
    sender, _, receiver = name.partition("->")
    (start, _), (end, through) = (_node(text, name, n_layers) for text in (sender, receiver))
    return Edge(start, end, through)


def _node(text: str, name: str, n_layers: int) -> tuple[Node, str]:
    """The part that one end of an edge's name stands for, and the inputs that it names."""
    text = text.strip().lower()
    if head := HEAD_NAME.fullmatch(text):
        return Head(int(head[1]), int(head[2])), head[3] or ALL_INPUTS
    if mlp := MLP_NAME.fullmatch(text):
        return MLP(int(mlp[1])), ALL_INPUTS
    if text in ("resid start", "input"):
        return Residual(0), ALL_INPUTS
    if text in ("resid end", "logits"):
        return Residual(n_layers), ALL_INPUTS
    raise InputError(
        f"{name!r:.60} is not an edge as auto-circuit or EAP-IG names one, such as "
        "'A5.1->A9.1.Q' or 'a5.h1->m8'"
    )
