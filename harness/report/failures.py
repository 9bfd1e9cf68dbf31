"""Why claims failed or moved, for the terminal and the page."""

import re
from collections.abc import Iterator, Mapping, Sequence

from circuitclaims.common.grouping import grouped
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.sample import Sample
from circuitclaims.judge.records.sources import SourceResult
from circuitclaims.report.tables import Table
from circuitclaims.report.words import phrases, reasons
from circuitclaims.report.words.plain import a_few, plural, up_to
from circuitclaims.report.words.vocabulary import MOVES

NOTHING_DIFFERS = "no setting, code or data; look at the fixtures and the seeds"
MOST_IN_DETAIL = 10
MOST_IDS = 50
OVERRIDES_FIRST = "put the overrides into the study's code"


def by_cause(claims: Sequence[ClaimResult]) -> list[list[ClaimResult]]:
    """The failed claims, grouped by cause. Two may share one although their models differ."""

    def shared(claim: ClaimResult) -> object:
        if claim.verdict == "error":
            own_names = "|".join(map(re.escape, [claim.id, *claim.models]))
            return re.sub(rf"(?<!\w)({own_names})(?!\w)", "", claim.error or "")
        return claim.change is None, frozenset((d.of, d.name, repr(d.now)) for d in claim.differing)

    failed = (claim for claim in claims if claim.verdict == "error" or claim.failure)
    return list(grouped(failed, shared).values())


def regressions(claims: Sequence[ClaimResult]) -> list[list[ClaimResult]]:
    return by_cause([claim for claim in claims if claim.regressed])


def alarming(claims: Sequence[ClaimResult]) -> list[ClaimResult]:
    """The failures that need an alert, besides errors and regressions, which have their own."""
    # A claim that does not hold is a finding, even where that fails its test.
    findings = ("no-entry", "stale-entry", "verdict")
    return [c for c in claims if c.failure and not c.regressed and c.fails_for not in findings]


def explain(
    claims: Sequence[ClaimResult], overrides: Sequence[object], *, in_full: bool = False
) -> list[str]:
    """The lines for claims that failed for one cause. Unless `in_full`, only a few get details."""
    first, *others = claims
    if first.verdict == "error":
        count = plural(len(others), "more check")
        also = [f"  The same error stopped {count}: {_ids(others, in_full)}"] if others else []
        return [f"{_placed(first)}: {first.error}", *also]
    lines, detailed = [], len(claims) if in_full else MOST_IN_DETAIL
    for claim in claims[:detailed]:
        lines += [
            f"{_placed(claim)} {claim.failure}",
            *_labelled(claim=claim.statement, **_own(claim)),
        ]
    for failure, rest in grouped(claims[detailed:], lambda claim: claim.failure).items():
        lines.append(f"Likewise, each of these {failure}: {_ids(rest, in_full)}")
    shared = list(_labelled(differs=cause(claims)))
    for command in accepting(claims):
        first_step = f"{OVERRIDES_FIRST}, then: " if lacks_overrides(command, overrides) else ""
        shared += _labelled(**{"to accept": first_step + command})
    heading = [f"For all {len(claims)} of these:"] if others and shared else []
    return lines + heading + shared


def _ids(claims: Sequence[ClaimResult], in_full: bool) -> str:
    ids = [claim.id for claim in claims]
    if in_full or len(ids) <= MOST_IDS:
        return ", ".join(ids)
    return f"{a_few(ids, MOST_IDS)}, which -v and the report list"


def accepting(claims: Sequence[ClaimResult]) -> list[str]:
    """The commands that accept these failures, each once."""
    return list(dict.fromkeys(claim.accept for claim in claims if claim.accept))


def cost(claims: Sequence[ClaimResult], models: Mapping[str, SourceResult]) -> str:
    """How much the command that accepts these claims will measure and train."""
    wanted: dict[str, int] = {}
    for claim in claims:
        trained = [name for name in claim.models if name in models and models[name].is_trained]
        usual = min((models[name].baseline_seeds or 0 for name in trained), default=0)
        first = len(claim.seeds) if "--zoo-seeds" in claim.accept else usual
        seeds = claim.together * max(first, claim.baseline.seeds if claim.baseline else 0)
        wanted |= {name: max(seeds, wanted.get(name, 0)) for name in trained}
    if not wanted:
        return "That measures these claims again, and trains nothing."
    seeds_of_each = up_to(min(wanted.values()), max(wanted.values()), "seed")
    lacking = sum(max(0, seeds - len(models[name].files)) for name, seeds in wanted.items())
    return (
        f"That takes {seeds_of_each} of {a_few(list(wanted), 6)}, so it may have to train "
        f"{plural(lacking, 'more model')} than this run used."
    )


def lacks_overrides(command: str, overrides: Sequence[object]) -> bool:
    """Whether the command drops the run's overrides, which the usual baseline never takes."""
    return bool(overrides) and "--zoo-set=" not in command


def _placed(claim: ClaimResult) -> str:
    return f"{claim.place}: {claim.id}" if claim.place else claim.id


def _own(claim: ClaimResult) -> dict[str, str]:
    return {
        "expects": phrases.whole_rule(claim.rule),
        "baseline": _state(claim, claim.baseline, 1) if claim.baseline else "",
        "now": _state(claim, claim.sample(), claim.looks),
        "because": "; ".join(claim.change.reasons) if claim.change else "",
    }


def cause(claims: Sequence[ClaimResult]) -> str:
    if not claims[0].change:
        return ""
    found = reasons.differences(each for claim in claims for each in claim.differing)
    return "; ".join(found) or NOTHING_DIFFERS


def _labelled(**facts: str) -> Iterator[str]:
    return (f"  {label:<9}  {text}" for label, text in facts.items() if text)


def moves_table(claims: Sequence[ClaimResult]) -> Table:
    rows = [
        [
            claim.id,
            MOVES[claim.change.kind].brief
            or ("within seed noise" if claim.varies else "the same values"),
            _brief(claim, claim.baseline),
            _brief(claim),
        ]
        for claim in claims
        if claim.change and claim.baseline
    ]
    return Table(["claim", "change", "then", "now"], rows)


def _brief(claim: ClaimResult, earlier: Sample | None = None) -> str:
    side = earlier or claim
    return "; ".join([f"{side.verdict}, {phrases.counted(side)}", *phrases.means(claim, earlier)])


def _state(claim: ClaimResult, sample: Sample, looks: int) -> str:
    means = (phrases.named(n, phrases.summarised(claim, sample, n, looks)) for n in sample.names)
    return "; ".join([f"{sample.verdict}, holds in {phrases.counted(sample)}", *means])
