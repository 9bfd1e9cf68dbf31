"""A seed's snapshots: files beside its checkpoint, and good for that checkpoint alone."""

from collections.abc import Iterator, Mapping

import torch

from circuitclaims.common.errors import TrainingError
from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.spacing import Spacing
from circuitclaims.model_zoo.store.checkpoint import Checkpoint, identity
from circuitclaims.model_zoo.store.zoo import Zoo

EVERY_STEP = "all"
# A reader holds one file at a time, so its memory does not grow with the steps.
MOST_BYTES_IN_A_FILE = 2**23
SHARED_FIELDS = ("recipe", "key", "seed", "reads", "versions", "needs")
ANOTHER_RUN = (
    "training it again does not give the stored weights, so these snapshots would be of another "
    "run; add --zoo-retrain"
)


class StoredSnapshots(Mapping[int, Weights]):
    """A checkpoint's weights by step. They are read when they are asked for."""

    def __init__(self, zoo: Zoo, entry: str, files: Mapping[int, str]) -> None:
        self._zoo, self._entry, self._files = zoo, entry, dict(sorted(files.items()))
        self._loaded: dict[int, Weights] = {}

    def __getitem__(self, step: int) -> Weights:
        if step not in self._loaded:
            self._loaded.clear()
            self._loaded = _by_step(_read(self._zoo, self._entry, self._files[step]))
        return self._loaded[step]

    def __iter__(self) -> Iterator[int]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def history_entry(entry: str, spacing: Spacing, part: int = 0) -> str:
    """The path of a seed's snapshots. Its ending differs, so that it is not taken for a model."""
    return f"{entry.removesuffix('.safetensors')}.{_name(spacing, part)}.history"


def bundles(final: Checkpoint, snapshots: Mapping[int, Weights], spacing: Spacing) -> list[bytes]:
    """The files of a seed's snapshots. The first lists the steps that the others hold."""
    steps = list(snapshots)
    size = sum(weight.nbytes for weight in final.weights.values())
    room = max(1, MOST_BYTES_IN_A_FILE // max(1, size))
    parts = [steps[start : start + room] for start in range(0, max(1, len(steps)), room)]
    shared = {n: final.metadata[n] for n in SHARED_FIELDS if n in final.metadata}
    shared["final"] = identity(final.weights)
    files = []
    for part, own in enumerate(parts):
        metadata = shared | {"snapshots": _name(spacing, part), "steps": own}
        if part == 0:
            metadata["later"] = parts[1:]
        weights = _stacked({step: snapshots[step] for step in own})
        files.append(Checkpoint(weights, metadata).to_bytes())
    return files


def _name(spacing: Spacing, part: int) -> int | str:
    return f"{spacing.name}-part{part}" if part else spacing.name


def _stacked(snapshots: Mapping[int, Weights]) -> Weights:
    weights = {}
    for name in dict.fromkeys(name for own in snapshots.values() for name in own):
        series = {step: own[name] for step, own in snapshots.items() if name in own}
        # Saving has a cost for each tensor, which would show beside a tiny model's training.
        if (
            len(series) == len(snapshots)
            and len({(w.shape, w.dtype) for w in series.values()}) == 1
        ):
            weights[f"{EVERY_STEP}/{name}"] = torch.stack([*series.values()])
        else:
            weights |= {f"{step}/{name}": weight for step, weight in series.items()}
    return weights


def has_history(zoo: Zoo, entry: str, spacing: Spacing, *, repair: bool = False) -> bool:
    def has(name: str) -> bool:
        return zoo.has(name, repair=repair) and leads_to(zoo.read(name), zoo.read(entry))

    if not has(first := history_entry(entry, spacing)):
        return False
    return all(map(has, set(_files(zoo, entry, spacing).values()) - {first}))


def leads_to(history: Checkpoint, final: Checkpoint) -> bool:
    return bool(history.metadata["final"] == identity(final.weights))


def read_history(zoo: Zoo, entry: str, spacing: Spacing) -> StoredSnapshots:
    return StoredSnapshots(zoo, entry, _files(zoo, entry, spacing))


def every_snapshot(zoo: Zoo, entry: str) -> StoredSnapshots:
    """The snapshots of all the histories that lead to this checkpoint, whatever their spacing."""
    files: dict[int, str] = {}
    for path in zoo.folder.glob(f"{entry.removesuffix('.safetensors')}.*.history"):
        name = path.relative_to(zoo.folder).as_posix()
        if zoo.has(name) and zoo.has(entry) and leads_to(zoo.read(name), zoo.read(entry)):
            files |= dict.fromkeys(zoo.read(name).metadata["steps"], name)
    return StoredSnapshots(zoo, entry, files)


def _files(zoo: Zoo, entry: str, spacing: Spacing) -> dict[int, str]:
    """The file that holds each step."""
    first = _read(zoo, entry, history_entry(entry, spacing)).metadata
    parts = enumerate([first["steps"], *first.get("later", [])])
    return {step: history_entry(entry, spacing, part) for part, steps in parts for step in steps}


def _read(zoo: Zoo, entry: str, name: str) -> Checkpoint:
    if not leads_to(history := zoo.read(name), zoo.read(entry)):
        raise TrainingError(zoo.failure(name) or f"{entry}: {ANOTHER_RUN}")
    return history


def _by_step(history: Checkpoint) -> dict[int, Weights]:
    by_step: dict[int, Weights] = {step: {} for step in history.metadata["steps"]}
    for name, weight in history.weights.items():
        step, _, own_name = name.partition("/")
        parts = zip(by_step, weight, strict=True) if step == EVERY_STEP else [(int(step), weight)]
        for own_step, part in parts:
            by_step[own_step][own_name] = part
    return by_step
