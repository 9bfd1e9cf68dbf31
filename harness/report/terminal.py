"""The lines that end a run: what holds, whether anything broke, and where the rest is."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from circuitclaims.judge.records.claim import ClaimResult, largest_move_first
from circuitclaims.judge.records.results import Results
from circuitclaims.report import failures
from circuitclaims.report.listing import listing
from circuitclaims.report.tables import Table
from circuitclaims.report.words import notices, phrases
from circuitclaims.report.words.first_screen import Headline, headlines
from circuitclaims.report.words.phrases import doubt
from circuitclaims.report.words.plain import plural, with_aside
from circuitclaims.report.words.sentences import across
from circuitclaims.report.words.summary import studies
from circuitclaims.report.words.vocabulary import VERDICTS

WIDTH = 100
MOST_LISTED = 20
SHORTEST_TITLE = 24


def summary_lines(
    results: Results,
    width: int = WIDTH,
    *,
    verbosity: int = 0,
    colour: bool = False,
    recording: bool = False,
) -> list[str]:
    """The summary that ends a run. `verbosity` counts pytest's `-v`."""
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
    prose += [] if recording or results.run.missing else [notices.gates_answer(claims)]
    prose += [
        *notices.moves(claims),
        notices.new_counterexamples(claims),
        notices.use_of_more_seeds(claims),
    ]
    blocks.append(_wrapped([*prose, *notices.alarms(results), *notices.caveats(results)], width))
    if results.run.retire:
        blocks.append([f"To accept the loss of the missing claims: {results.run.retire}"])
    return [line for block in blocks if block for line in ["", *block]]


def lists_every_check(results: Results, verbosity: int) -> bool:
    return verbosity > 0 or len(results.claims) <= MOST_LISTED


def _headlines(found: Sequence[Headline], width: int) -> list[str]:
    rows, notes = [], {}
    for row, headline in enumerate(found):
        is_shared = sum(other.title == headline.title for other in found) > 1
        title = with_aside(headline.title, headline.first.name if is_shared else "")
        rows.append([title, headline.brief_answer, *headline.published_and_ours])
        notes[row] = across(headline.results, lambda c: doubt(c) if c.is_overruled else "")
    lines = Table(["Headline", "Holds?", "Published", "Measured"], rows, notes).terminal(width)
    if qualified := sum(bool(each.caveats) for each in found):
        lines.append(f"The report adds a caveat to {qualified} of these answers.")
    return lines


def _studies(claims: Sequence[ClaimResult], width: int) -> list[str]:
    """A row of counts for each study, and what those leave unsaid."""
    counted = [claim for claim in claims if not claim.afterwards]
    seen = {claim.verdict for claim in counted}
    words = {verdict: word for verdict, word in VERDICTS.items() if verdict in seen}
    room = max(SHORTEST_TITLE, width - sum(len(word) + 2 for word in words.values()))
    rows = []
    for study in studies(counted):
        title = textwrap.shorten(phrases.title(study.source), room, placeholder="…")
        counts = Counter[str](claim.verdict for claim in study.results)
        rows.append([title, *(str(counts[verdict]) for verdict in words)])
    lines = Table(["Checks by study", *words.values()], rows).terminal(width)
    if weak := sum(claim.verdict == "replicated" and claim.weak_evidence for claim in counted):
        lines.append(f"Controls also pass {weak} of the replicated checks, so those show little.")
    if post_hoc := len(claims) - len(counted):
        lines.append(f"Not counted: {plural(post_hoc, 'check')} on post hoc settings.")
    return lines


def _stacked(moves: Table) -> Table:
    """The table with `then` and `now` on lines of their own, since as columns they would wrap."""
    notes = {i: [f"then: {row[2]}", f"now: {row[3]}"] for i, row in enumerate(moves.rows)}
    return Table(moves.header[:2], [row[:2] for row in moves.rows], notes)


def _wrapped(texts: Sequence[str], width: int) -> list[str]:
    wrapper = textwrap.TextWrapper(width, break_on_hyphens=False, break_long_words=False)
    return [line for text in texts for line in wrapper.wrap(text)]
