"""One claim's result: its declaration, its observations and their judgement, side by side."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from pydantic import Field, computed_field, model_validator

from circuitclaims.judge.published import Match, matches
from circuitclaims.judge.records.declaration import Declaration
from circuitclaims.judge.records.judgement import Judgement, Question
from circuitclaims.judge.records.observations import Observations
from circuitclaims.judge.records.sample import Sample, Summary, commonest_first

WEAK_EVIDENCE_SHARE = 0.2


class ClaimResult(Judgement, Observations, Declaration):
    """An item of `claims` in results.json, where the three records' fields share one level.

    Add a stored field to the record that it belongs to. Only what is derived from several of
    them goes here.
    """

    together_elsewhere: dict[str, int] = Field(default={}, exclude=True)
    """For a published value that other claims state too, the fewest seeds that match it together
    with its run's other values. `Results` works it out, so that the value has one answer."""

    @classmethod
    def of(
        cls, declared: Declaration, observed: Observations, judged: Judgement | None = None
    ) -> Self:
        """Join the three records."""
        return cls(**vars(declared) | vars(observed) | vars(judged or Judgement()))

    @model_validator(mode="after")
    def _counts_agree(self) -> Self:
        held = sum(run.held and run.usable for run in self.seeds)
        usable = sum(run.usable for run in self.seeds)
        if (self.held, self.usable) != (held, usable):
            raise ValueError(
                f"{self.id} counts {self.held} of {self.usable}, and its seeds {held} of {usable}"
            )
        if self.verdict == "replicated" and not held:
            raise ValueError(f"{self.id} is called replicated, and holds in no seed")
        return self

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summaries(self) -> dict[str, Summary]:
        sample = self.sample()
        return {name: sample.summary(name, self.looks) for name in sample.values}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """How many usable runs gave each label, by the value's name."""
        sample = self.sample()
        return {name: sample.counts(name) for name in sample.labels}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def members(self) -> dict[str, dict[str, int]]:
        """How many usable runs gave a set with each member, by the value's name."""
        names = dict.fromkeys(name for run in self.seeds for name in run.members)
        return {
            name: commonest_first(m for run in self.seeds for m in run.members.get(name, ()))
            for name in names
        }

    @computed_field  # type: ignore[prop-decorator]
    @property
    def matches(self) -> dict[str, Match]:
        return matches(self.published, self.sample().values, self.together_elsewhere)

    @property
    def matching(self) -> list[str]:
        """The names of the published values that match."""
        found = self.matches if self.judged else {}
        return [name for name, match in found.items() if match.side == "matches"]

    @property
    def counterexamples(self) -> list[str]:
        """The labels of the runs that refute a claim which must always hold."""
        return [run.label for run in self.seeds if self.rule.always and run.usable and not run.held]

    @property
    def weak_evidence(self) -> bool:
        """Whether the control passes so often that passing shows little."""
        if not self.control_measured or self.verdict == "not-replicated":
            return False
        return self.control_held / self.control_measured >= WEAK_EVIDENCE_SHARE

    @property
    def open_questions(self) -> list[Question]:
        """The questions that more seeds could answer."""
        verdict: list[Question] = [] if self.settled or not self.varies else ["verdict"]
        return [*verdict, "gate"] if self.change and not self.change.decided else verdict

    def needs_seeds(self, *, settling: bool) -> bool:
        """Whether measuring should go on to more seeds, if it has any left."""
        may_be_lost = self.change is not None and self.change.wants_seeds
        return may_be_lost or (settling and bool(self.open_questions))

    def narrowed(self, name: str) -> Self:
        """A copy with only this value and the published ones, so that it is quick to draw."""
        names = [name, *self.published]
        return self.replaced(
            seeds=[run.narrowed(names) for run in self.seeds],
            control=[run.narrowed(names) for run in self.control],
        )

    def sample(self) -> Sample:
        """The usable runs' values, as columns."""
        usable = [run for run in self.seeds if run.usable]
        labels = _as_columns([run.counted(self.rule) for run in usable])
        values = _as_columns([run.values for run in usable])
        # A value may be a number in some runs, and a label such as "never" in others.
        for name in labels.keys() & values.keys():
            labels[name] = [
                f"{number:.6g}" if label is None and number is not None else label
                for label, number in zip(labels[name], values[name], strict=True)
            ]
        return Sample(
            verdict=self.verdict,
            held=sum(run.held for run in usable),
            usable=len(usable),
            seeds=len(self.seeds),
            never=sum(bool(run.never) for run in usable),
            values={name: column for name, column in values.items() if name not in labels},
            labels=labels,
        )


def _as_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def largest_move_first(claims: Iterable[ClaimResult]) -> list[ClaimResult]:
    moved = [(c.change.size, c) for c in claims if c.change and c.change.kind != "steady"]
    return [claim for _, claim in sorted(moved, key=lambda pair: -pair[0])]
