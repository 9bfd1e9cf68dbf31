"""What a reader must know about a run as a whole, in the terminal and on the page."""

import re
from collections import Counter
from collections.abc import Sequence

from circuitclaims.judge.records.claim import ClaimResult, largest_move_first
from circuitclaims.judge.records.results import Results
from circuitclaims.judge.records.sources import SourceResult
from circuitclaims.report.words import phrases, reasons
from circuitclaims.report.words.plain import a_few, plural
from circuitclaims.report.words.vocabulary import MOVES

MOST_NAMED = 5
MOST_IDS = 20
STAND_INS = {
    "(hidden)": "your own secret value",
    "(address)": "the address",
    "(user)": "the user's name",
    "(host)": "the host's name",
}
WITHHELD = re.compile("|".join([r"…/[^\s\"']*", *map(re.escape, STAND_INS)]))


def tally(results: Results) -> str:
    """How many checks got each verdict. Those on post hoc settings are counted apart."""
    sentences = []
    for found, what in ((False, ""), (True, " on post hoc settings")):
        claims = [claim for claim in results.claims if bool(claim.afterwards) == found]
        counts = Counter(claim.verdict for claim in claims)
        verdicts = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
        if counts:
            sentences.append(f"{phrases.claims_and_checks(claims)}{what}: {verdicts}.")
    return " ".join(sentences) or "No claims."


def alarms(results: Results) -> list[str]:
    """What went wrong with the run as a whole."""
    run = results.run
    lines = [] if results.complete else [" ".join(["This run is not complete.", *run.problems])]
    if run.missing:
        lines.append(
            f"The baseline has claims that this run lacks: {_named(run.missing)}. They were "
            "skipped, renamed or deleted."
        )
    return lines + run.failures


def shortfalls(results: Results) -> list[str]:
    """How the run differs from the study as it is written."""
    run, lines = results.run, []
    if run.partial:
        lines.append(f"This run covers only part of the study. {run.partial}")
    if run.overrides:
        lines.append(f"Settings were overridden: {', '.join(run.overrides)}.")
    if outside := [name for name, model in results.models.items() if model.stands_in]:
        lines.append(f"Outside checkpoints stand in for {', '.join(outside)}.")
    return lines


def caveats(results: Results) -> list[str]:
    """What a reader must know before trusting the table."""
    run, lines = results.run, shortfalls(results)
    if stale := [claim.id for claim in results.claims if claim.stale_baseline]:
        lines.append(
            f"The baseline is stale for {_named(stale)}: the threshold, given or parameters are "
            "not known to be the recorded ones. Record such a claim again."
        )
    if untold := [claim.id for claim in results.claims if claim.needs_seeds(settling=False)]:
        pinned, too_few = "The seeds were pinned, so the run added none", "There are too few seeds"
        why = pinned if run.has_pinned_seeds else too_few
        lines.append(
            f"{why} to tell whether the baseline's verdict still stands for {_named(untold)}."
        )
    return [*lines, *about_files(results), *(f"Warning: {warning}" for warning in run.warnings)]


def _named(claim_ids: list[str]) -> str:
    return a_few(claim_ids, MOST_IDS)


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
        lines.append(f"Left out of {name}: {a_few(named, MOST_NAMED)}.")
    return lines


def to_supply(command: str) -> list[str]:
    """For each part of a command that was masked, what must take its place."""
    found = dict.fromkeys(WITHHELD.findall(command))
    return [
        f"{part} with {STAND_INS.get(part, 'the path of that file or folder')}" for part in found
    ]


def gates_answer(claims: Sequence[ClaimResult]) -> str:
    """That nothing regressed, or why that was not tested. Empty if something did."""
    untested = [claim.id for claim in claims if claim.change is None]
    if any(claim.regressed for claim in claims) or not any(claim.judged for claim in claims):
        return ""
    if not untested:
        return "No regression found against the baseline."
    if len(untested) < len(claims):
        return f"No regression found. Not tested for one: {a_few(untested)}"
    if any(claim.baseline or claim.stale_baseline for claim in claims):
        return "No check was tested for a regression."
    return "To catch regressions, record a baseline: --claims-record"


def moves(claims: Sequence[ClaimResult]) -> list[str]:
    """A line for each way in which claims have moved from the baseline, beyond seed noise."""
    moved, lines = largest_move_first(claims), []
    for kind, move in MOVES.items():
        ids = [claim.id for claim in moved if claim.change and claim.change.kind == kind]
        if ids and move.heading:
            lines.append(f"{move.heading}: {a_few(ids)}")
    return lines


def new_counterexamples(claims: Sequence[ClaimResult]) -> str:
    """The claims that a counterexample refutes, although it is too rare to be a regression."""
    refuted = (claim for claim in claims if claim.counterexamples and not claim.regressed)
    ids = [c.id for c in refuted if c.baseline and c.baseline.verdict == "replicated"]
    return f"Refuted by a counterexample that the baseline lacks: {a_few(ids)}" if ids else ""


def use_of_more_seeds(claims: Sequence[ClaimResult]) -> str:
    judged = [claim for claim in claims if claim.judged]
    open_ = Counter(question for claim in judged for question in claim.open_questions)
    could = []
    if open_["verdict"]:
        could.append(f"change {plural(open_['verdict'], 'verdict')}")
    if open_["gate"]:
        could.append(f"rule out a regression in {plural(open_['gate'], 'check')}")
    ending = ": --claims-settle" if any(c.open_questions and c.looks == 1 for c in judged) else "."
    return f"More seeds could {' or '.join(could)}{ending}" if could else ""
