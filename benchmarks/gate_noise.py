"""On the bundled models: how often does the gate cry wolf, and how small a fall does it see?

Default-size runs are resampled from seeds that the baseline has not seen.
Usage: python benchmarks/gate_noise.py
"""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from statistics import quantiles
from typing import NamedTuple

from runs import ROOT, run_claims

from circuitclaims.judge.baseline import Baseline
from circuitclaims.judge.gate import compare
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.declaration import Declaration, Rule
from circuitclaims.judge.records.observations import Observations, RunResult
from circuitclaims.judge.records.sample import Sample
from circuitclaims.judge.verdicts import judge
from circuitclaims.model_zoo.location import zoo_folder

Pools = dict[str, list[ClaimResult]]


class Seeds(NamedTuple):
    fresh: int
    recorded: int
    default: int


CLAIMS = len(Baseline.read(ROOT / "claims" / "baseline.json").claims)
RUNS = 1000
TRIALS_FOR_EACH_CLAIM = 40
# Runs drawn from a pool only a few times their size all share that pool's luck.
POOLS = {"not ioi": Seeds(64, 64, 5), "ioi": Seeds(512, 128, 32)}


def sample_of(claim: ClaimResult, seeds: Sequence[RunResult]) -> Sample:
    return judge(
        Declaration(id=claim.id, rule=claim.rule),
        Observations(seeds=list(seeds), looks=claim.looks),
    ).sample()


def regresses(claim: ClaimResult, seeds: Sequence[RunResult], then: Sample | None = None) -> bool:
    then = then or claim.baseline
    if then is None:
        raise ValueError(f"{claim.id} has no baseline entry")
    return compare(then, sample_of(claim, seeds), claim.rule, claims=CLAIMS).kind == "regressed"


def against_the_baseline(fresh: Pools, rng: random.Random) -> Iterator[str]:
    for selection, counts in POOLS.items():
        # All claims share the draw, as they share their seeds in a real run.
        drawn = rng.sample(range(counts.fresh), counts.default)
        yield from (c.id for c in fresh[selection] if regresses(c, [c.seeds[i] for i in drawn]))


def against_any_baseline(fresh: Pools, recorded: Pools, rng: random.Random) -> Iterator[str]:
    """How often the gate fails a run, over many baselines.

    The baseline is drawn anew too, so that the luck of one recording averages out.
    """
    for selection, counts in POOLS.items():
        size = counts.recorded
        drawn = rng.sample(range(counts.fresh + size), size + counts.default)
        for claim, twin in zip(fresh[selection], recorded[selection], strict=True):
            both = claim.seeds + twin.seeds
            seeds = [both[i] for i in drawn]
            if regresses(claim, seeds[size:], sample_of(claim, seeds[:size])):
                yield claim.id


def count_alarms(title: str, one_run: Callable[[], Iterator[str]]) -> None:
    runs = [list(one_run()) for _ in range(RUNS)]
    culprits = Counter(claim_id for flagged in runs for claim_id in flagged).most_common()
    print(f"False alarms {title}: {sum(map(bool, runs))} of {RUNS} runs. {culprits}", flush=True)


def shifts(claims: list[ClaimResult], rng: random.Random) -> None:
    """Lower every value of a claim alike, until it holds in only some share of the seeds."""
    for tenths_held in (8, 6, 4):
        caught = []
        for claim in claims:
            (name, band), *others = claim.rule.expect.items()
            if others or band.low is None or band.high is not None or claim.verdict != "replicated":
                continue
            values = claim.sample().numbers(name)
            fall = quantiles(values, n=10)[9 - tenths_held] - band.low
            lowered = [
                seed.model_copy(
                    update={
                        "values": seed.values | {name: value - fall},
                        "held": band.holds(value - fall),
                    }
                )
                for seed, value in zip(claim.seeds, values, strict=True)
            ]
            caught += [
                regresses(claim, rng.sample(lowered, 5)) for _ in range(TRIALS_FOR_EACH_CLAIM)
            ]
        print(f"A shift down to {tenths_held}0% holding: caught in {sum(caught) / len(caught):.0%}")


def count_thresholds() -> None:
    """Print the most seeds that can hold in a flagged run, when only the count falls."""

    def counts(held: int, seeds: int) -> Sample:
        return Sample(verdict="seed-dependent", held=held, usable=seeds, seeds=seeds, values={})

    for held, recorded, seeds in ((64, 64, 5), (128, 128, 32), (102, 128, 32), (64, 128, 32)):
        then = counts(held, recorded)
        changes = {k: compare(then, counts(k, seeds), Rule(), claims=CLAIMS) for k in range(seeds)}
        most = max(k for k, change in changes.items() if change.kind == "regressed")
        print(f"Against {held} of {recorded}, the count alone flags {most} of {seeds} or fewer")


def main() -> None:
    fresh: Pools = {}
    recorded: Pools = {}
    for selection, counts in POOLS.items():
        run = run_claims(zoo_folder(), "-k", selection, f"--zoo-seeds=1000:{1000 + counts.fresh}")
        fresh[selection] = run.results.claims
        again = run_claims(zoo_folder(), "-k", selection, f"--zoo-seeds={counts.recorded}")
        recorded[selection] = again.results.claims
        print(f"All the fresh seeds of {selection!r} at once: exit {run.status}", flush=True)
    rng = random.Random(0)
    count_alarms("against the baseline", lambda: against_the_baseline(fresh, rng))
    shifts(fresh["not ioi"], rng)
    rng.seed(0)
    count_alarms("against any baseline", lambda: against_any_baseline(fresh, recorded, rng))
    count_thresholds()


if __name__ == "__main__":
    main()
