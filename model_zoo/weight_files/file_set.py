"""The files of one source, each read and checked against the others."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from circuitclaims.common.errors import InputError, with_place
from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.store.checkpoint import checksum
from circuitclaims.model_zoo.weight_files import state_dicts
from circuitclaims.model_zoo.weight_files.finding import SUFFIXES, Found
from circuitclaims.model_zoo.weight_files.loader import OTHER_LAYOUT, Loader, Reading
from circuitclaims.model_zoo.weight_files.separate_runs import require_separate_runs, sample_of

FILES_TRIED = 3
"""How many files are tried under other settings. One alone might be a run that failed."""


class File(NamedTuple):
    label: str
    path: Path
    sha256: str
    seed: int | None
    """The seed of its training, where that is known."""
    draw: int
    """The seed, or else a number from the weights, which no name or neighbour can change."""
    history: Mapping[int, tuple[str, Path]]
    """The label and path of each step of its run, of which it is the last."""


class FileSet:
    """A source's files. Each is read at once, so that a faulty one stops a run before it starts."""

    def __init__(
        self, found: Mapping[str, Found], loader: Loader, seeds: Sequence[int] = ()
    ) -> None:
        self._loader, self._seeds, self.files = loader, seeds, list[File]()
        # A loader notes the trained weights that it has read, and step 0 is not among those.
        self._snapshot_loader = loader.with_settings({})
        self._samples: dict[str, torch.Tensor] = {}
        self._checksums: dict[str, tuple[str, set[str]]] = {}
        self.left_out: dict[str, str] = {}
        for label, file in found.items():
            if reason := file.left_out or self._add(label, file):
                self.left_out[label] = reason
        if not self.files:
            reasons = [f"{label}: {why}" for label, why in self.left_out.items()][:5]
            endings = f"weight files end in {', '.join(SUFFIXES)}"
            raise InputError(
                f"no file holds the model ({'; '.join([*reasons, endings])}); {OTHER_LAYOUT}"
            )
        if seeds and len(seeds) != len(self.files):
            labels = ", ".join(file.label for file in self.files)
            raise InputError(
                f"seeds has {len(seeds)} items, and needs one for each of the {len(self.files)} "
                f"files, in this order: {labels:.300}"
            )
        require_separate_runs(self._samples)

    def load(self, file: File) -> Any:
        """A file's model.

        It is read anew each time, so that memory holds one however many there are.
        """
        with _about(file.label):
            sha256, _, reading = _read(file.path, file.seed, self._loader)
            if sha256 != file.sha256:
                raise InputError("it has changed since the run began")
        return reading.trained(file.draw)

    def load_snapshot(self, file: File, step: int) -> Any:
        """The model of a file's run at one of its steps."""
        label, path = file.history[step]
        if path == file.path:
            return self.load(file)
        with _about(label):
            reading = _read(path, file.seed, self._snapshot_loader)[2]
        self._require_same_settings(label, reading)
        return reading.trained(file.draw)

    def _add(self, label: str, file: Found) -> str | None:
        """Add the file's model. If it holds none, return the reason to leave it out."""
        with _about(label):
            if re.search(r"-\d{5}-of-\d{5}\.", label):
                raise InputError("it is one shard of a model; join them, or use Pretrained")
            try:
                sha256, state, reading = _read(file.path, self._seed_of(file), self._loader)
            except state_dicts.NoWeights as error:
                if file.is_named:
                    raise InputError(f"{error}; {OTHER_LAYOUT}") from error
                return str(error)
            if len(self.files) < FILES_TRIED:
                self._loader.require_fair_reading(reading)
        identity = self._require_new(label, reading.weights)
        for other in state.others:
            self.left_out[f"{label}: {other}"] = (
                f"the file's {state.place or 'top level'} is judged"
            )
        for name, first in {**state.second_names, **reading.second_names}.items():
            self.left_out[f"{label}: {name}"] = f"it is a second name for {first}"
        if not self.files:
            self.settings, self.untrained = reading.settings, reading.untrained
            self.shown = reading.shown
        self._require_same_settings(label, reading)
        self.shown &= reading.shown
        if state.seed is None:
            self._samples[label] = sample_of(reading.weights)
        draw = int(identity[:7], 16) if state.seed is None else state.seed
        self.files.append(File(label, file.path, sha256, state.seed, draw, file.history))
        return None

    def _seed_of(self, file: Found) -> int | None:
        """The seed that the user gives the next file, in its name or in `seeds`."""
        if not file.position or file.position.seed is None:
            return next(iter(self._seeds[len(self.files) :]), None)
        if self._seeds:
            raise InputError("its name gives its seed, so leave out seeds=")
        return file.position.seed

    def _require_same_settings(self, label: str, reading: Reading) -> None:
        for key, ours in self.settings.items():
            if reading.settings[key] != ours:
                raise InputError(
                    f"{self.files[0].label} has {key}={ours} and {label} has "
                    f"{reading.settings[key]}; give each architecture a source of its own"
                )

    def _require_new(self, label: str, weights: Weights) -> str:
        """The weights' checksum, unless an earlier file holds them too, even in half precision."""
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


def _read(
    path: Path, seed: int | None, loader: Loader
) -> tuple[str, state_dicts.StateDict, Reading]:
    contents = state_dicts.read_bytes(path)
    state = state_dicts.state_dict_in(contents, loader.knows)
    if seed is not None and state.seed not in (None, seed):
        raise InputError(f"it was trained with seed {state.seed}, and seeds gives it {seed}")
    state = state if seed is None else state._replace(seed=seed)
    return hashlib.sha256(contents).hexdigest(), state, loader.read(state)


@contextmanager
def _about(label: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {label}: {error.strerror}") from error
    except Exception as error:  # The user's `build` runs here too.
        cause = error if isinstance(error, InputError) else with_place(error)
        raise InputError(f"cannot load {label}: {cause}") from error
