"""The wait after editing a claim: a second `evaluate` of each bundled claim, in one process.

Usage: python benchmarks/evaluate.py
"""

import importlib
import pkgutil
import time
from statistics import median

import circuitclaims.claims
from circuitclaims import evaluate
from circuitclaims.declare.case import cases_of

ROUNDS = 3


def seconds(claim: object) -> float:
    started = time.perf_counter()
    results = evaluate(claim)
    if faults := [result.error for result in results.claims if not result.judged]:
        raise RuntimeError(faults[0])
    return time.perf_counter() - started


def main() -> None:
    claims = {
        cases[0].declaration.name: function
        for module in pkgutil.iter_modules(circuitclaims.claims.__path__, "circuitclaims.claims.")
        if ".test_" in module.name
        for function in vars(importlib.import_module(module.name)).values()
        if (cases := cases_of(function))
    }
    evaluate(list(claims.values()))
    rounds = [{name: seconds(claim) for name, claim in claims.items()} for _ in range(ROUNDS)]
    timings = {name: median(found[name] for found in rounds) for name in claims}
    for name in sorted(timings, key=timings.__getitem__):
        print(f"{timings[name]:5.2f} s  {name}")
    quick = sum(value < 1 for value in timings.values())
    print(
        f"{quick} of {len(timings)} take under 1 s; the median is {median(timings.values()):.2f} s"
    )


if __name__ == "__main__":
    main()
