"""The examples on which a model is measured, and how its outputs are scored."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import torch
from torch import Tensor

from circuitclaims.measure.networks.base import Network
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.hooks import Hooks
from circuitclaims.model_zoo.model import EXAMPLES_PER_PASS
from circuitclaims.model_zoo.tasks.task import NO_ANSWER

NamedMetric = Literal["accuracy", "loss", "logit_difference"]
Metric = NamedMetric | Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Examples:
    inputs: Tensor
    answers: Tensor
    metric: Metric
    wrong: Tensor | None

    @classmethod
    def checked(
        cls,
        network: Network,
        tokens: Any,
        answers: Any,
        metric: Metric = "accuracy",
        wrong: Any = None,
    ) -> Self:
        """Without tokens and answers, they are the network's held-out ones."""
        if (tokens is None) != (answers is None):
            raise InputError("give both tokens and answers, or neither")
        if not callable(metric) and metric not in get_args(NamedMetric):
            names = ", ".join(get_args(NamedMetric))
            raise InputError(f"metric must be a function or one of {names}, got {metric!r}")
        if (metric == "logit_difference") != (wrong is not None):
            raise InputError("metric='logit_difference' and wrong=, its other tokens, go together")
        if tokens is None:
            tokens, answers = network.held_out()
        inputs, answers = as_tensor("tokens", tokens), as_tensor("answers", answers).cpu()
        wrong = None if wrong is None else as_tensor("wrong", wrong).cpu()
        examples = cls(inputs, answers, metric, wrong)
        network.require_fit(inputs)
        examples._require_answers()
        examples.require_no_answer_in_padding(network, inputs)
        return examples

    def require_no_answer_in_padding(self, network: Network, inputs: Tensor) -> None:
        padding = network.padding(inputs)
        if not self.every_position:
            network.require_no_padding_at(inputs, -1, "the last position")
        elif padding is not None and padding.shape == self.answers.shape:
            # The first of them may be the end of a text, and an answer there is then deliberate.
            padding = padding & padding.roll(1, 1) if network.pad_is_also_text else padding
            if (asked := padding & (self.answers != NO_ANSWER)).any():
                example, position = asked.nonzero()[0].tolist()
                raise InputError(
                    f"example {example} has an answer in its padding, at position {position}; "
                    f"give {NO_ANSWER} there"
                )

    @property
    def distinct_answers(self) -> float:
        """How many there are, where an example that is repeated counts once."""
        share = len(self.inputs.unique(dim=0)) / len(self.inputs)
        return share * int((self.answers != NO_ANSWER).sum())

    @property
    def every_position(self) -> bool:
        return self.answers.ndim > 1

    def scores(self, network: Network, rows: slice, hooks: Hooks | None = None) -> Tensor:
        """The metric for each answer of these rows, in float64."""
        logits = network.logits(self.inputs[rows], hooks, every_position=self.every_position)
        answers = self.answers[rows]
        are_tokens = logits.shape[:-1] == answers.shape and not answers.is_floating_point()
        if callable(self.metric) and not are_tokens:
            return _own_scores(self.metric, logits, answers)
        if logits.shape[:-1] != answers.shape:
            raise InputError(
                f"answers of shape {tuple(answers.shape)} do not fit logits of shape "
                f"{tuple(logits.shape)}; give metric a function for outputs of another kind"
            )
        asked = answers != NO_ANSWER
        logits = logits[asked] if self.every_position else logits
        if callable(self.metric):
            return _own_scores(self.metric, logits, answers[asked])
        answers = among("answers", answers[asked], logits.shape[1])
        if self.wrong is not None:
            pairs = torch.stack([answers, among("wrong", self.wrong[rows][asked], logits.shape[1])])
            both = logits.gather(1, pairs.T).double()
            return both[:, 0] - both[:, 1]
        if self.metric == "loss":
            return -log_probabilities(logits, answers)
        return are_correct(logits, answers)

    def _require_answers(self) -> None:
        if self.answers.shape[:1] != self.inputs.shape[:1]:
            shape = tuple(self.answers.shape)
            raise InputError(f"there are {len(self.inputs)} examples, and answers of shape {shape}")
        if self.wrong is not None and self.wrong.shape != self.answers.shape:
            raise InputError(f"wrong must have the answers' shape, {tuple(self.answers.shape)}")
        unasked = self.answers == NO_ANSWER
        if unasked.all() or (unasked.any() and not self.every_position):
            raise InputError(f"answers of {NO_ANSWER} leave out positions, and some must remain")


def as_tensor(name: str, values: Any) -> Tensor:
    try:
        return torch.as_tensor(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{name} must be a tensor, got {repr(values)[:60]}; a bridge's to_tokens converts text"
        ) from error


def among(name: str, tokens: Tensor, outputs: int) -> Tensor:
    """The tokens, once they are known to be among a model's outputs."""
    if tokens.is_floating_point() or ((tokens < 0) | (tokens >= outputs)).any():
        raise InputError(f"{name} must be integers from 0 to {outputs - 1}, as the outputs are")
    return tokens.long()


def are_correct(logits: Tensor, answers: Tensor) -> Tensor:
    """For each example 1 or 0, or NaN where a logit is."""
    # NumPy's argmax is vectorised, and torch's is not. Both take NaN for the largest.
    readable = logits.to(torch.promote_types(logits.dtype, torch.float32)).numpy()
    chosen = torch.from_numpy(readable.argmax(1))
    is_nan = logits.gather(1, chosen[:, None])[:, 0].isnan()
    return (chosen == answers).double().masked_fill(is_nan, torch.nan)


def log_probabilities(logits: Tensor, answers: Tensor) -> Tensor:
    # In float32, a confident model's loss rounds to zero.
    parts = zip(logits.split(EXAMPLES_PER_PASS), answers.split(EXAMPLES_PER_PASS), strict=True)
    return torch.cat([x.double().log_softmax(1).gather(1, y[:, None])[:, 0] for x, y in parts])


def _own_scores(
    metric: Callable[[Tensor, Tensor], object], logits: Tensor, answers: Tensor
) -> Tensor:
    count = len(answers)
    if count > 1 and count in (*logits.shape[1:], *answers.shape[1:]):
        # In a square batch, a score for each token would look like one for each pair of examples.
        parts = slice(1), slice(1, None)
        return torch.cat([_own_scores(metric, logits[rows], answers[rows]) for rows in parts])
    returned = metric(logits, answers)
    # A mean of each batch would weigh a short last batch like a full one.
    if not isinstance(returned, Tensor) or returned.shape[:1] != (count,):
        raise InputError("a metric must return a tensor with a row for each answer, not a mean")
    if count > 1 and count in returned.shape[1:]:
        raise InputError(
            f"the metric gave shape {tuple(returned.shape)} for {count} answers, as when [N, 1] is "
            "broadcast against [N]; squeeze the first, so that each answer gets one score"
        )
    return returned.double().flatten()
