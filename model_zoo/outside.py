"""Files that stand in for a recipe's seeds."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from circuitclaims.model_zoo import importing, keys
from circuitclaims.model_zoo.checkpoint import (
    METADATA_KEY,
    Checkpoint,
    first_twins,
    header_metadata,
)
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.recipe import Recipe, Snapshot
from circuitclaims.model_zoo.source import ModelSource

if TYPE_CHECKING:
    from circuitclaims.model_zoo.store import Zoo

ARCHITECTURE = ("n_layers", "n_heads", "d_model", "d_head", "positions")


class Outside(ModelSource):
    """A file, or each weight file of a folder. Its seeds are the files' places in name order."""

    kind = "outside"
    replicate = "checkpoint"

    def __init__(self, recipe: ModelSource, path: Path) -> None:
        if not isinstance(recipe, Recipe):
            raise InputError(f"files can stand in only for a Recipe, and {recipe!r} is not one")
        self._recipe: Recipe = recipe
        self._files = _weight_files(path)
        self._snapshots: list[Snapshot] = []
        self._hashes: list[str] = []
        for file in self._files:
            try:
                self._read(file)
            except OSError as error:
                raise InputError(f"cannot read {file}: {error.strerror}") from error
            except InputError as error:
                raise InputError(f"cannot judge {file}: {error}") from error
        models = zip(self._files, self._snapshots, strict=True)
        if twins := first_twins((file.name, snapshot.weights) for file, snapshot in models):
            raise InputError(f"{' and '.join(twins)} hold the same model, which would count twice")
        note = (
            "Judged from files. How they were trained is not known here, so the held-out "
            "sequences may be among their training data. A bias that a file lacks counts as zero."
        )
        super().__init__(recipe.name, len(self._files), len(self._files), (), note)

    def choose_seeds(self, requested: Sequence[int] | None, recording: bool = False) -> list[int]:
        return list(range(len(self._files)))

    def label(self, seed: int) -> str:
        return self._files[seed].name

    def setting_values(self) -> dict[str, Any]:
        values = self._recipe.setting_values()
        training = set(type(self._recipe.settings).model_fields) - set(ARCHITECTURE)
        return {name: value for name, value in values.items() if name not in training}

    def overridden(self, changes: Mapping[str, str]) -> Self:
        raise InputError("override the recipe before files stand in for it")

    @property
    def code_digests(self) -> dict[str, str]:
        return {}

    @property
    def key(self) -> str:
        return keys.digest(self._hashes)

    def load(self, seed: int, zoo: "Zoo") -> Snapshot:
        snapshot = self._snapshots[seed]
        copies = {name: weight.clone() for name, weight in snapshot.weights.items()}
        return dataclasses.replace(snapshot, weights=copies)

    def untrained(self, seed: int) -> Snapshot:
        return self._recipe.untrained(self._snapshots[seed].seed)

    def provenance(self, seed: int, zoo: "Zoo") -> dict[str, str]:
        return {"sha256": self._hashes[seed], "origin": "outside"}

    def _read(self, file: Path) -> None:
        contents = importing.read_bytes(file)
        weights = importing.fit_to_recipe(importing.read_tensors(contents), self._recipe)
        own: dict[str, Any] = {}
        if importing.is_safetensors(contents) and METADATA_KEY in header_metadata(contents):
            own = Checkpoint.from_bytes(contents).metadata
        # One of the zoo's own checkpoints knows which sequences it never saw.
        snapshot = Snapshot(
            weights, self._recipe.task, own.get("seed", 0), own.get("loss_curve", ())
        )
        self._snapshots.append(snapshot)
        self._hashes.append(hashlib.sha256(contents).hexdigest())


def _weight_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"there is no file or folder {path}")
    files = sorted(f for f in path.glob("[!.]*") if f.suffix.lower() in importing.SUFFIXES)
    if not files:
        raise InputError(f"{path} holds no {', '.join(importing.SUFFIXES)} file")
    return files
