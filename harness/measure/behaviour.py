"""What a model does on its held-out examples."""

from torch import Tensor

from circuitclaims.measure.model import Hooks, Model


def accuracy(model: Model, hooks: Hooks | None = None) -> float:
    tokens, answers = model.held_out()
    return share_correct(model.logits(tokens, hooks), answers)


def share_correct(logits: Tensor, answers: Tensor) -> float:
    return int((logits.argmax(1) == answers).sum()) / len(answers)


def answer_log_probabilities(model: Model) -> Tensor:
    tokens, answers = model.held_out()
    # In float32, a confident model's loss rounds to zero.
    return model.logits(tokens).double().log_softmax(1).gather(1, answers[:, None])[:, 0]
