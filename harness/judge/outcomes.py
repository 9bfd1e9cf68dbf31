"""From a judged claim to a pytest outcome."""

from circuitclaims.judge.results import ClaimResult


def reason_to_fail(
    claim: ClaimResult, fail_on: str, *, recording: bool = False, outside: bool = False
) -> str | None:
    """Why the claim's test fails. Otherwise it passes when replicated, and xfails when not."""
    if claim.verdict == "error":
        return "raised an error"
    if recording:
        return None
    if claim.regressed:
        return "regressed"
    if fail_on == "drift" and claim.change and claim.change.drifted:
        return "drifted"
    if claim.verdict == "replicated":
        return None
    if fail_on == "unreplicated":
        return f"is {claim.verdict}"
    if claim.baseline is None:
        entry = "a stale baseline entry" if claim.stale_baseline else "no baseline entry"
        return f"is {claim.verdict}, and has {entry}"
    if outside and claim.baseline.verdict == "replicated":
        return f"is {claim.verdict} in these files, and replicated in the baseline"
    return None
