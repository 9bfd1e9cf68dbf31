"""What the selected claims need. A faulty request is refused here, before any training."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from circuitclaims.declare.claim import Case
from circuitclaims.judge.baseline import FEWEST_SEEDS_TO_RECORD, Baseline
from circuitclaims.judge.gate import FEWEST_SEEDS_TO_GATE
from circuitclaims.judge.results import Afterwards, ClaimResult, SourceResult
from circuitclaims.model_zoo.errors import InputError, with_place
from circuitclaims.model_zoo.files import require_writable
from circuitclaims.model_zoo.sources.overrides import apply_overrides
from circuitclaims.model_zoo.sources.source import Chunk, ModelSource
from circuitclaims.model_zoo.sources.weight_files import WeightFiles
from circuitclaims.run.events import Emit, Planned, Warned
from circuitclaims.run.options import Options


class Plan:
    def __init__(self, cases: Sequence[Case], options: Options) -> None:
        self.cases, self.options = cases, options
        self._sources = apply_overrides(_distinct_sources(cases), options.overrides)
        for name, path in options.checkpoints.items():
            self._sources[name] = WeightFiles(self._sources[name], path)
        self.models = {name: _describe(source, options) for name, source in self._sources.items()}
        self.baselines = {} if options.verdicts_only else self._read_baselines()

    def sources_of(self, case: Case) -> list[ModelSource]:
        """With overrides and outside files in effect."""
        return [self._sources[source.name] for source in case.sources]

    def seeds(self, case: Case) -> list[int]:
        """Sources that are measured together share the seeds of the one that has fewest."""
        sources, options = self.sources_of(case), self.options
        seeds = min((s.choose_seeds(options.seeds, options.recording) for s in sources), key=len)
        varies = case.takes_seed or not all(source.has_one_model for source in sources)
        return seeds if varies else seeds[:1]

    @cached_property
    def chunks(self) -> list[Chunk]:
        needs: dict[ModelSource, list[int]] = {}
        for case in self.cases:
            for source in self.sources_of(case) if case.skip is None else []:
                needs[source] = max(needs.get(source, []), self.seeds(case), key=len)
        return [chunk for source, seeds in needs.items() for chunk in source.chunks(seeds)]

    def announce(self, emit: Emit, partial: str | None, tests: dict[str, str]) -> None:
        """`partial` says why these claims are not their whole study."""
        for text in self._size_warnings() + ([] if partial else self._vanished_warnings()):
            emit(Warned(text=text))
        claims = [self.blank_result(case) for case in self.cases]
        baselines = {repr(case): self.baseline_path(case) for case in self.cases}
        emit(
            Planned(
                file=self.cases[0].file,
                claims=claims,
                models=self.models,
                baselines=baselines,
                tests=tests,
                partial=partial,
            )
        )

    def baseline_path(self, case: Case) -> Path:
        return self.options.baseline or case.file.with_name("baseline.json")

    def blank_result(self, case: Case) -> ClaimResult:
        sources, result = self.sources_of(case), case.description.model_copy(deep=True)
        result.replicate = sources[0].replicate
        if labels := dict.fromkeys(s.afterwards[0] for s in sources if s.afterwards):
            stated = [s.afterwards[1] if s.afterwards else s.name for s in sources]
            result.afterwards = Afterwards(label=" and ".join(labels), stated=stated)
        return result

    def _vanished_warnings(self) -> list[str]:
        recorded = {claim_id for file in self.baselines.values() for claim_id in file.claims}
        gone = ", ".join(sorted(recorded - set(map(repr, self.cases))))
        advice = "if that is intended, delete their entries"
        return [f"the baseline has claims that this run lacks: {gone}; {advice}"] if gone else []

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

    def _read_baselines(self) -> dict[Path, Baseline]:
        options = self.options
        usual = {case.file.with_name("baseline.json").resolve() for case in self.cases}
        elsewhere = options.baseline is not None and options.baseline.resolve() not in usual
        if options.recording and (options.overrides or options.checkpoints) and not elsewhere:
            raise InputError(
                "--claims-record with --zoo-set or --zoo-checkpoint would replace the recipes' "
                "own baseline; name another file with --claims-baseline"
            )
        paths = list(dict.fromkeys(map(self.baseline_path, self.cases)))
        if elsewhere and not options.recording and not paths[0].exists():
            raise InputError(f"there is no baseline {options.baseline}")
        for path in paths if options.recording else []:
            require_writable(path.parent, "the baseline")
        return {path: Baseline.read(path) for path in paths}


def _distinct_sources(cases: Sequence[Case]) -> list[ModelSource]:
    by_name: dict[str, ModelSource] = {}
    for source in (source for case in cases for source in case.sources):
        first = by_name.setdefault(source.name, source)
        if first is not source and first.key != source.key:
            raise InputError(f"two different recipes are named {source.name}; rename one")
    return list(by_name.values())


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
