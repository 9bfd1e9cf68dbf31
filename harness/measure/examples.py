"""The examples on which a model is measured, and how its outputs are scored."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self, get_args

import torch
from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.measure.networks.base import Network
from circuitclaims.measure.sequences import Sequences, require_one_each
from circuitclaims.model_zoo.hooks import Hooks
from circuitclaims.model_zoo.model import EXAMPLES_PER_PASS
from circuitclaims.model_zoo.tasks.task import NO_ANSWER

NamedMetric = Literal["accuracy", "loss", "logit_difference"]
Metric = NamedMetric | Callable[[Tensor, Tensor], Tensor]

BOTH_OR_NEITHER = "a metric needs answers: give both tokens and answers, or neither"


class Scores(NamedTuple):
    """The metric for each answer, in float64."""

    values: Tensor
    examples: Tensor
    """The example to which each score belongs."""


def in_order(batches: Iterable[Scores]) -> Tensor:
    values, examples = map(torch.cat, zip(*batches, strict=True))
    return values[examples.argsort(stable=True)]


@dataclass(frozen=True)
class Examples:
    inputs: Sequences
    answers: Sequences
    metric: Metric
    wrong: Sequences | None
    has_answers: bool
    """False where the examples only give activations, and `answers` is a placeholder."""
    left_out: frozenset[bytes] = frozenset()
    """The fingerprints of examples that are not scored."""

    @classmethod
    def checked(
        cls,
        network: Network,
        tokens: Any,
        answers: Any,
        metric: Metric = "accuracy",
        wrong: Any = None,
    ) -> Self:
        """The examples, once they fit the network. By default they are its held-out ones."""
        if tokens is None and answers is not None:
            raise InputError(BOTH_OR_NEITHER)
        if not callable(metric) and metric not in get_args(NamedMetric):
            names = ", ".join(get_args(NamedMetric))
            raise InputError(f"metric must be a function or one of {names}, got {metric!r}")
        if (metric == "logit_difference") != (wrong is not None):
            raise InputError("metric='logit_difference' and wrong=, its other tokens, go together")
        if tokens is None:
            tokens, answers = network.held_out()
        wrong = None if wrong is None else _targets("wrong", wrong)
        inputs, has_answers = Sequences.of("tokens", tokens), answers is not None
        given = _targets("answers", answers if has_answers else torch.zeros(len(inputs)))
        examples = cls(inputs, given, metric, wrong, has_answers)
        if not len(examples.inputs):
            raise InputError("there are no examples; they lie along the first axis")
        examples._require_answers()
        examples._require_readable(network, "tokens", examples.inputs)
        commonest = max(examples.inputs.by_length(), key=len)
        network.require_separate_examples(examples.inputs[commonest[:EXAMPLES_PER_PASS]])
        return examples

    def aiming_at(self, network: Network, answers: Any) -> Self:
        """These examples with a metric that has a gradient, and with other answers if given."""
        own = self.answers if answers is None else _targets("answers", answers)
        metric: Metric = self.metric if callable(self.metric) else "loss"
        has_answers = self.has_answers or answers is not None
        aimed = replace(self, answers=own, metric=metric, wrong=None, has_answers=has_answers)
        aimed._require_answers()
        aimed._require_readable(network, "tokens", aimed.inputs)
        return aimed

    def counterparts(self, network: Network, name: str, prompts: Any) -> Sequences:
        """Other prompts, one for each example and of its length."""
        other = Sequences.of(name, prompts)
        self.inputs.require_like(name, other)
        if other.padded.shape != self.inputs.padded.shape:
            shapes = f"{tuple(self.inputs.padded.shape)}, got {tuple(other.padded.shape)}"
            raise InputError(f"{name} must have the tokens' shape, {shapes}")
        self._require_readable(network, name, other)
        return other

    def batches(self, network: Network) -> list[Tensor]:
        """The rows that take one pass each."""
        alike = self.scored_by_length()
        return [rows[batch] for rows in alike for batch in network.batches(self.inputs[rows])]

    def scored_by_length(self) -> list[Tensor]:
        alike = self.inputs.by_length()
        if not self.left_out:
            return alike
        is_scored = torch.tensor([mark not in self.left_out for mark in self.inputs.fingerprints])
        return [rows[is_scored[rows]] for rows in alike if is_scored[rows].any()]

    def probe(self, network: Network) -> Tensor:
        """One example, or a whole batch where the user's own hooks depend on its size."""
        return self.inputs[self.inputs.by_length()[0][: network.batch_size or 1]]

    @property
    def distinct_answers(self) -> float:
        """How many answers there are, where an example that is repeated counts once."""
        alike = self.scored_by_length()
        distinct = sum(len(self.inputs[rows].unique(dim=0)) for rows in alike)
        scored = torch.cat(alike)
        return distinct / len(scored) * int((self.answers.padded[scored] != NO_ANSWER).sum())

    @property
    def every_position(self) -> bool:
        return self.answers.padded.ndim > 1

    def scores(self, network: Network, rows: Tensor, hooks: Hooks | None = None) -> Scores:
        """The metric for each answer in these rows, which must have one length."""
        if not self.has_answers:
            raise InputError(BOTH_OR_NEITHER)
        logits = network.logits(self.inputs[rows], hooks, every_position=self.every_position)
        answers = self.answers[rows]
        are_tokens = logits.shape[:-1] == answers.shape and not answers.is_floating_point()
        if callable(self.metric) and not are_tokens:
            values = _own_scores(self.metric, logits, answers)
        elif logits.shape[:-1] != answers.shape:
            raise InputError(
                f"answers of shape {tuple(answers.shape)} do not fit logits of shape "
                f"{tuple(logits.shape)}; give metric a function for outputs of another kind"
            )
        else:
            asked = answers != NO_ANSWER
            wrong = self.wrong[rows][asked] if self.wrong else None
            logits = logits[asked] if self.every_position else logits
            values = self._token_scores(logits, answers[asked], wrong)
            rows = rows[asked.nonzero()[:, 0]]
        return Scores(values, rows.repeat_interleave(len(values) // (len(rows) or 1)))

    def _token_scores(self, logits: Tensor, answers: Tensor, wrong: Tensor | None) -> Tensor:
        if callable(self.metric):
            return _own_scores(self.metric, logits, answers)
        answers = among("answers", answers, logits.shape[1])
        if wrong is not None:
            pairs = torch.stack([answers, among("wrong", wrong, logits.shape[1])])
            both = logits.gather(1, pairs.T).double()
            return both[:, 0] - both[:, 1]
        if self.metric == "loss":
            return -log_probabilities(logits, answers)
        return are_correct(logits, answers)

    def _require_answers(self) -> None:
        require_one_each("answers", len(self.answers), len(self.inputs))
        if self.answers.is_ragged:
            self.inputs.require_like("answers", self.answers)
        if self.wrong is not None:
            require_one_each("wrong", len(self.wrong), len(self.inputs))
            shape = tuple(self.answers.padded.shape)
            if self.wrong.padded.shape != shape or not self.wrong.lengths.equal(
                self.answers.lengths
            ):
                raise InputError(f"wrong must have the answers' shape, {shape}")
        unasked = self.answers.padded == NO_ANSWER
        if unasked.all() or (unasked.any() and not self.every_position):
            raise InputError(f"answers of {NO_ANSWER} leave out positions, and some must remain")

    def _require_readable(self, network: Network, name: str, prompts: Sequences) -> None:
        def require(rows: Tensor) -> None:
            network.require_fit(prompts[rows])
            if not self.every_position:
                network.require_no_padding_at(prompts[rows], -1, "the last position")

        for rows in prompts.by_length():
            _naming_the_example(name, require, rows)
            padding, answers = network.padding(prompts[rows]), self.answers[rows]
            if padding is not None and padding.shape == answers.shape:
                # The first of them may be the end of a text, and an answer there is deliberate.
                padding = padding & padding.roll(1, 1) if network.pad_is_also_text else padding
                for row, position in (padding & (answers != NO_ANSWER)).nonzero()[:1].tolist():
                    raise InputError(
                        f"example {rows[row]} has an answer in its padding, at position "
                        f"{position}; give {NO_ANSWER} there"
                    )


def _targets(name: str, values: Any) -> Sequences:
    found = Sequences.of(name, values, fill=NO_ANSWER)
    return found.like(found.padded.cpu())


def _naming_the_example(name: str, require: Callable[[Tensor], None], rows: Tensor) -> None:
    try:
        require(rows)
    except InputError as error:
        for row in rows.split(1):
            try:
                require(row)
            except InputError:
                raise InputError(f"{error} (first in example {row[0]} of {name})") from None
        raise


def among(name: str, tokens: Tensor, outputs: int) -> Tensor:
    """The tokens, once they are known to be among a model's outputs."""
    if tokens.is_floating_point() or ((tokens < 0) | (tokens >= outputs)).any():
        hint = f"; write {NO_ANSWER}, and not -1, for no answer" if (tokens == -1).any() else ""
        raise InputError(
            f"{name} must be integers from 0 to {outputs - 1}, as the outputs are{hint}"
        )
    return tokens.long()


def are_correct(logits: Tensor, answers: Tensor) -> Tensor:
    """Whether each answer is right, as 1 or 0, or NaN where a logit is."""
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
