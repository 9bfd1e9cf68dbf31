"""`load_model`: one model, for a notebook."""

import os
import sys
from functools import partial
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any

from circuitclaims.model_zoo.errors import InputError, visible
from circuitclaims.model_zoo.model import Model
from circuitclaims.model_zoo.recipes import BUNDLED
from circuitclaims.model_zoo.sources.lens_weights import LensLoader, require_known
from circuitclaims.model_zoo.sources.opened_files import OpenedFiles
from circuitclaims.model_zoo.sources.source import ModelSource
from circuitclaims.model_zoo.sources.weight_files import Download, Files, find, places
from circuitclaims.report.terminal import MOST_NAMED
from circuitclaims.run.downloading import download
from circuitclaims.run.options import Options
from circuitclaims.run.progress import display_on
from circuitclaims.run.scheduler import Scheduler


def load_model(
    what: Files | ModelSource,
    seed: int | str | None = None,
    *,
    zoo_dir: str | Path | None = None,
    lens: bool = True,
    **settings: Any,
) -> Any:
    """A `TransformerBridge`, or the user's own module where the source has a `build`.

    Args:
        what: A source, a bundled recipe's name, or TransformerLens-style files as `Released`
            takes them. A model that the zoo lacks is trained or downloaded first.
        seed: By default 123. Among files it is one's name or place, and by default the first.
            The path of a single file needs none, and ignores one.
        zoo_dir: The model store. By default $CIRCUITCLAIMS_ZOO, or else the user's cache.
        lens: If false, a source with a task gives the `Model` that a claim would get.
        settings: For files: what their tensors cannot show, such as norm="lnpre".
    """
    with display_on(sys.stderr) as display:
        scheduler = Scheduler(Options(zoo_dir=zoo_dir), display)
        source = _source(what, lens, settings, partial(download, scheduler.zoo.folder, display))
        # The path of one file says which model is meant, whatever the seed.
        is_moot = isinstance(seed, int) and source.has_fixed_models and _is_one_file(what)
        chosen = _chosen(source, None if is_moot else seed)
        scheduler.provide(source.chunks([chosen]))
        known = {*source.shown, *source.stated, *settings} if source.shown else None
        if assumed := [k for k in source.setting_values() if known and k not in known]:
            listed = ", ".join(f"{key}={source.setting_values()[key]}" for key in assumed)
            display.say(f"{source.label(chosen)} is read with {listed}, which it cannot show")
        for left_out, reason in islice(source.left_out.items(), MOST_NAMED):
            display.say(visible(f"Left out: {left_out} ({reason})"))
    model = source.take(chosen, scheduler.zoo)
    return model.lens() if lens and isinstance(model, Model) else model


def _source(
    what: Files | ModelSource, lens: bool, settings: dict[str, Any], fetch: Download
) -> ModelSource:
    if isinstance(what, ModelSource) or (isinstance(what, str) and what in BUNDLED):
        if settings:
            raise InputError(f"{min(settings)}= is for files; for a source, make a variant")
        source = what if isinstance(what, ModelSource) else BUNDLED[what]
        source.refresh()
        return source.opened(fetch)
    if not lens:
        raise InputError(f"lens=False needs a recipe, whose task a Model holds; got {what}")
    if isinstance(what, str) and what.replace("-", "_").isidentifier() and not Path(what).exists():
        raise InputError(f"{what} is neither a file nor a bundled recipe ({', '.join(BUNDLED)})")
    require_known(settings)
    return OpenedFiles(find(places(what), fetch), LensLoader(settings))


def _is_one_file(what: Files | ModelSource) -> bool:
    return isinstance(what, str | os.PathLike) and Path(what).expanduser().is_file()


def _chosen(source: ModelSource, seed: int | str | None) -> int:
    usual = source.choose_seeds(None)
    if seed is None:
        return usual[0]
    if source.has_fixed_models:
        labels = list(map(source.label, usual))
        if seed not in (*labels, *usual):
            raise InputError(f"there is no file {seed!r}, but {', '.join(labels):.300}")
        return labels.index(seed) if isinstance(seed, str) else int(seed)
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"a seed is a whole number of 0 or more, got {seed!r}")
    return int(seed)
