"""What a reader must know about a run as a whole, in the terminal and on the page."""

import re
from collections import Counter

from circuitclaims.judge.records.results import Results
from circuitclaims.judge.records.sources import SourceResult
from circuitclaims.report import reasons, wording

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
    """Results on post hoc settings are no replication, and count apart."""
    sentences = []
    for found, what in ((False, ""), (True, " on post hoc settings")):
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
            f"The baseline has claims that this run lacks: {_named(run.missing)}. They were "
            "skipped, renamed or deleted."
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
            f"The baseline is stale for {_named(stale)}: the threshold, given or parameters are "
            "not known to be the recorded ones. Record such a claim again."
        )
    if untold := [claim.id for claim in results.claims if claim.needs_seeds(settling=False)]:
        why = "The seeds were pinned, so the run added none to" if run.has_pinned_seeds else ""
        lines.append(
            f"{why or 'There are too few seeds to'} tell whether the baseline's verdict still "
            f"stands for {_named(untold)}."
        )
    return [*lines, *about_files(results), *(f"Warning: {warning}" for warning in run.warnings)]


def _named(claim_ids: list[str]) -> str:
    return wording.a_few(claim_ids, MOST_IDS)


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
        lines.append(f"Left out of {name}: {wording.a_few(named, MOST_NAMED)}.")
    return lines


def to_supply(command: str) -> list[str]:
    """For each part of a command that was masked, what must take its place."""
    found = dict.fromkeys(WITHHELD.findall(command))
    return [
        f"{part} with {STAND_INS.get(part, 'the path of that file or folder')}" for part in found
    ]
