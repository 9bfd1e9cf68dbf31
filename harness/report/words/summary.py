"""The claims of a report, gathered for its first screen, its index and its cards."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from circuitclaims.common.grouping import grouped
from circuitclaims.judge.band import LONE_VALUE
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.declaration import Citation
from circuitclaims.judge.records.fit import published_values
from circuitclaims.judge.records.observations import FigureResult
from circuitclaims.judge.records.results import Results
from circuitclaims.report.words import sentences
from circuitclaims.report.words.digits import span
from circuitclaims.report.words.phrases import comparisons_by_name, count, fraction, ours
from circuitclaims.report.words.plain import (
    a_few,
    agreeing,
    first_sentence,
    joined,
    plural,
    up_to,
    with_aside,
)
from circuitclaims.report.words.vocabulary import ANSWERS, SIDES, Voice, is_anothers

# What a sceptic looks for comes first.
ORDER = (
    *("error", "not-run", "not-replicated", "seed-dependent", "inconclusive"),
    *("mixed", "weak", "replicated", "afterwards"),
)
MOST_STAND_INS = 6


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
class Headline(Claim):
    """A claim on the first screen."""

    title: str
    is_shared: bool
    """Whether another claim has the same title."""

    @property
    def answer(self) -> str:
        if self.verdict == "mixed":
            return "In some cases" if self.first.parameters else "On some models"
        return ANSWERS[self.verdict].format(self.first.unit.split()[-1])

    @property
    def holding(self) -> str:
        """How many runs pass, on each model."""
        # The counts are never summed: the models share their seeds, so they are not independent.
        judged = [result for result in self.results if result.judged]
        counts = grouped(judged, _passing)
        if len(counts) > 1 or len(judged) < len(self.results):
            subjects = {text: [r.subject for r in own] for text, own in counts.items()}
            return "; ".join(f"{text} on {a_few(own)}" for text, own in subjects.items())
        (text,) = counts
        what = "cases" if self.first.parameters else "models"
        return f"{text} on each of {len(judged)} {what}" if len(judged) > 1 else text

    @property
    def brief_answer(self) -> str:
        """The answer, with the count if all its models have the same: `yes, 5/5 seeds`."""
        counts = {f"{fraction(c)} {c.unit}s" for c in self.results if c.judged}
        return ", ".join([self.answer.lower(), *(counts if len(counts) == 1 else ())])

    @property
    def published_and_ours(self) -> tuple[str, str]:
        """The first value that decides it, as published and as measured, over all its models."""
        name = next(iter(self.first.rule.expect), "")
        by_name = map(comparisons_by_name, self.results)
        if not (compared := [own[name] for own in by_name if name in own]):
            with_labels = [claim for claim in self.results if name in claim.counts]
            return "", "; ".join(sentences.across(with_labels, lambda c: ours(c, c.sample(), name)))
        sides = {each.side for each in compared}
        misses = " or ".join(sorted(SIDES[side].word for side in sides - {"matches"}))
        how = f"some {misses}" if misses and "matches" in sides else misses
        theirs, measured = [c.published for c in compared], [c.ours for c in compared]
        return span(theirs, "–"), f"{span(measured, '–')} {how}"

    @property
    def pictured(self) -> list[str]:
        """The values that show best how it stands to the write-up."""
        deciding = list(self.first.rule.expect)
        published = list(dict.fromkeys(name for r in self.results for name in r.published))
        return [name for name in deciding if name in published][:1] or published[:3] or deciding[:1]

    @property
    def caveats(self) -> list[str]:
        found = (result.caveat or result.citation.caveat for result in self.results)
        return list(dict.fromkeys(filter(None, found)))

    def caveat_in_brief(self, results: Results, voice: Voice) -> str:
        """The one line under which the page folds away its caveats and thresholds."""
        models = (results.models[name] for name in self.first.models if name in results.models)
        if own := first_sentence(self.first.caveat):
            return own
        if voice.is_replication and any(model.assumed for model in models):
            return "Rests on settings that we assumed"
        return "A caveat applies" if self.caveats else "What counts as passing"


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


def headlines(results: Sequence[ClaimResult]) -> list[Headline]:
    claims = claims_in([r for r in results if r.headline and not r.afterwards])
    titles = Counter(claim.first.headline for claim in claims)
    return [
        Headline(c.results, str(c.first.headline), titles[c.first.headline] > 1) for c in claims
    ]


def first_screen(results: Sequence[ClaimResult]) -> dict[str, list[Headline]]:
    """The headlines, by their write-up's title. A small study without any shows all its claims."""
    claims = claims_in([result for result in results if not result.afterwards])
    stand_ins = [Headline(c.results, c.first.statement or c.first.name, False) for c in claims]
    found = headlines(results) or (stand_ins if len(claims) <= MOST_STAND_INS else [])
    return grouped(found, lambda headline: headline.first.citation.title)


def verdict_counts(results: Sequence[ClaimResult]) -> dict[str, int]:
    found = Counter(claim.verdict for claim in claims_in(results) if claim.counted)
    order = ("replicated", "seed-dependent", "not-replicated", "mixed", *ORDER)
    return {verdict: found[verdict] for verdict in order if found[verdict]}


def outcome(verdict: str, count: int, voice: Voice, results: Sequence[ClaimResult]) -> str:
    """How many claims have a verdict, as in `3 replicate`."""
    kinds = "cases" if any(result.parameters for result in results) else "models"
    chance = " or ".join(dict.fromkeys("seed" if r.is_on_files else r.unit for r in results))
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


def opening(results: Sequence[ClaimResult], voice: Voice) -> str:
    """What was tested, and what was found."""
    counted = [result for result in results if not result.afterwards]
    if not counted:
        return "This run has only post hoc results." if results else "This run has no claims."
    theirs = list(filter(is_anothers, counted))
    main, sources = theirs or counted, {result.citation.title for result in theirs}
    our_own = len(claims_in(counted)) - len(claims_in(main))
    what = plural(len(claims_in(main)), "claim")
    if theirs:
        what += f" from {plural(len(sources), 'write-up')}"
    if our_own:
        what += f", and {our_own} of our own"
    if extent := _extent(counted):
        what += f", on {extent}"
    among = "the published claims" if our_own else "these"
    return f"We tested {what}. Of {among}, {outcomes(main, voice)}."


def outcomes(results: Sequence[ClaimResult], voice: Voice) -> str:
    counts = verdict_counts(results).items()
    return joined([outcome(verdict, count, voice, results) for verdict, count in counts])


def _extent(results: Sequence[ClaimResult]) -> str:
    """On how many runs the claims were judged, as in `5 to 32 seeds or one file`."""
    spans = []
    for unit, own in grouped((r for r in results if r.judged), lambda r: r.unit).items():
        counts = [len(result.seeds) for result in own]
        spans.append(f"one {unit}" if max(counts) == 1 else up_to(min(counts), max(counts), unit))
    return " or ".join(spans)


def matching(results: Sequence[ClaimResult]) -> str:
    """How many of the published values match ours."""
    values = published_values(result for result in results if not result.afterwards)
    compared, matched = sum(v.is_measured for v in values), sum(v.matches for v in values)
    rare = sum(value.matches and _is_rare(*value.statements[0]) for value in values)
    aside = f"{rare if matched > 1 else 'but'} only in a minority of our runs" if rare else ""
    parts = [with_aside(f"{matched} of {compared} match", aside)] if compared else []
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
            "too, so passing shows little. The list below marks them as “weak evidence”."
        )
    alike = [result for result in counted if result.varies and not result.differences]
    if recorded := [(result.unit, result.baseline.seeds) for result in alike if result.baseline]:
        seeds = span([str(count) for _, count in recorded])
        yield (
            f"An earlier run was recorded, on {seeds} {recorded[0][0]}s. A card says so where that "
            "run gives another verdict."
        )
    if unsettled := {result.name for result in counted if result.settled is False}:
        claims = plural(len(unsettled), "claim")
        yield f"More {sentences.units(counted)} could change the verdict of {claims}."


def _passing(result: ClaimResult) -> str:
    passing = f"{count(result)} pass"
    return (
        f"{passing} (the baseline has a counterexample)" if result.refuted_by_baseline else passing
    )


def _is_rare(result: ClaimResult, name: str) -> bool:
    """Whether fewer than half our seeds come close to a value that was published for one run."""
    within = result.matches[name].within
    return within is not None and 2 * within < result.usable


def _group_of(result: ClaimResult) -> str:
    if result.afterwards:
        return "afterwards"
    return "weak" if result.verdict == "replicated" and result.weak_evidence else result.verdict


def _row_of(claim: Claim) -> str:
    return claim.verdict if claim.verdict == "mixed" else claim.groups[0]
