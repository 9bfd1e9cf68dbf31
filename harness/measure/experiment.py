"""`Experiment`: a model, examples and a metric, under ablation and patching."""

from typing import Any

import torch
from torch import Tensor

from circuitclaims.measure.activations import direct_logit_differences
from circuitclaims.measure.circuit_tests import (
    MINIMAL,
    NECESSARY,
    SUFFICIENT,
    Test,
    against_random_sets,
)
from circuitclaims.measure.examples import Examples, Metric
from circuitclaims.measure.interventions import Ablation, Intervening, Reach, directly, zeros
from circuitclaims.measure.networks import AnyModel, network_of, transformer_of
from circuitclaims.measure.parts import Head, Part, Parts, heads_and_mlps, listed
from circuitclaims.measure.paths import along_paths
from circuitclaims.model_zoo.errors import InputError


class Experiment:
    """A metric's mean over some examples, with parts of a model ablated or patched.

    A part is `Head(layer, head)`, `MLP(layer)`, `Residual(layer)`, or a name: a hook's in
    TransformerLens, and a submodule's in any other module. `at` limits a change to a position, a
    list of positions, or where booleans [example, position] are true. Every call runs the model
    as it is then, and leaves it so.

    Args:
        model: A `Model`, a `TransformerBridge`, or any module that takes one tensor.
        tokens: The inputs. A `Model` has its held-out examples by default.
        answers: [example], for the last position, or [example, position], with -100 for none.
        metric: `accuracy`, `loss`, `logit_difference`, or a function of logits and answers that
            gives a row for each answer, where higher is better.
        wrong: For `logit_difference`, the tokens whose logits are taken from the answers'.
    """

    def __init__(
        self,
        model: AnyModel,
        tokens: Any = None,
        answers: Any = None,
        *,
        metric: Metric = "accuracy",
        wrong: Any = None,
    ) -> None:
        self._model = model
        self._examples = Examples.checked(network_of(model), tokens, answers, metric, wrong)

    def intact(self) -> float:
        """The metric with nothing changed."""
        return float(self.scores().mean())

    def scores(self) -> Tensor:
        """The metric for each answer, with nothing changed."""
        return self._intervening().scores([[]], zeros)[0]

    def ablate(self, parts: Parts, how: Ablation = "mean", *, at: Any = None) -> float:
        """The metric with these parts all set to zero, their mean, or another example's values."""
        return self._ablated([listed(parts)], how, at)[0]

    def ablate_each(
        self, parts: Parts, how: Ablation = "mean", *, at: Any = None
    ) -> dict[Part, float]:
        """`ablate`, for one part at a time."""
        each = listed(parts)
        return dict(zip(each, self._ablated([[part] for part in each], how, at), strict=True))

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
        return self._patched([listed(parts)], other, at, to, through)[0]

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
        each = listed(parts)
        found = self._patched([[part] for part in each], other, at, to, through)
        return dict(zip(each, found, strict=True))

    def direct_effects(self) -> dict[Head, float]:
        """What each head writes straight to the logit difference, as `head_logits` counts it."""
        examples = self._examples
        if examples.wrong is None or examples.every_position:
            raise InputError("direct effects need metric='logit_difference' and answers [example]")
        model = transformer_of(self._model)
        table = direct_logit_differences(model, examples.inputs, examples.answers, examples.wrong)
        indices = torch.ones_like(table).nonzero().tolist()
        return {Head(layer, head): float(table[layer, head]) for layer, head in indices}

    def sufficient(
        self, circuit: Parts, how: Ablation = "mean", *, random_sets: int = 20
    ) -> dict[str, float]:
        """`score` is the share of the metric that remains when every other part is ablated.

        A share is 1 for the intact model, and 0 with all heads and MLPs ablated. `random` is the
        mean score of other sets of the same size, and `beats` the share of them that score less.
        """
        return self._tested(SUFFICIENT, circuit, how, random_sets)

    def necessary(
        self, circuit: Parts, how: Ablation = "mean", *, random_sets: int = 20
    ) -> dict[str, float]:
        """As `sufficient`, where `score` is the share lost when the circuit is ablated."""
        return self._tested(NECESSARY, circuit, how, random_sets)

    def minimal(
        self, circuit: Parts, how: Ablation = "mean", *, random_sets: int = 20
    ) -> dict[str, float]:
        """As `sufficient`, where `score` is the least that the circuit loses with any one part."""
        return self._tested(MINIMAL, circuit, how, random_sets)

    def _intervening(self) -> Intervening:
        """Anew for each call, since the model may have been put into another mode meanwhile."""
        return Intervening(network_of(self._model), self._examples)

    def _ablated(self, groups: list[list[Part]], how: Ablation, at: Any) -> list[float]:
        intervening = self._intervening()
        scores = intervening.scores(groups, intervening.ablating(how), at)
        return [float(run.mean()) for run in scores]

    def _patched(
        self, groups: list[list[Part]], other: Any, at: Any, to: Parts | None, through: str
    ) -> list[float]:
        receivers = [] if to is None else listed(to)
        if through != "qkv" and not any(isinstance(part, Head) for part in receivers):
            raise InputError("through= names inputs of the heads in to=, and there are none")
        intervening, senders = self._intervening(), [part for group in groups for part in group]
        route: Reach = directly
        if receivers:
            inputs = self._examples.inputs
            route = along_paths(senders, receivers, through, intervening.network, inputs)
        scores = intervening.scores(groups, intervening.patching(other), at, route)
        return [float(run.mean()) for run in scores]

    def _tested(self, test: Test, circuit: Parts, how: Ablation, count: int) -> dict[str, float]:
        intervening = self._intervening()
        donor, sign = intervening.ablating(how), -1 if self._examples.metric == "loss" else 1

        def ablated(groups: list[list[Part]]) -> list[Tensor]:
            return [sign * run for run in intervening.scores(groups, donor)]

        everything, answers = heads_and_mlps(intervening.network), self._examples.distinct_answers
        return against_random_sets(test, listed(circuit), everything, count, ablated, answers)
