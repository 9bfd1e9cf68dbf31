"""The `circuitclaims` command. Each subcommand imports what it needs only when it runs."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version

from circuitclaims.cli import reading, running, zoo
from circuitclaims.model_zoo.errors import InputError, TrainingError

BAD_INPUT = 2
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="circuitclaims", description="Check the claims of interpretability write-ups."
    )
    parser.add_argument("--version", action="version", version=version("circuitclaims"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (running, reading, zoo):
        module.add_commands(commands)
    arguments, rest = parser.parse_known_args(argv)
    if rest and "for_pytest" not in arguments:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.for_pytest = rest
    try:
        return int(arguments.handler(arguments))
    except (InputError, TrainingError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("Interrupted. Finished models are in the zoo; run again to go on.", file=sys.stderr)
        return INTERRUPTED
