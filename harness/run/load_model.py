"""`load_model`: one model, for a notebook."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

from circuitclaims.model_zoo.errors import InputError, visible
from circuitclaims.model_zoo.model import Model
from circuitclaims.model_zoo.recipes import BUNDLED
from circuitclaims.model_zoo.seeds import CANONICAL_SEED
from circuitclaims.model_zoo.sources.models import Models, NoSnapshots
from circuitclaims.model_zoo.sources.released import FileSource
from circuitclaims.model_zoo.sources.source import ModelSource
from circuitclaims.model_zoo.store.zoo import Zoo
from circuitclaims.model_zoo.weight_files.finding import Files
from circuitclaims.model_zoo.weight_files.lens_loader import LensLoader
from circuitclaims.report.notices import how_read
from circuitclaims.run.downloading import download
from circuitclaims.run.measuring import label_of
from circuitclaims.run.ongoing import ONGOING, measuring_in
from circuitclaims.run.options import Options
from circuitclaims.run.plan import describe
from circuitclaims.run.progress import display_on
from circuitclaims.run.scheduler import Scheduler


def load_model(
    what: Files | ModelSource,
    seed: int | str | None = None,
    *,
    step: int | None = None,
    zoo_dir: str | Path | None = None,
    lens: bool = True,
    **settings: Any,
) -> Any:
    """A `TransformerBridge`, or the user's own module where the source has a `build`.

    Inside a claim it gives the run's own model, with any override.

    Args:
        what: A source, a bundled recipe's name, or TransformerLens-style files as `Released`
            takes them. A model that the zoo lacks is trained or downloaded first.
        seed: By default 123. Among files it is one's name or place, and by default the first.
            The path of a single file needs none, and ignores one.
        step: Gives the snapshot from this step, which a run with a history has stored.
        zoo_dir: The model store. By default $CIRCUITCLAIMS_ZOO, or else the user's cache.
        lens: If false, a source with a task gives the `Model` that a claim would get.
        settings: For files: what their tensors cannot show, such as norm="lnpre".
    """
    source, options, run_id = _source(what, lens, settings), Options(), None
    if run := ONGOING.get():
        run.note_loading()
        source, options, run_id = run.plan.in_effect(source), run.plan.options, run.run_id
    # What a training loads must not depend on the run that needed it.
    with display_on(sys.stderr) as display, measuring_in(None):
        scheduler = Scheduler(replace(options, zoo_dir=zoo_dir or options.zoo_dir), display, run_id)
        models = source.open(partial(download, scheduler.zoo.folder, display))
        # The path of one file says which model is meant, whatever the seed.
        is_moot = isinstance(seed, int) and models.labels and _is_one_file(what)
        if source.name in options.checkpoints:
            chosen = _file_with_seed(models, seed, source.name)
        else:
            chosen = _chosen(models.labels, None if is_moot else seed)
        scheduler.provide(models.chunks([chosen]) if step is None else [])
        for line in how_read(label_of(models, chosen), describe(source, models.facts)):
            display.say(visible(line))
    if step is None:
        model = models.take(chosen, scheduler.zoo)
    else:
        model = _snapshot(source, models, chosen, step, scheduler.zoo)
    return model.lens() if lens and isinstance(model, Model) else model


def _snapshot(source: ModelSource, models: Models, seed: int, step: int, zoo: Zoo) -> Any:
    try:
        loads = models.snapshots(seed, zoo)
    except NoSnapshots as why:
        raise InputError(f"{source.name} has no snapshots, since {why}") from None
    if step not in loads:
        stored = f"the steps {', '.join(map(str, loads))}" if loads else "none"
        raise InputError(
            f"there is no snapshot of {source.name} seed {seed} at step {step!r}; the zoo has "
            f"{stored}. evaluate(history=[{step}]) or --claims-history takes more"
        )
    return loads[step]()


def _source(what: Files | ModelSource, lens: bool, settings: dict[str, Any]) -> ModelSource:
    if isinstance(what, ModelSource) or (isinstance(what, str) and what in BUNDLED):
        if settings:
            raise InputError(f"{min(settings)}= is for files; for a source, make a variant")
        return what if isinstance(what, ModelSource) else BUNDLED[what]
    if not lens:
        raise InputError(f"lens=False needs a recipe, whose task a Model holds; got {what}")
    if isinstance(what, str) and what.replace("-", "_").isidentifier() and not Path(what).exists():
        raise InputError(f"{what} is neither a file nor a bundled recipe ({', '.join(BUNDLED)})")
    return FileSource("load_model", what, LensLoader(settings), settings)


def _is_one_file(what: Files | ModelSource) -> bool:
    return isinstance(what, str | os.PathLike) and Path(what).expanduser().is_file()


def _file_with_seed(models: Models, seed: int | str | None, name: str) -> int:
    """Among the files that stand in for a recipe."""
    for place in range(len(models.labels)):
        if seed is None or (models.knows_seed(place) and models.own_seed(place) == seed):
            return place
    raise InputError(f"files stand in for {name}, and none is known to have the seed {seed!r}")


def _chosen(labels: Sequence[str], seed: int | str | None) -> int:
    if seed is None:
        return 0 if labels else CANONICAL_SEED
    if labels and seed not in (*labels, *range(len(labels))):
        raise InputError(f"there is no file {seed!r}, but {', '.join(labels):.300}")
    if labels and isinstance(seed, str):
        return labels.index(seed)
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"a seed is a whole number of 0 or more, got {seed!r}")
    return int(seed)
