"""The command line's options, parsed."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest

from circuitclaims.judge.results import Results
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.overrides import Override
from circuitclaims.model_zoo.seeds import parse_seeds


@dataclass(frozen=True)
class Embedding:
    """Set by a sweep, which wants the verdicts alone: no gate, control, figure or file."""

    run_id: str
    deliver: Callable[[Results], None]


EMBEDDING = pytest.StashKey[Embedding]()


@dataclass(frozen=True)
class Options:
    zoo_dir: Path | None
    seeds: list[int] | None
    overrides: list[Override]
    checkpoints: dict[str, Path]
    mirror: str | None
    device: str
    compiled: bool
    out: Path
    baseline: Path | None
    recording: bool
    fail_on: str
    embedding: Embedding | None

    @classmethod
    def of(cls, config: pytest.Config) -> "Options":
        option, here = config.option, config.invocation_params.dir

        def path(text: str) -> Path:
            return here / Path(text).expanduser()

        checkpoints = {}
        for text in option.zoo_checkpoint or []:
            recipe, _, place = text.partition("=")
            if not recipe or not place:
                raise InputError(f"--zoo-checkpoint takes RECIPE=PATH, got {text!r}")
            if recipe in checkpoints:
                raise InputError(f"--zoo-checkpoint names {recipe} twice; give one folder of files")
            checkpoints[recipe] = path(place)
        if checkpoints and option.zoo_seeds is not None:
            raise InputError("--zoo-checkpoint judges files in place of seeds; drop --zoo-seeds")
        return cls(
            zoo_dir=path(option.zoo_dir) if option.zoo_dir else None,
            seeds=None if option.zoo_seeds is None else parse_seeds(option.zoo_seeds),
            overrides=[Override.parse(text) for text in option.zoo_set or []],
            checkpoints=checkpoints,
            mirror=option.zoo_mirror,
            device=option.zoo_device,
            compiled=option.zoo_compile,
            out=path(option.claims_out),
            baseline=path(option.claims_baseline) if option.claims_baseline else None,
            recording=option.claims_record,
            fail_on=option.claims_fail_on,
            embedding=config.stash.get(EMBEDDING, None),
        )


def reject_mistyped(config: pytest.Config) -> None:
    """Fail at once, before any worker spends seconds on imports."""
    try:
        Options.of(config)
    except InputError as error:
        raise pytest.UsageError(str(error)) from None


def relative(path: Path, config: pytest.Config) -> str:
    """A path as the user would type it from where they ran pytest."""
    here = config.invocation_params.dir
    return os.path.relpath(path, here) if path.is_relative_to(here) else str(path)
