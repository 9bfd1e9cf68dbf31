"""What the selected claims need. A faulty request is refused here, before any training."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from circuitclaims.declare.claim import Case
from circuitclaims.judge.baseline import FEWEST_SEEDS_TO_RECORD, Baseline
from circuitclaims.judge.gate import FEWEST_SEEDS_TO_GATE
from circuitclaims.judge.results import Afterwards, ClaimResult, SourceResult
from circuitclaims.judge.verdicts import seed_counts
from circuitclaims.model_zoo.errors import InputError, with_place
from circuitclaims.model_zoo.files import require_writable
from circuitclaims.model_zoo.keys import digests
from circuitclaims.model_zoo.reuse import Memory, reusing
from circuitclaims.model_zoo.seeds import extended
from circuitclaims.model_zoo.sources.overrides import changed, changes_by_source
from circuitclaims.model_zoo.sources.released import standing_in
from circuitclaims.model_zoo.sources.source import ModelSource
from circuitclaims.model_zoo.sources.trainable import Chunk
from circuitclaims.model_zoo.store.zoo import zoo_folder
from circuitclaims.run.downloading import download
from circuitclaims.run.events import Emit, Planned, Warned
from circuitclaims.run.options import Options


class Coverage(NamedTuple):
    """How the selected claims stand to their whole study."""

    partial: str | None
    leaves_out: Callable[[str], bool]
    """Whether the user chose not to run the claim with this id."""
    recorded_elsewhere: frozenset[str] = frozenset()
    """From baselines in the folders that were run, beside which no claim was selected."""


@dataclass
class Shared:
    """Work that the cells of one sweep would repeat."""

    sources: dict[tuple[str, ...], ModelSource] = field(default_factory=dict)
    """By name and overrides."""
    memory: Memory = field(default_factory=dict)
    code: dict[int, str] = field(default_factory=dict)
    objects: dict[Case, str | None] = field(default_factory=dict)
    judged: dict[tuple[str, ...], ClaimResult] = field(default_factory=dict)
    """By claim id and the identities of its models."""


class Plan:
    def __init__(
        self, cases: Sequence[Case], options: Options, emit: Emit, shared: Shared | None = None
    ) -> None:
        self.cases, self.options, self.shared = cases, options, shared or Shared()
        if options.baseline and not options.recording and not options.baseline.exists():
            raise InputError(f"there is no baseline {options.baseline}")
        if options.settle and options.recording:
            raise InputError(
                "--claims-record takes no --claims-settle, since seeds that stop by their own "
                "results would bias the baseline; give --zoo-seeds"
            )
        self._sources = _ready_sources(cases, options, emit, self.shared.sources)
        for case in cases:
            self._require_within_limits(case)
            self._require_pairs(case)
        with reusing(self.shared.memory):
            self.models = {name: _describe(s, options) for name, s in self._sources.items()}
        self.baselines = {} if options.verdicts_only else self._read_baselines()

    def sources_of(self, case: Case) -> list[ModelSource]:
        """With overrides and outside files in effect."""
        return [self._sources[source.name] for source in case.sources]

    def seeds(self, case: Case) -> list[int]:
        """Sources that are measured together share the seeds of the one that has fewest."""
        sources, options = self.sources_of(case), self.options
        seeds = min((s.choose_seeds(options.seeds, options.recording) for s in sources), key=len)
        return seeds if self._varies(case) or sources[0].has_fixed_models else seeds[:1]

    def looks(self, case: Case) -> list[list[int]]:
        """The seeds on which a claim is judged first, and those to which settling may take it."""
        first = self.seeds(case)
        if not self.options.settle or not self._varies(case):
            return [first]
        return [extended(first, count) for count in seed_counts(len(first), self.options.settle)]

    def _varies(self, case: Case) -> bool:
        sources = self.sources_of(case)
        if sources[0].has_fixed_models:
            return False
        return case.takes_seed or not all(source.has_one_model for source in sources)

    @cached_property
    def gated(self) -> int:
        """How many claims share the run's false alarms."""
        return 0 if self.options.checkpoints else len(self._with_entries)

    @cached_property
    def _with_entries(self) -> list[Case]:
        return [
            case
            for case in self.cases
            if (file := self.baselines.get(self.baseline_path(case))) and repr(case) in file.claims
        ]

    @cached_property
    def chunks(self) -> list[Chunk]:
        needs: dict[ModelSource, list[int]] = {}
        for case in self.cases:
            for source in self.sources_of(case) if case.skip is None else []:
                needs[source] = max(needs.get(source, []), self.seeds(case), key=len)
        snapshots = self.options.history
        return [
            chunk for source, seeds in needs.items() for chunk in source.chunks(seeds, snapshots)
        ]

    def loaded_digests(self, names: Iterable[str] | None = None) -> dict[str, str]:
        with reusing({}):
            chosen = self._sources if names is None else names
            return {name: self._sources[name].loaded_digest() for name in chosen}

    def rekey(self, name: str) -> SourceResult:
        self._sources[name].refresh()
        self.models[name] = _describe(self._sources[name], self.options)
        vars(self).pop("chunks", None)
        return self.models[name]

    def announce(self, emit: Emit, coverage: Coverage, tests: dict[str, str]) -> None:
        about = [f"{name}: {text}" for name, s in self._sources.items() for text in s.warnings]
        for text in [*about, *self._size_warnings()]:
            emit(Warned(text=text))
        recorded = {claim_id for file in self.baselines.values() for claim_id in file.claims}
        recorded |= coverage.recorded_elsewhere
        selected = set(map(repr, self.cases))
        claims = [self.blank_result(case) for case in self.cases]
        baselines = {repr(case): self.baseline_path(case) for case in self.cases}
        emit(
            Planned(
                file=self.cases[0].file,
                claims=claims,
                models=self.models,
                baselines=baselines,
                tests=tests,
                partial=coverage.partial,
                recorded=sorted(i for i in recorded if i in selected or not coverage.leaves_out(i)),
            )
        )

    def baseline_path(self, case: Case) -> Path:
        return self.options.baseline or case.file.with_name("baseline.json")

    def blank_result(self, case: Case) -> ClaimResult:
        sources, result = self.sources_of(case), case.description.model_copy(deep=True)
        result.replicate = sources[0].replicate
        result.given_code = self.code_digest(case.given) if case.given else None
        result.objects_digest = self._objects_digest(case)
        result.looks, result.varies = len(self.looks(case)), self._varies(case)
        if labels := dict.fromkeys(s.afterwards[0] for s in sources if s.afterwards):
            stated = [s.afterwards[1] if s.afterwards else s.name for s in sources]
            result.afterwards = Afterwards(label=" and ".join(labels), stated=stated)
        return result

    def code_digest(self, function: Callable[..., object]) -> str:
        if id(function) not in (known := self.shared.code):
            describer = digests.describer_for(function, code_only=True)
            known[id(function)] = digests.code_digest(function, describer)
        return known[id(function)]

    def _objects_digest(self, case: Case) -> str | None:
        """From before any claim has run, since one may fill a cache or advance a generator."""
        if case not in self.shared.objects:
            with reusing(self.shared.memory):
                self.shared.objects[case] = digests.objects_digest(
                    (case.measure, case.given), case.measure
                )
        return self.shared.objects[case]

    def _require_within_limits(self, case: Case) -> None:
        for source in self.sources_of(case) if case.skip is None else []:
            for setting, limit in case.limits.items():
                if (size := source.setting_values()[setting]) > limit:
                    raise InputError(f"{case!r}: {setting} is {size:,}, and its limit is {limit:,}")

    def _require_pairs(self, case: Case) -> None:
        """Files are paired by their places, and none may be dropped for want of a partner."""
        sources = self.sources_of(case)
        counts = {len(s.choose_seeds(None)) if s.has_fixed_models else None for s in sources}
        if len(counts) > 1 and case.skip is None:
            raise InputError(
                f"{case!r}: files can be measured together only with as many other files; "
                "get any other model with load_model"
            )

    def _size_warnings(self) -> list[str]:
        counts = [len(self.seeds(case)) for case in self.cases if self._varies(case)]
        if self.options.recording and counts and (fewest := min(counts)) < FEWEST_SEEDS_TO_RECORD:
            return [
                f"a baseline of {fewest} seeds is too small for the gate to catch much; "
                f"record at least {FEWEST_SEEDS_TO_RECORD}"
            ]
        largest = [len(self.looks(case)[-1]) for case in self._with_entries if self._varies(case)]
        if self.gated and any(count < FEWEST_SEEDS_TO_GATE for count in largest):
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
        for path in paths if options.recording else []:
            require_writable(path.parent, "the baseline")
        return {path: Baseline.read(path) for path in paths}


def _ready_sources(
    cases: Sequence[Case], options: Options, emit: Emit, known: dict[tuple[str, ...], ModelSource]
) -> dict[str, ModelSource]:
    """By name. The files of a claim that is skipped need not exist."""
    files = options.checkpoints
    declared = [
        standing_in(source, files[source.name]) if source.name in files else source
        for source in distinct_sources(cases)
    ]
    needed = {source.name for case in cases if case.skip is None for source in case.sources}
    fetch = partial(download, zoo_folder(options.zoo_dir), emit)
    ready = {}
    for source, changes in changes_by_source(declared, options.overrides).items():
        key = source.name, *map("=".join, changes.items())
        if key not in known:
            own = changed(source, changes)
            known[key] = own.opened(fetch) if source.name in needed else own
        ready[source.name] = known[key]
    return ready


def distinct_sources(cases: Sequence[Case]) -> list[ModelSource]:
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
        plausible={setting: sorted(values) for setting, values in source.plausible.items()},
        shown=sorted(source.shown),
        left_out=dict(source.left_out),
        overridden=sorted({o.key for o in options.overrides if o.applies_to(source)}),
    )
