"""How many published values match. One that several claims state counts once."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from circuitclaims.judge.band import LONE_VALUE
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.record import Record


class PublishedValue(NamedTuple):
    statements: list[tuple[ClaimResult, str]]
    """Each claim that states the value, with the name that the value has there."""

    @property
    def matches(self) -> bool:
        """Whether it matches in every claim. One of them may ask that it be met with others."""
        return all(name in claim.matching for claim, name in self.statements)

    @property
    def is_measured(self) -> bool:
        return any(claim.judged and name in claim.matches for claim, name in self.statements)


def published_values(claims: Iterable[ClaimResult]) -> list[PublishedValue]:
    """The published values of these claims, each once.

    Two claims state the same one when they compare the same measurements with the same band.

    Measurements that never vary must also share their name, or their place in the write-up.
    """
    found: dict[object, PublishedValue] = {}
    for claim in (claim for claim in claims if claim.published):
        sample, own = claim.sample(), set()
        for name, band in claim.published.items():
            column = tuple(sample.values.get(name, ()))
            place = None if len(set(column)) > 1 else claim.citation.place or name
            key: object = claim.citation.title, claim.subject, band, column, place
            # Different quantities can both be 1 in every seed, so that alone shows nothing.
            if key in own or not column or place == LONE_VALUE:
                key = claim.id, name
            own.add(key)
            found.setdefault(key, PublishedValue([])).statements.append((claim, name))
    return list(found.values())


def with_one_answer_each(claims: list[ClaimResult]) -> list[ClaimResult]:
    """The claims, such that a value which several of them state matches in all or in none."""
    fewest: dict[str, dict[str, int]] = {}
    for value in published_values(claims):
        found = (claim.matches.get(name) for claim, name in value.statements)
        counts = [match.together for match in found if match and match.together is not None]
        for claim, name in value.statements if len(counts) > 1 else ():
            fewest.setdefault(claim.id, {})[name] = min(counts)
    return [c.replaced(together_elsewhere=fewest[c.id]) if c.id in fewest else c for c in claims]


class Fit(Record):
    matched: int
    published: int

    @classmethod
    def of(cls, claims: Iterable[ClaimResult]) -> Self:
        """The fit of these claims.

        Post hoc results are left out, or each value would count twice.
        """
        values = published_values(claim for claim in claims if not claim.afterwards)
        return cls(matched=sum(value.matches for value in values), published=len(values))
