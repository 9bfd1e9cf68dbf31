"""The baselines that a run is compared with, and records into."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

from circuitclaims.declare.claim import Case
from circuitclaims.judge.baseline import FEWEST_SEEDS_TO_RECORD, Baseline
from circuitclaims.judge.gate import FEWEST_SEEDS_TO_GATE
from circuitclaims.judge.results import ClaimResult
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.files import require_writable
from circuitclaims.report import reasons
from circuitclaims.run.options import Options
from circuitclaims.run.plan import Plan


class Baselines:
    def __init__(self, plan: Plan, files: Mapping[Path, Baseline]) -> None:
        self._plan, self._files = plan, files
        self.paths = {repr(case): _path(case, plan.options) for case in plan.cases}
        self.recorded = {claim_id for file in files.values() for claim_id in file.claims}
        with_entries = [c for c in plan.cases if repr(c) in self._file_of(repr(c)).claims]
        self._gated = [] if plan.options.checkpoints else with_entries

    @classmethod
    def read(cls, plan: Plan) -> Self:
        options = plan.options
        paths = dict.fromkeys(_path(case, options) for case in plan.cases)
        if options.recording:
            _require_recordable(plan)
            for path in paths:
                require_writable(path.parent, "the baseline")
        elif options.baseline and not options.baseline.exists():
            raise InputError(f"there is no baseline {options.baseline}")
        return cls(plan, {path: Baseline.read(path) for path in paths})

    def compared(self, result: ClaimResult) -> ClaimResult:
        file = self._file_of(result.id)
        return reasons.explained(file.compared(result, self._plan.models, gated=len(self._gated)))

    def warnings(self) -> list[str]:
        """Where there are too few seeds for the gate."""
        plan = self._plan
        counts = [len(plan.seeds(case)) for case in plan.cases if plan.varies(case)]
        if plan.options.recording and counts and min(counts) < FEWEST_SEEDS_TO_RECORD:
            return [reasons.small_baseline(min(counts))]
        largest = (len(plan.looks(case)[-1]) for case in self._gated if plan.varies(case))
        return [reasons.SMALL_RUN] if any(n < FEWEST_SEEDS_TO_GATE for n in largest) else []

    def _file_of(self, claim_id: str) -> Baseline:
        return self._files.get(self.paths[claim_id]) or Baseline(claims={})


def _path(case: Case, options: Options) -> Path:
    return options.baseline or case.file.with_name("baseline.json")


def _require_recordable(plan: Plan) -> None:
    options = plan.options
    if options.settle:
        raise InputError(
            "--claims-record takes no --claims-settle, since seeds that stop by their own "
            "results would bias the baseline; give --zoo-seeds"
        )
    usual = {_path(case, Options()).resolve() for case in plan.cases}
    is_elsewhere = options.baseline is not None and options.baseline.resolve() not in usual
    if (options.overrides or options.checkpoints) and not is_elsewhere:
        raise InputError(
            "--claims-record with --zoo-set or --zoo-checkpoint would replace the recipes' "
            "own baseline; name another file with --claims-baseline"
        )
