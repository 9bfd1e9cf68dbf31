"""The lines that end a run: what holds, whether anything broke, and where the rest is."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from circuitclaims.judge.records.claim import ClaimResult, largest_move_first
from circuitclaims.judge.records.results import Results
from circuitclaims.report import failures, notices, wording
from circuitclaims.report.listing import SIDES, listing
from circuitclaims.report.sentences import across
from circuitclaims.report.summary import Headline, headlines, studies
from circuitclaims.report.tables import Table

WIDTH = 100
MOST_LISTED = 20
SHORTEST_TITLE = 24
MOVES = {
    "regressed": "Regressed",
    "undecided": "Held less often than in the baseline, perhaps by chance",
    "improved": "Improved on the baseline",
    "drifted": "Values drifted, which is no regression (-v shows how)",
}


def summary_lines(
    results: Results,
    width: int = WIDTH,
    *,
    verbosity: int = 0,
    colour: bool = False,
    recording: bool = False,
) -> list[str]:
    """`verbosity` counts pytest's `-v`."""
    claims, blocks = results.claims, list[list[str]]()
    if lists_every_check(results, verbosity):
        blocks.append(listing(claims, width, verbosity=verbosity, colour=colour))
    if verbosity > 0 and (moved := largest_move_first(claims)):
        table = _stacked(failures.moves_table(moved)).terminal(width, colour=colour)
        blocks.append(["Moved from the baseline, largest first:", *table])
    if len(claims) > MOST_LISTED:
        blocks += [_headlines(headlines(claims), width), _studies(claims, width)]
    blocks += [
        failures.explain(group, results.run.overrides, in_full=verbosity > 0)
        for group in failures.by_cause(claims)
    ]
    prose = [notices.tally(results)] if verbosity > 0 else []
    prose += [] if recording or results.run.missing else [_gates_answer(claims)]
    prose += [*_moves(claims), _new_counterexamples(claims), _use_of_more_seeds(claims)]
    blocks.append(_wrapped([*prose, *notices.alarms(results), *notices.caveats(results)], width))
    if results.run.retire:
        blocks.append([f"To accept the loss of the missing claims: {results.run.retire}"])
    return [line for block in blocks if block for line in ["", *block]]


def lists_every_check(results: Results, verbosity: int) -> bool:
    return verbosity > 0 or len(results.claims) <= MOST_LISTED


def _headlines(found: Sequence[Headline], width: int) -> list[str]:
    rows = [
        [each.title + f" ({each.first.name})" * each.is_shared, _holds(each), *_beside(each)]
        for each in found
    ]
    notes = {
        row: across(each.results, lambda claim: wording.doubt(claim) * claim.is_overruled)
        for row, each in enumerate(found)
    }
    lines = Table(["Headline", "Holds?", "Published", "Measured"], rows, notes).terminal(width)
    if qualified := sum(bool(each.caveats) for each in found):
        lines.append(f"The report adds a caveat to {qualified} of these answers.")
    return lines


def _holds(headline: Headline) -> str:
    counts = {f"{c.held}/{c.usable} {c.unit}s" for c in headline.results if c.judged}
    return ", ".join([headline.answer.lower(), *(counts if len(counts) == 1 else ())])


def _beside(headline: Headline) -> list[str]:
    """The published value and ours, for the first that decides it, as ranges over its models."""
    name = next(iter(headline.first.rule.expect), "")
    by_name = (wording.comparisons_by_name(claim) for claim in headline.results)
    if not (compared := [own[name] for own in by_name if name in own]):
        counted = [claim for claim in headline.results if name in claim.counts]
        return ["", "; ".join(across(counted, lambda c: wording.ours(c, c.sample(), name)))]
    sides = {each.side for each in compared}
    misses = " or ".join(sorted(SIDES[side] for side in sides - {"matches"}))
    how = f"some {misses}" if misses and "matches" in sides else misses
    theirs, ours = [c.published for c in compared], [c.ours for c in compared]
    return [wording.span(theirs, "–"), f"{wording.span(ours, '–')} {how}"]


def _studies(claims: Sequence[ClaimResult], width: int) -> list[str]:
    """A row of counts for each study, and what those leave unsaid."""
    counted = [claim for claim in claims if not claim.afterwards]
    seen = {claim.verdict for claim in counted}
    words = {verdict: word for verdict, word in wording.VERDICTS.items() if verdict in seen}
    room = max(SHORTEST_TITLE, width - sum(len(word) + 2 for word in words.values()))
    rows = []
    for study in studies(counted):
        title = textwrap.shorten(wording.title(study.source), room, placeholder="…")
        counts = Counter[str](claim.verdict for claim in study.results)
        rows.append([title, *(str(counts[verdict]) for verdict in words)])
    lines = Table(["Checks by study", *words.values()], rows).terminal(width)
    if weak := sum(claim.verdict == "replicated" and claim.weak_evidence for claim in counted):
        lines.append(f"Controls also pass {weak} of the replicated checks, so those show little.")
    if post_hoc := len(claims) - len(counted):
        lines.append(f"Not counted: {wording.plural(post_hoc, 'check')} on post hoc settings.")
    return lines


def _gates_answer(claims: Sequence[ClaimResult]) -> str:
    untested = [claim.id for claim in claims if claim.change is None]
    if any(claim.regressed for claim in claims) or not any(claim.judged for claim in claims):
        return ""
    if not untested:
        return "No regression found against the baseline."
    if len(untested) < len(claims):
        return f"No regression found. Not tested for one: {wording.a_few(untested)}"
    if any(claim.baseline or claim.stale_baseline for claim in claims):
        return "No check was tested for a regression."
    return "To catch regressions, record a baseline: --claims-record"


def _moves(claims: Sequence[ClaimResult]) -> list[str]:
    """Movement within seed noise is left out."""
    moved = largest_move_first(claims)
    ids = {kind: [c.id for c in moved if c.change and c.change.kind == kind] for kind in MOVES}
    return [f"{MOVES[kind]}: {wording.a_few(own)}" for kind, own in ids.items() if own]


def _new_counterexamples(claims: Sequence[ClaimResult]) -> str:
    """A rare one is no regression, and still refutes its claim."""
    refuted = (claim for claim in claims if claim.counterexamples and not claim.regressed)
    ids = [c.id for c in refuted if c.baseline and c.baseline.verdict == "replicated"]
    return (
        f"Refuted by a counterexample that the baseline lacks: {wording.a_few(ids)}" if ids else ""
    )


def _use_of_more_seeds(claims: Sequence[ClaimResult]) -> str:
    judged = [claim for claim in claims if claim.judged]
    open_ = Counter(question for claim in judged for question in claim.open_questions)
    could = [
        f"change {wording.plural(open_['verdict'], 'verdict')}" * bool(open_["verdict"]),
        f"rule out a regression in {wording.plural(open_['gate'], 'check')}" * bool(open_["gate"]),
    ]
    ending = ": --claims-settle" if any(c.open_questions and c.looks == 1 for c in judged) else "."
    return f"More seeds could {' or '.join(filter(None, could))}{ending}" if open_ else ""


def _stacked(moves: Table) -> Table:
    """Side by side, then and now would be wrapped beyond reading."""
    notes = {i: [f"then: {row[2]}", f"now: {row[3]}"] for i, row in enumerate(moves.rows)}
    return Table(moves.header[:2], [row[:2] for row in moves.rows], notes)


def _wrapped(texts: Sequence[str], width: int) -> list[str]:
    wrapper = textwrap.TextWrapper(width, break_on_hyphens=False, break_long_words=False)
    return [line for text in texts for line in wrapper.wrap(text)]
