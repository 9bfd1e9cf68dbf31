"""What the page says about a claim, in whole sentences."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from circuitclaims.common.grouping import grouped
from circuitclaims.common.unit import Unit
from circuitclaims.judge.band import Band, exact
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.observations import NEVER, Snapshot
from circuitclaims.judge.records.sample import Sample
from circuitclaims.judge.records.sources import SourceResult
from circuitclaims.judge.verdicts import settled_verdict
from circuitclaims.report.words import digits, phrases
from circuitclaims.report.words.digits import number
from circuitclaims.report.words.phrases import (
    control_passes,
    control_share,
    count,
    identical_samples,
    interval,
    meaning,
    usable_share,
)
from circuitclaims.report.words.plain import (
    a_few,
    capital,
    joined,
    label_counts,
    plural,
    with_article,
)
from circuitclaims.report.words.vocabulary import MOST_SEEDS_DRAWN, MOVES, SIDES, Voice

FUSED = "a fused kernel, checked against autograd"


class Remark(NamedTuple):
    text: str
    tone: str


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
    return f"{capital(with_article(claim.unit))} passes if {', and '.join(needs)}."


def units(claims: Sequence[ClaimResult]) -> str:
    """The kinds of run that these claims count, as in `seeds or files`."""
    return " or ".join(dict.fromkeys(f"{claim.unit}s" for claim in claims)) or "seeds"


def across(claims: Sequence[ClaimResult], say: Callable[[ClaimResult], str]) -> list[str]:
    """What `say` gives for each result, once. It names its models unless it is true of all."""
    return [
        text if len(own) == len(claims) else f"{a_few([c.subject for c in own])}: {text}"
        for text, own in grouped(claims, say).items()
        if text
    ]


def warnings(claims: Sequence[ClaimResult], voice: Voice) -> list[Remark]:
    """What a reader must know in order to read the verdicts rightly, even at a glance."""
    kinds: list[tuple[Callable[[ClaimResult], str], str]] = [
        (_faults, "fault"),
        (special_rule, "quiet"),
        (_weakness, "caution"),
        (_oddities, "caution"),
        (lambda claim: _other_verdict(claim, voice), "caution"),
    ]
    return [Remark(text, tone) for say, tone in kinds for text in across(claims, say)]


def _faults(claim: ClaimResult) -> str:
    note = claim.note_error and f"The note could not be written: {claim.note_error}"
    control = claim.control_error and f"The control could not be measured: {claim.control_error}"
    return "\n".join(filter(None, [claim.error, note, control]))


def why_it_failed(claim: ClaimResult) -> str | None:
    """Why a claim's test failed, in words that follow its id."""
    if claim.fails_for == "files":
        return "does worse in these files than in the recorded run"
    return claim.failure


def special_rule(claim: ClaimResult) -> str:
    if claim.rule.exists:
        return f"One {claim.unit} is enough, since the claim is only that this can happen."
    if claim.rule.chance:
        return f"Chance alone would give {claim.rule.chance:.0%}."
    return f"{capital(text)}." if (text := phrases.exceptions(claim)) else ""


def condition(claim: ClaimResult) -> str:
    if not claim.rule.given or not claim.judged:
        return ""
    condition = claim.given_text or claim.rule.given
    return f"Only {usable_share(claim)} count, by this condition: {condition}"


def _weakness(claim: ClaimResult) -> str:
    if claim.control and not claim.control_measured:
        what = "Its control" if claim.own_control else "An untrained model"
        return f"{what} could not be measured, so there is no control."
    if not claim.weak_evidence:
        return ""
    who = capital(control_passes(claim))
    return f"{who} this test too ({control_share(claim)}), so passing it shows little."


def _oddities(claim: ClaimResult) -> str:
    sample = claim.sample()
    found = []
    if claim.identical:
        found.append(f"{capital(identical_samples(claim))}.")
    if missed := phrases.never_reached(claim):
        end = max(map(phrases.last_step, claim.seeds))
        found.append(f"{capital('; '.join(missed))}.")
        found += [f"We looked up to step {end:,}."] if end else []
        found.append(f"Such {with_article(claim.unit)} does not pass, and has no value in a mean.")
    if left_over := phrases.left_over(claim):
        found.append(f"{capital(left_over)}.")
    if not_finite := sum(map(sample.not_finite, sample.values)):
        found.append(f"The plots and means leave out {plural(not_finite, 'value')} of NaN or ∞.")
    return " ".join(found)


def _other_verdict(claim: ClaimResult, voice: Voice) -> str:
    then = claim.baseline
    if not then or not claim.judged or claim.differences or then.verdict == claim.verdict:
        return ""
    share, verdict = count(claim, then), voice.verdicts[then.verdict].lower()
    return f"An earlier recorded run, in which {share} pass, gives another verdict: {verdict}."


def uncertainty(claim: ClaimResult) -> str:
    is_open = claim.settled is False and not claim.rule.always
    return f"More {claim.unit}s could change this verdict." if is_open else ""


def about_its_files(model: SourceResult) -> str:
    """How many models of a source were measured, and how many of those a mirror gave."""
    if not model.files:
        return ""
    kind = f"released {model.unit}" if model.unit is Unit.FILE else model.unit
    text = plural(len(model.files), kind)
    downloaded = sum(file.origin == "downloaded" for file in model.files)
    return f"{text}, {downloaded} downloaded from a mirror." if downloaded else f"{text}."


def about_its_gradients(model: SourceResult) -> str:
    backends = dict.fromkeys(file.backend for file in model.files if file.backend)
    named = [FUSED if backend == "fused" else backend for backend in backends]
    return f"Its gradients came from {' and '.join(named)}." if named else ""


def settings_by_origin(model: SourceResult, voice: Voice) -> dict[str, list[str]]:
    """The names of a source's settings, under headings that say who chose them."""
    rest = [name for name in model.settings if name not in model.overridden]
    groups = {"Overridden for this run": model.overridden}
    if voice.is_replication or model.is_files:
        given = "Given with the files" if model.is_files else "Stated by the source"
        groups[given] = [name for name in rest if name in model.stated]
        groups["Read from the files"] = [
            n for n in rest if n in model.shown and n not in model.stated
        ]
        groups["Assumed by us"] = model.assumed
    else:
        groups["Settings"] = rest
    return {heading: names for heading, names in groups.items() if names}


def other_versions(model: SourceResult) -> list[str]:
    """Which libraries trained the models, where those are not the run's own."""
    named = ([f"{name} {version}" for name, version in f.versions.items()] for f in model.files)
    return [
        f"{count} of these were trained with {libraries}, which this run does not have."
        for libraries, count in Counter(map(joined, filter(None, named))).items()
    ]


def published(claim: ClaimResult, name: str) -> str:
    """The rest of a sentence that starts with our mean: how that stands to the published value."""
    if (match := claim.matches.get(name)) is None:
        return "."
    value = digits.published_value(claim.published[name])
    if match.within is None:
        return f", {SIDES[match.side].between} the published {value}."
    near = f"{match.within} of {plural(claim.usable, claim.unit)} are within the margin"
    if match.side == "apart":
        near += f", but {match.together} match that run's other values too, so this is no match"
    return f". Published for one run: {value}. Of ours, {near}."


def margin(claim: ClaimResult, name: str) -> str:
    if (band := claim.published.get(name)) is None or band.centre is None:
        return ""
    whose = "the authors' own margin" if band.authors_margin else "a margin that we chose"
    return f"To match {exact(band.centre)} is to be within {exact(band.margin)}, {whose}."


def margins(claim: ClaimResult) -> str:
    return " ".join(dict.fromkeys(filter(None, (margin(claim, n) for n in claim.published))))


def details(claim: ClaimResult, voice: Voice) -> Iterator[str]:
    """A paragraph each on the count, the control and the recorded run."""
    yield " ".join(_about_the_count(claim))
    if claim.control_measured:
        yield _about_the_control(claim)
    if claim.baseline:
        yield " ".join(_about_the_baseline(claim, claim.baseline, voice))
    if claim.stale_baseline:
        yield "The claim has changed since the recorded run, so the two are not compared."
    if claim.history_error:
        yield f"It has no history: {claim.history_error}."


def _about_the_count(claim: ClaimResult) -> Iterator[str]:
    yield f"{passing(claim)} {count(claim)} pass."
    if claim.interval:
        text = f"The 95% interval of that share is {interval(claim)}"
        if claim.looks > 1:
            text += f", allowing for {claim.looks} chances to stop adding {claim.unit}s"
        yield f"{text}."
    if claim.settled:
        by_itself = settled_verdict(claim.held, claim.usable, claim.rule, claim.looks)
        who = "That" if by_itself or not claim.interval else "The recorded run"
        yield f"{who} settles the verdict."


def _about_the_control(claim: ClaimResult) -> str:
    who = "Under the control" if claim.own_control else "Before training"
    text = f"{who}, {control_share(claim)} pass."
    lost = len(claim.control) - claim.control_measured
    return f"{text} Another {lost} could not be measured." if lost else text


def _about_the_baseline(claim: ClaimResult, then: Sample, voice: Voice) -> Iterator[str]:
    yield f"In the recorded run, {count(claim, then)} pass."
    if then.verdict != claim.verdict:
        yield f"Its verdict is: {voice.verdicts[then.verdict].lower()}."
    if claim.change:
        yield MOVES[claim.change.kind].sentence


def runs_by_outcome(claim: ClaimResult) -> dict[str, list[str]]:
    """The labels of the claim's runs, under headings that say how they did."""
    units = f"{capital(claim.unit)}s"
    groups = {
        f"{units} that pass": [run.label for run in claim.seeds if run.held],
        f"{units} that fail": [run.label for run in claim.seeds if run.usable and not run.held],
        "Not counted": [run.label for run in claim.seeds if not run.usable],
    }
    return {heading: labels for heading, labels in groups.items() if labels}


def at_snapshot(claim: ClaimResult, snapshot: Snapshot) -> str:
    parts = [f"At step {snapshot.step:,}, {snapshot.held} of {snapshot.usable} pass"]
    for name, mean in snapshot.means.items():
        parts.append(f"mean {meaning(claim.narrowed(name), name)} {number(mean)}")
    parts += [label_counts(counts, claim.unit) for counts in snapshot.counts.values()]
    return "; ".join(parts)


def first_steps(claim: ClaimResult) -> Iterator[str]:
    """For each run that is drawn, the steps at which its curves reached their levels."""
    for run in claim.seeds[:MOST_SEEDS_DRAWN]:
        steps: dict[str, list[str]] = {}
        for curve in run.curves:
            for first in curve.firsts:
                step = NEVER if first.step is None else f"at step {first.step:,}"
                steps.setdefault(f"{curve.name} {first.band}", []).append(step)
        if steps:
            reached = "; ".join(f"{level} {joined(own)}" for level, own in steps.items())
            yield f"{capital(claim.unit)} {run.label}: {reached}."


def about_the_lines(claim: ClaimResult) -> str:
    """How to read the charts of a claim's curves or comparison."""
    text = f"Each {claim.unit_within or claim.unit} is drawn by itself"
    if len(claim.seeds) > MOST_SEEDS_DRAWN:
        text += f", up to the first {MOST_SEEDS_DRAWN} {claim.unit}s"
    has_levels = any(curve.firsts for run in claim.seeds for curve in run.curves)
    return f"{text}. A dashed line is a level to reach." if has_levels else f"{text}."


def requirement(claims: Sequence[ClaimResult], name: str) -> str:
    """What a named value must be in order to pass. Empty if it decides nothing."""
    bands = dict.fromkeys(in_words(c.rule.expect[name]) for c in claims if name in c.rule.expect)
    if not bands:
        return ""
    text = f"to pass, it must be {' or '.join(bands)}"
    return f"{text}, depending on the model" if len(bands) > 1 else text


def about_value(claim: ClaimResult, name: str) -> str:
    """A paragraph on one named value, beside the published one, the baseline and the control."""
    sample, controls = claim.sample(), phrases.control_means(claim)
    mean = "" if name in sample.labels else "The mean is "
    found = [f"{mean}{phrases.summarised(claim, sample, name, claim.looks)}"]
    found[0] += published(claim, name)
    numbers = [v for seed in claim.seeds if (v := seed.values.get(name)) is not None]
    if numbers and any(name in seed.labels for seed in claim.seeds):
        span = digits.span(list(map(digits.number, numbers)))
        found.append(f"It is a number in {plural(len(numbers), claim.unit)}: {span}.")
    if claim.baseline and name in claim.baseline.names:
        found.append(f"The recorded run has {phrases.summarised(claim, claim.baseline, name)}.")
    if name in controls:
        found.append(f"The control has {controls[name]}.")
    found.append(margin(claim, name))
    if (match := claim.matches.get(name)) and match.percentile is not None:
        share = f"{match.percentile:.0%} of our {claim.unit}s"
        found.append(f"{share} lie below the published value, counting ties as half.")
    return " ".join(filter(None, found))
