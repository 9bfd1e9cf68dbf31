"""A seed's snapshots: one file beside its checkpoint, and good for that checkpoint alone."""

from collections.abc import Mapping

import torch
from torch import Tensor

from circuitclaims.common.errors import TrainingError
from circuitclaims.model_zoo.spacing import Spacing
from circuitclaims.model_zoo.store.checkpoint import Checkpoint, identity
from circuitclaims.model_zoo.store.zoo import Zoo

EVERY_STEP = "all"
ANOTHER_RUN = (
    "training it again does not give the stored weights, so these snapshots would be of another "
    "run; add --zoo-retrain"
)


def history_entry(entry: str, spacing: Spacing) -> str:
    """The path of a seed's snapshots. Its ending differs, so that it is not taken for a model."""
    return f"{entry.removesuffix('.safetensors')}.{spacing.name}.history"


def bundled(
    final: Checkpoint, snapshots: Mapping[int, Mapping[str, Tensor]], spacing: Spacing
) -> Checkpoint:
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
    shared = ("recipe", "key", "seed", "reads", "versions")
    names = {field: final.metadata[field] for field in shared}
    own = {
        "snapshots": spacing.name,
        "steps": list(snapshots),
        "final": identity(final.weights),
    }
    return Checkpoint(weights, names | own)


def has_history(zoo: Zoo, entry: str, spacing: Spacing, *, repair: bool = False) -> bool:
    name = history_entry(entry, spacing)
    return zoo.has(name, repair=repair) and leads_to(zoo.read(name), zoo.read(entry))


def leads_to(history: Checkpoint, final: Checkpoint) -> bool:
    return bool(history.metadata["final"] == identity(final.weights))


def read_history(zoo: Zoo, entry: str, spacing: Spacing) -> dict[int, dict[str, Tensor]]:
    history = zoo.read(history_entry(entry, spacing))
    if not leads_to(history, zoo.read(entry)):
        raise TrainingError(zoo.failure(history_entry(entry, spacing)) or f"{entry}: {ANOTHER_RUN}")
    return _by_step(history)


def every_snapshot(zoo: Zoo, entry: str) -> dict[int, dict[str, Tensor]]:
    """The snapshots of all the histories that lead to this checkpoint, whatever their spacing."""
    found: dict[int, dict[str, Tensor]] = {}
    for path in zoo.folder.glob(f"{entry.removesuffix('.safetensors')}.*.history"):
        name = path.relative_to(zoo.folder).as_posix()
        if zoo.has(name) and zoo.has(entry) and leads_to(zoo.read(name), zoo.read(entry)):
            found |= _by_step(zoo.read(name))
    return dict(sorted(found.items()))


def _by_step(history: Checkpoint) -> dict[int, dict[str, Tensor]]:
    by_step: dict[int, dict[str, Tensor]] = {step: {} for step in history.metadata["steps"]}
    for name, weight in history.weights.items():
        step, _, own_name = name.partition("/")
        parts = zip(by_step, weight, strict=True) if step == EVERY_STEP else [(int(step), weight)]
        for own_step, part in parts:
            by_step[own_step][own_name] = part
    return by_step
