"""Weights that someone else trained: a paper's own, or files that stand in for a recipe's."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Self

import torch

from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.keys import digests
from circuitclaims.model_zoo.keys.code import digest
from circuitclaims.model_zoo.keys.fingerprint import Unkeyable
from circuitclaims.model_zoo.sources.custom import CustomRecipe
from circuitclaims.model_zoo.sources.lens_weights import require_known
from circuitclaims.model_zoo.sources.opened_files import OpenedFiles
from circuitclaims.model_zoo.sources.recipe import Recipe
from circuitclaims.model_zoo.sources.source import ModelSource, Plausible
from circuitclaims.model_zoo.sources.trainable import TrainableSource
from circuitclaims.model_zoo.sources.weight_files import Download, Files, find, places
from circuitclaims.model_zoo.store.zoo import Zoo
from circuitclaims.model_zoo.tasks.task import Task


class Released(ModelSource):
    """Weights that someone else trained. Each file counts as one seed would.

    Args:
        name: Letters, digits, `-` and `_`.
        files: A path, a folder, a pattern such as "runs/*/model.pt", or a list of those. An item
            may be "https://…#sha256=…" or "hf://owner/repo[@revision]/file#sha256=…", which is
            downloaded once.
        task: For TransformerLens-style files. The sizes come from the tensors, and a claim gets a
            `Model`.
        build: In place of `task`: makes the module whose state dict the files are. It receives
            the `settings`, and a claim gets the module in eval mode.
        note: Text for the report.
        plausible: By setting, the other values that `circuitclaims sweep --plausible` tries.

    Settings with `task`, for what tensors cannot show. The report lists those that you do not
    give as assumed:
        norm="none": or "lnpre" where LayerNorm was folded. With its weights, "ln" or "rms".
        attention="causal": or "bidirectional".
        positional_embedding_type="standard": or "shortformer", for queries and keys alone.
        act_fn="relu": or "gelu", "gelu_new", "silu", "solu".
    """

    kind = "released"
    replicate = "file"
    has_fixed_models = True
    _stands_in = False

    def __init__(
        self,
        name: str,
        files: Files,
        *,
        task: Task | None = None,
        build: Callable[..., torch.nn.Module] | None = None,
        note: str = "",
        plausible: Plausible | None = None,
        **settings: Any,
    ) -> None:
        if plausible is not None and build and "plausible" in inspect.signature(build).parameters:
            # A study's own setting of this name is older than the argument.
            settings["plausible"], plausible = plausible, None
        if build is None and task is not None:
            recipe: TrainableSource = Recipe(name, task)
            require_known(settings, recipe.file_settings)
        elif task is None and callable(build):
            if unknown := settings.keys() - inspect.signature(build).parameters.keys():
                raise InputError(f"{name}: the setting {min(unknown)!r} is no parameter of build")
            recipe = CustomRecipe(name, build, lambda model: None, settings=settings)
        else:
            raise InputError(
                f"{name}: give either task=, for TransformerLens-style files, or build=, a "
                "function that makes the module"
            )
        given = {key: settings[key] for key in settings.keys() & recipe.file_settings}
        self._declare(recipe, files, given, [*given, *recipe.model_settings()], note, plausible)

    def _declare(
        self,
        recipe: TrainableSource,
        files: Files,
        given: dict[str, Any],
        stated: Iterable[str],
        note: str,
        plausible: Plausible | None = None,
    ) -> None:
        """`recipe` describes the model, and is never trained."""
        self._recipe, self._given, self._places = recipe, given, places(files)
        super().__init__(recipe.name, 1, 1, stated, note, plausible)

    def on_files(self, files: Files) -> Self:
        """Others in place of its own, of which its note is then no longer true."""
        changed = self._with_settings({})
        changed._places, changed.note = places(files), ""
        changed.kind, changed.replicate = Outside.kind, Outside.replicate
        return changed

    def opened(self, download: Download) -> OpenedFiles:
        loader = self._recipe.loader(self._given, stands_in=self._stands_in)
        try:
            return OpenedFiles(find(self._places, download), loader, self)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from error

    def setting_values(self) -> dict[str, Any]:
        """What the files will decide is None."""
        recipe = self._recipe
        # An override of a recipe's training still shapes the control.
        own = recipe.setting_values() if self._stands_in else recipe.model_settings()
        return dict.fromkeys(sorted(recipe.file_settings)) | own | self._given

    def _read_setting(self, name: str, text: str) -> Any:
        return self._recipe._read_setting(name, text)

    def _with_settings(self, values: Mapping[str, Any]) -> Self:
        changed, for_files = super()._with_settings(values), self._recipe.file_settings
        changed._given = self._given | {k: v for k, v in values.items() if k in for_files}
        changed._recipe = self._recipe._with_settings(
            {k: v for k, v in values.items() if k not in for_files}
        )
        return changed

    @property
    def code_digests(self) -> dict[str, str]:
        part, code = self._recipe.model_code
        # Nothing is stored under it, so code that cannot be read is no fault.
        with suppress(Unkeyable):
            return {part: digests.code_digest(code, digests.describer_for(code, code_only=True))}
        return {}

    @property
    def key(self) -> str:
        """Of the declaration. That of the opened files is their bytes."""
        return digest([self.code_digests, repr(self.setting_values()), repr(self._places)])

    def load(self, seed: int, zoo: Zoo) -> Any:
        return self.untrained(seed)

    def untrained(self, seed: int) -> Any:
        raise InputError(f"{self!r} has no model until its files are opened; use load_model")


class Outside(Released):
    """Files that stand in for a recipe's seeds, and so must have its architecture."""

    kind = "outside"
    replicate = "checkpoint"
    _stands_in = True

    def __init__(self, recipe: TrainableSource, files: Files) -> None:
        self._declare(recipe, files, {}, (), "")


def standing_in(source: ModelSource, files: Files) -> Released:
    if isinstance(source, Released):
        return source.on_files(files)
    if isinstance(source, TrainableSource):
        return Outside(source, files)
    raise InputError(f"files cannot stand in for {source!r}; override its model setting instead")
