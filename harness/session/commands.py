"""The commands that repeat a run and that accept a change."""

import shlex
from pathlib import Path

import pytest

from circuitclaims.session.options import relative

BUNDLED_PACKAGE = "circuitclaims.claims"


def repeating_command(config: pytest.Config) -> str:
    """Only what shapes the results: where the zoo and the report lie is this machine's business."""
    option = config.option
    words = _runner(config) or ["pytest", *(_portable(arg, config) for arg in config.args)]
    words += ["-n", "auto"] if words[0] == "pytest" else []
    for flag, expression in (("-k", option.keyword), ("-m", option.markexpr)):
        words += [flag, expression] if expression else []
    words += [f"--deselect={node}" for node in option.deselect or []]
    words += [f"--ignore={_portable(path, config)}" for path in option.ignore or []]
    words += [f"--zoo-seeds={option.zoo_seeds}"] if option.zoo_seeds else []
    words += [f"--zoo-set={text}" for text in option.zoo_set or []]
    for recipe, _, path in (text.partition("=") for text in option.zoo_checkpoint or []):
        words.append(f"--zoo-checkpoint={recipe}={_portable(path, config)}")
    words += [f"--zoo-device={option.zoo_device}"] if option.zoo_device != "cpu" else []
    words += ["--zoo-compile"] if option.zoo_compile else []
    if option.claims_baseline:
        words.append(f"--claims-baseline={_portable(option.claims_baseline, config)}")
    return shlex.join(words + (["--claims-record"] if option.claims_record else []))


def accepting_command(config: pytest.Config, file: Path, claim_id: str) -> str:
    option = config.option
    words = _runner(config) or ["pytest", relative(file, config), "-n", "auto"]
    words += ["-k", claim_id, "--claims-record"]
    if option.claims_baseline:
        words.append(f"--claims-baseline={option.claims_baseline}")
        words += [f"--zoo-set={text}" for text in option.zoo_set or []]
    elif option.zoo_set:
        return f"put the overrides into the recipe, then: {shlex.join(words)}"
    return shlex.join(words)


def _runner(config: pytest.Config) -> list[str]:
    return ["circuitclaims", "run"] if config.args == [BUNDLED_PACKAGE] else []


def _portable(argument: str, config: pytest.Config) -> str:
    path, separator, rest = argument.partition("::")
    if not Path(path).is_absolute():
        return argument
    shown = relative(Path(path), config)
    return (Path(shown).name if Path(shown).is_absolute() else shown) + separator + rest
