"""What the selected claims need. A faulty request is refused here, before any training."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from circuitclaims.common.errors import InputError, with_place
from circuitclaims.common.unit import Unit
from circuitclaims.declare.case import Case
from circuitclaims.declare.subjects import runs_of
from circuitclaims.judge.losses import counts_for_the_gate
from circuitclaims.judge.records.declaration import Afterwards, Declaration
from circuitclaims.judge.records.observations import Observations
from circuitclaims.judge.records.sources import SourceResult
from circuitclaims.judge.verdicts import seed_counts
from circuitclaims.model_zoo.keys import digests
from circuitclaims.model_zoo.location import zoo_folder
from circuitclaims.model_zoo.seeds import extended, is_a_count
from circuitclaims.model_zoo.sources.chunk import Chunk
from circuitclaims.model_zoo.sources.needs import lineage
from circuitclaims.model_zoo.sources.opened import Facts, OpenedSource
from circuitclaims.model_zoo.sources.overrides import changed, changes_by_source
from circuitclaims.model_zoo.sources.run import Run
from circuitclaims.model_zoo.sources.source import SourceOfRuns
from circuitclaims.model_zoo.spacing import Spacing
from circuitclaims.model_zoo.store.zoo import Zoo
from circuitclaims.report.words.plain import plural
from circuitclaims.run.downloading import download
from circuitclaims.run.events import Emit
from circuitclaims.run.options import Options


@dataclass
class Shared:
    """Work that the cells of one sweep would repeat."""

    opened: dict[tuple[str, ...], tuple[SourceOfRuns, OpenedSource]] = field(default_factory=dict)
    """Each source, declared and opened, by its name and overrides."""
    code: dict[int, str] = field(default_factory=dict)
    objects: dict[Case, str | None] = field(default_factory=dict)


class Plan:
    """The selected claims with their sources opened, and the seeds that each claim is to get."""

    def __init__(
        self,
        cases: Sequence[Case],
        options: Options,
        emit: Emit,
        *,
        recorded_seeds: Mapping[str, int] | None = None,
        shared: Shared | None = None,
    ) -> None:
        """Open the sources.

        `recorded_seeds` gives the seeds in each claim's baseline entry, by id.
        """
        self.cases, self.options, self._shared = cases, options, shared or Shared()
        self._recorded_seeds = recorded_seeds or {}
        self._download = partial(download, zoo_folder(options.zoo_dir), emit)
        self._sources: dict[str, SourceOfRuns] = {}
        self.opened: dict[str, OpenedSource] = {}
        self.models: dict[str, SourceResult] = {}
        self._measured = [case for case in cases if case.skip is None]
        needed = {source.name for source in distinct_sources(self._measured)}
        declared = {source.name: source for source in distinct_sources(cases)}
        # It refuses an override that reaches no source.
        changes_by_source(map(self._on_files, declared.values()), options.overrides)
        for name, source in declared.items():
            # The files of a claim that is skipped need not exist.
            if name in needed:
                self._add(source)
            else:
                self._sources[name] = self.in_effect(source)
        for case in self._measured:
            self._require_whole_groups(case)

    def _add(self, source: SourceOfRuns) -> None:
        changes = (self._changes(self._on_files(own)) for own in lineage(source))
        key, known = (source.name, *map(str, changes)), self._shared.opened
        if key not in known:
            own = self.in_effect(source)
            known[key] = own, self._open(own)
        self._keep(*known[key])

    def _open(self, source: SourceOfRuns) -> OpenedSource:
        try:
            return source.open(self._download)
        except InputError:
            raise
        except Exception as error:  # Opening runs the user's code, such as a task.
            raise InputError(f"{source.name} could not be prepared: {with_place(error)}") from error

    def _keep(self, source: SourceOfRuns, opened: OpenedSource) -> None:
        self._sources[source.name], self.opened[source.name] = source, opened
        self.models[source.name] = describe(source, opened.facts)

    def reopen(self, name: str) -> SourceResult:
        self._keep(self._sources[name], self._open(self._sources[name]))
        vars(self).pop("chunks", None)
        return self.models[name]

    def in_effect(self, source: SourceOfRuns) -> SourceOfRuns:
        """Any source, with this run's outside files and overrides."""
        source = self._on_files(source)
        return changed(source, self._changes(source)).with_needs(self.in_effect)

    def _on_files(self, source: SourceOfRuns) -> SourceOfRuns:
        files = self.options.checkpoints.get(source.name)
        return source.on_files(files) if files else source

    def _changes(self, source: SourceOfRuns) -> dict[str, str]:
        overrides = [override for override in self.options.overrides if override.applies_to(source)]
        return changes_by_source([source], overrides)[source]

    def opened_for(self, case: Case) -> list[OpenedSource]:
        """The claim's sources, with overrides and outside files in effect."""
        return [self.opened[source.name] for source in case.sources]

    def runs(self, case: Case, seeds: Sequence[int], zoo: Zoo) -> tuple[list[Run], list[str]]:
        """The runs that the claim measures for these seeds, and the labels of any left over."""
        by_source = [opened.runs(seeds, zoo) for opened in self.opened_for(case)]
        runs = runs_of(case.subject, by_source)
        left_over = by_source[0][len(runs) * case.declaration.together :]
        return runs, [run.label for run in left_over]

    def settings_of(self, case: Case) -> Any:
        """The claim's `model_settings`: a dict, or a tuple of them where its model is a tuple."""
        each = [{**own.facts.settings, **own.facts.as_given} for own in self.opened_for(case)]
        if isinstance(case.subject, SourceOfRuns):
            return each[0]
        return tuple(dict(own) for own in each for _ in range(case.declaration.together))

    def _sources_of(self, case: Case) -> list[SourceOfRuns]:
        return [self._sources[source.name] for source in case.sources]

    def varies(self, case: Case) -> bool:
        """Whether another seed would measure something new."""
        return _varies(case, self._sources_of(case))

    def seeds(self, case: Case) -> list[int]:
        """The seeds on which the claim is judged first."""
        # Sources that are measured together share the seeds of the one that has fewest.
        as_recorded = self.options.recording or self.options.baseline_seeds
        usual = (s.default_seeds(recording=as_recorded) for s in self._sources_of(case))
        seeds, size = list(self.options.seeds or min(usual, key=len)), case.declaration.together
        # A count, which `baseline_seeds` always is, counts groups. A list names the seeds to group.
        if is_a_count(seeds) or (as_recorded and not self.options.seeds):
            seeds = extended(seeds, size * len(seeds))
        if as_recorded and self.options.only:
            # To accept a change must not weaken the gate.
            recorded = size * self._recorded_seeds.get(repr(case), 0)
            seeds = extended(seeds, max(len(seeds), recorded))
        return seeds if self.varies(case) else seeds[:1]

    def counts_by_look(self, case: Case) -> list[int]:
        """How many runs the claim is judged on first, and each larger count that may follow."""
        first, options = len(self.seeds(case)) // case.declaration.together, self.options
        if not self.varies(case) or options.recording or options.has_pinned_seeds:
            return [first]
        if options.settle:
            return seed_counts(first, options.settle)
        return counts_for_the_gate(first, self._recorded_seeds.get(repr(case), 0))

    def seeds_by_look(self, case: Case) -> list[list[int]]:
        first, size = self.seeds(case), case.declaration.together
        return [first, *(extended(first, size * count) for count in self.counts_by_look(case)[1:])]

    @cached_property
    def chunks(self) -> list[Chunk]:
        """The training that every claim's first seeds need."""
        seeds: dict[str, dict[int, None]] = {}
        for case in self._measured:
            for opened in self.opened_for(case):
                seeds.setdefault(opened.folder, {}).update(dict.fromkeys(self.seeds(case)))
        measured = dict.fromkeys(own for case in self._measured for own in self.opened_for(case))
        return [c for own in measured for c in self.chunks_of(own, [*seeds[own.folder]])]

    def history(self, case: Case) -> Spacing | None:
        if case.takes_history or self.options.history is None:
            return case.history
        return self.options.history or None

    def chunks_of(self, opened: OpenedSource, seeds: list[int]) -> Sequence[Chunk]:
        """The training of these seeds, with the snapshots that any claim wants of them."""
        asked = {
            spacing.name: spacing
            for case in self._measured
            if (spacing := self.history(case))
            and any(own.folder == opened.folder for own in self.opened_for(case))
        }
        return opened.chunks(seeds, list(asked.values()))

    def loaded_digests(self, names: Iterable[str]) -> dict[str, str]:
        with digests.trainer_read_once():
            return {name: self.opened[name].loaded_digest() for name in names}

    def declaration(self, case: Case) -> Declaration:
        """The case's declaration, with the digests that tell whether it has been edited."""
        return case.declaration.replaced(
            given_code=self.code_digest(case.given) if case.given else None,
            objects_digest=self._objects_digest(case),
            afterwards=afterwards_of(self._sources_of(case)),
        )

    def no_observations(self, case: Case) -> Observations:
        """The claim's observations before any run is measured."""
        looks = len(self.counts_by_look(case)) if self.options.settle else 1
        return no_observations(case, self._sources_of(case)).replaced(looks=looks)

    def code_digest(self, function: Callable[..., object]) -> str:
        if id(function) not in (known := self._shared.code):
            known[id(function)] = digests.code_only_digest(function)
        return known[id(function)]

    def _objects_digest(self, case: Case) -> str | None:
        # It is taken once, before any claim runs: one may fill a cache or advance a generator.
        if case not in self._shared.objects:
            functions = case.measure, case.given
            self._shared.objects[case] = digests.objects_digest(functions, case.measure)
        return self._shared.objects[case]

    def _require_whole_groups(self, case: Case) -> None:
        counts = {opened.fixed_count for opened in self.opened_for(case)}
        # Files are paired by their places, and none may be dropped for want of a partner.
        if len(counts) > 1:
            raise InputError(
                f"{case!r}: files can be measured together only with as many other files; "
                "get any other model with load_model"
            )
        count, size = counts.pop() or len(self.seeds(case)), case.declaration.together
        if count < size:
            source = self._sources_of(case)[0]
            raise InputError(
                f"{case!r}: together({size}) needs {size} runs, and {source.name} has only "
                f"{plural(count, source.unit)}"
            )


def distinct_sources(cases: Sequence[Case]) -> list[SourceOfRuns]:
    """The claims' sources, each after those that it needs."""
    by_name: dict[str, SourceOfRuns] = {}
    for source in (own for case in cases for each in case.sources for own in lineage(each)):
        first = by_name.setdefault(source.name, source)
        if first is not source and first.digest() != source.digest():
            raise InputError(f"two different recipes are named {source.name}; rename one")
    return list(by_name.values())


def _varies(case: Case, sources: Sequence[SourceOfRuns]) -> bool:
    return any(source.unit.varies(claim_takes_seed=case.takes_seed) for source in sources)


def no_observations(case: Case, sources: Sequence[SourceOfRuns]) -> Observations:
    unit, size = sources[0].unit, case.declaration.together
    return Observations(
        unit={1: unit, 2: Unit.PAIR}.get(size, Unit.GROUP),
        unit_within=unit if size > 1 else None,
        varies=_varies(case, sources),
        note="" if callable(case.note) else case.note,
    )


def afterwards_of(sources: Sequence[SourceOfRuns]) -> Afterwards | None:
    if not (labels := dict.fromkeys(s.afterwards[0] for s in sources if s.afterwards)):
        return None
    stated = [s.afterwards[1] if s.afterwards else s.name for s in sources]
    return Afterwards(label=" and ".join(labels), stated=stated)


def describe(source: SourceOfRuns, facts: Facts) -> SourceResult:
    return SourceResult(
        kind=source.kind,
        unit=source.unit,
        baseline_seeds=len(source.default_seeds(recording=True)),
        stated=sorted(source.stated),
        plausible={setting: sorted(values) for setting, values in source.plausible.items()},
        overridden=sorted(source.overrides.keys() & facts.settings.keys()),
        note=f"{source.note} {facts.note}".strip(),
        key=facts.key,
        code=dict(facts.code),
        libraries=dict(facts.libraries),
        settings=dict(facts.settings),
        meanings={name: facts.meanings[name] for name in facts.settings if name in facts.meanings},
        shown=sorted(facts.shown),
        left_out=dict(facts.left_out),
    )
