"""Which changes does the gate catch? Usage: python benchmarks/gate_changes.py [--arithmetic]"""

import argparse
import tempfile
from pathlib import Path

from runs import ROOT, Run, assemble, run_claims

MAX, IOI = "[max6]", "[ioi-2l1h]"
BOTH = f"{MAX} or {IOI}"
LOOP, FORWARD = "model_zoo/training/loop.py", "model_zoo/training/forward.py"

SETTINGS = {
    "init=torch": (BOTH, ["init=torch"]),
    "init=0.02": (BOTH, ["init=0.02"]),
    "a tenth of the steps": (BOTH, ["max6.steps=1000", "ioi-2l1h.steps=200"]),
    "lr=0": (BOTH, ["lr=0"]),
    "target=min": (MAX, ["target=min"]),
    "positions=false": (IOI, ["positions=false"]),
}
EDITS = {
    "an edited comment": (LOOP, "# Many steps", "# A lot of steps"),
    "an edited claim": (
        "claims/test_max_circuit.py",
        "return accuracy(model)",
        "return +accuracy(model)",
    ),
    "labels shuffled": (
        LOOP,
        "        yield from zip(",
        "        answers = answers.roll(7, dims=2).flip(2)\n        yield from zip(",
    ),
    "optimiser step removed": (LOOP, "optimizer.step()", "pass"),
    "attention removed": (FORWARD, "residual + attention(", "residual + 0 * attention("),
}
AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
UNVECTORISED = {"ATEN_CPU_CAPABILITY": "default"}


def show(name: str, run: Run) -> None:
    regressed = [claim.id for claim in run.results.claims if claim.regressed]
    errors = sum(claim.verdict == "error" for claim in run.results.claims)
    trained = "trained" if "\nTraining " in run.output else "trained nothing"
    trained += ", again by autograd" if "trained again by autograd" in run.output else ""
    print(f"{name}: {trained}; exit {run.status}; {errors} errors; {len(regressed)} regressed")
    print("   ", *regressed, flush=True)


def edited_package(folder: Path, file: str, old: str, new: str) -> dict[str, str]:
    """The environment in which a copy of the package, with one edit, is the one imported."""
    package = assemble(ROOT, folder)
    source = (package / file).read_text(encoding="utf-8")
    if old not in source:
        raise ValueError(f"{file} no longer contains {old!r}")
    (package / file).write_text(source.replace(old, new), encoding="utf-8")
    return {"PYTHONPATH": str(folder)}


def changes(scratch: Path) -> None:
    zoo = scratch / "zoo"
    show("no change", run_claims(zoo, "-k", BOTH))
    for name, edit in EDITS.items():
        environment = edited_package(scratch / name, *edit)
        show(name, run_claims(zoo, "-k", BOTH, environment=environment))
    for name, (selection, settings) in SETTINGS.items():
        show(name, run_claims(zoo, "-k", selection, *(f"--zoo-set={text}" for text in settings)))


def other_arithmetic(scratch: Path) -> None:
    first = run_claims(scratch / "avx2", environment=AVX2)
    show("all claims under AVX2", first)
    # On a processor without AVX-512 that changes no rounding, and this does.
    second = run_claims(scratch / "plain", "-k", BOTH, environment=UNVECTORISED)
    show("without torch's vector kernels", second)
    moved = [
        sum(old.values != new.values for old, new in zip(before.seeds, after.seeds, strict=True))
        for before in first.results.claims
        for after in second.results.claims
        if before.id == after.id
    ]
    print(f"{sum(moved)} measurements differ between the two.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arithmetic", action="store_true", help="runs with other rounding")
    with tempfile.TemporaryDirectory() as scratch:
        (other_arithmetic if parser.parse_args().arithmetic else changes)(Path(scratch))


if __name__ == "__main__":
    main()
