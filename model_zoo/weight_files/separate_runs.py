"""Are these files runs of their own, or snapshots along one? Names and weights must both say so."""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from statistics import median

import torch
from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.architecture import Weights

SAMPLED = 4096
STAGE = re.compile(
    r"(?i)(?<![a-z])(?:(?:epochs?|ep|steps?|iter(?:ation)?s?|it|checkpoint|ckpt)[-_= ]?\d+"
    r"|(?:val_|train_)?(?:loss|acc)[-_= ]?[\d.]*\d|best|last|latest|final)(?![a-z])[-_ ]?"
)
# Independent initialisations leave weights uncorrelated.
RELATED = 0.4
FEWEST_IN_A_PATH = 4


def sample_of(weights: Weights) -> Tensor:
    """Some of the weights, from the same places in every file of one architecture."""
    floats = [weight for _, weight in sorted(weights.items()) if weight.is_floating_point()]
    # Biases and norms start alike in every seed.
    matrices = [weight for weight in floats if weight.ndim > 1] or floats
    flat = torch.cat([torch.zeros(0), *(weight.flatten().float() for weight in matrices)])
    return flat[:: 1 + len(flat) // SAMPLED].nan_to_num(0, 0, 0).double()


def require_separate_runs(samples: Mapping[str, Tensor]) -> None:
    """Raise if files look like snapshots of one run. `samples` is by label, in natural order."""
    by_stage, by_number = defaultdict(list), defaultdict(list)
    for label in samples:
        by_stage[STAGE.sub("", label)].append(label)
        if "seed" not in (last_part := label.rpartition("/")[2]).lower():
            by_number[label.removesuffix(last_part) + re.sub(r"\d+", "", last_part)].append(label)
    for labels in by_stage.values():
        for first, second in pairwise(labels):
            if _correlation(samples[first], samples[second]) > RELATED:
                raise _refusal(first, second)
    for labels in by_number.values():
        if _lie_along_a_path([samples[label] for label in labels]):
            raise _refusal(*labels[:2])


def _correlation(first: Tensor, second: Tensor) -> float:
    """The correlation of two samples, without any frozen part, which every run would share."""
    moved = first != second if first.shape == second.shape else torch.zeros(0, dtype=torch.bool)
    if moved.sum() < 3:
        return 0.0
    return float(torch.stack([first[moved], second[moved]]).corrcoef()[0, 1])


def _lie_along_a_path(samples: list[Tensor]) -> bool:
    """Whether the samples look like steps along one training.

    Runs that start from one model end about equally far apart. Snapshots move ever further.
    """
    if len(samples) < FEWEST_IN_A_PATH or len({sample.shape for sample in samples}) > 1:
        return False
    from_start = [float(samples[0].dist(sample)) for sample in samples[1:]]
    steps = [float(first.dist(second)) for first, second in pairwise(samples)]
    is_moving_away = from_start == sorted(from_start) and from_start[-1] > 1.5 * median(steps)
    is_many_numbers = len(samples[0]) >= 64
    return is_moving_away and is_many_numbers and _correlation(*samples[-2:]) > RELATED


def _refusal(first: str, second: str) -> InputError:
    return InputError(
        f"{first} and {second} look like snapshots of one training run, which would count as "
        'many; mark the step, as in "runs/*/step_{step}.pt", or name one file from each run. If '
        "they are separate runs, give their seeds=[…]"
    )
