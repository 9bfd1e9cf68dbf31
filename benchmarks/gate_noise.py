"""How often does the gate cry wolf, and how small a fall does it see?

Default-size runs are resampled from seeds that the baseline has not seen.
Usage: python benchmarks/gate_noise.py
"""

import random
from collections import Counter
from collections.abc import Sequence
from statistics import quantiles

from runs import run_claims

from circuitclaims.judge.regression import compare
from circuitclaims.judge.results import ClaimResult, Sample, SeedResult
from circuitclaims.judge.verdicts import verdict_of
from circuitclaims.model_zoo.store import zoo_folder

RUNS = 1000
TRIALS_FOR_EACH_CLAIM = 40
POOLS = {"not ioi": (64, 5), "ioi": (128, 32)}
"""By selection: how many fresh seeds there are, and how many a default run takes."""


def regresses(claim: ClaimResult, seeds: Sequence[SeedResult]) -> bool:
    if claim.baseline is None:
        raise ValueError(f"{claim.id} has no baseline entry")
    held, usable = sum(seed.held for seed in seeds), sum(seed.usable for seed in seeds)
    verdict = verdict_of(held, usable, exists=claim.rule.exists, chance=claim.rule.chance)
    now = claim.model_copy(update={"seeds": list(seeds), "verdict": verdict}).sample()
    return compare(claim.baseline, now).kind == "regressed"


def false_alarms(pools: dict[str, list[ClaimResult]], rng: random.Random) -> None:
    failing, culprits = 0, Counter[str]()
    for _ in range(RUNS):
        flagged = []
        for selection, (size, taken) in POOLS.items():
            # All claims share the draw, as they share their seeds in a real run.
            drawn = rng.sample(range(size), taken)
            flagged += [c.id for c in pools[selection] if regresses(c, [c.seeds[i] for i in drawn])]
        failing += bool(flagged)
        culprits.update(flagged)
    print(f"False alarms: {failing} of {RUNS} runs. {dict(culprits.most_common())}")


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
    """When only the count falls: the most seeds that can hold in a run that is flagged."""

    def counts(held: int, seeds: int) -> Sample:
        return Sample(verdict="seed-dependent", held=held, usable=seeds, seeds=seeds, values={})

    for held, recorded, seeds in ((64, 64, 5), (128, 128, 32), (102, 128, 32), (64, 128, 32)):
        then = counts(held, recorded)
        most = max(k for k in range(seeds) if compare(then, counts(k, seeds)).kind == "regressed")
        print(f"Against {held} of {recorded}, the count alone flags {most} of {seeds} or fewer")


def main() -> None:
    pools = {}
    for selection, (size, _) in POOLS.items():
        run = run_claims(zoo_folder(), "-k", selection, f"--zoo-seeds=1000:{1000 + size}")
        pools[selection] = run.results.claims
        print(f"All {size} fresh seeds of {selection!r} at once: exit {run.status}", flush=True)
    rng = random.Random(0)
    false_alarms(pools, rng)
    shifts(pools["not ioi"], rng)
    count_thresholds()


if __name__ == "__main__":
    main()
