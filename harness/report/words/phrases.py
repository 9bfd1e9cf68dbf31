"""Short phrases about one result, which the terminal, the page and the exports share."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from circuitclaims.judge.band import LONE_VALUE, Band
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.declaration import Citation, Rule
from circuitclaims.judge.records.observations import NEVER, RunResult
from circuitclaims.judge.records.results import Invocation
from circuitclaims.judge.records.sample import Sample
from circuitclaims.report.words.digits import (
    beside,
    mean,
    never_aside,
    precision,
    published_value,
    short,
)
from circuitclaims.report.words.plain import (
    a_few,
    command_text,
    label,
    label_counts,
    plural,
    with_aside,
)
from circuitclaims.report.words.vocabulary import MOVES, POST_HOC, SIDES

UNPINNED = ("python", "circuitclaims")
ALONE = "Matches alone: some seeds match this published value, but few match the others with it."


class Comparison(NamedTuple):
    """One of our values beside the published one, both as text."""

    name: str
    published: str
    ours: str
    side: str
    among_seeds: str = ""
    """Where a value that was published for one run stands among our seeds."""
    met_by: str = ""
    """How many of our seeds are within the margin of such a value, as in `3 of 27`."""

    def __str__(self) -> str:
        text = named(self.name, f"{self.ours} against {self.published}: {self.side}")
        return with_aside(text, self.among_seeds)

    @property
    def published_and_side(self) -> str:
        return with_aside(
            self.published, "; ".join(filter(None, [SIDES[self.side].clause, self.among_seeds]))
        )

    @property
    def ours_and_side(self) -> str:
        # A mean need not be near a value that was published for one run.
        if self.met_by and self.side == "matches":
            return f"{self.ours}; {self.met_by} match"
        return f"{self.ours} {SIDES[self.side].word}" if self.side else self.ours


def count(claim: ClaimResult, earlier: Sample | None = None) -> str:
    """In how many runs a claim holds, or held in an `earlier` sample: `4 of 28 seeds`."""
    counts = earlier or claim
    return f"{counts.held} of {plural(counts.usable, claim.unit)}"


def counted(counts: ClaimResult | Sample, unit: str = "") -> str:
    """In how many runs a claim holds, with those that `given` drops: `4 of 28 (4 left out)`."""
    sample = counts.sample() if isinstance(counts, ClaimResult) else counts
    left_out = sample.seeds - sample.usable
    return with_aside(
        f"{sample.held} of {sample.usable}{unit}", f"{left_out} left out" if left_out else ""
    )


def fraction(counts: ClaimResult | Sample) -> str:
    """In how many runs a claim holds, at its shortest: `4/28`."""
    return f"{counts.held}/{counts.usable}"


def usable_share(claim: ClaimResult) -> str:
    """How many runs meet the claim's `given`: `28 of 32 seeds`."""
    return f"{claim.usable} of {plural(len(claim.seeds), claim.unit)}"


def control_share(claim: ClaimResult) -> str:
    return f"{claim.control_held} of {claim.control_measured}"


def controls(claims: Iterable[ClaimResult]) -> str:
    """What a legend calls these claims' controls."""
    kinds = {"control" if claim.own_control else "untrained" for claim in claims}
    return " or ".join(sorted(kinds))


def control_passes(claim: ClaimResult) -> str:
    return "the control passes" if claim.own_control else "untrained models pass"


def identical_samples(claim: ClaimResult) -> str:
    return (
        f"all {claim.identical} samples gave the same values from the same prompts, so they count "
        "as one"
    )


def meaning(claim: ClaimResult, name: str) -> str:
    """What a named value measures, in the author's words if they gave any."""
    plain = "result" if name in claim.counts else "measured value"
    return claim.meanings.get(name) or (plain if name == LONE_VALUE else name.replace("_", " "))


def exceptions(claim: ClaimResult) -> str:
    """The counterexamples to a claim that must always hold, or how rare one could still be."""
    if found := claim.counterexamples:
        return f"it must always hold, and does not in {named_runs(claim.unit, found)}"
    if claim.refuted_by_baseline and (then := claim.baseline):
        share = f"{then.usable - then.held} of the baseline's {then.usable} {claim.unit}s"
        return f"it must always hold, and does not in {share}"
    if not claim.rule.always or not claim.interval:
        return ""
    share = short(100 * (1 - claim.interval[0]))
    return f"no counterexample, but up to {share}% of {claim.unit}s could still be one"


def named_runs(unit: str, labels: Sequence[str]) -> str:
    """Some runs by name, as in `seeds 1, 4`."""
    return f"{unit}{'s' if labels[1:] else ''} {a_few(labels, 10)}"


def never_reached(claim: ClaimResult) -> list[str]:
    """For each level that a curve missed, the runs in which it did."""
    levels = dict.fromkeys(level for run in claim.seeds for level in run.never)
    last = max(map(last_step, claim.seeds), default=0)

    def name(run: RunResult) -> str:
        end = last_step(run)
        return with_aside(run.label, f"which ends at step {end:,}" if end < last else "")

    missing = {level: [name(run) for run in claim.seeds if level in run.never] for level in levels}
    return [
        f"{level} is never reached in {named_runs(claim.unit, labels)}"
        for level, labels in missing.items()
    ]


def last_step(run: RunResult) -> int:
    return min((curve.steps[-1] for curve in run.curves), default=0)


def left_over(claim: ClaimResult) -> str:
    if not claim.left_over or not claim.unit_within:
        return ""
    return f"left over, and in no {claim.unit}: {named_runs(claim.unit_within, claim.left_over)}"


def claims_and_checks(claims: Sequence[ClaimResult]) -> str:
    """A count such as `3 claims in 7 checks`. A claim is checked once on each of its models."""
    names = claims_among(claim.id for claim in claims)
    counted = plural(names, "claim")
    return f"{counted} in {len(claims)} checks" if names < len(claims) else counted


def claims_among(ids: Iterable[str]) -> int:
    return len({claim_id.partition("[")[0] for claim_id in ids})


def checks(ids: Collection[str]) -> str:
    """A count such as `7 checks of 3 claims`, or `3 claims` where each has one check."""
    names = claims_among(ids)
    counted = plural(names, "claim")
    return f"{len(ids)} checks of {counted}" if names < len(ids) else counted


def named(name: str, text: str) -> str:
    return text if name == LONE_VALUE else f"{name} {text}"


def describe(bands: Mapping[str, Band]) -> str:
    return ", ".join(named(name, str(band)) for name, band in bands.items())


def whole_rule(rule: Rule) -> str:
    parts = [describe(rule.expect)]
    if rule.given:
        parts.append(f"given {rule.given}")
    if rule.over:
        parts.append(f"on {rule.over}")
    if rule.history:
        parts.append(f"with history={label(rule.history)}")
    if rule.exists:
        parts.append("in at least one seed")
    if rule.always:
        parts.append("in every seed")
    if rule.chance is not None:
        parts.append(f"more often than chance ({rule.chance:.0%})")
    return "; ".join(parts)


def title(source: Citation) -> str:
    return source.title or "Our own claims"


def install_command(versions: Mapping[str, str]) -> str:
    """The command that installs these versions, and circuitclaims from a folder of its source."""
    pins = [f"{n}=={v.partition('+')[0]}" for n, v in versions.items() if n not in UNPINNED]
    return command_text(["pip", "install", "./circuitclaims[fast]", *pins])


def shell_commands(run: Invocation) -> str:
    """The lines that repeat a run, for a reader who has put its study in the folder `study`."""
    if run.bundled:
        return run.command
    folder = f"study/{run.folder}".rstrip("/")
    return f"{command_text(['cd', folder])}\n{run.command}"


def interval(claim: ClaimResult) -> str:
    return "" if claim.interval is None else f"{claim.interval[0]:.0%}–{claim.interval[1]:.0%}"


def bands_of(claim: ClaimResult, name: str) -> list[Band]:
    return [bands[name] for bands in (claim.published, claim.rule.expect) if name in bands]


def ours(claim: ClaimResult, sample: Sample, name: str) -> str:
    """Our value: a number's mean, or a label's counts."""
    if name in sample.labels:
        return label_counts(sample.counts(name), claim.unit)
    if sample.never and not sample.numbers(name):
        return NEVER
    return with_aside(beside(sample.mean(name), *bands_of(claim, name)), never_aside(sample))


def comparisons(claim: ClaimResult) -> list[Comparison]:
    sample, found = claim.sample(), []
    for name, match in claim.matches.items():
        figure = published_value(claim.published[name])
        compared = Comparison(name, figure, ours(claim, sample, name), match.side)
        if match.percentile is not None:
            count = f"{match.within} of {claim.usable}"
            among = f"from one run; {count} {claim.unit}s are within the margin"
            if match.together != match.within:
                among += f", {match.together} on all its values"
            compared = compared._replace(among_seeds=among, met_by=count)
        found.append(compared)
    return found


def comparisons_by_name(claim: ClaimResult) -> dict[str, Comparison]:
    return {compared.name: compared for compared in comparisons(claim)}


def shown_values(claim: ClaimResult) -> list[Comparison]:
    """The values that decide the claim or were published. The first kind may have no side."""
    sample, compared = claim.sample(), comparisons_by_name(claim)
    return [
        compared.get(name) or Comparison(name, "", ours(claim, sample, name), "")
        for name in sample.names
        if bands_of(claim, name)
    ]


def summarised(claim: ClaimResult, sample: Sample, name: str, looks: int = 1) -> str:
    """A number's mean and spread, or a label's counts."""
    if name in sample.labels:
        return ours(claim, sample, name)
    return mean(sample, name, looks, *bands_of(claim, name))


def means(claim: ClaimResult, earlier: Sample | None = None) -> list[str]:
    """A summary of each value that decides the claim, and of each whose counts have changed."""
    sample, looks = (earlier, 1) if earlier else (claim.sample(), claim.looks)
    signs = claim.change.signs if claim.change else []
    wanted = {*claim.rule.expect, *(sign.name for sign in signs if sign.of == "labels")}
    shown = [name for name in sample.names if name in wanted] or sample.names
    return [named(name, summarised(claim, sample, name, looks)) for name in shown]


def control_means(claim: ClaimResult) -> dict[str, str]:
    """A summary of each value under the claim's own control. Untrained models get none."""
    if not claim.own_control:
        return {}
    control = claim.replaced(seeds=claim.control).sample()
    means = {name: mean(control, name) for name in control.values if control.numbers(name)}
    return means | {name: ours(claim, control, name) for name in control.labels}


def doubt(claim: ClaimResult) -> str:
    """Why to doubt the verdict: it is not settled, or the baseline has settled on another."""
    if claim.settled is None:
        return ""
    own = "settled" if claim.settled else "not settled"
    if not claim.is_overruled:
        return "" if claim.settled else own
    return f"{own}, and the baseline has settled on {claim.baseline_settled}"


def formation(claim: ClaimResult) -> str:
    """From which step of training the claim holds. Empty without a history."""
    steps = [snapshot.step for snapshot in claim.history]
    if not steps:
        return ""
    if claim.verdict != "replicated":
        return "it does not hold at the end"
    if claim.holds_from not in steps:
        return f"it holds in the finished models, but not at the last snapshot, step {steps[-1]:,}"
    if earlier := steps[: steps.index(claim.holds_from)]:
        return f"it holds from step {claim.holds_from:,}, and not yet at {earlier[-1]:,}"
    return f"it holds from step {claim.holds_from:,}, the first snapshot"


def remarks(claim: ClaimResult) -> list[str]:
    """A word or two on each thing that qualifies the verdict, for a table's cell."""
    found = [
        MOVES[claim.change.kind].brief if claim.change else "",
        doubt(claim),
        POST_HOC if claim.afterwards else "",
        "weak evidence" if claim.weak_evidence else "",
    ]
    return [*filter(None, found), *oddities(claim)]


def oddities(claim: ClaimResult) -> list[str]:
    sample = claim.sample()
    not_finite = sum(map(sample.not_finite, {*claim.rule.expect, *claim.published}))
    found = [
        exceptions(claim),
        *never_reached(claim),
        left_over(claim),
        f"{claim.identical} identical samples count as one" if claim.identical else "",
        "stale baseline" if claim.stale_baseline else "",
        "no control" if claim.control and not claim.control_measured else "",
        f"{plural(not_finite, 'value')} not finite" if not_finite else "",
        "failed" if claim.failure and not claim.regressed else "",
    ]
    return list(filter(None, found))


def rule_in_brief(claim: ClaimResult) -> str:
    """How a claim is judged, if not by the usual share of its runs."""
    if claim.rule.exists:
        return f"one {claim.unit} is enough"
    if claim.rule.always:
        return "all must pass"
    return f"chance is {claim.rule.chance:.0%}" if claim.rule.chance else ""


def fuller_remarks(claim: ClaimResult, verbosity: int) -> str:
    """The remarks for a line of their own. `verbosity` 1 adds seed noise, and 2 every doubt."""
    found = [formation(claim), *oddities(claim)]
    if claim.weak_evidence:
        found.append(f"weak evidence: {control_passes(claim)} too ({control_share(claim)})")
    if claim.afterwards:
        found.append(POST_HOC)
    if verbosity > 1 or claim.is_overruled:
        found.append(doubt(claim))
    if claim.change and (verbosity > 0 or claim.change.kind != "noise"):
        found.append(MOVES[claim.change.kind].brief)
    return "; ".join(filter(None, found))


def footnotes(claim: ClaimResult) -> Iterator[str]:
    """What a reader needs in order to read the claim's row in a table."""
    if claim.usable < len(claim.seeds):
        share = usable_share(claim)
        yield f"{claim.measured_on}: only the {share} that meet {claim.rule.given} count."
    if any(match.side == "apart" for match in claim.matches.values()):
        yield ALONE


def runs_to_name(claim: ClaimResult) -> Iterator[str]:
    """The runs that never reached a level or were left over, for a table without remarks."""
    for remark in filter(None, [*never_reached(claim), left_over(claim)]):
        yield f"{claim.name} on {claim.measured_on}: {remark}."


def spreads(claim: ClaimResult) -> Iterator[str]:
    """How widely each value that decides the claim, or was published, varies over the runs."""
    shown = [line.name for line in shown_values(claim)]
    for name, summary in claim.summaries.items():
        text = "; ".join(filter(None, [precision(summary), _place_of_their_run(claim, name)]))
        if text and name in shown:
            yield f"{name}: {text}" if len(shown) > 1 else text


def _place_of_their_run(claim: ClaimResult, name: str) -> str:
    """Where a value that was published for one run stands among our seeds."""
    if (match := claim.matches.get(name)) is None or match.percentile is None:
        return ""
    near = f"{match.within} of {claim.usable} {claim.unit}s are within its margin"
    if match.together != match.within:
        near += f" ({match.together} for all its values)"
    return f"the published run is at percentile {100 * match.percentile:.0f}, and {near}"
