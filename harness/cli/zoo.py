"""`zoo list | train | verify | publish | prune`."""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from circuitclaims.common.errors import InputError
from circuitclaims.common.grouping import grouped
from circuitclaims.model_zoo.location import zoo_folder
from circuitclaims.model_zoo.recipes import BUNDLED
from circuitclaims.model_zoo.seeds import parse_seeds
from circuitclaims.model_zoo.sources.overrides import Override, changed, changes_by_source
from circuitclaims.model_zoo.store.maintenance import (
    checkpoints,
    histories,
    prunable,
    publish,
    read_sound,
    remove,
    stored_settings,
)
from circuitclaims.report.tables import Table
from circuitclaims.report.words.plain import setting
from circuitclaims.run.options import Options
from circuitclaims.run.progress import display_on
from circuitclaims.run.scheduler import Scheduler


def _existing_zoo(arguments: argparse.Namespace) -> Path:
    folder = zoo_folder(arguments.zoo_dir)
    if not folder.is_dir():
        raise InputError(f"there is no zoo at {folder}")
    return folder


def _bundled_folders() -> dict[str, str]:
    return {name: recipe.open().folder for name, recipe in BUNDLED.items()}


def list_models(arguments: argparse.Namespace) -> int:
    zoo, bundled, rows = zoo_folder(arguments.zoo_dir), _bundled_folders(), []
    folders = grouped(sorted(checkpoints(zoo) + histories(zoo)), lambda path: path.parent.name)
    for name, variants in grouped(folders, lambda folder: folder.rpartition("-")[0]).items():
        differing = _differing_settings([folders[folder][0] for folder in variants])
        for folder, settings in zip(variants, differing, strict=True):
            seeds = sum(path.suffix == ".safetensors" for path in folders[folder])
            size = f"{sum(path.stat().st_size for path in folders[folder]) / 1e6:.1f} MB"
            status = "current" if folder == bundled.get(name) else "other settings or code"
            status = status if name in bundled else "not bundled"
            rows.append([name, folder.rpartition("-")[2], str(seeds), size, status, settings])
    header = ["recipe", "cache key", "seeds", "size", "status", "settings that differ"]
    lines = Table(header, rows).terminal()
    print("\n".join([f"The zoo at {zoo}", *(lines if rows else ["holds no models."])]))
    return 0


def _differing_settings(files: Sequence[Path]) -> list[str]:
    """The settings in which each variant of a recipe differs, from one file of each."""
    if len(files) == 1:
        return [""]
    settings = [{n: setting(value) for n, value in stored_settings(file).items()} for file in files]
    values = grouped({pair for own in settings for pair in own.items()}, lambda pair: pair[0])
    texts = [" ".join(f"{n}={v}" for n, v in own.items() if values[n][1:]) for own in settings]
    counts = Counter(texts)
    return [f"{text} (the code differs)" if counts[text] > 1 else text for text in texts]


def train_models(arguments: argparse.Namespace) -> int:
    if unknown := [name for name in arguments.recipes if name not in BUNDLED]:
        raise InputError(f"unknown recipe {unknown[0]!r}; the recipes are {', '.join(BUNDLED)}")
    recipes = [BUNDLED[name] for name in arguments.recipes or BUNDLED]
    overrides = [Override.parse(text) for text in arguments.zoo_set]
    sources = [changed(*pair) for pair in changes_by_source(recipes, overrides).items()]
    seeds = None if arguments.zoo_seeds is None else parse_seeds(arguments.zoo_seeds)
    options = Options(
        zoo_dir=arguments.zoo_dir,
        mirror=arguments.zoo_mirror,
        device=arguments.zoo_device,
        compiled=arguments.zoo_compile,
        backend=arguments.zoo_backend,
        retrain=arguments.zoo_retrain,
        any_versions=arguments.zoo_any_versions,
    )
    opened = {source.open(): seeds or source.default_seeds() for source in sources}
    chunks = [chunk for models, own in opened.items() for chunk in models.chunks(own)]
    with display_on(sys.stdout) as display:
        scheduler = Scheduler(options, display)
        scheduler.hardware.require_present()
        scheduler.provide(chunks)
    zoo, wanted = scheduler.zoo, [entry for chunk in chunks for entry in chunk.entries]
    for reason in dict.fromkeys(filter(None, map(zoo.failure, wanted))):
        print(f"error: {reason}", file=sys.stderr)
    stored = sum(zoo.has(entry) and (zoo.folder / entry).exists() for entry in wanted)
    print(f"{stored} of {len(wanted)} models are in {zoo.folder}")
    return 0 if stored == len(wanted) else 1


def verify_models(arguments: argparse.Namespace) -> int:
    zoo = _existing_zoo(arguments)
    paths, faults = checkpoints(zoo) + histories(zoo), 0
    for path in paths:
        try:
            read_sound(path)
        except InputError as error:
            faults += 1
            print(f"{path.relative_to(zoo)}: {error}")
    print(f"{len(paths) - faults} of {len(paths)} checkpoints are sound.")
    return 1 if faults else 0


def publish_models(arguments: argparse.Namespace) -> int:
    count, faults = publish(_existing_zoo(arguments), arguments.folder)
    sys.stderr.writelines(f"left out {fault}\n" for fault in faults)
    print(f"Published {count} models to {arguments.folder}")
    return 1 if faults else 0


def prune_models(arguments: argparse.Namespace) -> int:
    zoo, bundled = _existing_zoo(arguments), _bundled_folders()
    paths = prunable(zoo, bundled.keys(), set(bundled.values()))
    sys.stdout.writelines(f"{path.relative_to(zoo)}\n" for path in paths)
    amount = f"{len(paths)} files, {sum(path.stat().st_size for path in paths) / 1e6:.1f} MB"
    if not paths:
        print("Nothing to remove.")
    elif arguments.yes:
        remove(paths)
        print(f"Removed {amount}.")
    else:
        print(f"Would remove {amount}. Add --yes to remove them.")
    return 0
