"""What the selected claims need. A faulty request is refused here, before any training."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from circuitclaims.declaring import Case
from circuitclaims.judge.baseline import FEWEST_SEEDS_TO_RECORD, Baseline
from circuitclaims.judge.regression import FEWEST_SEEDS_TO_GATE
from circuitclaims.judge.results import ClaimResult, SourceResult
from circuitclaims.model_zoo.errors import InputError, with_place
from circuitclaims.model_zoo.files import require_writable
from circuitclaims.model_zoo.outside import Outside
from circuitclaims.model_zoo.overrides import apply_overrides
from circuitclaims.model_zoo.provision import Chunk, cut_into_chunks
from circuitclaims.model_zoo.source import ModelSource
from circuitclaims.session.options import Options


@dataclass(frozen=True)
class Plan:
    cases: Sequence[Case]
    options: Options
    sources: dict[str, ModelSource]
    """By name, with overrides and outside files in effect."""
    models: dict[str, SourceResult]
    baselines: dict[Path, Baseline]

    @classmethod
    def of(cls, cases: Sequence[Case], options: Options) -> "Plan":
        sources = apply_overrides(distinct_sources(cases), options.overrides)
        for name, path in options.checkpoints.items():
            sources[name] = Outside(sources[name], path)
        models = {name: _describe(source, options) for name, source in sources.items()}
        plan = cls(cases, options, sources, models, {})
        if options.embedding is None:
            plan._read_baselines()
            require_writable(options.out, "the report")
        return plan

    def seeds(self, case: Case) -> list[int]:
        """Sources that are measured together share the seeds of the one that has fewest."""
        sources = [self.sources[source.name] for source in case.sources]
        seeds = shared_seeds(sources, self.options.seeds, self.options.recording)
        varies = case.takes_seed or not all(source.has_one_model for source in sources)
        return seeds if varies else seeds[:1]

    def baseline_path(self, case: Case) -> Path:
        return self.options.baseline or case.file.with_name("baseline.json")

    def blank_result(self, case: Case) -> ClaimResult:
        replicate = self.sources[case.sources[0].name].replicate
        return case.description.model_copy(update={"replicate": replicate}, deep=True)

    def warnings(self, whole_study: bool) -> list[str]:
        recorded = {
            claim_id for baseline in self.baselines.values() for claim_id in baseline.claims
        }
        gone = sorted(recorded - set(map(repr, self.cases))) if whole_study else []
        advice = "if that is intended, delete their entries"
        vanished = [f"the baseline has claims that this run lacks: {', '.join(gone)}; {advice}"]
        return self._size_warnings() + (vanished if gone else [])

    def _size_warnings(self) -> list[str]:
        fewest = min(len(self.seeds(case)) for case in self.cases)
        if self.options.recording and fewest < FEWEST_SEEDS_TO_RECORD:
            return [
                f"a baseline of {fewest} seeds is too small for the gate to catch much; "
                f"record at least {FEWEST_SEEDS_TO_RECORD}"
            ]
        gating = any(b.claims for b in self.baselines.values()) and not self.options.checkpoints
        if gating and fewest < FEWEST_SEEDS_TO_GATE:
            return [f"a run of fewer than {FEWEST_SEEDS_TO_GATE} seeds is too small to gate"]
        return []

    def _read_baselines(self) -> None:
        options = self.options
        usual = {case.file.with_name("baseline.json").resolve() for case in self.cases}
        elsewhere = options.baseline is not None and options.baseline.resolve() not in usual
        if options.recording and (options.overrides or options.checkpoints) and not elsewhere:
            raise InputError(
                "--claims-record with --zoo-set or --zoo-checkpoint would replace the recipes' "
                "own baseline; name another file with --claims-baseline"
            )
        if (
            elsewhere
            and options.baseline
            and not options.recording
            and not options.baseline.exists()
        ):
            raise InputError(f"there is no baseline {options.baseline}")
        for path in dict.fromkeys(self.baseline_path(case) for case in self.cases):
            self.baselines[path] = Baseline.read(path)
            if options.recording:
                require_writable(path.parent, "the baseline")


def distinct_sources(cases: Sequence[Case]) -> list[ModelSource]:
    by_name: dict[str, ModelSource] = {}
    for source in (source for case in cases for source in case.sources):
        first = by_name.setdefault(source.name, source)
        if first is not source and first.key != source.key:
            raise InputError(f"two different recipes are named {source.name}; rename one")
    return list(by_name.values())


def shared_seeds(
    sources: Sequence[ModelSource], requested: Sequence[int] | None, recording: bool = False
) -> list[int]:
    return min((source.choose_seeds(requested, recording) for source in sources), key=len)


def needed_chunks(
    cases: Sequence[Case],
    sources: dict[str, ModelSource],
    requested: Sequence[int] | None,
    recording: bool = False,
) -> list[Chunk]:
    needs: dict[str, list[int]] = {}
    for case in cases:
        seeds = shared_seeds([sources[s.name] for s in case.sources], requested, recording)
        for source in case.sources:
            needs[source.name] = max(needs.get(source.name, []), seeds, key=len)
    return cut_into_chunks((sources[name], seeds) for name, seeds in needs.items())


def _describe(source: ModelSource, options: Options) -> SourceResult:
    try:
        key, code = source.key, source.code_digests
    except InputError:
        raise
    except Exception as error:  # Finding a key runs the user's task.
        raise InputError(f"{source.name}: its task raised {with_place(error)}") from error
    return SourceResult(
        kind=source.kind,
        key=key,
        replicate=source.replicate,
        note=source.note,
        settings=source.setting_values(),
        code=code,
        stated=sorted(source.stated),
        overridden=sorted({o.key for o in options.overrides if o.applies_to(source)}),
    )
