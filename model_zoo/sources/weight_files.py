"""Files that stand in for a recipe's seeds."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.keys.code import digest
from circuitclaims.model_zoo.sources import state_dicts
from circuitclaims.model_zoo.sources.source import ModelSource
from circuitclaims.model_zoo.store.checkpoint import Checkpoint, first_twins, is_checkpoint
from circuitclaims.model_zoo.store.zoo import Zoo
from circuitclaims.model_zoo.training.init import Weights


class WeightFiles(ModelSource):
    """A file, or each weight file of a folder. Its seeds are the files' places in name order."""

    kind = "outside"
    replicate = "checkpoint"

    def __init__(self, recipe: ModelSource, path: Path) -> None:
        self._recipe = recipe
        self._files = _weight_files(path)
        self._contents: list[tuple[Weights, dict[str, Any]]] = []
        self._hashes: list[str] = []
        for file in self._files:
            try:
                self._read(file)
            except OSError as error:
                raise InputError(f"cannot read {file}: {error.strerror}") from error
            except InputError as error:
                raise InputError(f"cannot judge {file}: {error}") from error
        models = ((file.name, self._model(seed).weights) for seed, file in enumerate(self._files))
        if twins := first_twins(models):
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
        return self._recipe.model_settings()

    @property
    def code_digests(self) -> dict[str, str]:
        return {}

    @property
    def key(self) -> str:
        return digest(self._hashes)

    def load(self, seed: int, zoo: Zoo) -> Any:
        return self._model(seed)

    def untrained(self, seed: int) -> Any:
        return self._recipe.untrained(self._contents[seed][1].get("seed", 0))

    def provenance(self, seed: int, zoo: Zoo) -> dict[str, str]:
        return {"sha256": self._hashes[seed], "origin": "outside"}

    def _model(self, seed: int) -> Any:
        return self._recipe.from_state_dict(*self._contents[seed])

    def _read(self, file: Path) -> None:
        contents = state_dicts.read_bytes(file)
        tensors = state_dicts.read_tensors(contents)
        metadata = {}
        if state_dicts.is_safetensors(contents) and is_checkpoint(contents):
            metadata = Checkpoint.from_bytes(contents).metadata
        self._recipe.from_state_dict(tensors, metadata)
        self._contents.append((tensors, metadata))
        self._hashes.append(hashlib.sha256(contents).hexdigest())


def _weight_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"there is no file or folder {path}")
    files = sorted(f for f in path.glob("[!.]*") if f.suffix.lower() in state_dicts.SUFFIXES)
    if not files:
        raise InputError(f"{path} holds no {', '.join(state_dicts.SUFFIXES)} file")
    return files
