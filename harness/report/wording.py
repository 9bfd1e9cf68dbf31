"""How numbers and counts are written, the same in the terminal and on the page."""

from typing import NamedTuple

from circuitclaims.judge.band import Band, named
from circuitclaims.judge.results import ClaimResult, Sample

AFTERWARDS = "found afterwards"
CHANGES = {
    "regressed": "regressed",
    "improved": "improved",
    "drifted": "drifted",
    "noise": "within seed noise",
    "steady": "",
}


class Comparison(NamedTuple):
    """Does the number match?"""

    name: str
    published: str
    ours: str
    side: str


def number(value: float | None) -> str:
    if value is None:
        return "NaN"
    if abs(value) >= 100:
        return f"{value:.0f}" if abs(value) < 1e6 else f"{value:.2e}"
    if abs(value) >= 10:
        return f"{value:.1f}"
    # Near 1, the fourth decimal is often the whole difference.
    return f"{value:.4f}" if 0.99 <= abs(value) <= 1 or 0 < abs(value) < 0.01 else f"{value:.3f}"


def counted(counts: ClaimResult | Sample) -> str:
    return f"{counts.held} of {counts.usable}"


def interval(claim: ClaimResult) -> str:
    return "" if claim.interval is None else f"{claim.interval[0]:.0%}–{claim.interval[1]:.0%}"


def published_figure(band: Band) -> str:
    """Our own margin is left out, since it would read as the authors' error bar."""
    if band.centre is None:
        return str(band).removeprefix("= ")
    return f"{band.centre:g} ± {band.margin:g}" if band.authors_margin else f"{band.centre:g}"


def comparisons(claim: ClaimResult) -> list[Comparison]:
    sample = claim.sample()
    return [
        Comparison(name, published_figure(band), number(mean), band.side_of(mean))
        for name, band in claim.published.items()
        if (mean := sample.mean(name)) is not None
    ]


def comparisons_by_name(claim: ClaimResult) -> dict[str, Comparison]:
    return {compared.name: compared for compared in comparisons(claim)}


def spread(sample: Sample, name: str) -> str:
    numbers = sample.numbers(name)
    if len(numbers) < 2:
        return number(sample.mean(name))
    return f"{number(sample.mean(name))} ({number(min(numbers))} to {number(max(numbers))})"


def means(claim: ClaimResult, sample: Sample | None = None) -> str:
    """The means of the numbers that decide the claim."""
    sample = sample or claim.sample()
    deciding = [name for name in sample.values if name in claim.rule.expect] or list(sample.values)
    return ", ".join(named(name, _mean(sample, name)) for name in deciding)


def _mean(sample: Sample, name: str) -> str:
    left_out = sample.not_finite(name)
    return number(sample.mean(name)) + (f" (without {left_out} not finite)" if left_out else "")


def remarks(claim: ClaimResult) -> list[str]:
    sample = claim.sample()
    not_finite = sum(map(sample.not_finite, {*claim.rule.expect, *claim.published}))
    found = [
        CHANGES[claim.change.kind] if claim.change else "",
        AFTERWARDS if claim.afterwards else "",
        "stale baseline" if claim.stale_baseline else "",
        "weak evidence" if claim.weak_evidence else "",
        "no control" if claim.control and not claim.control_measured else "",
        f"{plural(not_finite, 'value')} not finite" if not_finite else "",
        "failed" if claim.failure and not claim.regressed else "",
    ]
    return [remark for remark in found if remark]


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
