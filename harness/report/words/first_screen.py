"""What a report says first: what was studied, and the answers to its headline claims."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from circuitclaims.common.grouping import grouped
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.results import Results
from circuitclaims.report.words import sentences
from circuitclaims.report.words.digits import span
from circuitclaims.report.words.fields import with_minus_signs
from circuitclaims.report.words.phrases import (
    Comparison,
    comparisons,
    comparisons_by_name,
    count,
    fraction,
    meaning,
    ours,
    rule_in_brief,
)
from circuitclaims.report.words.plain import (
    a_few,
    first_sentence,
    joined,
    plural,
    up_to,
    with_aside,
)
from circuitclaims.report.words.summary import Claim, Study, claims_in, outcomes, studies
from circuitclaims.report.words.vocabulary import ANSWERS, SIDES, Voice, is_anothers

MOST_STAND_INS = 6
MOST_ON_A_SHORT_PAGE = 3
BUNDLED_SUBJECT = "How tiny transformers find a maximum, or an indirect object"


class Standing(NamedTuple):
    """How some of a headline's values stand to the published ones."""

    side: str
    answer: str
    rest: str
    """The rest of the sentence that starts with the answer."""


@dataclass(frozen=True)
class Headline(Claim):
    """A claim on the first screen."""

    title: str

    @property
    def answer(self) -> str:
        verdict = self.verdict
        if verdict == "mixed":
            if any(result.verdict == "replicated" for result in self.results):
                return "In some cases" if self.first.parameters else "On some models"
            # It holds on none of its models, and only in some runs of them.
            verdict = "seed-dependent"
        return ANSWERS[verdict].format(self.first.unit.split()[-1])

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
    def whole_answer(self) -> str:
        """The answer with its counts and warnings, for a table that stands without the report."""
        text = f"{self.answer}: {self.holding}" if self.holding else self.answer
        text = with_aside(text, rule_in_brief(self.first))
        is_weak = any(result.weak_evidence for result in self.results)
        return f"{text}. Weak evidence, since a control passes too" if is_weak else text

    @property
    def all_measured(self) -> str:
        """Each pictured value, with what it measures."""
        values = {meaning(self.first, name): self.measured(name) for name in self.pictured}
        listed = "; ".join(f"{what}: {text}" for what, text in values.items() if text)
        return with_minus_signs(listed)

    @property
    def all_published(self) -> str:
        return with_minus_signs("; ".join(filter(None, map(self.published, self.pictured))))

    @property
    def is_settled(self) -> bool:
        return all(result.settled is not False for result in self.results)

    @property
    def published_and_ours(self) -> tuple[str, str]:
        """The first value that decides it, as published and as measured, over all its models."""
        name = next(iter(self.first.rule.expect), "")
        by_name = map(comparisons_by_name, self.results)
        if not (compared := [own[name] for own in by_name if name in own]):
            # One of several values would say nothing without its name.
            is_plain = len(self.first.rule.expect) == 1 or name in self.first.counts
            return "", self.measured(name, "–") if is_plain else ""
        sides = {each.side for each in compared}
        misses = " or ".join(sorted(SIDES[side].word for side in sides - {"matches"}))
        how = f"some {misses}" if misses and "matches" in sides else misses
        theirs, measured = [c.published for c in compared], [c.ours for c in compared]
        return span(theirs, "–"), f"{span(measured, '–')} {how}"

    @property
    def pictures_of_values(self) -> list[list[str]]:
        """The values that show best how it stands. Those in one list share an axis."""
        deciding = list(self.first.rule.expect)
        published = list(dict.fromkeys(name for r in self.results for name in r.published))
        if len(published) > 1 and set(deciding).isdisjoint(published):
            return [published[:3]]
        return [[name] for name in list(dict.fromkeys([*deciding[:2], *published[:1]]))[:2]]

    @property
    def pictured(self) -> list[str]:
        return [name for names in self.pictures_of_values for name in names]

    @property
    def is_one_picture(self) -> bool:
        """Whether its models agree so far that one row of dots can stand for them all."""
        return len({(r.verdict, repr(r.rule.expect), bool(r.counts)) for r in self.results}) == 1

    def measured(self, name: str, dash: str = " to ") -> str:
        """Our value: its mean, or the range of its models' means, or a label's counts."""
        having = [r for r in self.results if r.judged and name in r.sample().names]
        if any(name in result.counts for result in having):
            return "; ".join(sentences.across(having, lambda r: ours(r, r.sample(), name)))
        means = {result.subject: ours(result, result.sample(), name) for result in having}
        if len(means) == 2 and not self.is_one_picture:
            return ", ".join(f"{mean} on {subject}" for subject, mean in means.items())
        return span(list(means.values()), dash) if means else ""

    def published(self, name: str) -> str:
        found = [own[name] for own in map(comparisons_by_name, self.results) if name in own]
        return span([each.published for each in found]) if found else ""

    @property
    def standings(self) -> list[Standing]:
        """Where the pictured values match the published ones, and where ours is higher or lower."""
        shown = [(r, each) for r in self.results for each in comparisons(r)]
        by_side = grouped((p for p in shown if p[1].name in self.pictured), lambda p: p[1].side)
        return [
            Standing(side, self._answer(side, by_side[side]), "".join(self._about(by_side[side])))
            for side in SIDES
            if side in by_side
        ]

    def _answer(self, side: str, alike: list[tuple[ClaimResult, Comparison]]) -> str:
        # A value from one run matches if a few of ours come near it, wherever our mean lies.
        by_some = (r.matches[e.name].within not in (None, r.usable) for r, e in alike)
        if side == "matches" and any(by_some):
            return f"Some {self.first.unit}s match"
        return SIDES[side].answer

    def _about(self, alike: list[tuple[ClaimResult, Comparison]]) -> Iterator[str]:
        names = dict.fromkeys(each.name for _, each in alike)
        if len(self.pictured) > 1:
            yield f" for {joined([f'the {meaning(self.first, name)}' for name in names])}"
        if len(self.results) > 1:
            yield f" on {a_few(list(dict.fromkeys(result.subject for result, _ in alike)))}"
        theirs = [each.published for _, each in alike]
        listed = joined(theirs) if len(names) > 1 else span(theirs)
        yield f": published as {with_minus_signs(listed)}"
        yield ", from one run." if any(each.met_by for _, each in alike) else "."
        near = [(r.matches[each.name].within or 0, r.usable) for r, each in alike if each.met_by]
        if alike[0][1].side == "apart":
            yield f" Some {self.first.unit}s match it, but not with that run's other values."
        elif near and alike[0][1].side == "matches":
            least = "At least " if len(set(near)) > 1 else ""
            share = "{} of our {}".format(*min(near))
            yield f" {least}{share} {self.first.unit}s come within the margin."

    @property
    def other_misses(self) -> str:
        everything = (each for result in self.results for each in comparisons(result))
        missed = sum(e.side != "matches" and e.name not in self.pictured for e in everything)
        return f"We also miss {plural(missed, 'other published value')}." if missed else ""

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


def _passing(result: ClaimResult) -> str:
    left_out = len(result.seeds) - result.usable
    asides = [
        f"{left_out} more not counted" if left_out else "",
        "the baseline has a counterexample" if result.refuted_by_baseline else "",
    ]
    return with_aside(
        f"{count(result)} {'passes' if result.usable == 1 else 'pass'}",
        "; ".join(filter(None, asides)),
    )


def headlines(results: Sequence[ClaimResult]) -> list[Headline]:
    """The claims that their author gave a headline."""
    claims = claims_in([r for r in results if r.headline and not r.afterwards])
    return [Headline(claim.results, str(claim.first.headline)) for claim in claims]


def is_short(results: Sequence[ClaimResult]) -> bool:
    """Whether the page is so small that each claim stands on it only once."""
    has_post_hoc = any(result.afterwards for result in results)
    return 0 < len(claims_in(results)) <= MOST_ON_A_SHORT_PAGE and not has_post_hoc


def shown(results: Sequence[ClaimResult]) -> list[Headline]:
    """The claims of the first screen. A small study needs no headlines, and shows them all."""
    claims = claims_in([result for result in results if not result.afterwards])
    if not is_short(results) and (headlines(results) or len(claims) > MOST_STAND_INS):
        return headlines(results)
    return [
        Headline(c.results, c.first.headline or c.first.statement or c.first.name) for c in claims
    ]


def by_study(results: Sequence[ClaimResult]) -> list[tuple[Study, list[Headline]]]:
    """Each write-up with its claims of the first screen, and each study of ours that has some."""
    found = grouped(shown(results), lambda headline: headline.first.citation.title)
    return [
        (study, found.get(study.source.title, []))
        for study in studies(results)
        if study.source.title in found or is_anothers(study.results[0])
    ]


def main_studies(results: Sequence[ClaimResult]) -> list[Study]:
    """The write-ups that are checked, or else the author's own studies that have a title."""
    titled = [study for study in studies(results) if study.source.title]
    return [study for study in titled if not study.source.extension] or titled


def subject(results: Results) -> str:
    """The report's title, which says what was studied."""
    titles = [study.source.title for study in main_studies(results.claims)]
    if results.run.title:
        return results.run.title
    if len(titles) > 1:
        others = f"{titles[0]}, and {len(titles) - 1} more"
        return BUNDLED_SUBJECT if results.run.bundled else others
    models = list(dict.fromkeys(n.partition("(")[0] for c in results.claims for n in c.models))
    return titles[0] if titles else f"Claims about {a_few(models) or 'no model'}"


def opening(results: Sequence[ClaimResult], voice: Voice) -> str:
    """What was tested, and what was found."""
    counted = [result for result in results if not result.afterwards]
    if not counted:
        return "This run has only post hoc results." if results else "This run has no claims."
    theirs = list(filter(is_anothers, counted))
    main, sources = theirs or counted, {result.citation.title for result in theirs}
    own = [result for result in counted if theirs and not is_anothers(result)]
    what = f"{_tested(main)} {'claim' if len(claims_in(main)) == 1 else 'claims'}"
    if theirs:
        what += f" from {plural(len(sources), 'write-up')}"
    if own:
        what += f", and {_tested(own)} of our own"
    if extent := _extent(counted):
        what += f", on {extent}"
    among = "the published claims" if own else "these"
    return f"We tested {what}. Of {among}, {outcomes(main, voice)}."


def _tested(results: Sequence[ClaimResult]) -> str:
    """How many claims were judged on all their models, out of how many if that is not all."""
    claims = claims_in(results)
    done = sum(all(result.judged for result in claim.results) for claim in claims)
    return str(done) if done == len(claims) else f"{done} of {len(claims)}"


def _extent(results: Sequence[ClaimResult]) -> str:
    """On how many runs the claims were judged, as in `5 to 32 seeds or one file`."""
    spans = []
    for unit, own in grouped((r for r in results if r.judged), lambda r: r.unit).items():
        counts = [len(result.seeds) for result in own]
        spans.append(f"one {unit}" if max(counts) == 1 else up_to(min(counts), max(counts), unit))
    return " or ".join(spans)
