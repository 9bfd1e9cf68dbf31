"""A seed's snapshots: one file beside its checkpoint, and good for that checkpoint alone."""

from collections.abc import Mapping

import torch
from torch import Tensor

from circuitclaims.model_zoo.errors import TrainingError
from circuitclaims.model_zoo.store.checkpoint import Checkpoint, checksum
from circuitclaims.model_zoo.store.zoo import Zoo

EVERY_STEP = "all"
ANOTHER_RUN = (
    "training it again does not give the stored weights, so these snapshots would be of another "
    "run; add --zoo-retrain"
)


def history_entry(entry: str, count: int) -> str:
    """Not `.safetensors`, or a folder of checkpoints would seem to hold more models."""
    return f"{entry.removesuffix('.safetensors')}.{count}.history"


def bundled(
    final: Checkpoint, snapshots: Mapping[int, Mapping[str, Tensor]], count: int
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
    names = {field: final.metadata[field] for field in ("recipe", "key", "seed")}
    own = {"snapshots": count, "steps": list(snapshots), "final": checksum(final.weights, {})}
    return Checkpoint(weights, names | own)


def has_history(zoo: Zoo, entry: str, count: int, *, repair: bool = False) -> bool:
    name = history_entry(entry, count)
    return zoo.has(name, repair=repair) and leads_to(zoo.read(name), zoo.read(entry))


def leads_to(history: Checkpoint, final: Checkpoint) -> bool:
    return bool(history.metadata["final"] == checksum(final.weights, {}))


def read_history(zoo: Zoo, entry: str, count: int) -> dict[int, dict[str, Tensor]]:
    history = zoo.read(history_entry(entry, count))
    if not leads_to(history, zoo.read(entry)):
        raise TrainingError(zoo.failure(history_entry(entry, count)) or f"{entry}: {ANOTHER_RUN}")
    by_step: dict[int, dict[str, Tensor]] = {step: {} for step in history.metadata["steps"]}
    for name, weight in history.weights.items():
        step, _, own_name = name.partition("/")
        parts = zip(by_step, weight, strict=True) if step == EVERY_STEP else [(int(step), weight)]
        for own_step, part in parts:
            by_step[own_step][own_name] = part
    return by_step
