"""What the terminal says about a failed claim, and about the whole run."""

from collections import Counter
from collections.abc import Sequence

from circuitclaims.judge.band import named
from circuitclaims.judge.results import ClaimResult, Results, Sample, largest_move_first
from circuitclaims.report import wording
from circuitclaims.report.tables import Table, verdict_table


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


def summary_lines(results: Results) -> list[str]:
    lines = [*verdict_table(results, brief=True).terminal(), ""]
    if moved := largest_move_first(results.claims):
        lines += ["Moved from the baseline, largest first:", *moves_table(moved).terminal(), ""]
    return [*lines, tally(results), *caveats(results)]


def tally(results: Results) -> str:
    counts = Counter(claim.verdict for claim in results.claims)
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    return f"{wording.plural(len(results.claims), 'claim')}: {verdicts}."


def caveats(results: Results) -> list[str]:
    """What a reader must know before trusting the table."""
    run = results.run
    lines = [] if results.complete else [" ".join(["This run is not complete.", *run.problems])]
    if run.partial:
        lines.append(f"This run is partial. {run.partial}")
    if run.overrides:
        lines.append(f"Settings were overridden: {', '.join(run.overrides)}.")
    if outside := [name for name, model in results.models.items() if model.kind == "outside"]:
        lines.append(f"Outside checkpoints stand in for {', '.join(outside)}.")
    if stale := [claim.id for claim in results.claims if claim.stale_baseline]:
        lines.append(
            f"The baseline is stale for {', '.join(stale)}: the expectation has been edited since. "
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
