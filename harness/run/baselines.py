"""The baselines that a run is compared with, and records into."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from circuitclaims.common.errors import InputError
from circuitclaims.common.files import require_writable
from circuitclaims.declare.case import Case
from circuitclaims.judge.baseline import FEWEST_SEEDS_TO_RECORD, Baseline
from circuitclaims.judge.gate import FEWEST_SEEDS_TO_GATE
from circuitclaims.judge.losses import Look
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.sources import Fingerprint
from circuitclaims.report.words import reasons
from circuitclaims.run.options import Options
from circuitclaims.run.plan import Plan


class Baselines:
    """The baseline files of the selected claims, each read once."""

    def __init__(
        self, cases: Sequence[Case], options: Options, files: Mapping[Path, Baseline]
    ) -> None:
        self._options, self._files = options, files
        self.paths = {repr(case): _path(case, options) for case in cases}
        self.recorded = {
            claim_id: entry.seeds
            for claim_id in self.paths
            if (entry := self._file_of(claim_id).claims.get(claim_id))
        }
        """The count of seeds in each claim's entry, for the claims that have one."""
        with_entries = [case for case in cases if repr(case) in self.recorded]
        self._gated = [] if options.checkpoints else with_entries

    @classmethod
    def read(cls, cases: Sequence[Case], options: Options) -> Self:
        paths = dict.fromkeys(_path(case, options) for case in cases)
        if options.recording:
            _require_recordable(cases, options)
            for path in paths:
                require_writable(path.parent, "the baseline")
        elif options.baseline and not options.baseline.exists():
            raise InputError(f"there is no baseline {options.baseline}")
        return cls(cases, options, {path: Baseline.read(path) for path in paths})

    def compared(
        self,
        result: ClaimResult,
        models: Mapping[str, Fingerprint],
        *,
        looks: int = 1,
        is_last: bool = True,
    ) -> ClaimResult:
        options = self._options
        look = Look(len(self._gated), looks, is_last, options.has_pinned_seeds or options.recording)
        compared = self._file_of(result.id).compared(result, models, look)
        if options.recording:
            # An entry holds what its own seeds gave.
            compared = compared.replaced(verdict=result.verdict, refuted_by_baseline=False)
        return reasons.explained(compared)

    def warnings(self, plan: Plan) -> list[str]:
        """A warning, if the plan has too few seeds for the gate."""
        counts = [plan.counts_by_look(case)[0] for case in plan.cases if plan.varies(case)]
        if plan.options.recording and counts and min(counts) < FEWEST_SEEDS_TO_RECORD:
            return [reasons.small_baseline(min(counts))]
        largest = (plan.counts_by_look(case)[-1] for case in self._gated if plan.varies(case))
        return [reasons.SMALL_RUN] if any(n < FEWEST_SEEDS_TO_GATE for n in largest) else []

    def _file_of(self, claim_id: str) -> Baseline:
        return self._files.get(self.paths[claim_id]) or Baseline(claims={})


def _path(case: Case, options: Options) -> Path:
    return options.baseline or case.file.with_name("baseline.json")


def _require_recordable(cases: Sequence[Case], options: Options) -> None:
    if options.settle:
        raise InputError(
            "--claims-record takes no --claims-settle, since seeds that stop by their own "
            "results would bias the baseline; give --zoo-seeds"
        )
    usual = {_path(case, Options()).resolve() for case in cases}
    is_elsewhere = options.baseline is not None and options.baseline.resolve() not in usual
    if (options.overrides or options.checkpoints) and not is_elsewhere:
        raise InputError(
            "--claims-record with --zoo-set or --zoo-checkpoint would replace the recipes' "
            "own baseline; name another file with --claims-baseline"
        )
