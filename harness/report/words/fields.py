"""The values of a result that a paper can cite by name, such as its `count` or its `mean`."""

import re
from collections.abc import Iterator, Mapping

from circuitclaims.judge.band import Band, label_text
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.report.words import digits, phrases, plain
from circuitclaims.report.words.plain import label_counts
from circuitclaims.report.words.vocabulary import VERDICTS


def citable_fields(claim: ClaimResult) -> Iterator[tuple[str, str, str]]:
    """Each field, as the name of its value (or ""), the field's own name, and its text.

    What was not measured has no field, so that a paper which cites it does not compile.
    """
    found = {"": {"verdict": VERDICTS[claim.verdict].lower(), "statement": claim.statement}}
    if claim.judged:
        counts = {"held": str(claim.held), "usable": str(claim.usable)}
        found[""] |= counts | {"count": " of ".join(counts.values())}
        found[""]["interval"] = phrases.interval(claim)
        sample = claim.sample()
        for name, own in claim.summaries.items():
            band = claim.published.get(name)
            numbers = {
                "mean": "" if own.mean is None else citable_mean(claim, name),
                "sd": "" if own.sd is None else digits.short(own.sd),
                "meaninterval": digits.mean_span(own),
                "published": digits.published_value(band) if band else "",
            }
            found[name] = found.get(name, {}) | {
                k: with_minus_signs(text) for k, text in numbers.items()
            }
        for name in sample.labels:
            found[name] = found.get(name, {}) | _label_fields(claim, name, sample.counts(name))
        if len(claim.rule.expect) == 1:
            found[""] |= found.get(next(iter(claim.rule.expect)), {})
    return ((name, k, text) for name, own in found.items() for k, text in own.items() if text)


def citable_mean(claim: ClaimResult, name: str) -> str:
    """A mean that says so if it leaves out values, since a paper shows it without the report."""
    sample = claim.sample()
    mean, finite = phrases.ours(claim, sample, name), len(sample.numbers(name))
    if not sample.not_finite(name):
        return mean
    return f"{mean} (of {finite} finite in {sample.usable})" if finite else "none finite"


def with_minus_signs(text: str) -> str:
    return re.sub(r"-(?=\d)", "−", text)


def _label_fields(claim: ClaimResult, name: str, counts: Mapping[str, int]) -> dict[str, str]:
    band = claim.rule.expect.get(name, Band())
    # What the claim expects has a count even if no seed gave it.
    by_label = dict.fromkeys(map(label_text, band.one_of), 0) | dict(counts)
    members = dict.fromkeys(band.includes, 0) | claim.members.get(name, {})
    commonest = [label for label, count in counts.items() if count == max(counts.values())]
    whole = [plain.label(label, len(label)) for label in commonest]
    return {
        "commonest": f"a tie of {'; '.join(whole)}" if whole[1:] else whole[0],
        "counts": label_counts(counts, claim.unit),
        **{f"seeds:{label}": str(count) for label, count in by_label.items()},
        **{f"member:{member}": str(count) for member, count in members.items()},
    }
