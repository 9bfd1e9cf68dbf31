"""`load_model`: one zoo model, for a notebook."""

import sys
from pathlib import Path
from typing import Any

from circuitclaims.model_zoo.architecture import Operations
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.lens import new_bridge
from circuitclaims.model_zoo.model import Model
from circuitclaims.model_zoo.recipes import BUNDLED
from circuitclaims.model_zoo.seeds import CANONICAL_SEED
from circuitclaims.model_zoo.sources.recipe import Recipe
from circuitclaims.model_zoo.sources.source import ModelSource
from circuitclaims.model_zoo.store.checkpoint import Checkpoint
from circuitclaims.run.options import Options
from circuitclaims.run.progress import display_on
from circuitclaims.run.scheduler import Scheduler


def load_model(
    what: str | Path | ModelSource,
    seed: int = CANONICAL_SEED,
    *,
    zoo_dir: str | Path | None = None,
    lens: bool = True,
) -> Any:
    """A `TransformerBridge`, from a bundled recipe's name, a recipe, or a checkpoint's path.

    A model that the zoo lacks is trained first. A `CustomRecipe` gives its own module.
    Without `lens`, a `Recipe` gives the `Model` that a claim would get.
    """
    if not isinstance(what, ModelSource) and what not in BUNDLED:
        if not lens:
            raise InputError(f"lens=False needs a recipe, whose task a Model holds; got {what}")
        return _from_path(Path(what))
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"a seed is a whole number of 0 or more, got {seed!r}")
    source = what if isinstance(what, ModelSource) else BUNDLED[str(what)]
    source.refresh()
    with display_on(sys.stderr) as display:
        scheduler = Scheduler(Options(zoo_dir=zoo_dir), display)
        scheduler.provide(source.chunks([seed]))
    model = source.load(seed, scheduler.zoo)
    return model.lens() if lens and isinstance(model, Model) else model


def _from_path(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{path} is neither a file nor a bundled recipe ({', '.join(BUNDLED)})")
    try:
        checkpoint = Checkpoint.from_bytes(path.read_bytes())
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from error
    if checkpoint.metadata["kind"] != Recipe.kind:
        raise InputError(f"{path} holds a custom module; pass its CustomRecipe and seed")
    return new_bridge(checkpoint.weights, Operations.of_checkpoint(checkpoint.metadata))
