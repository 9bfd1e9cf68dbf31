"""What the terminal says about a failed claim, and about the whole run."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from rich.cells import cell_len

from circuitclaims.judge.results import (
    ClaimResult,
    Results,
    Sample,
    SourceResult,
    largest_move_first,
)
from circuitclaims.report import reasons, wording
from circuitclaims.report.tables import Detail, Table

WIDTH = 100
MOST_NAMED = 5
SIGNS = {"lower": "↓", "matches": "≈", "higher": "↑", "apart": "≠"}
KEY = (
    "Ours is within the margin of the published figure (≈), above (↑) or below (↓). A figure from "
    "one run needs 5% of the seeds, which must meet the claim's other such figures too (or else ≠)."
)


def explain_failure(claim: ClaimResult) -> str:
    if claim.verdict == "error":
        return f"{claim.id}: {claim.error}"
    facts = {"claim": claim.statement, **failure_facts(claim), "to accept": claim.accept}
    return "\n".join(
        [f"{claim.id} {claim.failure}", *(f"  {k:<9}  {v}" for k, v in facts.items() if v)]
    )


def failure_facts(claim: ClaimResult) -> dict[str, str]:
    facts = {"expects": wording.whole_rule(claim.rule)}
    if claim.baseline:
        facts["then"] = _state(claim, claim.baseline, 1)
    facts["now"] = _state(claim, claim.sample(), claim.looks)
    if claim.change:
        facts["because"] = "; ".join(claim.change.reasons)
        unchanged = "no setting or training code; look at the claim, the libraries and the seeds"
        facts["differs"] = "; ".join(claim.differences) or unchanged
    return {k: text for k, text in facts.items() if text}


def summary_lines(results: Results, width: int = WIDTH, *, colour: bool = False) -> list[str]:
    lines = [*measured_lines(results, width, colour=colour), ""]
    if moved := largest_move_first(results.claims):
        table = _stacked(moves_table(moved)).terminal(width, colour=colour)
        lines += ["Moved from the baseline, largest first:", *table, ""]
    prose = [tally(results), *_open_questions(results), *alarms(results), *caveats(results)]
    return lines + [line for text in prose for line in _wrapped(text, width)]


def measured_lines(results: Results, width: int = WIDTH, *, colour: bool = False) -> list[str]:
    """Each claim's verdict, and its mean beside the published figure."""
    header = ["claim", "verdict", "holds", "measured", "published", "95% interval", "baseline"]
    rows: list[list[str]] = []
    notes = {}
    for claim in results.claims:
        rows += _measured_rows(claim)
        notes[len(rows) - 1] = _notes(claim)
    # The last columns go, before any id is folded.
    for kept in (7, 6, 5):
        table = Table(header[:kept], [row[:kept] for row in rows])
        if max(map(cell_len, table.terminal()), default=0) <= width:
            break
    key = _wrapped(KEY, width) if any(map(wording.comparisons, results.claims)) else []
    key += [f"* On settings {wording.AFTERWARDS}."] * any(c.afterwards for c in results.claims)
    return [*replace(table, notes=notes).terminal(width, colour=colour), *key]


def _measured_rows(claim: ClaimResult) -> list[list[str]]:
    numbers = {
        line.name: [line.ours, line.published and f"{SIGNS[line.side]} {line.published}"]
        for line in wording.shown_numbers(claim)
    }
    holds = f"{claim.held}/{claim.usable}" if claim.judged else ""
    then = f"{claim.baseline.held}/{claim.baseline.usable}" if claim.baseline else ""
    lone = numbers.popitem()[1] if len(numbers) == 1 else ["", ""]
    marked = f"{claim.id} *" if claim.afterwards else claim.id
    rows = [[marked, claim.verdict, holds, *lone, wording.interval(claim), then]]
    rows += [[Detail(name), "", "", *cells, "", ""] for name, cells in numbers.items()]
    return rows


def _notes(claim: ClaimResult) -> list[str]:
    """A line for each number, the last of which takes the remarks."""
    shown, summaries = wording.shown_numbers(claim), claim.summaries
    names = [line.name for line in shown]
    lines = [[wording.precision(summaries[line.name]), line.among_seeds] for line in shown] or [[]]
    for name, line in zip(names if names[1:] else [], lines, strict=False):
        line[0] = line[0] and f"{name}: {line[0]}"
    if left_out := len(claim.seeds) - claim.usable:
        lines[-1].append(f"{left_out} left out")
    lines[-1].append(wording.formation(claim))
    lines[-1] += wording.remarks(claim, is_starred=True)
    return ["; ".join(filter(None, line)) for line in lines]


def _stacked(moves: Table) -> Table:
    """Side by side, then and now would be wrapped beyond reading."""
    notes = {i: [f"then: {row[2]}", f"now: {row[3]}"] for i, row in enumerate(moves.rows)}
    return Table(moves.header[:2], [row[:2] for row in moves.rows], notes)


def _open_questions(results: Results) -> list[str]:
    known = [claim for claim in results.claims if claim.settled is not None]
    if not known:
        return []
    settled = f"Settled verdicts: {sum(bool(c.settled) for c in known)} of {len(known)}."
    if undecided := [claim.id for claim in known if "gate" in claim.open_questions]:
        settled += f" The gate could have missed a fall in {wording.checks(undecided)}."
    can_settle = any(claim.open_questions and claim.looks == 1 for claim in known)
    return [settled + " --claims-settle adds seeds where they are needed." * can_settle]


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False, break_long_words=False)


def tally(results: Results) -> str:
    """Results on settings that were found afterwards are no replication, and count apart."""
    sentences = []
    for found, what in ((False, ""), (True, " on settings found afterwards")):
        claims = [claim for claim in results.claims if bool(claim.afterwards) == found]
        counts = Counter(claim.verdict for claim in claims)
        verdicts = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
        if counts:
            sentences.append(f"{wording.claims_and_checks(claims)}{what}: {verdicts}.")
    return " ".join(sentences) or "No claims."


def alarms(results: Results) -> list[str]:
    """What went wrong with the run as a whole."""
    run = results.run
    lines = [] if results.complete else [" ".join(["This run is not complete.", *run.problems])]
    if run.missing:
        lines.append(
            f"The baseline has claims that this run lacks: {', '.join(run.missing)}. They were "
            "skipped, or are gone. If that is intended, delete their entries."
        )
    return lines + run.failures


def caveats(results: Results) -> list[str]:
    """What a reader must know before trusting the table."""
    run, lines = results.run, []
    if run.partial:
        lines.append(f"This run is partial. {run.partial}")
    if run.overrides:
        lines.append(f"Settings were overridden: {', '.join(run.overrides)}.")
    if outside := [name for name, model in results.models.items() if model.stands_in]:
        lines.append(f"Outside checkpoints stand in for {', '.join(outside)}.")
    if stale := [claim.id for claim in results.claims if claim.stale_baseline]:
        lines.append(
            f"The baseline is stale for {', '.join(stale)}: the rule or the parameters have "
            "changed since. Such a claim is not gated until it is recorded again."
        )
    return [*lines, *about_files(results), *(f"Warning: {warning}" for warning in run.warnings)]


def about_files(results: Results) -> list[str]:
    changed = (
        d for c in results.claims for d in c.differing if (d.of, d.name) == ("code", "files")
    )
    lines = [f"{text} since the baseline." for text in reasons.differences(changed)]
    return lines + [line for pair in results.models.items() for line in how_read(*pair)]


def how_read(name: str, model: SourceResult) -> list[str]:
    """What was assumed about a source's files, and which of them were left out."""
    lines = []
    if model.shown and model.assumed:
        listed = ", ".join(f"{key}={model.settings[key]}" for key in model.assumed)
        lines.append(f"{name} is read with {listed}, which its weights cannot show.")
    if named := [f"{file} ({reason})" for file, reason in model.left_out.items()]:
        more = f", and {len(named) - MOST_NAMED} more" if named[MOST_NAMED:] else ""
        lines.append(f"Left out of {name}: {', '.join(named[:MOST_NAMED])}{more}.")
    return lines


def moves_table(claims: Sequence[ClaimResult]) -> Table:
    rows = [
        [
            claim.id,
            wording.CHANGES[claim.change.kind]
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
    return "; ".join([f"{side.verdict}, {wording.counted(side)}", *wording.means(claim, earlier)])


def _state(claim: ClaimResult, sample: Sample, looks: int) -> str:
    means = (
        wording.named(name, wording.mean(sample, name, looks, *wording.bands_of(claim, name)))
        for name in sample.values
    )
    return "; ".join([f"{sample.verdict}, holds in {wording.counted(sample)}", *means])
