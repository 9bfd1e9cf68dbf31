"""The `circuitclaims` command. A subcommand's module loads only when it runs: torch is slow."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from circuitclaims.common.errors import InputError, TrainingError, visible

BAD_INPUT = 2
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A redirect on Windows has an encoding that lacks × and its like.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    if rest and "for_pytest" not in arguments:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.for_pytest = rest
    try:
        return int(resolve_name(f"{__name__}.{arguments.handler}")(arguments))
    except (InputError, TrainingError, OSError) as error:
        print(f"error: {visible(str(error))}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("Interrupted. Finished models are in the zoo; run again to go on.", file=sys.stderr)
        return INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="circuitclaims", description="Check the claims of interpretability write-ups."
    )
    parser.add_argument("--version", action="version", version=version("circuitclaims"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    _with_pytest(commands, "run", "judge the bundled claims")
    sweep = _with_pytest(commands, "sweep", "judge claims over a grid of settings")
    axis = "one axis of the grid; 2..6 is a range, and a pair is written 0.9:0.95"
    what = sweep.add_mutually_exclusive_group(required=True).add_argument
    what("--vary", action="append", metavar="KEY=V1,V2", help=axis)
    what(
        "--plausible", action="store_true", help="try each source's plausible values, one at a time"
    )
    own = "your own claims, in place of the bundled"
    sweep.add_argument("--claims", action="append", metavar="PATH", help=own)
    where = sweep.add_mutually_exclusive_group().add_argument
    where("--workers", type=int, metavar="N", help="local processes (default: the cores)")
    where("--scheduler", metavar="ADDRESS", help="train on this Dask cluster")

    add = _add(commands, "report", "report:report", "draw results.json or sweep.json again")
    add("results", type=Path)
    by_ending = "seeds is a CSV of every seed; default: by the ending of --out, or else html"
    add("--format", choices=("html", "markdown", "csv", "seeds", "latex"), help=by_ending)
    says = "a sweep.json of the same code, to say on each claim what it depends on"
    add("--with", dest="sweep", type=Path, metavar="SWEEP", help=says)
    beside = "default: the page beside the results, or standard output for a table"
    add("--out", type=Path, metavar="FILE", help=beside)

    add = _add(commands, "diff", "report:compare", "compare the results of two runs")
    add("first", type=Path, metavar="A.json")
    add("second", type=Path, metavar="B.json")
    add("--format", choices=("terminal", "markdown"), default="terminal")

    add = _add(commands, "sync", "sync:sync", "update the results that Markdown files quote")
    add("files", nargs="+", type=Path, metavar="FILE")
    sources = "results.json or baseline.json; may be repeated (default: reports/results.json)"
    add("--from", dest="sources", action="append", type=Path, metavar="JSON", help=sources)
    add("--check", action="store_true", help="write nothing, and exit with 1 if any is stale")

    add = _add(commands, "site", "site:site", "write a static site of several studies' reports")
    add("out", type=Path, metavar="OUT", help="the site's folder")
    add("results", nargs="+", type=Path, metavar="RESULTS", help="each study's results.json")
    add("--title", default="", help="the front page's title")

    zoo = commands.add_parser("zoo", help="look after the model store")
    actions = zoo.add_subparsers(required=True, metavar="ACTION")
    _on_zoo(actions, "list", "show the stored models")
    add = _on_zoo(actions, "train", "train or download the bundled recipes' models")
    add("recipes", nargs="*", metavar="RECIPE", help="default: all")
    add("--zoo-seeds", metavar="N|A:B")
    add("--zoo-set", metavar="[RECIPE.]KEY=VALUE", action="append", default=[])
    add("--zoo-mirror", metavar="SOURCE")
    add("--zoo-device", metavar="DEVICE", default="cpu")
    add("--zoo-compile", action="store_true")
    add("--zoo-backend", choices=("auto", "autograd", "fused"), default="auto")
    add("--zoo-retrain", action="store_true")
    add("--zoo-any-versions", action="store_true")
    _on_zoo(actions, "verify", "check every checkpoint against its checksum")
    _on_zoo(actions, "publish", "write a static mirror")("folder", type=Path, metavar="DIR")
    add = _on_zoo(actions, "prune", "show leftovers, and models that bundled recipes do not use")
    add("--yes", action="store_true", help="remove them")
    return parser


def _add(commands: Any, name: str, handler: str, help: str) -> Any:
    parser = commands.add_parser(name, help=help, description=help)
    parser.set_defaults(handler=handler)
    return parser.add_argument


def _with_pytest(commands: Any, name: str, help: str) -> Any:
    passed_on = "Other options go to pytest, such as -k, --zoo-seeds, --zoo-set and --claims-out."
    parser = commands.add_parser(name, help=help, epilog=passed_on, allow_abbrev=False)
    parser.set_defaults(handler=f"{name}:{name}", for_pytest=[])
    return parser


def _on_zoo(actions: Any, name: str, help: str) -> Any:
    add = _add(actions, name, f"zoo:{name}_models", help)
    add("--zoo-dir", metavar="DIR", help="default: $CIRCUITCLAIMS_ZOO, or the cache")
    return add
