"""What the terminal says about a failed claim, and about the whole run."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len

from circuitclaims.judge.band import named
from circuitclaims.judge.results import ClaimResult, Results, Sample, largest_move_first
from circuitclaims.report import wording
from circuitclaims.report.tables import Detail, Table

WIDTH = 100
SIGNS = {"lower": "↓", "matches": "≈", "higher": "↑"}
KEY = "The measured mean is within the margin of the published figure (≈), above (↑) or below (↓)."


def explain_failure(claim: ClaimResult, reason: str, accept: str | None) -> str:
    facts = [("claim", claim.statement), ("expects", str(claim.rule))]
    if claim.baseline:
        facts.append(("then", _state(claim.baseline)))
    facts.append(("now", _state(claim.sample())))
    if claim.change:
        facts.append(("because", "; ".join(claim.change.reasons)))
        unchanged = "no setting or training code; look at the claim, the libraries and the seeds"
        facts.append(("differs", "; ".join(claim.differences) or unchanged))
    facts.append(("to accept", accept or ""))
    return "\n".join([f"{claim.id} {reason}", *(f"  {k:<9}  {text}" for k, text in facts if text)])


def summary_lines(results: Results, width: int = WIDTH, *, colour: bool = False) -> list[str]:
    lines = [*measured_lines(results, width, colour=colour), ""]
    if moved := largest_move_first(results.claims):
        table = moves_table(moved).terminal(width, colour=colour)
        lines += ["Moved from the baseline, largest first:", *table, ""]
    prose = [tally(results), *alarms(results), *caveats(results)]
    return lines + [line for text in prose for line in _wrapped(text, width)]


def measured_lines(results: Results, width: int = WIDTH, *, colour: bool = False) -> list[str]:
    """Each claim's verdict, and its mean beside the published figure."""
    header = ["claim", "verdict", "holds", "measured", "published", "95% interval", "baseline"]
    rows = [row for claim in results.claims for row in _measured_rows(claim)]
    # The last columns go, before any id is folded.
    for kept in (7, 6, 5):
        table = Table(header[:kept], [row[:kept] for row in rows])
        if max(map(cell_len, table.terminal()), default=0) <= width:
            break
    key = _wrapped(KEY, width) if any(map(wording.comparisons, results.claims)) else []
    key += [f"* On settings {wording.AFTERWARDS}."] * any(c.afterwards for c in results.claims)
    return [*table.terminal(width, colour=colour), *key]


def _measured_rows(claim: ClaimResult) -> list[list[str]]:
    sample = claim.sample()
    published = {c.name: f"{SIGNS[c.side]} {c.published}" for c in wording.comparisons(claim)}
    numbers = {
        name: [wording.number(sample.mean(name)), published.get(name, "")]
        for name in sample.values
        if name in claim.rule.expect or name in claim.published
    }
    holds = f"{claim.held}/{claim.usable}" if claim.judged else ""
    then = f"{claim.baseline.held}/{claim.baseline.usable}" if claim.baseline else ""
    lone = numbers.popitem()[1] if len(numbers) == 1 else ["", ""]
    marked = f"{claim.id} *" if claim.afterwards else claim.id
    rows = [[marked, claim.verdict, holds, *lone, wording.interval(claim), then]]
    rows += [[Detail(name), "", "", *cells, "", ""] for name, cells in numbers.items()]
    if remarks := [text for text in wording.remarks(claim) if text != wording.AFTERWARDS]:
        rows.append([Detail(f"({'; '.join(remarks)})"), *[""] * 6])
    return rows


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False, break_long_words=False)


def tally(results: Results) -> str:
    """Results on settings that were found afterwards are no replication, and count apart."""
    sentences = []
    for found, what in ((False, ""), (True, " on settings found afterwards")):
        counts = Counter(c.verdict for c in results.claims if bool(c.afterwards) == found)
        verdicts = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
        if counts:
            sentences.append(f"{wording.plural(counts.total(), 'claim')}{what}: {verdicts}.")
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
    if outside := [name for name, model in results.models.items() if model.kind == "outside"]:
        lines.append(f"Outside checkpoints stand in for {', '.join(outside)}.")
    if stale := [claim.id for claim in results.claims if claim.stale_baseline]:
        lines.append(
            f"The baseline is stale for {', '.join(stale)}: the rule has been edited since. "
            "Such a claim is not gated until it is recorded again."
        )
    return lines + [f"Warning: {warning}" for warning in run.warnings]


def moves_table(claims: Sequence[ClaimResult]) -> Table:
    rows = [
        [
            claim.id,
            wording.CHANGES[claim.change.kind] or "within seed noise",
            _brief(claim, claim.baseline),
            _brief(claim, claim.sample()),
        ]
        for claim in claims
        if claim.change and claim.baseline
    ]
    return Table(["claim", "change", "then", "now"], rows)


def _brief(claim: ClaimResult, sample: Sample) -> str:
    return f"{sample.verdict}, {wording.counted(sample)}; {wording.means(claim, sample)}".rstrip(
        "; "
    )


def _state(sample: Sample) -> str:
    counts = f"{sample.verdict}, holds in {wording.counted(sample)}"
    if sample.usable < sample.seeds:
        counts += f" usable, out of {sample.seeds}"
    return "; ".join(
        [counts, *(named(name, wording.spread(sample, name)) for name in sample.values)]
    )
