"""Weights that someone else trained: a paper's own, or files that stand in for a recipe's."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from circuitclaims.common.errors import InputError
from circuitclaims.common.unit import Unit
from circuitclaims.model_zoo.keys import digests
from circuitclaims.model_zoo.keys.code import digest
from circuitclaims.model_zoo.keys.fingerprint import Unkeyable
from circuitclaims.model_zoo.modules.building import Builder
from circuitclaims.model_zoo.seeds import seeds_from
from circuitclaims.model_zoo.sources.opened import Facts, OpenedSource, Read
from circuitclaims.model_zoo.sources.run import Run
from circuitclaims.model_zoo.sources.source import PLAUSIBLE_IS_OURS, Plausible, SourceOfRuns
from circuitclaims.model_zoo.spacing import Spacing
from circuitclaims.model_zoo.store.zoo import Zoo
from circuitclaims.model_zoo.tasks.fields import field_values, require_own_names, require_task
from circuitclaims.model_zoo.tasks.task import Task
from circuitclaims.model_zoo.weight_files.file_set import File, FileSet
from circuitclaims.model_zoo.weight_files.finding import Download, Files, find, places
from circuitclaims.model_zoo.weight_files.layout import PLACEHOLDER, Layout
from circuitclaims.model_zoo.weight_files.lens_loader import FILE_SETTINGS, LensLoader
from circuitclaims.model_zoo.weight_files.loader import Loader
from circuitclaims.model_zoo.weight_files.module_loader import ModuleLoader

TRAINING_UNKNOWN = (
    "How the files were trained is not known here, so a claim's inputs may be among their "
    "training data."
)
LAYOUT_IS_OURS = "layout is the pattern of the files' names, so rename your setting of that name"
NOT_HELD_OUT = (
    "the files' seeds are not known, so the task's examples are not held out, and may be among "
    "their training data"
)


class FileSource(SourceOfRuns):
    """Files, with the loader that reads them."""

    kind = "outside"
    unit = Unit.CHECKPOINT
    _seeds: Sequence[int] = ()
    _layout: Layout | None = None

    def __init__(
        self, name: str, files: Files, loader: Loader, stated: Iterable[str] = (), **about: Any
    ) -> None:
        self._places, self._loader = places(files), loader
        super().__init__(name, stated=stated, **about)

    def open(self, download: Download) -> OpenedSource:
        # A new loader, since one keeps notes on the files that it has read.
        loader = self._loader.with_settings({})
        try:
            found = find(self._places, download, self._layout)
        except InputError as error:
            cause = f"{error}. {self.note}" if self.note else error
            raise InputError(f"{self.name}: {cause}") from error
        try:
            files = FileSet(found, loader, self._seeds)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from error
        return OpenedFiles(self, files, loader)

    def on_files(self, files: Files) -> SourceOfRuns:
        return FileSource(self.name, files, self._loader, self.stated)

    def setting_values(self) -> dict[str, Any]:
        return self._loader.setting_values()

    def ingredients(self) -> object:
        places = [*self._places, self._layout] if self._layout else self._places
        files = repr(places), *self._seeds
        return _code_digests(self._loader), repr(self.setting_values()), *files

    def _read_setting(self, name: str, text: str) -> Any:
        return self._loader.read_setting(name, text)

    def _set(self, values: Mapping[str, Any]) -> None:
        self._loader = self._loader.with_settings(values)


class Released(FileSource):
    """Weights that are already trained. Each file is a run, unless its path has a `{step}`.

    Args:
        name: Letters, digits, `-` and `_`.
        files: A path, a folder, a pattern such as "runs/*/model.pt", or a list of those. An item
            may be "https://…#sha256=…" or "hf://owner/repo[@revision]/file#sha256=…", which is
            downloaded once. In "runs/seed{seed}/step_{step}.pt", the files with one seed are one
            run. Its last step is its model, and all its steps are its `history`.
        layout: The pattern with `{seed}` or `{step}`, for a folder or a list of files.
        task: For TransformerLens-style files. The sizes come from the tensors, and a claim gets a
            `Model`.
        build: In place of `task`: makes the module whose state dict the files are. It receives
            the `settings`, and a claim gets the module in eval mode.
        seeds: The seed of each run, in the files' order, where the paths do not show it. A claim
            can then take `seed`, and so rebuild that run's data split.
        note: Text for the report. It is also shown if the files cannot be found, so it can say
            how to get them.
        plausible: By setting, the other values that `circuitclaims sweep --plausible` tries.

    Settings with `task`, for what tensors cannot show. The report lists those that you do not
    give as assumed:
        norm="none": or "lnpre" where LayerNorm was folded. With its weights, "ln" or "rms".
        attention="causal": or "bidirectional".
        positional_embedding_type="standard": or "shortformer", for queries and keys alone.
        act_fn="relu": or "gelu", "gelu_new", "silu", "solu".
    """

    kind = "released"
    unit = Unit.FILE

    def __init__(
        self,
        name: str,
        files: Files,
        *,
        task: Task | None = None,
        build: Callable[..., torch.nn.Module] | None = None,
        layout: str | None = None,
        seeds: Iterable[int] | None = None,
        note: str = "",
        plausible: Plausible | None = None,
        **settings: Any,
    ) -> None:
        if build is None and task is not None:
            require_task(name, task)
            require_own_names(name, task, FILE_SETTINGS)
            loader: Loader = LensLoader(settings, task)
        elif task is None and callable(build):
            if "plausible" in inspect.signature(build).parameters:
                raise InputError(f"{name}: {PLAUSIBLE_IS_OURS}")
            if unused := (builder := Builder(build, settings)).unused_by(build):
                raise InputError(f"{name}: the setting {min(unused)!r} is not a parameter of build")
            loader = ModuleLoader(builder)
        else:
            raise InputError(
                f"{name}: give either task=, for TransformerLens-style files, or build=, a "
                "function that makes the module"
            )
        if seeds is not None and not isinstance(seeds, Iterable):
            raise InputError(f"{name}: seeds takes a list with each file's seed, got {seeds!r}")
        self._seeds = () if seeds is None else seeds_from(seeds)
        if layout is not None:
            if build and "layout" in inspect.signature(build).parameters:
                raise InputError(f"{name}: {LAYOUT_IS_OURS}")
            self._layout = Layout(layout)
        stated = [*settings, *field_values(task)]
        super().__init__(name, files, loader, stated, note=note, plausible=plausible)
        if layout or any(PLACEHOLDER.search(str(place)) for place in self._places):
            self.unit = Unit.RUN


class FileRun(Run):
    """One file of weights, with any earlier steps. They are read again for each measurement."""

    def __init__(self, source: FileSource, files: FileSet, file: File) -> None:
        is_named_by_seed = source.unit is Unit.RUN and file.seed is not None
        super().__init__(source, file.seed, str(file.seed) if is_named_by_seed else file.label)
        self._files, self._file = files, file

    @property
    def draw(self) -> int:
        return self._file.draw

    def model(self, step: int | None = None) -> Any:
        if step is None:
            return self._files.load(self._file)
        return self._files.load_snapshot(self._file, step)

    def with_snapshots(self, spacing: Spacing | None, *, exactly: bool = False) -> Run:
        if not (saved := list(self._file.history)):
            raise self._has_no_snapshots("its path has no {step}")
        if spacing and (lacking := spacing.lacking(saved)):
            raise InputError(
                f"{self.source.name} {self} has no file for step {lacking[0]}; history=True takes "
                "the steps that each run has"
            )
        run = copy.copy(self)
        run.steps = spacing.among(saved) if spacing else saved
        return run

    def untrained(self) -> Any:
        return self._files.untrained(self.draw)

    def provenance(self) -> dict[str, str]:
        return {"sha256": self._file.sha256, "origin": self.source.kind}


class OpenedFiles(OpenedSource):
    def __init__(self, source: FileSource, found: FileSet, loader: Loader) -> None:
        self._runs = [FileRun(source, found, file) for file in found.files]
        self.fixed_count = len(self._runs)
        # Earlier steps count by their numbers, so that a claim without a history reads none.
        steps = [list(file.history) for file in found.files if file.history]
        contents = digests.METHOD + digest([*sorted(file.sha256 for file in found.files), *steps])
        is_unknown = any(file.seed is None for file in found.files)
        warnings = [NOT_HELD_OUT] if is_unknown and loader.splits_by_seed() else []
        warnings += _about_early_ends(dict(zip(self._runs, found.files, strict=True)))
        self.facts = Facts(
            key=digest(contents),
            code={"files": contents} | _code_digests(loader),
            settings=found.settings,
            meanings=loader.meanings(),
            shown=found.shown,
            left_out=found.left_out,
            note=f"{TRAINING_UNKNOWN} {loader.note}",
            warnings=warnings,
            as_given=loader.as_given,
        )

    def runs(self, seeds: Sequence[int], zoo: Zoo) -> Sequence[Run]:
        return self._runs

    def as_base(self, seed: int, read: Read) -> Any:
        for run in self._runs:
            if run.seed == seed:
                return run.model()
        raise InputError(
            f"no run of {self._runs[0].source.name} is known to have the seed {seed}; give both "
            "sources the same seeds=[…]"
        )


def _about_early_ends(files: Mapping[Run, File]) -> list[str]:
    ends = {run: max(file.history) for run, file in files.items() if file.history}
    last = max(ends.values(), default=0)
    if not (early := ", ".join(f"{run} at {end}" for run, end in ends.items() if end < last)):
        return []
    return [f"some runs end before step {last}, and are judged as they were left: {early:.200}"]


def _code_digests(loader: Loader) -> dict[str, str]:
    # Nothing is stored under these, so code that cannot be read is no fault.
    with suppress(Unkeyable):
        return {part: digests.code_only_digest(code) for part, code in loader.code.items()}
    return {}
