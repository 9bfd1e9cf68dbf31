"""`load_model`: one model, for a notebook, a claim or a training that needs another."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

from circuitclaims.common.errors import InputError, visible
from circuitclaims.common.unit import Unit
from circuitclaims.model_zoo.model import Model
from circuitclaims.model_zoo.recipes import BUNDLED
from circuitclaims.model_zoo.seeds import CANONICAL_SEED
from circuitclaims.model_zoo.sources.released import FileSource
from circuitclaims.model_zoo.sources.run import Run
from circuitclaims.model_zoo.sources.source import SourceOfRuns
from circuitclaims.model_zoo.weight_files.finding import Files
from circuitclaims.model_zoo.weight_files.lens_loader import LensLoader
from circuitclaims.report.words.notices import how_read
from circuitclaims.run.downloading import download
from circuitclaims.run.ongoing import ONGOING, measuring_in
from circuitclaims.run.options import Options
from circuitclaims.run.plan import describe
from circuitclaims.run.progress import display_on
from circuitclaims.run.scheduler import Scheduler


def load_model(
    what: Files | SourceOfRuns,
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
        seed: By default 123. Among files without a `{seed}` it is one's name or place, and by
            default the first. The path of a single file needs none, and ignores one.
        step: Gives the snapshot from this step, which a file or an earlier history has stored.
        zoo_dir: The model store. By default $CIRCUITCLAIMS_ZOO, or else the user's cache.
        lens: If false, a source with a task gives the `Model` that a claim would get.
        settings: For files: what their tensors cannot show, such as norm="lnpre".
    """
    source, options, run_id = _source(what, lens, settings), Options(), None
    if ongoing := ONGOING.get():
        ongoing.note_loading()
        source, options, run_id = (
            ongoing.plan.in_effect(source),
            ongoing.plan.options,
            ongoing.run_id,
        )
    # What a training loads must not depend on the run that needed it.
    with display_on(sys.stderr) as display, measuring_in(None):
        scheduler = Scheduler(replace(options, zoo_dir=zoo_dir or options.zoo_dir), display, run_id)
        opened = source.open(partial(download, scheduler.zoo.folder, display))
        if opened.fixed_count is None:
            seeds = [_checked_seed(seed)]
            scheduler.provide(opened.chunks(seeds) if step is None else [])
            (run,) = opened.runs(seeds, scheduler.zoo)
        elif source.name in options.checkpoints or _names_a_seed(
            opened.runs([], scheduler.zoo), seed
        ):
            run = _file_with_seed(opened.runs([], scheduler.zoo), seed)
        else:
            # The path of one file says which model is meant, whatever the seed.
            is_moot = isinstance(seed, int) and _is_one_file(what)
            run = _file_named(opened.runs([], scheduler.zoo), None if is_moot else seed)
        for line in how_read(run.label, describe(source, opened.facts)):
            display.say(visible(line))
    model = run.model_to_keep() if step is None else _snapshot(run.with_snapshots(None), step)
    return model.lens() if lens and isinstance(model, Model) else model


def _snapshot(run: Run, step: int) -> Any:
    if step not in run.steps:
        stored = f"the steps {', '.join(map(str, run.steps))}" if run.steps else "none"
        remedy = f"the zoo has {stored}. evaluate(history=[{step}]) or --claims-history takes more"
        raise InputError(
            f"there is no snapshot of {run.source.name} {run} at step {step!r}; "
            + (f"its files have {stored}" if run.unit.is_file else remedy)
        )
    return run.model(step)


def _source(what: Files | SourceOfRuns, lens: bool, settings: dict[str, Any]) -> SourceOfRuns:
    if isinstance(what, SourceOfRuns) or (isinstance(what, str) and what in BUNDLED):
        if settings:
            raise InputError(f"{min(settings)}= is for files; for a source, make a variant")
        return what if isinstance(what, SourceOfRuns) else BUNDLED[what]
    if not lens:
        raise InputError(f"lens=False needs a recipe, whose task a Model holds; got {what}")
    if isinstance(what, str) and what.replace("-", "_").isidentifier() and not Path(what).exists():
        raise InputError(f"{what} is neither a file nor a bundled recipe ({', '.join(BUNDLED)})")
    return FileSource("load_model", what, LensLoader(settings), settings)


def _is_one_file(what: Files | SourceOfRuns) -> bool:
    return isinstance(what, str | os.PathLike) and Path(what).expanduser().is_file()


def _names_a_seed(runs: Sequence[Run], seed: int | str | None) -> bool:
    return isinstance(seed, int) and runs[0].unit is Unit.RUN and runs[0].seed is not None


def _file_with_seed(runs: Sequence[Run], seed: int | str | None) -> Run:
    """The file that was trained with this seed."""
    for run in runs:
        if seed is None or run.seed == seed:
            return run
    raise InputError(f"none of the files of {run.source.name} is known to have the seed {seed!r}")


def _file_named(runs: Sequence[Run], name_or_place: int | str | None) -> Run:
    for place, run in enumerate(runs):
        if name_or_place in (None, place, run.label):
            return run
    labels = ", ".join(run.label for run in runs)
    raise InputError(f"there is no file {name_or_place!r}, but {labels:.300}")


def _checked_seed(seed: int | str | None) -> int:
    if seed is None:
        return CANONICAL_SEED
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"a seed is a whole number of 0 or more, got {seed!r}")
    return int(seed)
