"""The gate's false alarms and power, and the errors of settled verdicts, over a fixed grid.

Usage: python benchmarks/gate_simulation.py
"""

from collections.abc import Iterable
from concurrent.futures import Executor, ProcessPoolExecutor
from itertools import product

import numpy as np
from simulated import KEPT_BY_GIVEN, RULES, Study, draw, failing_runs, simulate, suspects

from circuitclaims.judge.verdicts import true_verdict
from circuitclaims.report.tables import Table
from circuitclaims.run.options import MOST_SEEDS_TO_SETTLE

CLAIMS = (1, 10, 100)
SHARES = (0.05, 0.3, 0.6, 0.85, 0.97, 0.995, 1.0)
SHARES_AT_A_LINE = (0.19, 0.21, 0.49, 0.79, 0.81)
BASELINES = (5, 32, 128)
VALUES = ("continuous", "tied")
RUNS = 1000
RUNS_IN_A_BATCH = 100
RUNS_FOR_POWER = 200
RUNS_FOR_VERDICTS = 500
COLLAPSED = 0.4
# Whether the run settles, and whether its code differs from the baseline's.
MODES = {
    "no option, after an edit": (False, True),
    "no option, cause unseen": (False, False),
    "settling, after an edit": (True, True),
}

PAGE = f"""# The gate, by simulation

A run starts with five seeds, and may go on to {MOST_SEEDS_TO_SETTLE}. A claim's values \
are normal, or are rounded to about six levels when tied. `chance` is 50%, and `given` keeps \
{KEPT_BY_GIVEN:.0%} of the seeds. Every run has a baseline drawn anew. A study's claims are \
independent, which gives the most alarms. Cells with the same values share their draws. A column \
such as 10 / 32 is for a study of 10 claims and a baseline of 32 seeds.
"""


def generator(*cell: object) -> np.random.Generator:
    return np.random.default_rng(list(repr(cell).encode()))


def false_alarms(share: float, values: str, baseline: int, given: bool) -> dict[object, int]:
    rng, how = generator(share, values, baseline, given), {"tied": values == "tied", "given": given}
    kinds = [kind for kind, rule in RULES.items() if bool(rule.given) == given]
    counts: dict[object, int] = {}
    for claims, _ in product(CLAIMS, range(RUNS // RUNS_IN_A_BATCH)):
        recorded, fresh = (
            draw(rng, (RUNS_IN_A_BATCH * claims, seeds), share, **how)
            for seeds in (baseline, MOST_SEEDS_TO_SETTLE)
        )
        for settles in (False, True):
            among = suspects(Study(RULES[kinds[0]], claims, settles), recorded, fresh)
            for kind in kinds:
                cell = settles, kind, share, values, claims, baseline
                failing = failing_runs(Study(RULES[kind], claims, settles), recorded, fresh, among)
                counts[cell] = counts.get(cell, 0) + failing
    return counts


def caught(kind: str, values: str, mode: str, claims: int, baseline: int) -> float:
    """The share of the runs that fail when the finding collapses in some seeds.

    The other seeds stay as they were, which is harder to see than a shift of them all.
    """
    rng = generator(kind, values, mode, claims, baseline)
    recorded, fresh = (
        draw(rng, (RUNS_FOR_POWER, seeds), 1.0, tied=values == "tied", given=kind == "given")
        for seeds in (baseline, MOST_SEEDS_TO_SETTLE)
    )
    fresh -= 16 * (rng.random(fresh.shape) < COLLAPSED)
    study = Study(RULES[kind], claims, *MODES[mode])
    results = (simulate(study, *pair) for pair in zip(recorded, fresh, strict=True))
    return sum(result.regressed for result in results) / RUNS_FOR_POWER


def without_harm(kind: str, share: float, is_edited: bool, baseline: int) -> str:
    rng, study = generator(kind, share, baseline), Study(RULES[kind], 10, False, is_edited)
    recorded, fresh = (
        draw(rng, (RUNS_FOR_VERDICTS, seeds), share, tied=True, given=kind == "given")
        for seeds in (baseline, MOST_SEEDS_TO_SETTLE)
    )
    results = [simulate(study, *pair) for pair in zip(recorded, fresh, strict=True)]
    failing = sum(result.regressed for result in results) / RUNS_FOR_VERDICTS
    return f"{failing:.1%} ({np.mean([len(result.seeds) for result in results]):.0f})"


def settled_wrongly(kind: str, share: float, baseline: int) -> str:
    rng, study = generator(kind, share, baseline), Study(RULES[kind], max(CLAIMS), settles=True)
    recorded, fresh = (
        draw(rng, (RUNS_FOR_VERDICTS, seeds), share, tied=True, given=kind == "given")
        for seeds in (baseline, MOST_SEEDS_TO_SETTLE)
    )
    pairs = zip(recorded, fresh, strict=True)
    results = [simulate(study, old if baseline else None, new) for old, new in pairs]
    settled = [result.verdict for result in results if result.settled]
    wrong = sum(verdict != true_verdict(share, study.rule) for verdict in settled)
    return f"{wrong} ({len(settled)})"


def show(title: str, text: str, header: Iterable[str], rows: Iterable[list[str]]) -> None:
    print(f"\n## {title}\n\n{text}\n\n{Table(list(header), list(rows)).markdown()}", end="")


def show_false_alarms(pool: Executor) -> None:
    counts: dict[object, int] = {}
    jobs = product(SHARES, VALUES, BASELINES, (False, True))
    for found in pool.map(false_alarms, *zip(*jobs, strict=True)):
        counts |= found
    columns = list(product(CLAIMS, BASELINES))
    for settles in (False, True):
        rows = [
            [kind, f"{share:.1%}", values]
            + [str(counts[settles, kind, share, values, *column]) for column in columns]
            for kind, share, values in product(RULES, SHARES, VALUES)
        ]
        show(
            f"False alarms with {'settling' if settles else 'no option'}",
            f"Failing runs of {RUNS:,}, with nothing changed.",
            ["Rule", "True share", "Values", *(f"{c} / {b}" for c, b in columns)],
            rows,
        )


def show_power(pool: Executor) -> None:
    starts, columns = list(product(RULES, VALUES, MODES)), list(product(CLAIMS, BASELINES))
    jobs = [[pool.submit(caught, *start, *column) for column in columns] for start in starts]
    show(
        "A fall from 100% to 60%",
        f"The share of {RUNS_FOR_POWER} runs that catch it, when single seeds collapse.",
        ["Rule", "Values", "Run", *(f"{c} / {b}" for c, b in columns)],
        (
            [*start, *(f"{job.result():.1%}" for job in row)]
            for start, row in zip(starts, jobs, strict=True)
        ),
    )


def show_costs(pool: Executor) -> None:
    starts = list(product(RULES, SHARES, (False, True)))
    jobs = [[pool.submit(without_harm, *start, b) for b in BASELINES] for start in starts]
    show(
        "What the default costs a sound claim",
        f"The share of {RUNS_FOR_VERDICTS} runs in which one claim of ten fails, and in brackets "
        "its mean count of seeds. An edit here changes the code, and not the true share.",
        ["Rule", "True share", "Edited", *(f"Baseline of {b}" for b in BASELINES)],
        (
            [kind, f"{share:.1%}", "yes" if is_edited else "no", *(job.result() for job in row)]
            for (kind, share, is_edited), row in zip(starts, jobs, strict=True)
        ),
    )


def show_verdicts(pool: Executor) -> None:
    starts = list(product(RULES, sorted(SHARES + SHARES_AT_A_LINE)))
    jobs = [[pool.submit(settled_wrongly, *start, b) for b in (0, *BASELINES)] for start in starts]
    show(
        "Settled verdicts that are wrong",
        f"Runs of {RUNS_FOR_VERDICTS} that settle on a wrong verdict, and in brackets all that "
        "settle.",
        ["Rule", "True share", "No baseline", *(f"Baseline of {b}" for b in BASELINES)],
        (
            [kind, f"{share:.1%}", *(job.result() for job in row)]
            for (kind, share), row in zip(starts, jobs, strict=True)
        ),
    )


def main() -> None:
    print(PAGE, end="")
    with ProcessPoolExecutor() as pool:
        show_power(pool)
        show_costs(pool)
        show_false_alarms(pool)
        show_verdicts(pool)


if __name__ == "__main__":
    main()
