"""Linear probes, scored on examples that they were not fitted to."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from circuitclaims.common.errors import InputError
from circuitclaims.measure.sequences import Sequences, as_tensor, require_one_each
from circuitclaims.model_zoo.tasks.task import NO_ANSWER

HELD_OUT_SHARE = 0.25
FEWEST_EXAMPLES = 20
PENALTIES = np.logspace(-4, 6, 11)
SAME_WITHIN = 1e-5


def probe(activations: Any, targets: Any) -> dict[str, float]:
    """How well a linear map reads the targets from the activations, on held-out examples.

    `activations` is [example, width] or [example, position, width], and `targets` has the same
    axes before the width. Integers, booleans and strings are classes, and give `accuracy`. Floats
    may have a last axis of their own, and give `r2` and `mse`. Each comes again with shuffled
    targets, as `shuffled_accuracy` and so on.
    """
    features, answers, is_asked = _by_position(activations, targets)
    is_held_out = _held_out(features, is_asked)
    fitted, scored = is_asked & ~is_held_out[:, None], is_asked & is_held_out[:, None]
    if answers.is_floating_point():
        score = _regression
    else:
        score = _classification
        _require_known_classes(answers[fitted], answers[scored])
    real, shuffled = (
        score(*(x.numpy() for x in (features[fitted], y[fitted], features[scored], y[scored])))
        for y in (answers, _shuffled(answers, is_asked))
    )
    return real | {f"shuffled_{name}": value for name, value in shuffled.items()}


def _by_position(activations: Any, targets: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Activations [example, position, width], their targets, and where there is a target."""
    features = as_tensor("activations", activations).detach().cpu().double()
    features = features[:, None] if features.ndim == 1 else features
    if features.ndim not in (2, 3):
        raise InputError(
            "activations must be [example, width] or [example, position, width], "
            f"got shape {tuple(features.shape)}"
        )
    given = Sequences.of("targets", _numbered(targets))
    require_one_each("targets", len(given), len(features))
    answers, axes = given.padded.detach().cpu(), features.shape[:-1]
    own_axes = answers.ndim - len(axes)
    if answers.shape[: len(axes)] != axes or own_axes > int(answers.is_floating_point()):
        raise InputError(
            f"activations of shape {tuple(features.shape)} need a target for each of "
            f"{tuple(axes)}, got shape {tuple(answers.shape)}. Choose a position with at=, and "
            "give several numbers for one example as floats"
        )
    if features.ndim == 2:
        features, answers = features[:, None], answers[:, None]
    is_asked = torch.ones(features.shape[:2], dtype=torch.bool)
    if given.is_ragged and len(axes) == 2:
        is_asked = torch.arange(features.shape[1]) < given.lengths[:, None]
    if answers.is_floating_point():
        answers = answers.double().reshape(*is_asked.shape, -1)
    else:
        answers = answers.long()
        is_asked &= answers != NO_ANSWER
    for name, values in ("activations", features), ("targets", answers):
        if not values[is_asked].isfinite().all():
            raise InputError(
                f"some {name} are not finite. Where prompts differ in length, give the targets "
                "as a list with one sequence for each"
            )
    return features, answers, is_asked


def _numbered(targets: Any) -> Any:
    """The targets, with numbers in the place of strings."""
    if isinstance(targets, Collection) and isinstance(next(iter(targets), None), str):
        return np.unique(list(targets), return_inverse=True)[1]
    return targets


def _held_out(features: Tensor, is_asked: Tensor) -> Tensor:
    """Which examples are scored. One that is repeated stays on one side, as if it came once."""
    flat = torch.where(is_asked[..., None], features, 0).flatten(1)
    # Repeats may differ by rounding, so they are found as neighbours along a random direction.
    places, order = (flat @ torch.randn(flat.shape[1], dtype=torch.float64)).sort()
    is_new = places.diff(prepend=places[:1]) > SAME_WITHIN * places.std(correction=0)
    kinds = is_new.cumsum(0)[order.argsort()]
    asked = kinds[is_asked.any(1)].unique()
    if len(asked) < FEWEST_EXAMPLES:
        raise InputError(
            f"a probe holds out a quarter of its examples, so it needs at least {FEWEST_EXAMPLES} "
            f"whose activations differ; there are {len(asked)}"
        )
    chosen = asked[torch.randperm(len(asked))[: int(len(asked) * HELD_OUT_SHARE)]]
    return torch.isin(kinds, chosen)


def _require_known_classes(fitted: Tensor, scored: Tensor) -> None:
    if len(fitted.unique()) < 2:
        raise InputError("the examples to which the probe is fitted have only one class")
    if torch.isin(scored, fitted).double().mean() < 0.5:
        raise InputError(
            f"there are too few examples for {len(torch.cat([fitted, scored]).unique())} classes: "
            "most held-out ones have a class that the probe has not seen. If the targets are "
            "quantities, give them as floats"
        )


def _shuffled(answers: Tensor, is_asked: Tensor) -> Tensor:
    """The targets, moved between examples. Each stays at its position."""
    shuffled = answers.clone()
    for position, asked in enumerate(is_asked.T):
        own = answers[asked, position]
        shuffled[asked, position] = own[torch.randperm(len(own))]
    return shuffled


def _classification(x: Any, y: Any, new_x: Any, new_y: Any) -> dict[str, float]:
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    fitted = make_pipeline(StandardScaler(), LogisticRegression(max_iter=5000)).fit(x, y)
    return {"accuracy": float(fitted.score(new_x, new_y))}


def _regression(x: Any, y: Any, new_x: Any, new_y: Any) -> dict[str, float]:
    from sklearn.linear_model import RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if not np.ptp(new_y, axis=0).any():
        raise InputError("the held-out targets are all the same, so there is nothing to read")
    fitted = make_pipeline(StandardScaler(), RidgeCV(PENALTIES)).fit(x, y)
    error = float(np.square(fitted.predict(new_x).reshape(new_y.shape) - new_y).mean())
    return {"r2": 1 - error / float(new_y.var(axis=0).mean()), "mse": error}
