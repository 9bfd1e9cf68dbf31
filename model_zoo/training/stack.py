"""The weights of many seeds, held as one parameter with a row for each seed."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from torch.nn.functional import pad

from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.settings import Settings
from circuitclaims.model_zoo.training.init import is_frozen, is_matrix

# Fused Adam rounds the end of a tensor differently from its vectorised body. Rows that fill whole
# vectors keep every seed in the body, wherever it stands.
ROW_MULTIPLE = 64

Step = Callable[[Tensor, Tensor], Tensor]
"""Takes tokens and answers, sets its stack's `gradient`, and returns each seed's loss."""


class Stack:
    """Many seeds' weights, laid out for both the optimiser and the forward pass.

    The optimiser sees `parameter`, and the forward pass sees `operators`, which are views of it.

    An operator is a matrix [seed, output, input] or a vector [seed, output, 1], with the heads side
    by side. Making these views once, and not at every step, halves the size of the graph.
    """

    def __init__(self, members: Sequence[Weights], settings: Settings, device: str = "cpu") -> None:
        stacked = {
            name: _reorder(name, torch.stack([member[name] for member in members]))
            for name in members[0]
        }
        self._shapes = {name: weight.shape for name, weight in stacked.items()}
        ends = accumulate(shape[1:].numel() for shape in self._shapes.values())
        self.spans = dict(zip(stacked, pairwise([0, *ends]), strict=True))
        rows = torch.cat([weight.flatten(1) for weight in stacked.values()], dim=1)
        self.parameter = pad(rows, (0, -rows.shape[1] % ROW_MULTIPLE)).to(device)
        self.gradient = self.parameter.grad = torch.zeros_like(self.parameter)

        self.operators = {
            name: _as_operator(name, weight).detach().requires_grad_(not is_frozen(name, settings))
            for name, weight in self._split(self.parameter).items()
        }
        # A frozen weight is zero and keeps a gradient of zero, so no optimiser moves it.
        self._gradient_views = {
            name: _as_operator(name, view)
            for name, view in self._split(self.gradient).items()
            if self.operators[name].requires_grad
        }

    def differentiate(self, loss: Tensor) -> None:
        """Set `gradient` from a loss that was computed with `operators`."""
        inputs = [self.operators[name] for name in self._gradient_views]
        gradients = torch.autograd.grad(loss, inputs, allow_unused=True)
        for view, gradient in zip(self._gradient_views.values(), gradients, strict=True):
            if gradient is not None:
                view.copy_(gradient)

    def member(self, index: int, rows: Tensor) -> Weights:
        """One seed's share of the parameter or of its gradient, in `HookedTransformer` shapes."""
        return {
            name: _reorder(name, weight[index]).cpu().clone(memory_format=torch.contiguous_format)
            for name, weight in self._split(rows).items()
        }

    def _split(self, rows: Tensor) -> Weights:
        return {n: rows[:, slice(*span)].view(self._shapes[n]) for n, span in self.spans.items()}


def in_whole_vectors(elementwise: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """The function, applied to a tensor that is padded to whole vectors.

    The same function, for one whose kernel also rounds the end of a tensor differently.
    """

    def padded(x: Tensor) -> Tensor:
        if spare := -x.numel() % ROW_MULTIPLE:
            return elementwise(pad(x.flatten(), (0, spare)))[:-spare].view_as(x)
        return elementwise(x)

    return padded


def _reorder(name: str, weight: Tensor) -> Tensor:
    """A weight with its axes moved between `HookedTransformer`'s order and the stored one."""
    return weight.mT if is_matrix(name) and not name.endswith("W_O") else weight


def _as_operator(name: str, stored: Tensor) -> Tensor:
    if not is_matrix(name):
        return stored.view(len(stored), -1, 1)
    matrix = stored.view(len(stored), -1, stored.shape[-1])
    return matrix.mT if name.endswith("W_O") else matrix
