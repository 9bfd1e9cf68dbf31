"""Two runs side by side, judged by the gate's own rules."""

from circuitclaims.judge.baseline import FEWEST_SEEDS_TO_RECORD
from circuitclaims.judge.differences import differences
from circuitclaims.judge.gate import FEWEST_SEEDS_TO_GATE, compare_claim
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.declaration import asks_otherwise
from circuitclaims.judge.records.results import Results
from circuitclaims.report.failures import moves_table
from circuitclaims.report.tables import Table
from circuitclaims.report.words import reasons
from circuitclaims.report.words.phrases import checks


def diff(first: Results, second: Results) -> tuple[Table, list[str]]:
    """The claims that differ, largest change first, and remarks on the two runs."""
    before, after = ({claim.id: claim for claim in run.claims} for run in (first, second))
    moved: list[tuple[float, ClaimResult]] = []
    apart, same = [], []
    for claim_id in before | after:
        old, new = before.get(claim_id), after.get(claim_id)
        if old is None or new is None:
            why = f"only in {'A' if new is None else 'B'}"
        elif asks_otherwise(old, new):
            why = "expectation differs" if old.rule != new.rule else "given or parameters differ"
        elif not old.judged or not new.judged:
            why = "not judged"
        elif old.sample() == new.sample():
            same.append(claim_id)
            continue
        else:
            how = {"claims": len(before.keys() & after.keys()), "looks": old.looks * new.looks}
            then = new.as_counted(old.sample())
            change = compare_claim(new, then, new.sample(), old.identical, **how)
            update = {"baseline": then, "change": change}
            moved.append((change.size, new.model_copy(update=update)))
            continue
        apart.append([claim_id, why, old.verdict if old else "", new.verdict if new else ""])

    rows = moves_table([claim for _, claim in sorted(moved, key=lambda pair: -pair[0])]).rows
    remarks = [f"Identical in both runs: {checks(same)}."]
    differing = reasons.differences(differences(first.models, second.models))
    remarks += [f"Differs: {text}" for text in differing]
    remarks += [
        f"Run {n} is not complete." for n, r in (("A", first), ("B", second)) if not r.complete
    ]
    if any(_too_few_seeds(before[claim.id], claim) for _, claim in moved):
        remarks.append("With so few seeds, even a large change can go unseen.")
    return Table(["claim", "change", "A", "B"], [*rows, *apart]), remarks


def _too_few_seeds(old: ClaimResult, new: ClaimResult) -> bool:
    fewer, more = sorted([len(old.seeds), len(new.seeds)])
    return new.varies and (fewer < FEWEST_SEEDS_TO_GATE or more < FEWEST_SEEDS_TO_RECORD)
