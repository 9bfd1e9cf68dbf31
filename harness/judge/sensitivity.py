"""What a sweep shows: which settings a claim survives, and which fit the published figures."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from circuitclaims.common.errors import InputError
from circuitclaims.judge.differences import differences
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.declaration import Citation, asks_otherwise, code_differs
from circuitclaims.judge.records.fit import Fit, published_values
from circuitclaims.judge.records.judgement import Difference
from circuitclaims.judge.records.observations import RunResult
from circuitclaims.judge.records.results import Results
from circuitclaims.judge.records.sample import Verdict
from circuitclaims.judge.records.sources import SourceResult
from circuitclaims.judge.records.sweep import Cell, Sweep, setting_of

DECIDED = ("replicated", "seed-dependent", "not-replicated")


class Trial(NamedTuple):
    """A cell, as some sources see it."""

    cell: Cell
    settings: dict[str, str]
    """The cell's settings that apply to these sources."""
    is_own: bool

    @property
    def label(self) -> str:
        return Cell(settings=self.settings).label


def trials(sweep: Sweep, sources: Sequence[str]) -> list[Trial]:
    """The cells whose settings reach these sources. Those that give the same models count once."""
    own = _identities(sweep.models, sources)
    known = {n: m for cell in sweep.cells if cell.results for n, m in cell.results.models.items()}
    found: dict[object, Trial] = {}
    for cell in sweep.cells:
        if cell.settings and not any(map(cell.reaches, sources)):
            continue
        settings = {
            axis: value
            for axis, value in cell.settings.items()
            if any(
                setting_of(axis, name) in known[name].settings for name in known.keys() & sources
            )
        }
        models = _identities(cell.results.models, sources) if cell.results else None
        is_own = not cell.settings or (models is not None and models == own)
        found.setdefault(models or str(settings), Trial(cell, settings, is_own))
    return list(found.values())


def _identities(models: dict[str, SourceResult], names: Sequence[str]) -> tuple[str, ...] | None:
    """What tells these sources' models apart. None if all their claims were skipped."""
    return tuple(models[name].identity for name in names if name in models) or None


@dataclass(frozen=True)
class Survival:
    claim: ClaimResult
    """The claim's result in any one cell, for its declaration."""
    outcomes: list[tuple[Trial, ClaimResult | None]]
    plausible: bool

    @property
    def changes(self) -> list[tuple[Trial, ClaimResult | None]]:
        """The outcomes under changed settings. Only these count as survived or not."""
        return [(trial, claim) for trial, claim in self.outcomes if not trial.is_own]

    def under(self, *verdicts: Verdict) -> list[Trial]:
        return [trial for trial, claim in self.changes if claim and claim.verdict in verdicts]

    def beside(self, own: ClaimResult) -> "Survival":
        """The survival with `own` as the starting settings' result, unless it has fewer seeds."""
        outcomes = []
        for trial, claim in self.outcomes:
            has_no_more_seeds = not claim or len(claim.seeds) <= len(own.seeds)
            outcomes.append((trial, own if trial.is_own and has_no_more_seeds else claim))
        return Survival(self.claim, outcomes, self.plausible)

    @property
    def survived(self) -> int:
        return len(self.under("replicated"))

    @property
    def undecided(self) -> list[Trial]:
        return [t for t, claim in self.changes if not claim or claim.verdict not in DECIDED]

    @property
    def judged(self) -> int:
        return len(self.changes) - len(self.undecided)

    @property
    def is_fragile(self) -> bool:
        """Whether the claim holds under some settings, and not under all."""
        holding = [bool(claim and claim.verdict == "replicated") for _, claim in self.outcomes]
        return any(holding) and not all(holding)

    @property
    def has_own(self) -> bool:
        return any(trial.is_own for trial, _ in self.outcomes)

    @property
    def is_reached(self) -> bool:
        return any(trial.cell.settings for trial, _ in self.outcomes)

    @property
    def is_varied(self) -> bool:
        return bool(self.changes)


def survivals(sweep: Sweep) -> dict[str, Survival]:
    """How each claim fares over the sweep, by claim id."""
    by_cell = {id(cell): {claim.id: claim for claim in cell.claims} for cell in sweep.cells}
    claims = {claim.id: claim for cell in sweep.cells for claim in cell.claims}
    tried = {models: trials(sweep, models) for models in {(*c.models,) for c in claims.values()}}
    return {
        claim.id: Survival(
            claim,
            [(trial, by_cell[id(trial.cell)].get(claim.id)) for trial in tried[(*claim.models,)]],
            sweep.plausible,
        )
        for claim in claims.values()
    }


class Miss(NamedTuple):
    """A published value that no cell matches."""

    name: str
    outcomes: list[tuple[Trial, ClaimResult]]

    @property
    def nearest(self) -> tuple[Trial, ClaimResult]:
        def room(outcome: tuple[Trial, ClaimResult]) -> float:
            mean = outcome[1].sample().mean(self.name)
            return -math.inf if mean is None else outcome[1].published[self.name].room(mean)

        return max(self.outcomes, key=room)


@dataclass(frozen=True)
class StudyFit:
    source: Citation
    ranking: list[tuple[Trial, Fit]]
    """The settings by their fit, best first. The starting ones come before any that equal them."""
    misses: list[Miss]

    @property
    def best(self) -> list[Trial]:
        return [trial for trial, fit in self.ranking if fit.matched == self.ranking[0][1].matched]


def fits_by_study(sweep: Sweep) -> list[StudyFit]:
    """The fit to each write-up that has published values, and whose models the sweep reaches."""
    by_title: dict[str, dict[str, ClaimResult]] = {}
    for claim in (claim for cell in sweep.cells for claim in cell.claims):
        if claim.published and not claim.afterwards:
            by_title.setdefault(claim.citation.title, {})[claim.id] = claim
    return [fit for claims in by_title.values() for fit in _fit(sweep, claims)]


def _fit(sweep: Sweep, claims: dict[str, ClaimResult]) -> Iterator[StudyFit]:
    sources = list(dict.fromkeys(name for claim in claims.values() for name in claim.models))
    tried = [trial for trial in trials(sweep, sources) if trial.cell.results]
    if all(trial.is_own for trial in tried):
        return
    ranking, by_id = [], dict[str, list[tuple[Trial, ClaimResult]]]()
    for trial in tried:
        own = [claim for claim in trial.cell.claims if claim.id in claims]
        ranking.append((trial, Fit.of(own)))
        for claim in (claim for claim in own if claim.judged):
            by_id.setdefault(claim.id, []).append((trial, claim))
    judged = ([c for c in trial.cell.claims if c.id in by_id and c.judged] for trial in tried)
    values = [value for own in judged for value in published_values(own)]
    matched = {(c.id, name) for value in values if value.matches for c, name in value.statements}
    firsts = dict.fromkeys((c.id, name) for value in values for c, name in value.statements[:1])
    misses = [Miss(name, by_id[i]) for i, name in firsts if (i, name) not in matched]
    ranking.sort(key=lambda pair: (-pair[1].matched, not pair[0].is_own))
    yield StudyFit(next(iter(claims.values())).citation, ranking, misses)


class Unjoinable(InputError):
    """A sweep cannot stand beside these results."""


class Mismatch(NamedTuple):
    """Why a sweep says nothing about one of a run's sources or claims."""

    subject: str
    of: Literal[
        "models", "plausible", "rule", "parameters", "code", "uncomparable", "objects", "values"
    ]


def mismatches(
    results: Results, sweep: Sweep, shared: Sequence[tuple[ClaimResult, Survival]]
) -> Iterator[Mismatch | Difference]:
    """Each way in which the sweep's recipes or claims are not those of the results."""
    for name in dict.fromkeys(name for claim, _ in shared for name in claim.models):
        then, now = sweep.models.get(name), results.models.get(name)
        if not then or not now or then.identity != now.identity:
            named = differences({name: then}, {name: now}) if then and now else []
            yield from named if named else [Mismatch(name, "models")]
        elif sweep.plausible and then.plausible != now.plausible:
            yield Mismatch(name, "plausible")
    for claim, survival in shared:
        for trial, other in survival.outcomes:
            if not other or not other.judged:
                continue
            if other.rule != claim.rule or other.given_code != claim.given_code:
                yield Mismatch(claim.id, "rule")
            elif asks_otherwise(other, claim):
                yield Mismatch(claim.id, "parameters")
            elif (differs := code_differs(other.code, claim.code)) is not False:
                yield Mismatch(claim.id, "code" if differs else "uncomparable")
            elif code_differs(other.objects_digest, claim.objects_digest):
                yield Mismatch(claim.id, "objects")
            elif trial.is_own and _measures_otherwise(claim, results, other, trial.cell):
                yield Mismatch(claim.id, "values")


def _measures_otherwise(
    claim: ClaimResult, results: Results, other: ClaimResult, cell: Cell
) -> bool:
    """Whether the same weights gave other values in most seeds.

    No digest covers a fixture, an option or a library. Rounding moves only the odd seed.
    """
    assert cell.results
    retrained: set[str] = set()
    for name in claim.models:
        swept = {file.sha256 for file in cell.results.models[name].files}
        retrained |= {file.label for file in results.models[name].files if file.sha256 not in swept}
    then = {seed.label: seed for seed in other.seeds if seed.label not in retrained}
    differing = [_differs(seed, then[seed.label]) for seed in claim.seeds if seed.label in then]
    return 2 * sum(differing) > len(differing)


def _differs(first: RunResult, second: RunResult) -> bool:
    now, old = first.values, second.values
    return (
        first.labels != second.labels
        or now.keys() != old.keys()
        or any(not math.isclose(now[n] or 0, old[n] or 0, rel_tol=1e-3, abs_tol=1e-6) for n in now)
    )
