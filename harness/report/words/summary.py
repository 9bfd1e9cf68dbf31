"""The claims of a report, gathered for its totals, its index and its cards."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from circuitclaims.common.grouping import grouped
from circuitclaims.judge.band import LONE_VALUE
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.declaration import Citation
from circuitclaims.judge.records.fit import published_values
from circuitclaims.judge.records.observations import FigureResult
from circuitclaims.report.words import sentences
from circuitclaims.report.words.digits import span
from circuitclaims.report.words.plain import (
    agreeing,
    joined,
    plural,
    with_aside,
)
from circuitclaims.report.words.vocabulary import Voice

# What a sceptic looks for comes first.
ORDER = (
    *("error", "not-run", "not-replicated", "seed-dependent", "inconclusive"),
    *("mixed", "weak", "replicated", "afterwards"),
)


@dataclass(frozen=True)
class Claim:
    """One claim, with its result on each of its models."""

    results: list[ClaimResult]

    @property
    def first(self) -> ClaimResult:
        return self.results[0]

    @property
    def counted(self) -> list[ClaimResult]:
        return [result for result in self.results if not result.afterwards]

    @property
    def verdict(self) -> str:
        """The verdict over all its results. Post hoc ones count only where there are no others."""
        verdicts = {result.verdict for result in self.counted or self.results}
        first, *others = sorted(verdicts, key=ORDER.index)
        holds_somewhere = not verdicts.isdisjoint({"replicated", "seed-dependent"})
        return (
            "mixed" if others and holds_somewhere and first not in ("error", "not-run") else first
        )

    @property
    def groups(self) -> list[str]:
        """The parts of the index to which its results belong."""
        return sorted(set(map(_group_of, self.results)), key=ORDER.index)

    @property
    def names(self) -> tuple[list[str], list[str]]:
        """The values that a card shows at once, and those that it folds away."""
        kinds = [(r.rule.expect, r.counts, r.published) for r in self.results]
        shown = dict.fromkeys(
            name for kind in zip(*kinds, strict=True) for own in kind for name in own
        )
        rest = dict.fromkeys(n for r in self.results for n in r.sample().names if n not in shown)
        return list(shown) or [LONE_VALUE], list(rest)

    @property
    def pictures(self) -> list[tuple[ClaimResult, FigureResult]]:
        return [(result, figure) for result in self.results for figure in result.figures]

    def narrowed(self, name: str) -> list[ClaimResult]:
        return [result.narrowed(name) for result in self.results]


@dataclass(frozen=True)
class Study:
    """The results for one write-up."""

    source: Citation
    results: list[ClaimResult]

    @property
    def claims(self) -> list[Claim]:
        return claims_in(self.results)

    @property
    def index(self) -> list[tuple[Claim, list[str]]]:
        """Each claim, with the groups that start at its row."""
        rows, seen = [], set[str]()
        for claim in sorted(self.claims, key=lambda claim: ORDER.index(_row_of(claim))):
            starting = dict.fromkeys([claim.verdict, *claim.groups])
            rows.append((claim, [group for group in starting if group not in seen]))
            seen.update(starting)
        return rows


def claims_in(results: Sequence[ClaimResult]) -> list[Claim]:
    return list(map(Claim, grouped(results, lambda result: result.name).values()))


def studies(results: Sequence[ClaimResult]) -> list[Study]:
    groups = grouped(results, lambda result: result.citation.title).values()
    found = (Study(group[0].citation, group) for group in groups)
    return sorted(found, key=lambda study: study.source.extension)


def verdict_counts(results: Sequence[ClaimResult]) -> dict[str, int]:
    found = Counter(claim.verdict for claim in claims_in(results) if claim.counted)
    order = ("replicated", "seed-dependent", "not-replicated", "mixed", *ORDER)
    return {verdict: found[verdict] for verdict in order if found[verdict]}


def outcome(verdict: str, count: int, voice: Voice, results: Sequence[ClaimResult]) -> str:
    """How many claims have a verdict, as in `3 replicate`."""
    kinds = "cases" if any(result.parameters for result in results) else "models"
    varying = (claim.first for claim in claims_in(results) if claim.verdict == "seed-dependent")
    chance = " or ".join(dict.fromkeys("seed" if r.is_on_files else r.unit for r in varying))
    predicates = {
        "replicated": agreeing(count, voice.verb),
        "mixed": f"{agreeing(count, 'differ')} between {kinds}",
        "seed-dependent": f"{agreeing(count, 'depend')} on the {chance}",
        "not-replicated": f"{agreeing(count, 'do')} not {voice.verb}",
        "inconclusive": "is inconclusive" if count == 1 else "are inconclusive",
        "error": "raised an error",
        "not-run": "did not run",
    }
    return f"{count} {predicates[verdict]}"


def outcomes(results: Sequence[ClaimResult], voice: Voice) -> str:
    counts = verdict_counts(results).items()
    return joined([outcome(verdict, count, voice, results) for verdict, count in counts])


def matching(results: Sequence[ClaimResult]) -> str:
    """How many of the published values match ours."""
    values = published_values(result for result in results if not result.afterwards)
    compared, matched = sum(v.is_measured for v in values), sum(v.matches for v in values)
    rare = sum(value.matches and _is_rare(*value.statements[0]) for value in values)
    aside = f"{rare if matched > 1 else 'but'} only in a minority of our runs" if rare else ""
    share = f"{matched} of {plural(compared, 'value')} {agreeing(compared, 'match')}"
    parts = [with_aside(share, aside)] if compared else []
    if compared < len(values):
        parts.append(f"{len(values) - compared} not measured")
    return ", ".join(parts)


def limits_of_trust(results: Sequence[ClaimResult], voice: Voice) -> Iterator[str]:
    """What a reader should know before trusting the totals, a sentence or two at a time."""
    thresholds = dict.fromkeys(filter(None, (s.source.thresholds for s in studies(results))))
    yield from thresholds
    if voice.is_replication and not thresholds:
        yield "The thresholds are ours, and not the authors'."
    counted = [result for result in results if not result.afterwards]
    if weak := {result.name for result in counted if result.weak_evidence}:
        yield (
            f"For {plural(len(weak), 'claim')}, untrained models or another control pass the test "
            "too, so passing shows little. That is marked as “weak evidence”."
        )
    alike = [result for result in counted if result.varies and not result.differences]
    if recorded := [(result.unit, result.baseline.seeds) for result in alike if result.baseline]:
        seeds = span([str(count) for _, count in recorded])
        yield (
            f"An earlier run was recorded, on {seeds} {recorded[0][0]}s. Where it gives another "
            "verdict, the claim says so."
        )
    if unsettled := {result.name for result in counted if result.settled is False}:
        are_all = len(unsettled) == len(claims_in(counted)) > 1
        claims = "every claim" if are_all else plural(len(unsettled), "claim")
        yield f"More {sentences.units(counted)} could change the verdict of {claims}."


def _is_rare(result: ClaimResult, name: str) -> bool:
    """Whether fewer than half our seeds are within the margin of a value from one run."""
    within = result.matches[name].within
    return within is not None and 2 * within < result.usable


def _group_of(result: ClaimResult) -> str:
    if result.afterwards:
        return "afterwards"
    return "weak" if result.verdict == "replicated" and result.weak_evidence else result.verdict


def _row_of(claim: Claim) -> str:
    return claim.verdict if claim.verdict == "mixed" else claim.groups[0]
