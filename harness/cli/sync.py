"""`sync`: keep the numbers in Markdown files up to date."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from circuitclaims.common.errors import InputError
from circuitclaims.common.files import read_document, require_writable, write_atomically
from circuitclaims.common.grouping import grouped
from circuitclaims.common.privacy import shareable
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.kinds import kind_of
from circuitclaims.judge.records.results import Results
from circuitclaims.report.markers import synced
from circuitclaims.report.words.notices import alarms, caveats

USUAL_RESULTS = Path("reports/results.json")
STALE = 1


def sync(arguments: argparse.Namespace) -> int:
    claims = _claims(list(dict.fromkeys(arguments.sources or [USUAL_RESULTS])))
    # Every file is worked out first, so that an error in one changes none.
    edits = {path: _edited(path, claims) for path in arguments.files}
    stale = {path: edit for path, edit in edits.items() if edit[1]}
    if arguments.check:
        for path, (_, lines) in stale.items():
            print(f"{path} is stale at line {', '.join(map(str, lines))}")
        return STALE if stale else 0
    for path in stale:
        require_writable(path.resolve().parent, path.name)
    for path, (text, lines) in stale.items():
        mode = path.stat().st_mode
        write_atomically(path.resolve(), text)
        path.chmod(mode)
        print(f"Updated {path} at line {', '.join(map(str, lines))}")
    return 0


def _edited(path: Path, claims: Sequence[ClaimResult]) -> tuple[str, list[int]]:
    """The file's text when it is up to date, and the lines at which that differs."""
    try:
        text = read_document(path).decode()
        if "\0" in text:
            raise InputError("it is not UTF-8 text; save it as that")
        found = list(synced(text, claims))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8; save it as that") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    stale = [(line, between, new) for line, between, new in found if text[between] != new]
    for _, between, new in reversed(stale):
        text = text[: between.start] + new + text[between.stop :]
    return text, list(dict.fromkeys(line for line, _, _ in stale))


def _claims(paths: Sequence[Path]) -> list[ClaimResult]:
    by_kind = grouped(paths, kind_of)
    for path in by_kind.get("sweep", ()):
        raise InputError(f"{path} holds a sweep; sync takes results.json or baseline.json")
    runs = [shareable(Results.read(path)) for path in by_kind.get("results", ())]
    for results in runs:
        sys.stderr.writelines(f"{line}\n" for line in [*alarms(results), *caveats(results)])
    if baselines := by_kind.get("baseline"):
        # It imports torch.
        from circuitclaims.plugin.recorded import recorded_results

        runs.append(recorded_results(baselines))
    claims = [claim for results in runs for claim in results.claims]
    for claim_id, own in grouped(claims, lambda claim: claim.id).items():
        if len(own) > 1:
            raise InputError(f"{claim_id} is in two of the files after --from; name only one")
    return claims
