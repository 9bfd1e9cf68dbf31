"""`Experiment`: a model, examples and a metric, under ablation and patching."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.measure.activations import direct_logit_differences
from circuitclaims.measure.circuit_tests import MINIMAL, NECESSARY, SUFFICIENT, Test, Trials
from circuitclaims.measure.donors import Ablating, Ablation, patching, zeros
from circuitclaims.measure.examples import Examples, Metric
from circuitclaims.measure.interventions import Intervening, Reach, directly
from circuitclaims.measure.networks import AnyModel, network_of
from circuitclaims.measure.networks.base import Network
from circuitclaims.measure.parts import MLP, Head, Part, Parts, heads_and_mlps
from circuitclaims.measure.paths import along_paths
from circuitclaims.measure.positions import Placed, Placing, outside


class Experiment:
    """A metric's mean over some examples, with parts of a model ablated or patched.

    A part is `Head(layer, head)`, `MLP(layer)`, `Residual(layer)`, or a name: a hook's in
    TransformerLens, and a submodule's in any other module. `at` limits a change to a position, a
    list of positions, `per_example(positions)`, or where booleans [example, position] are true. A
    dict such as `{Head(9, 9): -1, Head(5, 5): per_example(s2)}` gives each part its own positions.
    Every call runs the model as it is then, and leaves it so.

    Args:
        model: A `Model`, a `TransformerBridge`, or any module that takes one tensor.
        tokens: A tensor, or a list of sequences of any lengths, without padding. A `Model` has its
            held-out examples by default.
        answers: [example], for the last position, or [example, position], with -100 for none.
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
        """
        placed = self._placing.circuit(circuit)
        return self._ablated([outside(placed, self._whole(among, placed))], how)[0]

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
        return self._trials(self._whole(among, {}), how).pruned(faithfulness)

    def _network(self) -> Network:
        """The model's network. It is made anew, since the model may have changed its mode."""
        return network_of(self._model, self._batch_size)

    def _ablated(self, runs: list[Placed], how: Ablation) -> list[float]:
        network = self._network()
        donor = self._ablating.donor(network, how)
        return [
            float(run.mean()) for run in Intervening(network, self._examples).scores(runs, donor)
        ]

    def _patched(
        self, runs: list[Placed], other: Any, to: Parts | None, through: str
    ) -> list[float]:
        receivers = {} if to is None else self._placing.placed(to)
        if through != "qkv" and not any(isinstance(part, Head) for part in receivers):
            raise InputError("through= names inputs of the heads in to=, and there are none")
        network, examples = self._network(), self._examples
        route: Reach = directly
        if receivers:
            senders = [part for run in runs for part in run]
            route = along_paths(senders, receivers, through, network, examples.probe(network))
        donor = patching(network, examples.counterparts(network, "other", other))
        return [
            float(run.mean()) for run in Intervening(network, examples).scores(runs, donor, route)
        ]

    def _tested(
        self, test: Test, circuit: Parts, how: Ablation, among: Parts, random_sets: int
    ) -> dict[str, float]:
        placed = self._placing.placed(circuit)
        trials = self._trials(self._whole(among, placed), how)
        return trials.against_random_sets(test, placed, random_sets)

    def _trials(self, whole: Placed, how: Ablation) -> Trials:
        intervening = Intervening(self._network(), self._examples)
        donor = self._ablating.donor(intervening.network, how)
        sign = -1 if self._examples.metric == "loss" else 1

        def ablated(runs: list[Placed]) -> list[Tensor]:
            return [sign * run for run in intervening.scores(runs, donor)]

        return Trials(whole, ablated, self._examples.distinct_answers)

    def _whole(self, among: Parts, circuit: Placed) -> Placed:
        """What `among` names. The circuit may have other heads and MLPs, which are left alone."""
        network = self._placing.network
        if isinstance(among, str):
            if among not in ("all", "heads"):
                raise InputError(f"among takes 'all', 'heads' or a list of parts, got {among!r}")
            among = [p for p in heads_and_mlps(network) if among == "all" or isinstance(p, Head)]
        whole = self._placing.placed(among)
        for part in circuit.keys() - whole.keys():
            if not isinstance(part, Head | MLP) or part not in heads_and_mlps(network):
                raise InputError(
                    "a circuit is made of the model's heads and MLPs, or of the parts in among=, "
                    f"and has {part!r}"
                )
        return whole


def _singly(parts: Placed) -> list[Placed]:
    return [{part: mask} for part, mask in parts.items()]
