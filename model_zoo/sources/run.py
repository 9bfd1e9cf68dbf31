"""A run: the thing that a verdict counts, as in "holds in 29 of 32"."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from circuitclaims.common.errors import InputError
from circuitclaims.common.unit import Unit
from circuitclaims.model_zoo.spacing import Spacing

if TYPE_CHECKING:
    from circuitclaims.model_zoo.sources.source import SourceOfRuns


class Run(ABC):
    """A training run, a file of weights, a sample of prompts, or a `Group` of those.

    Making one loads nothing. A subclass must give `model` and `untrained`.
    """

    steps: Sequence[int] = ()
    """The steps of training at which it has a model, in order. `with_snapshots` fills them in."""

    def __init__(self, source: "SourceOfRuns", seed: int | None, label: str = "") -> None:
        self.source = source
        self.seed = seed
        """The seed of its training or its prompts. None for a file whose seed is not known."""
        self.label = label or str(seed)
        """What the report calls it: its seed or its file's name. Its source's others differ."""

    def __str__(self) -> str:
        return f"{self.unit} {self.label}"

    @abstractmethod
    def model(self, step: int | None = None) -> Any:
        """The model at one of `steps`, or by default at the end of training.

        Every call must give the same model, free of any earlier caller's edits. Nothing is seeded
        for it.
        """

    @abstractmethod
    def untrained(self) -> Any:
        """The same architecture before training, which is a claim's usual control.

        If there is none, raise an `InputError` that says why.
        """

    @property
    def unit(self) -> Unit:
        return self.source.unit

    @property
    def draw(self) -> int:
        """The number from which a measurement's random generators are seeded."""
        assert self.seed is not None, "a run without a seed must override draw"
        return self.seed

    @property
    def members(self) -> Sequence["Run"]:
        """The runs in a group. Any other run is its own only member."""
        return [self]

    def with_snapshots(self, spacing: Spacing | None, *, exactly: bool = False) -> "Run":
        """The same run, with `steps` spaced this way. None takes every snapshot that is stored.

        With `exactly`, a step that was named and not saved is an error.
        """
        raise self._has_no_snapshots("it is not trained here")

    def base(self, name: str) -> Any:
        """The model that its source `needs` under this name."""
        raise InputError(f"{self.source.name} was not trained on a model named {name}")

    def provenance(self) -> dict[str, Any]:
        """What is known of its file, such as the `sha256` and `origin`, for the results."""
        return {}

    def model_to_keep(self) -> Any:
        """The final model, for a caller who holds on to it while other models are loaded."""
        return self.model()

    def prompts_seen(self) -> Hashable | None:
        """What the model read in its last measurement. None unless runs differ only in that."""
        return None

    def _has_no_snapshots(self, why: str) -> InputError:
        return InputError(f"{self.source.name} has no snapshots, since {why}")


class Group(Run):
    """Runs that a claim measures together. They count once, and their model is a tuple.

    The group's source and seed are its first member's.
    """

    def __init__(self, members: Sequence[Run]) -> None:
        self._members = members
        labels = dict.fromkeys(member.label for member in members)
        super().__init__(members[0].source, members[0].seed, " + ".join(labels))
        if all(member.steps for member in members):
            start = max(member.steps[0] for member in members)
            longest = max((member.steps for member in members), key=max)
            self.steps = [step for step in longest if step >= start]

    def model(self, step: int | None = None) -> tuple[Any, ...]:
        """Each member's model. One that lacks this step gives its latest snapshot before it."""
        if step is None:
            return tuple(member.model() for member in self.members)
        return tuple(m.model(max(own for own in m.steps if own <= step)) for m in self.members)

    def untrained(self) -> tuple[Any, ...]:
        return tuple(member.untrained() for member in self.members)

    def __str__(self) -> str:
        return ", ".join(dict.fromkeys(map(str, self.members)))

    @property
    def unit(self) -> Unit:
        units = [member.unit for member in self.members]
        return Unit.INITIALISATION if Unit.INITIALISATION in units else units[0]

    @property
    def draw(self) -> int:
        return self.members[0].draw

    @property
    def members(self) -> Sequence[Run]:
        return self._members

    def with_snapshots(self, spacing: Spacing | None, *, exactly: bool = False) -> Run:
        return Group([member.with_snapshots(spacing, exactly=exactly) for member in self.members])

    def base(self, name: str) -> tuple[Any, ...]:
        return tuple(member.base(name) for member in self.members)

    def prompts_seen(self) -> Hashable | None:
        seen = tuple(member.prompts_seen() for member in self.members)
        return None if None in seen else seen


class Untrained(Run):
    """A run as if it had never been trained: it has its untrained model at every step."""

    def __init__(self, run: Run) -> None:
        super().__init__(run.source, run.seed, run.label)
        self._run, self.steps = run, run.steps

    def model(self, step: int | None = None) -> Any:
        return self._run.untrained()

    def untrained(self) -> Any:
        return self._run.untrained()

    @property
    def draw(self) -> int:
        return self._run.draw

    @property
    def members(self) -> Sequence[Run]:
        return [Untrained(member) for member in self._run.members]

    def with_snapshots(self, spacing: Spacing | None, *, exactly: bool = False) -> Run:
        return Untrained(self._run.with_snapshots(spacing, exactly=exactly))

    def base(self, name: str) -> Any:
        return self._run.base(name)
