"""The ways to a step's loss and gradient. A quick one must keep agreeing with forward.py."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from circuitclaims.common.errors import one_line
from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.settings import Settings
from circuitclaims.model_zoo.tasks.task import Task
from circuitclaims.model_zoo.training import forward, fused, shortcuts
from circuitclaims.model_zoo.training.stack import Stack, Step

FEWEST_EXAMPLES_TO_COMPARE = 32
TOKENS_TO_COMPARE = 2048
DIVERGED_LOSS = 1e6

Backend = Literal["autograd", "fused"]
Losses = Callable[[Weights, Tensor, Tensor, Settings], Tensor]


class Route(NamedTuple):
    title: str
    backend: Backend
    make_step: Callable[..., Step]
    """Makes the step from a stack and its settings, and under autograd also `compiled`."""
    arithmetic: Callable[[], AbstractContextManager[None]] = nullcontext


class GivenUp(Exception):
    """A quick route does not give what forward.py does."""


def general_route() -> Route:
    return Route("forward.py", "autograd", partial(_by_autograd, forward.losses))


def quick_routes(task: Task, settings: Settings, backend: Backend) -> list[Route]:
    """The quick routes that can train this model, quickest first."""
    routes = []
    if backend == "fused" and fused.applies_to(task, settings):
        routes.append(Route("the fused step", "fused", _by_kernel, fused.one_thread))
    if shortcuts.apply_to(task, settings):
        routes.append(Route("shortcuts.py", "autograd", partial(_by_autograd, shortcuts.losses)))
    return routes


class Referee:
    """Compares a route with forward.py in float64, where an edit cannot hide behind rounding."""

    def __init__(self, route: Route, members: list[Weights], settings: Settings) -> None:
        self._title = route.title
        self._copy = Stack([{n: w.double() for n, w in own.items()} for own in members], settings)
        self._steps = [each.make_step(self._copy, settings) for each in (general_route(), route)]

    def require_agreement(self, stack: Stack, tokens: Tensor, answers: Tensor, step: int) -> None:
        """Raise `GivenUp` unless the two agree on the stack's present weights and this batch."""
        examples = max(FEWEST_EXAMPLES_TO_COMPARE, TOKENS_TO_COMPARE // tokens.shape[2])
        tokens, answers = tokens[:, :examples].cpu(), answers[:, :examples].cpu()
        self._copy.parameter.copy_(stack.parameter)
        general, quick = (self._outcome(take_step, tokens, answers) for take_step in self._steps)
        agrees = (general - quick).norm(dim=1) <= 1e-9 + 1e-6 * general.norm(dim=1)
        # Where both have diverged, rounding decides, and a second training would gain nothing.
        is_sound = (general[:, 0] < DIVERGED_LOSS) | (quick[:, 0] < DIVERGED_LOSS)
        if (is_sound & ~agrees).any():
            raise GivenUp(f"{self._title} differed from forward.py at step {step}")

    def _outcome(self, take_step: Step, tokens: Tensor, answers: Tensor) -> Tensor:
        self._copy.gradient.zero_()
        return torch.cat([take_step(tokens, answers)[:, None], self._copy.gradient], dim=1)


def _by_kernel(stack: Stack, settings: Settings) -> Step:
    fused_step = fused.make_step(stack, settings)

    def step(tokens: Tensor, answers: Tensor) -> Tensor:
        try:
            return fused_step(tokens, answers)
        except Exception as error:  # The first call compiles, and writes Numba's cache.
            raise GivenUp(f"the fused step raised {one_line(error):.120}") from error

    return step


def _by_autograd(
    seed_losses: Losses, stack: Stack, settings: Settings, *, compiled: bool = False
) -> Step:
    if compiled:
        # Without a reset, torch stops compiling after the eighth shape of stack.
        torch.compiler.reset()
        seed_losses = torch.compile(seed_losses, dynamic=False)

    def step(tokens: Tensor, answers: Tensor) -> Tensor:
        losses = seed_losses(stack.operators, tokens, answers, settings)
        # The sum gives each seed the gradient of its own loss.
        stack.differentiate(losses.sum())
        return losses.detach()

    return step
