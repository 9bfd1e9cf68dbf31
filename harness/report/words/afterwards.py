"""Values from post hoc settings, beside those from the original ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from circuitclaims.judge.published import matches
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.fit import published_values
from circuitclaims.judge.records.results import Results
from circuitclaims.report.words.phrases import Comparison, comparisons_by_name
from circuitclaims.report.words.plain import capital, plural


class Pair(NamedTuple):
    """One published value, and our answers under the original and the post hoc settings."""

    claim: ClaimResult
    """The result under the original settings."""
    stated: Comparison
    found: Comparison
    twin: ClaimResult
    """The result under the post hoc settings."""


class Tally(NamedTuple):
    """How many published values match."""

    stated: int
    found: int
    fewest_seeds: int


@dataclass(frozen=True)
class Finding:
    """What one post hoc setting changes."""

    label: str
    notes: list[str]
    pairs: list[Pair]

    @property
    def misses(self) -> list[Pair]:
        return [p for p in self.pairs if (p.stated.side, p.found.side) != ("matches", "matches")]

    @property
    def in_run(self) -> Tally:
        return Tally(
            sum(p.stated.side == "matches" for p in self.pairs),
            sum(p.found.side == "matches" for p in self.pairs),
            min(claim.usable for p in self.pairs for claim in (p.claim, p.twin)),
        )

    @property
    def in_baseline(self) -> Tally | None:
        """The same counts from the baseline's seeds, since a few seeds can cross a margin."""
        sides, seeds = [], []
        for pair in self.pairs:
            for claim in (pair.claim, pair.twin):
                then, name = claim.baseline, pair.stated.name
                if then is None or claim.differences:
                    return None
                if (match := matches(claim.published, then.values).get(name)) is None:
                    return None
                sides.append(match.side)
                seeds.append(then.usable)
        return Tally(sides[::2].count("matches"), sides[1::2].count("matches"), min(seeds))

    @property
    def sentences(self) -> tuple[str, str]:
        """The answer, from the larger sample, and then what remains to be said."""
        now, then = self.in_run, self.in_baseline
        larger = then if then and then.fewest_seeds > now.fewest_seeds else now
        published = plural(len(self.pairs), "published value")
        answer = (
            f"{capital(self.label)}, {larger.found} of {published} match, "
            f"against {larger.stated} with the original settings."
        )
        rest = "So this change may not matter. " if larger.found <= larger.stated else ""
        if larger is now:
            return answer, f"{rest}These counts are over {plural(now.fewest_seeds, 'seed')}."
        return answer, (
            f"{rest}These counts are from an earlier, larger run of {larger.fewest_seeds} seeds. "
            f"This run's {now.fewest_seeds} seeds are less reliable, and give {now.found} and "
            f"{now.stated} matches."
        )


def findings(results: Results) -> list[Finding]:
    by_label: dict[str, Finding] = {}
    twins = list(_counterparts(results))
    values = published_values({stated.id: stated for _, stated, _ in twins}.values())
    repeats = {(claim.id, name) for value in values for claim, name in value.statements[1:]}
    for label, stated, found in twins:
        finding = by_label.setdefault(label, Finding(label, [], []))
        notes = (results.models[name].note for name in found.models if name not in stated.models)
        finding.notes[:] = dict.fromkeys([*finding.notes, *notes])
        then = comparisons_by_name(stated)
        finding.pairs.extend(
            Pair(stated, then[name], now, found)
            for name, now in comparisons_by_name(found).items()
            if name in then and stated.published[name] == found.published[name]
            if (stated.id, name) not in repeats
        )
    return [finding for finding in by_label.values() if finding.pairs]


def _counterparts(results: Results) -> Iterator[tuple[str, ClaimResult, ClaimResult]]:
    """Each post hoc result, after its label and its result under the original settings."""
    # Once a model is overridden or replaced by files, the label may no longer be what differs.
    intact = {n for n, m in results.models.items() if not m.overridden and not m.stands_in}
    judged = [claim for claim in results.claims if claim.judged and intact >= set(claim.models)]
    by_subject = {(c.name, *c.models, *c.parameters.items()): c for c in judged}
    for found in judged:
        if after := found.afterwards:
            subject = (found.name, *after.stated, *found.parameters.items())
            if subject in by_subject:
                yield after.label, by_subject[subject], found
