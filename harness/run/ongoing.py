"""The run in which a claim is being measured, for a claim that calls `load_model`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from circuitclaims.run.plan import Plan


class Ongoing(NamedTuple):
    """What `load_model` needs in order to give a claim the models of the plan under way."""

    plan: Plan
    run_id: str
    note_loading: Callable[[], None]


ONGOING: ContextVar[Ongoing | None] = ContextVar("ongoing", default=None)


@contextmanager
def measuring_in(run: Ongoing | None) -> Iterator[None]:
    earlier = ONGOING.set(run)
    try:
        yield
    finally:
        ONGOING.reset(earlier)
