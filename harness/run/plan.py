"""What the selected claims need. A faulty request is refused here, before any training."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from circuitclaims.declare.claim import Case
from circuitclaims.judge.losses import counts_for_the_gate
from circuitclaims.judge.results import Afterwards, ClaimResult, SourceResult
from circuitclaims.judge.verdicts import seed_counts
from circuitclaims.model_zoo.errors import InputError, with_place
from circuitclaims.model_zoo.keys import digests
from circuitclaims.model_zoo.location import zoo_folder
from circuitclaims.model_zoo.reuse import Memory, reusing
from circuitclaims.model_zoo.seeds import extended
from circuitclaims.model_zoo.sources.models import Facts, Models
from circuitclaims.model_zoo.sources.overrides import changed, changes_by_source
from circuitclaims.model_zoo.sources.source import ModelSource
from circuitclaims.model_zoo.sources.trainable import Chunk
from circuitclaims.model_zoo.spacing import Spacing
from circuitclaims.run.downloading import download
from circuitclaims.run.events import Emit
from circuitclaims.run.options import Options


@dataclass
class Shared:
    """Work that the cells of one sweep would repeat."""

    opened: dict[tuple[str, ...], tuple[ModelSource, Models]] = field(default_factory=dict)
    """By name and overrides."""
    memory: Memory = field(default_factory=Memory)
    code: dict[int, str] = field(default_factory=dict)
    objects: dict[Case, str | None] = field(default_factory=dict)


class Plan:
    def __init__(
        self, cases: Sequence[Case], options: Options, emit: Emit, shared: Shared | None = None
    ) -> None:
        self.cases, self.options, self._shared = cases, options, shared or Shared()
        self._download = partial(download, zoo_folder(options.zoo_dir), emit)
        self._sources: dict[str, ModelSource] = {}
        self._settings: dict[Case, Any] = {}
        self.opened: dict[str, Models] = {}
        self.models: dict[str, SourceResult] = {}
        self.recorded_seeds: dict[str, int] = {}
        """By claim id, how many seeds its entry in the baseline has."""
        self._measured = [case for case in cases if case.skip is None]
        needed = {source.name for case in self._measured for source in case.sources}
        files = options.checkpoints
        declared = [
            s.on_files(files[s.name]) if s.name in files else s for s in distinct_sources(cases)
        ]
        for source, changes in changes_by_source(declared, options.overrides).items():
            # The files of a claim that is skipped need not exist.
            if source.name in needed:
                self._add(source, changes)
            else:
                self._sources[source.name] = changed(source, changes)
        for case in self._measured:
            self._require_pairs(case)

    def _add(self, source: ModelSource, changes: dict[str, str]) -> None:
        key, known = (source.name, *map("=".join, changes.items())), self._shared.opened
        if key not in known:
            own = changed(source, changes)
            with reusing(self._shared.memory):
                known[key] = own, self._open(own)
        self._keep(*known[key])

    def _open(self, source: ModelSource) -> Models:
        try:
            return source.open(self._download)
        except InputError:
            raise
        except Exception as error:  # Opening runs the user's code, such as a task.
            raise InputError(f"{source.name} could not be prepared: {with_place(error)}") from error

    def _keep(self, source: ModelSource, models: Models) -> None:
        self._sources[source.name], self.opened[source.name] = source, models
        self.models[source.name] = describe(source, models.facts)

    def reopen(self, name: str) -> SourceResult:
        self._keep(self._sources[name], self._open(self._sources[name]))
        vars(self).pop("chunks", None)
        return self.models[name]

    def in_effect(self, source: ModelSource) -> ModelSource:
        """Any source, with this run's outside files and overrides."""
        files = self.options.checkpoints.get(source.name)
        source = source.on_files(files) if files else source
        overrides = [override for override in self.options.overrides if override.applies_to(source)]
        return changed(source, changes_by_source([source], overrides)[source])

    def models_of(self, case: Case) -> list[Models]:
        """With overrides and outside files in effect."""
        return [self.opened[source.name] for source in case.sources]

    def settings_of(self, case: Case) -> Any:
        """The claim's `model_settings`."""
        if case not in self._settings:
            each = [{**own.facts.settings, **own.facts.as_given} for own in self.models_of(case)]
            self._settings[case] = case.as_model(copy.deepcopy(each))
        return self._settings[case]

    def _sources_of(self, case: Case) -> list[ModelSource]:
        return [self._sources[source.name] for source in case.sources]

    def varies(self, case: Case) -> bool:
        """Whether another seed would measure something new."""
        return not all(
            source.has_fixed_models or (source.has_one_model and not case.takes_seed)
            for source in self._sources_of(case)
        )

    def seeds(self, case: Case) -> list[int]:
        """Sources that are measured together share the seeds of the one that has fewest."""
        if (first := self.opened.get(case.sources[0].name)) and first.labels:
            return list(range(len(first.labels)))
        usual = (s.default_seeds(recording=self.options.recording) for s in self._sources_of(case))
        seeds = list(self.options.seeds or min(usual, key=len))
        if self.options.recording and self.options.only:
            # To accept a change must not weaken the gate.
            seeds = extended(seeds, max(len(seeds), self.recorded_seeds.get(repr(case), 0)))
        return seeds if self.varies(case) else seeds[:1]

    def looks(self, case: Case) -> list[list[int]]:
        """The seeds on which a claim is judged first, and those to which a run may take it."""
        first, options = self.seeds(case), self.options
        if not self.varies(case) or options.recording or options.has_pinned_seeds:
            return [first]
        if options.settle:
            counts = seed_counts(len(first), options.settle)
        else:
            counts = counts_for_the_gate(len(first), self.recorded_seeds.get(repr(case), 0))
        return [extended(first, count) for count in counts]

    @cached_property
    def chunks(self) -> list[Chunk]:
        needs: dict[Models, list[int]] = {}
        for case in self._measured:
            for models in self.models_of(case):
                needs[models] = max(needs.get(models, []), self.seeds(case), key=len)
        return [chunk for models, seeds in needs.items() for chunk in self.chunks_of(models, seeds)]

    def history(self, case: Case) -> Spacing | None:
        return case.history if self.options.history is None else self.options.history or None

    def chunks_of(self, models: Models, seeds: list[int]) -> Sequence[Chunk]:
        cases = filter(self.history, self._measured)
        asked = {self.history(case): case for case in cases if models in self.models_of(case)}
        if len(asked) > 1:
            first, second, *_ = asked.values()
            raise InputError(
                f"{first!r} and {second!r} share their models, so give them the same history="
            )
        return models.chunks(seeds, next(iter(asked), None))

    def loaded_digests(self, names: Iterable[str]) -> dict[str, str]:
        with reusing(Memory()):
            return {name: self.opened[name].loaded_digest() for name in names}

    def blank_result(self, case: Case) -> ClaimResult:
        sources, result = self._sources_of(case), case.description.model_copy(deep=True)
        result.replicate, result.is_on_files = sources[0].replicate, sources[0].has_fixed_models
        result.given_code = self.code_digest(case.given) if case.given else None
        result.objects_digest = self._objects_digest(case)
        result.looks = len(self.looks(case)) if self.options.settle else 1
        result.varies = self.varies(case)
        if labels := dict.fromkeys(s.afterwards[0] for s in sources if s.afterwards):
            stated = [s.afterwards[1] if s.afterwards else s.name for s in sources]
            result.afterwards = Afterwards(label=" and ".join(labels), stated=stated)
        return result

    def code_digest(self, function: Callable[..., object]) -> str:
        if id(function) not in (known := self._shared.code):
            known[id(function)] = digests.code_only_digest(function)
        return known[id(function)]

    def _objects_digest(self, case: Case) -> str | None:
        """From before any claim has run, since one may fill a cache or advance a generator."""
        if case not in self._shared.objects:
            with reusing(self._shared.memory):
                self._shared.objects[case] = digests.objects_digest(
                    (case.measure, case.given), case.measure
                )
        return self._shared.objects[case]

    def _require_pairs(self, case: Case) -> None:
        """Files are paired by their places, and none may be dropped for want of a partner."""
        if len({len(models.labels) for models in self.models_of(case)}) > 1:
            raise InputError(
                f"{case!r}: files can be measured together only with as many other files; "
                "get any other model with load_model"
            )


def distinct_sources(cases: Sequence[Case]) -> list[ModelSource]:
    by_name: dict[str, ModelSource] = {}
    for source in (source for case in cases for source in case.sources):
        first = by_name.setdefault(source.name, source)
        if first is not source and first.digest() != source.digest():
            raise InputError(f"two different recipes are named {source.name}; rename one")
    return list(by_name.values())


def describe(source: ModelSource, facts: Facts) -> SourceResult:
    return SourceResult(
        kind=source.kind,
        replicate=source.replicate,
        is_files=source.has_fixed_models,
        is_one_model=source.has_one_model,
        stands_in=source.stands_in,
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
