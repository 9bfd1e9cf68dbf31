"""One zoo model, for a notebook."""

import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Any

from circuitclaims.measure.lens import new_bridge
from circuitclaims.measure.model import Model
from circuitclaims.model_zoo.checkpoint import Checkpoint
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.provision import cut_into_chunks, provision
from circuitclaims.model_zoo.recipe import Recipe, Snapshot
from circuitclaims.model_zoo.recipes import BUNDLED
from circuitclaims.model_zoo.seeds import CANONICAL_SEED
from circuitclaims.model_zoo.source import Hardware, ModelSource
from circuitclaims.model_zoo.store import Zoo, zoo_folder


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
    zoo = Zoo(zoo_folder(zoo_dir), warnings.warn)
    provision(cut_into_chunks([(source, [seed])]), zoo, Hardware(), partial(print, file=sys.stderr))
    loaded = source.load(seed, zoo)
    if not isinstance(loaded, Snapshot):
        return loaded
    return new_bridge(loaded.weights) if lens else Model(loaded)


def _from_path(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{path} is neither a file nor a bundled recipe ({', '.join(BUNDLED)})")
    try:
        checkpoint = Checkpoint.from_bytes(path.read_bytes())
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from error
    if checkpoint.metadata["kind"] != Recipe.kind:
        raise InputError(f"{path} holds a custom module; pass its CustomRecipe and seed")
    return new_bridge(checkpoint.weights)
