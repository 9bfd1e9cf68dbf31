"""`zoo list | train | verify | publish | prune`."""

import argparse
import sys
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from circuitclaims.model_zoo.errors import InputError


def add_commands(commands: Any) -> None:
    zoo = commands.add_parser("zoo", help="look after the model store")
    actions = zoo.add_subparsers(required=True, metavar="ACTION")

    def add(name: str, handler: object, help: str) -> Any:
        parser = actions.add_parser(name, help=help, description=help)
        parser.add_argument(
            "--zoo-dir", metavar="DIR", help="default: $CIRCUITCLAIMS_ZOO, or the cache"
        )
        parser.set_defaults(handler=handler)
        return parser

    add("list", _list, "show the stored models")
    train = add("train", _train, "train or download the bundled recipes' models")
    train.add_argument("recipes", nargs="*", metavar="RECIPE", help="default: all")
    train.add_argument("--zoo-seeds", metavar="N|A:B")
    train.add_argument("--zoo-set", metavar="[RECIPE.]KEY=VALUE", action="append", default=[])
    train.add_argument("--zoo-mirror", metavar="SOURCE")
    train.add_argument("--zoo-device", metavar="DEVICE", default="cpu")
    train.add_argument("--zoo-compile", action="store_true")
    add("verify", _verify, "check every checkpoint against its checksum")
    add("publish", _publish, "write a static mirror").add_argument(
        "folder", type=Path, metavar="DIR"
    )
    prune = add("prune", _prune, "show leftovers, and models that the bundled recipes do not use")
    prune.add_argument("--yes", action="store_true", help="remove them")


def _existing_zoo(arguments: argparse.Namespace) -> Path:
    from circuitclaims.model_zoo.store import zoo_folder

    folder = zoo_folder(arguments.zoo_dir)
    if not folder.is_dir():
        raise InputError(f"there is no zoo at {folder}")
    return folder


def _bundled_folders() -> dict[str, str]:
    from circuitclaims.model_zoo.recipes import BUNDLED
    from circuitclaims.model_zoo.store import folder_name

    return {name: folder_name(recipe) for name, recipe in BUNDLED.items()}


def _list(arguments: argparse.Namespace) -> int:
    from circuitclaims.model_zoo.store import zoo_folder
    from circuitclaims.model_zoo.upkeep import checkpoints
    from circuitclaims.report.tables import Table

    zoo, bundled, rows = zoo_folder(arguments.zoo_dir), _bundled_folders(), []
    for folder, group in groupby(checkpoints(zoo), key=lambda path: path.parent.name):
        paths = list(group)
        name, _, key = folder.rpartition("-")
        status = "current" if folder == bundled.get(name) else "other settings or code"
        size = f"{sum(path.stat().st_size for path in paths) / 1e6:.1f} MB"
        rows.append(
            [name, key, str(len(paths)), size, status if name in bundled else "not bundled"]
        )
    lines = Table(["recipe", "key", "seeds", "size", "status"], rows).terminal()
    print("\n".join([f"The zoo at {zoo}", *(lines if rows else ["holds no models."])]))
    return 0


def _train(arguments: argparse.Namespace) -> int:
    from circuitclaims.model_zoo.mirror import Mirror
    from circuitclaims.model_zoo.overrides import Override, apply_overrides
    from circuitclaims.model_zoo.provision import cut_into_chunks, provision
    from circuitclaims.model_zoo.recipes import BUNDLED
    from circuitclaims.model_zoo.seeds import parse_seeds
    from circuitclaims.model_zoo.source import Hardware
    from circuitclaims.model_zoo.store import Zoo, zoo_folder

    if unknown := [name for name in arguments.recipes if name not in BUNDLED]:
        raise InputError(f"unknown recipe {unknown[0]!r}; the recipes are {', '.join(BUNDLED)}")
    recipes = [BUNDLED[name] for name in arguments.recipes or BUNDLED]
    sources = apply_overrides(recipes, [Override.parse(text) for text in arguments.zoo_set])
    seeds = None if arguments.zoo_seeds is None else parse_seeds(arguments.zoo_seeds)
    hardware = Hardware(arguments.zoo_device, arguments.zoo_compile)
    hardware.require_present()
    mirror = Mirror(arguments.zoo_mirror) if arguments.zoo_mirror else None
    zoo = Zoo(zoo_folder(arguments.zoo_dir), partial(print, "warning:", file=sys.stderr))

    chunks = cut_into_chunks((source, source.choose_seeds(seeds)) for source in sources.values())
    provision(chunks, zoo, hardware, partial(print, flush=True), mirror)
    wanted = [(chunk.source, seed) for chunk in chunks for seed in chunk.seeds]
    for reason in dict.fromkeys(filter(None, (zoo.failure(*model) for model in wanted))):
        print(f"error: {reason}", file=sys.stderr)
    stored = sum(zoo.path(*model).exists() for model in wanted)
    print(f"{stored} of {len(wanted)} models are in {zoo.folder}")
    return 0 if stored == len(wanted) else 1


def _verify(arguments: argparse.Namespace) -> int:
    from circuitclaims.model_zoo.upkeep import checkpoints, read_sound

    zoo = _existing_zoo(arguments)
    paths, faults = checkpoints(zoo), 0
    for path in paths:
        try:
            read_sound(path)
        except InputError as error:
            faults += 1
            print(f"{path.relative_to(zoo)}: {error}")
    print(f"{len(paths) - faults} of {len(paths)} checkpoints are sound.")
    return 1 if faults else 0


def _publish(arguments: argparse.Namespace) -> int:
    from circuitclaims.model_zoo.upkeep import publish

    count, faults = publish(_existing_zoo(arguments), arguments.folder)
    sys.stderr.writelines(f"left out {fault}\n" for fault in faults)
    print(f"Published {count} models to {arguments.folder}")
    return 1 if faults else 0


def _prune(arguments: argparse.Namespace) -> int:
    from circuitclaims.model_zoo.upkeep import prunable, remove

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
