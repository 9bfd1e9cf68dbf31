"""The judge's findings in words: why a claim moved, why its test fails, and what differs."""

from collections.abc import Iterable, Sequence

from circuitclaims.common.grouping import grouped
from circuitclaims.judge.band import LONE_VALUE
from circuitclaims.judge.baseline import FEWEST_SEEDS_TO_RECORD
from circuitclaims.judge.gate import FEWEST_SEEDS_TO_GATE
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.judgement import Difference, Sign
from circuitclaims.judge.sensitivity import Mismatch
from circuitclaims.report.words.phrases import counted, exceptions, identical_samples

# A task's digest covers its data, so its own settings change that too.
CODE_PARTS = {
    "trainer": "training code",
    "task": "task's code or data",
    "build": "build function",
    "train": "train function",
    "weights": "pretrained model",
    "files": "weight files",
}
MISMATCHES = {
    "models": "its models differ",
    "plausible": "its plausible values differ",
    "rule": "its expectation differs",
    "parameters": "its parameters differ",
    "code": "its code differs",
    "uncomparable": "its code cannot be compared",
    "objects": "an object that it reads differs",
    "values": "the same weights gave other values",
}
LOSSES = {
    "collapse": "the finding has collapsed",
    "counterexample": "it has a counterexample that the baseline lacks",
    "verdict": "its verdict is worse, and there are too few seeds to put that down to chance",
}
OPEN_QUESTIONS = {
    "verdict": "its verdict could still change",
    "gate": "it may have regressed",
    "counterexample": "its recorded counterexample may remain",
}
SMALL_RUN = f"fewer than {FEWEST_SEEDS_TO_GATE} seeds are too few to show a regression"


def small_baseline(seeds: int) -> str:
    return (
        f"a baseline of {seeds} seeds is too small to show most regressions; "
        f"record at least {FEWEST_SEEDS_TO_RECORD}"
    )


def vary_the_prompts(claim: ClaimResult) -> str:
    return (
        f"{claim.id}: {identical_samples(claim)}; draw the prompts from seed, and fix no other seed"
    )


def explained(claim: ClaimResult) -> ClaimResult:
    """The result, with the fields that put its comparison with the baseline into words."""
    if not claim.change:
        return claim
    reasons = [_sign(sign, claim) for sign in claim.change.signs]
    change = claim.change.replaced(reasons=reasons)
    return claim.replaced(change=change, differences=differences(claim.differing))


def _sign(sign: Sign, claim: ClaimResult) -> str:
    if sign.of in LOSSES:
        return LOSSES[sign.of]
    subject = f"the {sign.of}" if sign.name == LONE_VALUE else sign.name
    is_named = sign.of in ("values", "labels")
    how_many, do = "fewer" if sign.fell else "more", "hold" if sign.of == "held" else "are usable"
    if sign.of == "files" and claim.baseline:
        return f"the files were {claim.baseline.seeds}, and are {len(claim.seeds)}"
    if sign.p is not None:
        what = f"{subject} shifted" if is_named else f"{how_many} seeds {do}"
        return f"{what} (p = {sign.p:.1g})"
    if is_named:
        return f"{subject} changed"
    lone = f"it {'no longer' if sign.fell else 'now'} holds"
    return f"{lone if len(claim.seeds) == 1 else f'{how_many} {do}'}, and nothing varies"


def differences(found: Iterable[Difference | Mismatch]) -> list[str]:
    """Each difference in words, once, with all the sources that it concerns."""
    found = list(found)
    mismatches = (f"{m.subject}: {MISMATCHES[m.of]}" for m in found if isinstance(m, Mismatch))
    changes = (each for each in found if isinstance(each, Difference))
    alike = grouped(changes, lambda each: repr((each.of, each.name, each.then, each.now)))
    return [*dict.fromkeys(mismatches), *dict.fromkeys(map(_difference, alike.values()))]


def _difference(alike: Sequence[Difference]) -> str:
    found, sources = alike[0], dict.fromkeys(each.source for each in alike)
    names, settings = ", ".join(sources), ", ".join(f"{s}.{found.name}" for s in sources)
    return {
        "setting": f"{settings}: {found.then} → {found.now}",
        "code": f"{names}: the {CODE_PARTS.get(found.name, found.name)} changed",
        "uncomparable": f"{names}: an earlier release recorded its code, which cannot be compared",
        "reads": f"{names}: a file or variable that training reads changed",
        "unrecorded": f"{names}: an earlier release did not record what training read",
        "library": f"{found.name} {found.then} → {found.now}",
        "claim": "the claim's code changed",
        "objects": "an object that the claim reads changed",
        "described": found.name,
    }[found.of]


def failure(claim: ClaimResult) -> str | None:
    """Why a claim's test fails, in words that follow its id."""
    verdict = f"is {claim.verdict}"
    return {
        None: None,
        "regression": "regressed",
        "drift": "drifted",
        "verdict": verdict,
        "no-entry": f"{verdict}, and has no baseline entry",
        "stale-entry": f"{verdict}, and has a stale baseline entry",
        "files": f"{verdict} in these files, and replicated in the baseline",
        "evidence": f"was judged, but {''.join(broken_evidence(claim)[:1])}",
    }[claim.fails_for]


def broken_evidence(claim: ClaimResult) -> list[str]:
    errors = [(f"figure {figure.name}", figure.error) for figure in claim.figures]
    errors += [("note", claim.note_error), ("control", claim.control_error)]
    return [f"the {what} raised {error}" for what, error in errors if error]


def expected_failure(claim: ClaimResult) -> str:
    if claim.refuted_by_baseline:
        return f"{claim.verdict}: {exceptions(claim)}"
    return f"{claim.verdict}: holds in {counted(claim)}"
