"""The claims of a report, gathered for its first screen, its index and its cards."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from circuitclaims.judge.band import LONE_VALUE
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.declaration import Citation
from circuitclaims.judge.records.fit import published_values
from circuitclaims.report import sentences, wording
from circuitclaims.report.grouping import grouped
from circuitclaims.report.voice import Voice, is_anothers
from circuitclaims.report.wording import plural

# What a sceptic looks for comes first.
ORDER = (
    *("error", "not-run", "not-replicated", "seed-dependent", "inconclusive"),
    *("mixed", "weak", "replicated", "afterwards"),
)
ANSWERS = {
    "replicated": "Yes",
    "seed-dependent": "In some {}s",
    "not-replicated": "No",
    "inconclusive": "Inconclusive",
    "error": "Not judged",
    "not-run": "Not judged",
}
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
        """Post hoc results count only where there are no others."""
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

    def narrowed(self, name: str) -> list[ClaimResult]:
        return [result.narrowed(name) for result in self.results]


@dataclass(frozen=True)
class Headline(Claim):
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
        """Never summed: the models share their seeds, so they are no independent runs."""
        judged = [result for result in self.results if result.judged]
        counts = grouped(judged, _passing)
        if len(counts) > 1 or len(judged) < len(self.results):
            subjects = {text: [r.subject for r in own] for text, own in counts.items()}
            return "; ".join(f"{text} on {wording.a_few(own)}" for text, own in subjects.items())
        what = "cases" if self.first.parameters else "models"
        return "".join(counts) + f" on each of {len(judged)} {what}" * (len(judged) > 1)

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


@dataclass(frozen=True)
class Study:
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
    """By the source's title. A small study without headlines shows all its claims."""
    claims = claims_in([result for result in results if not result.afterwards])
    stand_ins = [Headline(c.results, c.first.statement or c.first.name, False) for c in claims]
    found = headlines(results) or stand_ins * (len(claims) <= MOST_STAND_INS)
    return grouped(found, lambda headline: headline.first.citation.title)


def verdict_counts(results: Sequence[ClaimResult]) -> dict[str, int]:
    found = Counter(claim.verdict for claim in claims_in(results) if claim.counted)
    order = ("replicated", "seed-dependent", "not-replicated", "mixed", *ORDER)
    return {verdict: found[verdict] for verdict in order if found[verdict]}


def outcome(verdict: str, count: int, voice: Voice, results: Sequence[ClaimResult]) -> str:
    """As in `3 replicate`."""
    verb, s = voice.verb, "s" * (count == 1)
    do, be = ("does", "is") if count == 1 else ("do", "are")
    kinds = "cases" if any(result.parameters for result in results) else "models"
    chance = " or ".join(dict.fromkeys("seed" if r.is_on_files else r.unit for r in results))
    return (
        f"{count} "
        + {
            "replicated": f"{verb}{s}",
            "mixed": f"differ{s} between {kinds}",
            "seed-dependent": f"depend{s} on the {chance}",
            "not-replicated": f"{do} not {verb}",
            "inconclusive": f"{be} inconclusive",
            "error": "raised an error",
            "not-run": "did not run",
        }[verdict]
    )


def opening(results: Sequence[ClaimResult], voice: Voice) -> str:
    """What was tested, and what was found."""
    counted = [result for result in results if not result.afterwards]
    if not counted:
        return "This run has only post hoc results." if results else "This run has no claims."
    theirs = list(filter(is_anothers, counted))
    main, sources = theirs or counted, {result.citation.title for result in theirs}
    ours = len(claims_in(counted)) - len(claims_in(main))
    what = plural(len(claims_in(main)), "claim")
    what += f" from {plural(len(sources), 'write-up')}" * bool(theirs)
    what += f", and {ours} of our own" * bool(ours)
    among = "the published claims" if ours else "these"
    return f"We tested {what}{_extent(counted)}. Of {among}, {outcomes(main, voice)}."


def outcomes(results: Sequence[ClaimResult], voice: Voice) -> str:
    counts = verdict_counts(results).items()
    return wording.joined([outcome(verdict, count, voice, results) for verdict, count in counts])


def _extent(results: Sequence[ClaimResult]) -> str:
    spans = []
    for unit, own in grouped((r for r in results if r.judged), lambda r: r.unit).items():
        least, *_, most = sorted([len(result.seeds) for result in own] * 2)
        spans.append(
            f"one {unit}" if most == 1 else f"{least} to " * (least < most) + f"{most} {unit}s"
        )
    return f", on {' or '.join(spans)}" * bool(spans)


def matching(results: Sequence[ClaimResult]) -> str:
    """How many of the published values match ours."""
    values = published_values(result for result in results if not result.afterwards)
    compared, matched = sum(v.is_measured for v in values), sum(v.matches for v in values)
    rare = sum(value.matches and _is_rare(*value.statements[0]) for value in values)
    aside = f" ({rare if matched > 1 else 'but'} only in a minority of our runs)" * bool(rare)
    parts = [f"{matched} of {compared} match{aside}"] * bool(compared)
    return ", ".join(parts + [f"{len(values) - compared} not measured"] * (compared < len(values)))


def _passing(result: ClaimResult) -> str:
    passing = f"{sentences.count(result)} pass"
    return (
        f"{passing} (the baseline has a counterexample)" if result.refuted_by_baseline else passing
    )


def _is_rare(result: ClaimResult, name: str) -> bool:
    """A value from one run matches as soon as a few of our seeds come close to it."""
    within = result.matches[name].within
    return within is not None and 2 * within < result.usable


def _group_of(result: ClaimResult) -> str:
    if result.afterwards:
        return "afterwards"
    return "weak" if result.verdict == "replicated" and result.weak_evidence else result.verdict


def _row_of(claim: Claim) -> str:
    return claim.verdict if claim.verdict == "mixed" else claim.groups[0]
