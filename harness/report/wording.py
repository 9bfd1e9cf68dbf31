"""How numbers and counts are written, the same in the terminal and on the page."""

import math
import os
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from circuitclaims.judge.band import LONE_VALUE, Band, exact
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.declaration import Citation, Rule
from circuitclaims.judge.records.sample import Sample, Summary

AFTERWARDS = "post hoc"
VERDICTS = {
    "replicated": "Replicated",
    "seed-dependent": "Seed-dependent",
    "not-replicated": "Not replicated",
    "inconclusive": "Inconclusive",
    "error": "Error",
    "not-run": "Not run",
}
CHANGES = {
    "regressed": "regressed",
    "undecided": "too few seeds to tell",
    "improved": "improved",
    "drifted": "drifted",
    "noise": "within seed noise",
    "steady": "",
}

MOST_TALLIED, LONGEST_LABEL = 3, 60
UNPINNED = ("python", "circuitclaims")
SIDES = {
    "matches": "ours matches",
    "lower": "ours is lower",
    "higher": "ours is higher",
    "apart": "not met together with the claim's other values",
}


class Comparison(NamedTuple):
    """Does the number match?"""

    name: str
    published: str
    ours: str
    side: str
    among_seeds: str = ""
    """For a figure from one run: where it stands among our seeds."""
    met_by: str = ""
    """The same in brief: how many of them meet it."""

    @property
    def answer(self) -> str:
        return SIDES[self.side]


def number(value: float | None) -> str:
    if value is None:
        return "NaN"
    if abs(value) >= 100:
        return f"{value:.0f}" if abs(value) < 1e6 else f"{value:.2e}"
    if abs(value) >= 10:
        return f"{value:.1f}"
    if 0 < abs(value) < 0.001:
        return short(value)
    # Near 1, the fourth decimal is often the whole difference.
    return f"{value:.4f}" if 0.99 <= abs(value) <= 1 or 0 < abs(value) < 0.01 else f"{value:.3f}"


def short(value: float) -> str:
    """To two significant digits, as in 0.00012 or 3e-6."""
    return re.sub(r"e([-+])0", r"e\1", f"{value:.2g}") if abs(value) < 10 else number(value)


def counted(counts: ClaimResult | Sample, unit: str = "") -> str:
    sample = counts.sample() if isinstance(counts, ClaimResult) else counts
    left_out = sample.seeds - sample.usable
    return f"{sample.held} of {sample.usable}{unit}" + f" ({left_out} left out)" * bool(left_out)


def label(text: str, longest: int = LONGEST_LABEL) -> str:
    return text[: longest - 1] + "…" if len(text) > longest else text if text.strip() else "(empty)"


def label_counts(counts: Mapping[str, int], unit: str, most: int = MOST_TALLIED) -> str:
    """As in `pentagon (14 seeds), square (2)`."""
    # Two labels must never be cut to the same text.
    are_apart = len(set(map(label, counts))) == len(counts)
    texts = {k: label(k, LONGEST_LABEL if are_apart else len(k)) for k in counts}
    items = [(f"“{texts[k]}”" if "," in k else texts[k], count) for k, count in counts.items()]
    if rest := items[most:] if items[most + 1 :] else []:
        items[most:] = [(f"{len(rest)} others", sum(count for _, count in rest))]
    return ", ".join(f"{k} ({n if i else plural(n, unit)})" for i, (k, n) in enumerate(items))


def exceptions(claim: ClaimResult) -> str:
    """For a claim that must always hold: its counterexamples, or how rare one could still be."""
    if found := claim.counterexamples:
        subject = f"{claim.unit}{'s' * (len(found) > 1)} {a_few(found, 10)}"
        return f"it must always hold, and does not in {subject}"
    if claim.refuted_by_baseline and (then := claim.baseline):
        share = f"{then.usable - then.held} of the baseline's {then.usable} {claim.unit}s"
        return f"it must always hold, and does not in {share}"
    if not claim.rule.always or not claim.interval:
        return ""
    share = short(100 * (1 - claim.interval[0]))
    return f"no counterexample, but up to {share}% of {claim.unit}s could still be one"


def claims_and_checks(claims: Sequence[ClaimResult]) -> str:
    """A claim is checked once on each of its models."""
    names = claims_among(claim.id for claim in claims)
    return plural(names, "claim") + f" in {len(claims)} checks" * (names < len(claims))


def claims_among(ids: Iterable[str]) -> int:
    return len({claim_id.partition("[")[0] for claim_id in ids})


def checks(ids: Collection[str]) -> str:
    """Called claims only where each is a claim of its own."""
    names = claims_among(ids)
    return f"{len(ids)} checks of " * (names < len(ids)) + plural(names, "claim")


def named(name: str, text: str) -> str:
    return text if name == LONE_VALUE else f"{name} {text}"


def describe(bands: Mapping[str, Band]) -> str:
    return ", ".join(named(name, str(band)) for name, band in bands.items())


def whole_rule(rule: Rule) -> str:
    parts = [describe(rule.expect)]
    if rule.given:
        parts.append(f"given {rule.given}")
    if rule.exists:
        parts.append("in at least one seed")
    if rule.always:
        parts.append("in every seed")
    if rule.chance is not None:
        parts.append(f"more often than chance ({rule.chance:.0%})")
    return "; ".join(parts)


def title(source: Citation) -> str:
    return source.title or "Our own claims"


def setting(value: Any) -> str:
    """As a command line writes it."""
    if isinstance(value, list):
        return ":".join(map(setting, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def install_command(versions: Mapping[str, str]) -> str:
    """circuitclaims itself is in no package index."""
    pins = [f"{n}=={v.partition('+')[0]}" for n, v in versions.items() if n not in UNPINNED]
    return command_text(["pip", "install", "./circuitclaims[fast]", *pins])


def command_text(words: Iterable[str]) -> str:
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    """In double quotes where every shell reads them alike, since cmd.exe knows no others."""
    if shlex.quote(word) == word:
        return word
    if os.name == "nt" or not re.search(r'["$`!\\]', word):
        return '"' + word.replace('"', r"\"") + '"'
    return shlex.quote(word)


def interval(claim: ClaimResult) -> str:
    return "" if claim.interval is None else f"{claim.interval[0]:.0%}–{claim.interval[1]:.0%}"


def published_figure(band: Band) -> str:
    """Our own margin is left out, since it would read as the authors' error bar."""
    if band.centre is None:
        return str(band).removeprefix("= ")
    decimals = max(_decimals(band.centre), _decimals_for(band))
    figure = exact(band.centre) if "e" in exact(band.centre) else f"{band.centre:.{decimals}f}"
    return f"{figure} ± {exact(band.margin)}" if band.authors_margin else figure


def our_margin(band: Band) -> str:
    return exact(band.margin) if band.margin and not band.authors_margin else ""


def published_with_margin(band: Band) -> str:
    return published_figure(band) + f" (our margin: {our_margin(band)})" * bool(our_margin(band))


def _decimals_for(band: Band) -> int:
    """By its whole width, since a margin of 0.005 is the rounding of two decimals."""
    return _decimals(band.margin if band.authors_margin else 2 * band.margin)


def _decimals(value: float | str) -> int:
    text = value if isinstance(value, str) else exact(value)
    return max(0, -int(Decimal(text).as_tuple().exponent))


def bands_of(claim: ClaimResult, name: str) -> list[Band]:
    return [bands[name] for bands in (claim.published, claim.rule.expect) if name in bands]


def ours(claim: ClaimResult, sample: Sample, name: str) -> str:
    if name in sample.labels:
        return label_counts(sample.counts(name), claim.unit)
    return _beside(sample.mean(name), *bands_of(claim, name))


def _beside(value: float | None, *bands: Band) -> str:
    """With the decimals that a margin needs, and enough to stay on its own side of each bound."""
    if value is None:
        return number(value)
    fewest = max(map(_decimals_for, bands), default=0)
    for text in [number(value), *(f"{value:#.{digits}g}".rstrip(".") for digits in range(4, 18))]:
        is_on_its_side = all(band.side_of(float(text)) == band.side_of(value) for band in bands)
        if is_on_its_side and _decimals(text) >= fewest:
            break
    return text


def comparisons(claim: ClaimResult) -> list[Comparison]:
    sample, found = claim.sample(), []
    for name, match in claim.matches.items():
        figure = published_figure(claim.published[name])
        compared = Comparison(name, figure, ours(claim, sample, name), match.side)
        if match.percentile is not None:
            count = f"{match.within} of {claim.usable}"
            joint = f", {match.together} on all its values" * (match.together != match.within)
            among = f"from one run; {count} {claim.unit}s are within the margin{joint}"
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


def precision(summary: Summary) -> str:
    """The seeds' standard deviation, and the mean's interval. Empty for a single value."""
    if summary.sd is None:
        return ""
    return f"sd {short(summary.sd)}" + (f", 95% {ends}" if (ends := mean_span(summary)) else "")


def mean_span(summary: Summary) -> str:
    return " to ".join(apart(*summary.interval)) if summary.interval else ""


def apart(low: float, high: float) -> tuple[str, str]:
    """The ends of a range, with the digits that tell them apart."""
    ends = number(low), number(high)
    if low < high < low + abs(low) / 100 and abs(low) < 1e6:
        decimals = min(8, max(0, math.ceil(-math.log10((high - low) / 2))))
        if 10**-decimals < abs(low) and decimals > len(ends[0].partition(".")[2]):
            return f"{low:.{decimals}f}", f"{high:.{decimals}f}"
    if any("e" in end for end in ends):
        return ends
    decimals = max(len(end.partition(".")[2]) for end in ends)
    return f"{low:.{decimals}f}", f"{high:.{decimals}f}"


def mean(sample: Sample, name: str, looks: int = 1, *bands: Band) -> str:
    summary, left_out = sample.summary(name, looks), sample.not_finite(name)
    asides = [precision(summary), f"without {left_out} not finite" if left_out else ""]
    aside = ", ".join(filter(None, asides))
    return _beside(summary.mean, *bands) + (f" ({aside})" if aside else "")


def summarised(claim: ClaimResult, sample: Sample, name: str, looks: int = 1) -> str:
    """A number's mean and spread, or a label's counts."""
    if name in sample.labels:
        return ours(claim, sample, name)
    return mean(sample, name, looks, *bands_of(claim, name))


def means(claim: ClaimResult, earlier: Sample | None = None) -> list[str]:
    """Of the values that decide the claim, and of those whose counts have changed."""
    sample, looks = (earlier, 1) if earlier else (claim.sample(), claim.looks)
    changed = (
        [sign.name for sign in claim.change.signs if sign.of == "labels"] if claim.change else []
    )
    shown = [
        name for name in sample.names if name in (*claim.rule.expect, *changed)
    ] or sample.names
    return [named(name, summarised(claim, sample, name, looks)) for name in shown]


def control_means(claim: ClaimResult) -> dict[str, str]:
    """Of a claim's own control. The untrained one is only counted."""
    if not claim.own_control:
        return {}
    control = claim.replaced(seeds=claim.control).sample()
    means = {name: mean(control, name) for name in control.values if control.numbers(name)}
    return means | {name: ours(claim, control, name) for name in control.labels}


def doubt(claim: ClaimResult) -> str:
    """Empty where the verdict is settled, and the baseline has settled on no other."""
    if claim.settled is None:
        return ""
    own = "settled" if claim.settled else "not settled"
    if not claim.is_overruled:
        return "" if claim.settled else own
    return f"{own}, and the baseline has settled on {claim.baseline_settled}"


def formation(claim: ClaimResult) -> str:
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
    found = [
        CHANGES[claim.change.kind] if claim.change else "",
        doubt(claim),
        AFTERWARDS if claim.afterwards else "",
        "weak evidence" if claim.weak_evidence else "",
    ]
    return [*filter(None, found), *oddities(claim)]


def oddities(claim: ClaimResult) -> list[str]:
    sample = claim.sample()
    not_finite = sum(map(sample.not_finite, {*claim.rule.expect, *claim.published}))
    found = [
        exceptions(claim),
        f"{claim.identical} identical samples count as one" if claim.identical else "",
        "stale baseline" if claim.stale_baseline else "",
        "no control" if claim.control and not claim.control_measured else "",
        f"{plural(not_finite, 'value')} not finite" if not_finite else "",
        "failed" if claim.failure and not claim.regressed else "",
    ]
    return list(filter(None, found))


def a_few(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + f", and {len(names) - most} more" * (len(names) > most)


def joined(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def span(values: Sequence[str], dash: str = " to ") -> str:
    try:
        low, high = min(values, key=float), max(values, key=float)
    except ValueError:  # Some are bounds or ranges themselves.
        return "; ".join(dict.fromkeys(values))
    return (dash if float(low) >= 0 else " to ").join(dict.fromkeys([low, high]))


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
