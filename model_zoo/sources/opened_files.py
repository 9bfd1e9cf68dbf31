"""Weight files that have been found and read: the models of a `Released`, or of `load_model`."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from circuitclaims.model_zoo.errors import InputError, with_place
from circuitclaims.model_zoo.keys import digests
from circuitclaims.model_zoo.keys.code import digest
from circuitclaims.model_zoo.sources import state_dicts
from circuitclaims.model_zoo.sources.loaders import OTHER_LAYOUT, Loader, Reading
from circuitclaims.model_zoo.sources.source import ModelSource
from circuitclaims.model_zoo.sources.weight_files import SUFFIXES, Found
from circuitclaims.model_zoo.store.checkpoint import checksum
from circuitclaims.model_zoo.store.zoo import Zoo
from circuitclaims.model_zoo.training.init import Weights

TRAINING_UNKNOWN = (
    "How the files were trained is not known here, so a claim's inputs may be among their "
    "training data."
)


class File(NamedTuple):
    label: str
    path: Path
    sha256: str
    seed: int


class OpenedFiles(ModelSource):
    """Each file is read at once, so that a faulty one stops a run before it starts.

    What the harness calls a seed is a file's place in the list.
    """

    has_fixed_models = True

    def __init__(
        self, found: Mapping[str, Found], loader: Loader, declared: ModelSource | None = None
    ) -> None:
        self._loader, self._files = loader, list[File]()
        self._checksums: dict[str, tuple[str, set[str]]] = {}
        self.left_out: dict[str, str] = {}
        for label, file in found.items():
            if reason := file.left_out or self._add(label, file):
                self.left_out[label] = reason
        if not self._files:
            reasons = [f"{label}: {why}" for label, why in self.left_out.items()][:5]
            endings = f"weight files end in {', '.join(SUFFIXES)}"
            raise InputError(
                f"no file holds the model ({'; '.join([*reasons, endings])}); {OTHER_LAYOUT}"
            )
        self._code = {"files": digests.METHOD + digest(sorted(f.sha256 for f in self._files))}
        super().__init__("files", 1, 1, (), f"{TRAINING_UNKNOWN} {loader.note}")
        if declared:
            self.name, self.kind, self.replicate = declared.name, declared.kind, declared.replicate
            self.stated, self.afterwards = declared.stated, declared.afterwards
            self.plausible = declared.plausible
            self.note = f"{declared.note} {self.note}".strip()
            self._code |= declared.code_digests

    def _add(self, label: str, file: Found) -> str | None:
        """Or else give the reason to leave it out."""
        with _about(label):
            if re.search(r"-\d{5}-of-\d{5}\.", label):
                raise InputError("it is one shard of a model; join them, or use Pretrained")
            try:
                sha256, state, reading = self._read(file.path)
            except state_dicts.NoWeights as error:
                if file.is_named:
                    raise InputError(f"{error}; {OTHER_LAYOUT}") from error
                return str(error)
        identity = self._require_new(label, reading.weights)
        for other in state.others:
            self.left_out[f"{label}: {other}"] = (
                f"the file's {state.place or 'top level'} is judged"
            )
        for name, first in {**state.second_names, **reading.second_names}.items():
            self.left_out[f"{label}: {name}"] = f"it is a second name for {first}"
        if not self._files:
            self._settings, self._untrained = reading.settings, reading.untrained
            self.shown = reading.shown
        for key, ours in self._settings.items():
            if reading.settings[key] != ours:
                raise InputError(
                    f"{self.label(0)} has {key}={ours} and {label} has {reading.settings[key]}; "
                    "give each architecture a source of its own"
                )
        self.shown &= reading.shown
        # From the weights, so that neither a file's name nor its neighbours change its result.
        seed = state.metadata.get("seed", int(identity[:7], 16))
        self._files.append(File(label, file.path, sha256, seed))
        return None

    def _require_new(self, label: str, weights: Weights) -> str:
        """Their checksum. A copy in half precision is the same model too."""
        exact = checksum(weights, {})
        floats = {name: weight for name, weight in weights.items() if weight.is_floating_point()}
        rounded = {
            checksum(weights | {n: w.to(half).to(w.dtype) for n, w in floats.items()}, {})
            for half in (torch.float16, torch.bfloat16)
        }
        for other, (theirs, theirs_rounded) in self._checksums.items():
            if exact in (theirs, *theirs_rounded) or theirs in rounded:
                raise InputError(
                    f"{other} and {label} hold the same model, which would count twice"
                )
        self._checksums[label] = exact, rounded
        return exact

    def _read(self, path: Path) -> tuple[str, state_dicts.StateDict, Reading]:
        contents = state_dicts.read_bytes(path)
        state = state_dicts.state_dict_in(contents, self._loader.knows)
        return hashlib.sha256(contents).hexdigest(), state, self._loader.read(state)

    def choose_seeds(self, requested: Sequence[int] | None, recording: bool = False) -> list[int]:
        return list(range(len(self._files)))

    def label(self, seed: int) -> str:
        return self._files[seed].label

    def own_seed(self, seed: int) -> int:
        return self._files[seed].seed

    def setting_values(self) -> dict[str, Any]:
        return self._settings

    @property
    def code_digests(self) -> dict[str, str]:
        return self._code

    @property
    def key(self) -> str:
        return digest(self._code["files"])

    def load(self, seed: int, zoo: Zoo) -> Any:
        """From the file each time, so that memory holds one model however many there are."""
        file = self._files[seed]
        with _about(file.label):
            sha256, _, reading = self._read(file.path)
            if sha256 != file.sha256:
                raise InputError("it has changed since the run began")
        return reading.trained(file.seed)

    def untrained(self, seed: int) -> Any:
        return self._untrained(self.own_seed(seed))

    def provenance(self, seed: int, zoo: Zoo) -> dict[str, str]:
        return {"sha256": self._files[seed].sha256, "origin": self.kind}


@contextmanager
def _about(label: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {label}: {error.strerror}") from error
    except Exception as error:  # The user's `build` runs here too.
        cause = error if isinstance(error, InputError) else with_place(error)
        raise InputError(f"cannot load {label}: {cause}") from error
