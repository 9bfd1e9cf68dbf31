"""What the page says about a claim, in whole sentences."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from circuitclaims.judge.band import LONE_VALUE, Band, exact
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.sample import Sample
from circuitclaims.judge.records.sources import SourceResult
from circuitclaims.judge.verdicts import settled_verdict
from circuitclaims.report import wording
from circuitclaims.report.grouping import grouped
from circuitclaims.report.voice import Voice
from circuitclaims.report.wording import plural

SIDES = {"matches": "which matches", "lower": "below", "higher": "above"}
CHANGES = {
    "regressed": "This run has regressed from it.",
    "undecided": "This run passes less often, but has too few seeds to tell why.",
    "improved": "This run has improved on it.",
    "drifted": "This run's values have drifted from it.",
    "noise": "This run differs from it by no more than seed noise.",
    "steady": "",
}


class Remark(NamedTuple):
    text: str
    tone: str


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def first_sentence(text: str) -> str:
    """Without its full stop. One after "et al.", "e.g." or an initial does not end it."""
    abbreviation = r"(?<!\bal)(?<!\b[A-Za-z])(?<!\bvs)(?<!\bcf)(?<!\b[FS][ie][gc])(?<!\bEq)"
    return re.split(rf"{abbreviation}\. (?=[^a-z\d])", text)[0]


def meaning(claim: ClaimResult, name: str) -> str:
    plain = "result" if name in claim.counts else "measured value"
    return claim.meanings.get(name) or (plain if name == LONE_VALUE else name.replace("_", " "))


def in_words(band: Band) -> str:
    if band.is_counted or band.centre is not None:
        return str(band).replace("= ", "exactly ")
    low, high = (None if bound is None else exact(bound) for bound in (band.low, band.high))
    if low and high:
        return f"exactly {low}" if low == high else f"between {low} and {high}"
    if low:
        return f"{'above' if band.strict else 'at least'} {low}"
    return f"{'below' if band.strict else 'at most'} {high}"


def passing(claim: ClaimResult) -> str:
    needs = (f"the {meaning(claim, n)} is {in_words(b)}" for n, b in claim.rule.expect.items())
    return f"A {claim.unit} passes if {', and '.join(needs)}."


def count(claim: ClaimResult, earlier: Sample | None = None) -> str:
    run = earlier or claim
    return f"{run.held} of {plural(run.usable, claim.unit)}"


def units(claims: Sequence[ClaimResult]) -> str:
    """As in `seeds or files`."""
    return " or ".join(dict.fromkeys(f"{claim.unit}s" for claim in claims)) or "seeds"


def across(claims: Sequence[ClaimResult], say: Callable[[ClaimResult], str]) -> list[str]:
    """A sentence names its models, unless it is true of them all."""
    return [
        text if len(own) == len(claims) else f"{wording.a_few([c.subject for c in own])}: {text}"
        for text, own in grouped(claims, say).items()
        if text
    ]


def remarks(claims: Sequence[ClaimResult], voice: Voice) -> list[Remark]:
    """What a reader must know in order to read the verdicts rightly."""
    kinds: list[tuple[Callable[[ClaimResult], str], str]] = [
        (_faults, "fault"),
        (special_rule, "quiet"),
        (_condition, "quiet"),
        (_weakness, "caution"),
        (_oddities, "caution"),
        (lambda claim: _other_verdict(claim, voice), "caution"),
        (_uncertainty, "quiet"),
    ]
    return [Remark(text, tone) for say, tone in kinds for text in across(claims, say)]


def _faults(claim: ClaimResult) -> str:
    note = claim.note_error and f"The note could not be written: {claim.note_error}"
    control = claim.control_error and f"The control could not be measured: {claim.control_error}"
    return "\n".join(filter(None, [claim.error, note, control]))


def special_rule(claim: ClaimResult) -> str:
    if claim.rule.exists:
        return f"One {claim.unit} is enough, since the claim is only that this can happen."
    if claim.rule.chance:
        return f"Chance alone would give {claim.rule.chance:.0%}."
    return f"{capital(text)}." if (text := wording.exceptions(claim)) else ""


def _condition(claim: ClaimResult) -> str:
    if not claim.rule.given or not claim.judged:
        return ""
    share = f"{claim.usable} of {plural(len(claim.seeds), claim.unit)}"
    return f"Only {share} count, by this condition: {claim.given_text or claim.rule.given}"


def _weakness(claim: ClaimResult) -> str:
    if claim.control and not claim.control_measured:
        what = "Its control" if claim.own_control else "An untrained model"
        return f"{what} could not be measured, so there is no control."
    who = "The control passes" if claim.own_control else "Untrained models pass"
    share = f"{claim.control_held} of {claim.control_measured}"
    return f"{who} this test too ({share}), so passing it shows little." * claim.weak_evidence


def _oddities(claim: ClaimResult) -> str:
    sample = claim.sample()
    not_finite = sum(map(sample.not_finite, sample.values))
    found = [
        claim.identical
        and f"All {claim.identical} samples gave the same values from the same prompts, so they "
        "count as one.",
        not_finite and f"The plots and means leave out {plural(not_finite, 'value')} of NaN or ∞.",
    ]
    return " ".join(text for text in found if text)


def _other_verdict(claim: ClaimResult, voice: Voice) -> str:
    then = claim.baseline
    if not then or not claim.judged or claim.differences or then.verdict == claim.verdict:
        return ""
    share, verdict = count(claim, then), voice.verdicts[then.verdict].lower()
    return f"An earlier recorded run, in which {share} pass, gives another verdict: {verdict}."


def _uncertainty(claim: ClaimResult) -> str:
    is_open = claim.settled is False and not claim.rule.always
    return f"More {claim.unit}s could change this verdict." * is_open


def other_versions(model: SourceResult) -> list[str]:
    """Which libraries trained the models, where those are not the run's own."""
    named = ([f"{name} {version}" for name, version in f.versions.items()] for f in model.files)
    return [
        f"{count} of these were trained with {libraries}, which this run does not have."
        for libraries, count in Counter(map(wording.joined, filter(None, named))).items()
    ]


def published(claim: ClaimResult, name: str) -> str:
    """It follows our mean. One run's value is compared with our seeds."""
    if (match := claim.matches.get(name)) is None:
        return "."
    value = wording.published_figure(claim.published[name])
    if match.within is None:
        return f", {SIDES[match.side]} the published {value}."
    near = f"{match.within} of {plural(claim.usable, claim.unit)} come close"
    others = f", but {match.together} do on all its values" * (match.side == "apart")
    return f". Published for one run: {value}. Of ours, {near}{others}."


def margin(claim: ClaimResult, name: str) -> str:
    if (band := claim.published.get(name)) is None or band.centre is None:
        return ""
    whose = "the authors' own margin" if band.authors_margin else "a margin that we chose"
    return f"Close to {exact(band.centre)} means within {exact(band.margin)}, {whose}."


def margins(claim: ClaimResult) -> str:
    return " ".join(dict.fromkeys(filter(None, (margin(claim, n) for n in claim.published))))


def details(claim: ClaimResult, voice: Voice) -> Iterator[str]:
    """A paragraph each on the count, the control and the recorded run."""
    unit = claim.unit
    interval = f"The 95% interval of that share is {wording.interval(claim)}"
    looks = f", allowing for {claim.looks} chances to stop adding {unit}s" * (claim.looks > 1)
    is_own = not claim.interval or settled_verdict(
        claim.held, claim.usable, claim.rule, claim.looks
    )
    settled = f" {'That' if is_own else 'The recorded run'} settles the verdict." * bool(
        claim.settled
    )
    yield f"{passing(claim)} {count(claim)} pass." + (
        f" {interval}{looks}." * bool(claim.interval) + settled
    )
    if claim.control_measured:
        who = "Under the control" if claim.own_control else "Before training"
        lost = len(claim.control) - claim.control_measured
        yield f"{who}, {claim.control_held} of {claim.control_measured} pass." + (
            f" Another {lost} could not be measured." * bool(lost)
        )
    if then := claim.baseline:
        verdict = f" Its verdict is: {voice.verdicts[then.verdict].lower()}."
        change = CHANGES[claim.change.kind] if claim.change else ""
        yield (
            f"In the recorded run, {count(claim, then)} pass."
            f"{verdict * (then.verdict != claim.verdict)} {change}"
        )
    if claim.stale_baseline:
        yield "The claim has changed since the recorded run, so the two are not compared."
    if claim.history_error:
        yield f"It has no history: {claim.history_error}."


def about_value(claim: ClaimResult, name: str) -> str:
    sample, controls = claim.sample(), wording.control_means(claim)
    mean = "" if name in sample.labels else "The mean is "
    found = [f"{mean}{wording.summarised(claim, sample, name, claim.looks)}"]
    found[0] += published(claim, name)
    numbers = [v for seed in claim.seeds if (v := seed.values.get(name)) is not None]
    if numbers and any(name in seed.labels for seed in claim.seeds):
        span = wording.span(list(map(wording.number, numbers)))
        found.append(f"It is a number in {plural(len(numbers), claim.unit)}: {span}.")
    if claim.baseline and name in claim.baseline.names:
        found.append(f"The recorded run has {wording.summarised(claim, claim.baseline, name)}.")
    if name in controls:
        found.append(f"The control has {controls[name]}.")
    found.append(margin(claim, name))
    if (match := claim.matches.get(name)) and match.percentile is not None:
        share = f"{match.percentile:.0%} of our {claim.unit}s"
        found.append(f"{share} lie below the published value, counting ties as half.")
    return " ".join(filter(None, found))


class Standing(NamedTuple):
    """How a headline's values stand to the published ones."""

    answer: str
    matches: bool
    lines: list[str]
    published: str
    ours: str


def against_published(claims: Sequence[ClaimResult], pictured: Sequence[str]) -> Standing | None:
    everything = [each for claim in claims for each in wording.comparisons(claim)]
    if not (shown := [each for each in everything if each.name in pictured]):
        return None
    sides = Counter(each.side for each in shown)
    misses = " or ".join(sorted(sides.keys() & {"higher", "lower"}))
    if len(shown) > 1:
        matching = sides["matches"]
        answer = f"{matching} of {len(shown)} published values match{'es' * (matching == 1)}"
    else:
        near = (
            f"Some {claims[0].unit}s match the published run"
            if shown[0].met_by
            else "It matches the published value"
        )
        answer = f"Ours is {misses} than published" if misses else near
    write = ", ".join if len(pictured) > 1 else wording.span
    theirs, ours = write([each.published for each in shown]), write([each.ours for each in shown])
    lines = [f"Published: {theirs}. Our mean: {ours}."]
    if others := sum(each.side != "matches" for each in everything if each not in shown):
        lines.append(f"We also miss {plural(others, 'other published value')}.")
    near_one_run = [
        (match.together, claim.usable)
        for claim in claims
        for name, match in claim.matches.items()
        if name in pictured and match.together is not None
    ]
    if near_one_run:
        fewest, among = min(near_one_run)
        share = "at least " * (len(set(near_one_run)) > 1) + f"{fewest} of our {among}"
        lines.append(f"They report one run, and {share} {claims[0].unit}s come close to it.")
    return Standing(answer, sides.keys() == {"matches"} and not others, lines, theirs, ours)
