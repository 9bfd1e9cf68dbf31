"""`Experiment`: a model, examples and a metric, under ablation and patching."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, overload

import torch
from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.common.grouping import grouped
from circuitclaims.measure.activations import direct_logit_differences
from circuitclaims.measure.alignment import Search, unseen_by
from circuitclaims.measure.circuit_scope import Scope
from circuitclaims.measure.circuit_tests import MINIMAL, NECESSARY, SUFFICIENT, Test, Trials
from circuitclaims.measure.donors import Ablating, Ablation, Donor, patching, zeros
from circuitclaims.measure.edge_sets import Edges
from circuitclaims.measure.examples import Examples, Metric
from circuitclaims.measure.interventions import Donors, Intervening, Reach, directly
from circuitclaims.measure.networks import AnyModel, network_of
from circuitclaims.measure.networks.base import Network
from circuitclaims.measure.parts import Edge, Head, Part, Parts, Subspace, Whole
from circuitclaims.measure.paths import along_paths
from circuitclaims.measure.positions import Placed, Placing, outside
from circuitclaims.measure.reading import read
from circuitclaims.measure.rewiring import edges_outside, rewired_scores


class Experiment:
    """A metric's mean over some examples, with parts of a model ablated or patched.

    A part is `Head(layer, head)`, `MLP(layer)`, `Residual(layer)`, or a name: a hook's in
    TransformerLens, and a submodule's in any other module. A `Neuron`, a `Subspace` and an `Edge`
    are finer parts.

    `at` limits a change to a position, a list of positions, `per_example(positions)`, or where
    booleans [example, position] are true. A dict such as `{Head(9, 9): -1, MLP(0): None}` gives
    each part its own positions. Every call runs the model as it is then, and leaves it so.

    Args:
        model: A `Model`, a `TransformerBridge`, or any module that takes one tensor.
        tokens: A tensor, or a list of sequences of any lengths, without padding. A `Model` has its
            held-out examples by default.
        answers: [example], for the last position, or [example, position], with -100 for none.
            `activations` needs none.
        metric: `accuracy`, `loss`, `logit_difference`, or a function of logits and answers that
            gives a row for each answer, where higher is better.
        wrong: For `logit_difference`, the tokens whose logits are taken from the answers'.
        reference: Another prompt for each example, of its length. Means and resamples then come
            from these, and `how="reference"` takes each example's own.
        groups: A label for each example, such as its template. Means and resamples stay within a
            group, and always within one length.
        batch_size: The most examples in one pass, in case your own hooks depend on that.
    """

    def __init__(
        self,
        model: AnyModel,
        tokens: Any = None,
        answers: Any = None,
        *,
        metric: Metric = "accuracy",
        wrong: Any = None,
        reference: Any = None,
        groups: Any = None,
        batch_size: int | None = None,
    ) -> None:
        if batch_size is not None and (not isinstance(batch_size, Integral) or batch_size < 1):
            raise InputError(f"batch_size must be a count of 1 or more, got {batch_size!r}")
        self._model, self._batch_size = model, batch_size
        network = self._network()
        self._examples = Examples.checked(network, tokens, answers, metric, wrong)
        self._ablating = Ablating(network, self._examples, reference, groups)
        self._placing = Placing(network, self._examples.inputs)

    def intact(self) -> float:
        """The metric with nothing changed."""
        return float(self.scores().mean())

    def scores(self) -> Tensor:
        """The metric for each answer, with nothing changed."""
        return Intervening(self._network(), self._examples).scores([{}], zeros)[0]

    def activations(self, part: Part, at: Any = None) -> Tensor:
        """The part's activations: [example, position, width], or [example, width] at one position.

        A neuron has a width of 1, and a subspace gives its coordinates in its basis. NaN fills the
        row of an example that has fewer positions than others.
        """
        return read(self._network(), self._examples, part, at)

    def ablate(self, parts: Parts, how: Ablation = "mean", *, at: Any = None) -> float:
        """The metric with these parts replaced by `zero`, a `mean`, `resample` or `reference`."""
        return self._ablated([self._placing.placed(parts, at)], how)[0]

    def ablate_each(
        self, parts: Parts, how: Ablation = "mean", *, at: Any = None
    ) -> dict[Part, float]:
        """`ablate`, for one part at a time."""
        each = self._placing.placed(parts, at)
        return dict(zip(each, self._ablated(_singly(each), how), strict=True))

    def keep(self, circuit: Parts, how: Ablation = "mean", *, among: Parts = "all") -> float:
        """The metric with everything but the circuit ablated, its own parts at other positions too.

        `among` is what may be ablated: `"all"` heads and MLPs, the `"heads"`, or a list of parts.
        For a circuit of edges it is `"all"` edges, or a set of them.
        """
        placed = self._placing.circuit(circuit)
        if not isinstance(circuit, Edges) and not _has_edges(placed):
            rest = outside(placed, self._scope(among, placed).divided_by(placed))
            return self._ablated([rest], how, unseen_by(placed, self._examples))[0]
        if not isinstance(among, str) or among != "all":
            rest = edges_outside(placed, self._placing.placed(among))
            return self._ablated([rest], how)[0]
        model = self._network().as_transformer()
        donor = self._ablating.donor(model, how)
        return _means(rewired_scores(model, self._examples, [placed], donor, are_kept=True))[0]

    def patch(
        self,
        parts: Parts,
        other: Any,
        *,
        at: Any = None,
        to: Parts | None = None,
        through: str = "qkv",
    ) -> float:
        """The metric with these parts' activations taken from a run on the tokens `other`.

        `other` may be a dict that gives each part its own tokens.

        With `to`, this is path patching. The change reaches only those parts, along the residual
        stream and through no other head or MLP. `through` says which inputs of their heads.
        """
        return self._patched([self._placing.placed(parts, at)], other, to, through)[0]

    def patch_each(
        self,
        parts: Parts,
        other: Any,
        *,
        at: Any = None,
        to: Parts | None = None,
        through: str = "qkv",
    ) -> dict[Part, float]:
        """`patch`, for one part at a time. It runs `other` only once."""
        each = self._placing.placed(parts, at)
        return dict(zip(each, self._patched(_singly(each), other, to, through), strict=True))

    @overload
    def find_subspace(
        self,
        part: Whole,
        dimensions: int,
        other: Any,
        answers: Any = None,
        at: Any = None,
        *,
        steps: int = ...,
        lr: float = ...,
    ) -> Subspace: ...

    @overload
    def find_subspace(
        self,
        part: Whole,
        dimensions: Sequence[int],
        other: Sequence[Any],
        answers: Any = None,
        at: Any = None,
        *,
        steps: int = ...,
        lr: float = ...,
    ) -> list[Subspace]: ...

    def find_subspace(
        self,
        part: Whole,
        dimensions: int | Sequence[int],
        other: Any,
        answers: Any = None,
        at: Any = None,
        *,
        steps: int = 1000,
        lr: float = 0.01,
    ) -> Subspace | list[Subspace]:
        """The subspace whose patch from `other` best produces `answers`, by gradient descent.

        This is distributed alignment search. `answers` are the experiment's own by default. Lists
        of dimensions and of inputs give orthogonal subspaces, which are patched together.

        A quarter of the examples are held out. The subspace remembers the rest, and no experiment
        scores it on those, so `patch(subspace, other)` is a held-out score.
        """
        if not isinstance(part, Whole):
            raise InputError(f"a search is in one Head, MLP, Residual or name, got {part!r:.60}")
        network, own = self._network(), self._examples
        are_several = isinstance(dimensions, Sequence)
        sizes: list[Any] = list(dimensions) if isinstance(dimensions, Sequence) else [dimensions]
        others = other if are_several else [other]
        if not isinstance(others, list | tuple) or len(others) != len(sizes) or not sizes:
            raise InputError("a list of dimensions needs a list as other, with inputs for each")
        mask = self._placing.placed(part, at)[part]
        search = Search(network, own.aiming_at(network, answers), part, mask)
        donors = [own.counterparts(network, "other", inputs) for inputs in others]
        found = search.subspaces(sizes, donors, steps, lr)
        return found if are_several else found[0]

    def direct_effects(self) -> dict[Head, float]:
        """What each head writes straight to the logit difference, as `head_logits` counts it."""
        examples = self._examples
        if examples.wrong is None or examples.every_position:
            raise InputError("direct effects need metric='logit_difference' and answers [example]")
        table = direct_logit_differences(self._network().as_transformer(), examples, examples.wrong)
        indices = torch.ones_like(table).nonzero().tolist()
        return {Head(layer, head): float(table[layer, head]) for layer, head in indices}

    def sufficient(
        self, circuit: Parts, how: Ablation = "mean", *, among: Parts = "all", random_sets: int = 20
    ) -> dict[str, float]:
        """`score` is the circuit's faithfulness: `keep`, on a scale from 0 to 1.

        The intact model has 1, and the model with all of `among` ablated has 0. `random` is the
        mean score of other sets of the same size, and `beats` the share of them that score less.
        """
        return self._tested(SUFFICIENT, circuit, how, among, random_sets)

    def necessary(
        self, circuit: Parts, how: Ablation = "mean", *, among: Parts = "all", random_sets: int = 20
    ) -> dict[str, float]:
        """As `sufficient`, where `score` is the share lost when the circuit is ablated."""
        return self._tested(NECESSARY, circuit, how, among, random_sets)

    def minimal(
        self, circuit: Parts, how: Ablation = "mean", *, among: Parts = "all", random_sets: int = 20
    ) -> dict[str, float]:
        """As `sufficient`, where `score` is the least that the circuit loses with any one part."""
        return self._tested(MINIMAL, circuit, how, among, random_sets)

    def prune(
        self, faithfulness: float, how: Ablation = "mean", *, among: Parts = "all"
    ) -> set[Part]:
        """Find a circuit, by dropping the part that costs least while this faithfulness remains.

        Faithfulness is the `score` of `sufficient`. With n parts it takes up to n²/2 passes.
        """
        return self._trials(among, {}, how).pruned(faithfulness)

    def _network(self) -> Network:
        """The model's network. It is made anew, since the model may have changed its mode."""
        return network_of(self._model, self._batch_size)

    def _scope(self, among: Parts, circuit: Placed) -> Scope:
        return Scope.of(among, circuit, self._placing, self._examples.probe(self._network()))

    def _ablated(
        self, runs: list[Placed], how: Ablation, examples: Examples | None = None
    ) -> list[float]:
        network = self._network()
        donor = self._ablating.donor(network, how)
        return self._changed(network, examples or self._examples, runs, donor)

    def _patched(
        self, runs: list[Placed], other: Any, to: Parts | None, through: str
    ) -> list[float]:
        receivers = {} if to is None else self._placing.placed(to)
        if through != "qkv" and not any(isinstance(part, Head) for part in receivers):
            raise InputError("through= names inputs of the heads in to=, and there are none")
        network, examples = self._network(), unseen_by(receivers, self._examples)
        senders = [part for run in runs for part in run]
        route: Reach = directly
        if receivers:
            route = along_paths(senders, receivers, through, network, examples.probe(network))
        return self._changed(network, examples, runs, self._donors(network, senders, other), route)

    def _donors(self, network: Network, parts: list[Part], other: Any) -> Donors:
        if not isinstance(other, Mapping):
            return patching(network, self._examples.counterparts(network, "other", other))
        if _has_edges(parts):
            raise InputError("all edges are patched from the same inputs, so other is no dict")
        for part in set(parts) ^ other.keys():
            raise InputError(
                f"a dict as other gives inputs for each patched part, and only one names {part}"
            )
        donors: dict[Part, Donor] = {}
        for sharing in grouped(parts, lambda part: id(other[part])).values():
            inputs = self._examples.counterparts(network, "other", other[sharing[0]])
            donors |= dict.fromkeys(sharing, patching(network, inputs))
        return donors

    def _changed(
        self,
        network: Network,
        examples: Examples,
        runs: list[Placed],
        donors: Donors,
        route: Reach = directly,
    ) -> list[float]:
        """The metric in each pass, with that pass's parts or edges replaced."""
        parts = [part for run in runs for part in run]
        if _has_edges(parts) and callable(donors):
            model = network.as_transformer()
            return _means(rewired_scores(model, examples, runs, donors, are_kept=False))
        return _means(Intervening(network, unseen_by(parts, examples)).scores(runs, donors, route))

    def _tested(
        self, test: Test, circuit: Parts, how: Ablation, among: Parts, random_sets: int
    ) -> dict[str, float]:
        placed = self._placing.placed(circuit)
        return self._trials(among, placed, how).against_random_sets(test, placed, random_sets)

    def _trials(self, among: Parts, circuit: Placed, how: Ablation) -> Trials:
        if _has_edges(circuit) or isinstance(among, Edges):
            raise InputError(
                "random edges hardly ever join the embeddings to the logits, so beating them would "
                "show nothing. Use keep or ablate, and give the claim a control of its own"
            )
        scope = self._scope(among, circuit)
        examples = unseen_by([*circuit, *scope.parts], self._examples)
        intervening = Intervening(self._network(), examples)
        donor = self._ablating.donor(intervening.network, how)
        sign = -1 if examples.metric == "loss" else 1

        def ablated(runs: list[Placed]) -> list[Tensor]:
            return [sign * run for run in intervening.scores(runs, donor)]

        return Trials(scope, ablated, examples.distinct_answers)


def _has_edges(parts: Iterable[Part]) -> bool:
    return any(isinstance(part, Edge) for part in parts)


def _means(runs: list[Tensor]) -> list[float]:
    return [float(run.mean()) for run in runs]


def _singly(parts: Placed) -> list[Placed]:
    return [{part: mask} for part, mask in parts.items()]
