"""Reading pytest's command line."""

import argparse
import os
import re
from pathlib import Path

import pytest

from circuitclaims.common.errors import InputError
from circuitclaims.common.privacy import SECRET_OPTION
from circuitclaims.common.privacy import is_secret as is_secret_setting
from circuitclaims.model_zoo.seeds import most_seeds, parse_seeds
from circuitclaims.model_zoo.sources.overrides import Override
from circuitclaims.model_zoo.spacing import spacing_from
from circuitclaims.plugin.conftests import studys_options
from circuitclaims.run.options import MOST_SEEDS_TO_SETTLE, Options

MASKED_ARGUMENT = re.compile(r"…/|^\((hidden|address)\)$|^--.*\((hidden|address|user|host)\)")

BASELINE_SEEDS = "baseline"


def options_of(config: pytest.Config) -> Options:
    _refuse_masks(config)
    option, checkpoints = config.option, dict[str, Path | str]()
    for text in option.zoo_checkpoint or []:
        recipe, _, place = text.partition("=")
        if not recipe or not place:
            raise InputError(f"--zoo-checkpoint takes RECIPE=PATH, got {text!r}")
        if recipe in checkpoints:
            raise InputError(f"--zoo-checkpoint names {recipe} twice; give one folder of files")
        checkpoints[recipe] = place if "://" in place else absolute(place, config)
    if checkpoints and option.zoo_seeds is not None:
        raise InputError("--zoo-checkpoint judges files in place of seeds; drop --zoo-seeds")
    most = MOST_SEEDS_TO_SETTLE if option.claims_settle is True else option.claims_settle
    return Options(
        zoo_dir=absolute(option.zoo_dir, config) if option.zoo_dir else None,
        seeds=None if option.zoo_seeds in (None, BASELINE_SEEDS) else parse_seeds(option.zoo_seeds),
        baseline_seeds=option.zoo_seeds == BASELINE_SEEDS,
        overrides=[Override.parse(text) for text in option.zoo_set or []],
        checkpoints=checkpoints,
        mirror=option.zoo_mirror,
        device=option.zoo_device,
        compiled=option.zoo_compile,
        backend=option.zoo_backend,
        retrain=option.zoo_retrain,
        any_versions=option.zoo_any_versions,
        only=option.claims_only or (),
        fail_on=option.claims_fail_on or (),
        baseline=absolute(option.claims_baseline, config) if option.claims_baseline else None,
        recording=option.claims_record,
        repository=config.getini("claims_repository") or None,
        title=config.getini("claims_title"),
        intro=config.getini("claims_intro"),
        figures=option.claims_figures and (out_folder(config) / "figures", option.claims_figures),
        settle=None if most is None else most_seeds(most, "--claims-settle"),
        history=spacing_from(option.claims_history, "--claims-history"),
    )


def reject_mistyped(config: pytest.Config) -> None:
    """Fail at once, before any worker spends seconds on imports."""
    try:
        options_of(config)
    except InputError as error:
        raise pytest.UsageError(str(error)) from None


def out_folder(config: pytest.Config) -> Path:
    return absolute(config.option.claims_out, config)


def relative(path: Path, config: pytest.Config) -> str:
    """A path as the user would type it from where they ran pytest."""
    here = config.invocation_params.dir
    return Path(os.path.relpath(path, here) if path.is_relative_to(here) else path).as_posix()


def secrets_of(config: pytest.Config) -> list[str]:
    """The values that the command line gives under a secret's name. An error may repeat them."""
    settings = (text.partition("=") for text in config.option.zoo_set or [])
    secrets = [value for name, _, value in settings if is_secret_setting(name, value)]
    for action, values in studys_options(config).items():
        secrets += map(str, values) if is_secret(action) else []
    return secrets


def is_secret(action: argparse.Action) -> bool:
    return any(map(SECRET_OPTION.search, [action.dest, *action.option_strings]))


def absolute(text: str, config: pytest.Config) -> Path:
    return config.invocation_params.dir / Path(text).expanduser()


def _refuse_masks(config: pytest.Config) -> None:
    """Refuse a masked command from a shared report, which would record into a folder named `…`."""
    for word in map(str, config.invocation_params.args):
        if MASKED_ARGUMENT.search(word):
            raise InputError(
                f"{word} was masked for sharing; put the real path or value in place of the mask"
            )
