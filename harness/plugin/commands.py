"""The commands that repeat a run, or accept a change."""

import argparse
import os
from collections.abc import Collection, Sequence
from pathlib import Path

import pytest

from circuitclaims.common.installed import is_bundled
from circuitclaims.common.privacy import HIDDEN, shareable
from circuitclaims.judge.baseline import FEWEST_SEEDS_TO_RECORD
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.results import Results
from circuitclaims.plugin import selections
from circuitclaims.plugin.command_line import BASELINE_SEEDS, absolute, is_secret
from circuitclaims.plugin.conftests import BUNDLED_PACKAGE, studys_options
from circuitclaims.report.failures import by_cause
from circuitclaims.report.words.plain import command_text
from circuitclaims.run.events import Planned
from circuitclaims.run.options import Options

RUNNER = ["circuitclaims", "run"]


class Repeating:
    """Writes a run's commands, for its own terminal or, if `shared`, for a reader of its report."""

    def __init__(self, config: pytest.Config, options: Options, *, shared: bool = False) -> None:
        self._config, self._options, self._top = config, options, _top_of_the_study(config)
        self._is_shared, here = shared, config.invocation_params.dir
        # A reader has a copy of the study, in another place.
        self._here = self._top if shared and not here.is_relative_to(self._top) else here

    @property
    def folder(self) -> str:
        """Where the command runs, from the top of the study."""
        return "/".join(self._here.relative_to(self._top).parts)

    def run(self) -> str:
        start = RUNNER if self._is_all_bundled else ["pytest", *self._paths(), "-n", "auto"]
        return command_text([*start, *self._shaping_options()])

    def accepting(self, claims: Sequence[ClaimResult], among: Collection[str]) -> str:
        """The command that records exactly these claims, which are some of `among`."""
        option, options = self._config.option, self._options
        words = [*self._start(), *self._selecting_options(), *self._studys_options()]
        # The usual baseline is never recorded with overrides.
        words += self._overrides() if option.claims_baseline else []
        recorded = (claim.baseline.seeds for claim in claims if claim.baseline)
        if len(options.seeds or ()) >= max([FEWEST_SEEDS_TO_RECORD, *recorded]):
            words.append(f"--zoo-seeds={option.zoo_seeds}")
        words += self._training_options()
        if not self._is_shared:
            words += [f"--zoo-dir={self._path(option.zoo_dir)}"] if option.zoo_dir else []
        words += [*self._baseline(), "--claims-record"]
        named = selections.written([claim.id for claim in claims], among)
        return command_text([*words, *(f"--claims-only={name}" for name in named)])

    def retiring(self, claim_ids: Collection[str], among: Collection[str]) -> str:
        """The command that removes exactly these entries, which are some of `among`."""
        words = [*self._start(), *self._selecting_options(), *self._studys_options()]
        named = (f"--claims-retire={name}" for name in selections.written(claim_ids, among))
        return command_text([*words, *self._baseline(), *named])

    def _start(self) -> list[str]:
        config = self._config
        if config.args == [BUNDLED_PACKAGE]:
            return RUNNER
        paths = ["--pyargs", *config.args] if config.option.pyargs else map(self._path, config.args)
        has_workers = hasattr(config, "workerinput") or config.getoption("numprocesses", 0)
        return ["pytest", *paths, *(["-n", "auto"] if has_workers else [])]

    def sweep(self, start: str) -> str:
        paths = [] if self._is_all_bundled else self._paths()
        words = [path if path == "--pyargs" else f"--claims={path}" for path in paths]
        return f"{start} {command_text([*words, *self._shaping_options()])}".strip()

    @property
    def _is_all_bundled(self) -> bool:
        return list(map(self._as_bundled, self._config.args)) == [BUNDLED_PACKAGE]

    def _paths(self) -> list[str]:
        arguments = self._config.args
        if all(modules := list(map(self._as_bundled, arguments))):
            return ["--pyargs", *modules]
        return (
            ["--pyargs", *arguments]
            if self._config.option.pyargs
            else [*map(self._path, arguments)]
        )

    def _as_bundled(self, argument: str) -> str:
        """A bundled file's name in the installed package, which works from any folder.

        Else empty.
        """
        text, separator, node = argument.partition("::")
        if is_bundled((path := absolute(text, self._config)) / "conftest.py"):
            return BUNDLED_PACKAGE
        if is_bundled(path):
            return f"{BUNDLED_PACKAGE}.{path.stem}{separator}{node}"
        return argument if argument.startswith(BUNDLED_PACKAGE) else ""

    def _path(self, argument: str) -> str:
        """A path for the command.

        One outside the study stays absolute, and so is masked if shared.
        """
        text, separator, node = argument.partition("::")
        is_from_here = (
            not Path(text).is_absolute() and self._here == self._config.invocation_params.dir
        )
        if is_from_here or "://" in text:
            return argument
        path = Path(os.path.normpath(absolute(text, self._config)))
        shown = os.path.relpath(path, self._here) if path.is_relative_to(self._top) else path
        return Path(shown).as_posix() + separator + node

    def _value(self, value: object) -> str:
        return self._path(str(value)) if Path(str(value)).is_absolute() else str(value)

    def _shaping_options(self) -> list[str]:
        """The options that shape the results.

        Where the zoo and the report lie is not among them.
        """
        option, options = self._config.option, self._options
        words = [*self._selecting_options(), *self._studys_options()]
        words += [f"--claims-only={name}" for name in options.only]
        # To repeat a recording is to measure its seeds, and to leave the reader's baseline alone.
        is_recording = options.recording and not options.checkpoints
        if seeds := option.zoo_seeds or (BASELINE_SEEDS if is_recording else None):
            words.append(f"--zoo-seeds={seeds}")
        words += self._overrides()
        for recipe, _, path in (text.partition("=") for text in option.zoo_checkpoint or []):
            words.append(f"--zoo-checkpoint={recipe}={self._path(path)}")
        words += self._training_options()
        if options.settle and not options.recording:
            words.append(f"--claims-settle={options.settle}")
        if options.history:
            words.append(f"--claims-history={options.history}".removesuffix("=True"))
        words += [f"--claims-fail-on={what}" for what in options.fail_on]
        return words + self._baseline()

    def _selecting_options(self) -> list[str]:
        option, words = self._config.option, list[str]()
        words += ["-c", self._path(option.inifilename)] if option.inifilename else []
        for flag, expression in (("-k", option.keyword), ("-m", option.markexpr)):
            words += [flag, expression] if expression else []
        words += [f"--deselect={node}" for node in option.deselect or []]
        words += [f"--ignore={self._path(path)}" for path in option.ignore or []]
        return words + [f"--ignore-glob={pattern}" for pattern in option.ignore_glob or []]

    def _studys_options(self) -> list[str]:
        given = studys_options(self._config).items()
        return [word for action, values in given for word in self._as_typed(action, values)]

    def _overrides(self) -> list[str]:
        settings = (str(override).partition("=") for override in self._options.overrides)
        return [f"--zoo-set={key}={self._value(value)}" for key, _, value in settings]

    def _training_options(self) -> list[str]:
        option = self._config.option
        words = [f"--zoo-device={option.zoo_device}"] if option.zoo_device != "cpu" else []
        words += ["--zoo-compile"] if option.zoo_compile else []
        words += [f"--zoo-backend={option.zoo_backend}"] if option.zoo_backend != "auto" else []
        return words + (["--zoo-any-versions"] if option.zoo_any_versions else [])

    def _baseline(self) -> list[str]:
        given = self._config.option.claims_baseline
        return [f"--claims-baseline={self._path(given)}"] if given else []

    def _as_typed(self, action: argparse.Action, values: list[object]) -> list[str]:
        name = max(action.option_strings, key=len)
        if action.nargs == 0:
            return [name] if values == [action.const] else []
        texts = [HIDDEN] if is_secret(action) else list(map(self._value, values))
        # Unlike our own options, these may name the user or the host.
        texts = shareable(texts) if self._is_shared else texts
        return (
            [f"{name}={text}" for text in texts] if action.nargs in (None, "?") else [name, *texts]
        )


def _top_of_the_study(config: pytest.Config) -> Path:
    """The study's git repository, or else the folder that pytest takes for its root."""
    named = config.args[0].partition("::")[0]
    path = Path(os.path.normpath(absolute(named, config)))
    folder = path if path.is_dir() else path.parent
    repository = next((f for f in (folder, *folder.parents) if (f / ".git").exists()), None)
    # Without a configuration, pytest's root is where two paths meet, which may be /home.
    is_apart = Path(named).is_absolute() and not path.is_relative_to(config.invocation_params.dir)
    return repository or (folder if is_apart and not config.inipath else config.rootpath)


def with_commands(results: Results, plan: Planned, repeating: Repeating) -> Results:
    """The results, with one command for each cause of failure, and one for missing claims."""
    commands: dict[str, str] = {}
    for group in by_cause(results.claims):
        if acceptable := [claim for claim in group if claim.accept]:
            command = repeating.accepting(acceptable, plan.selectable)
            commands |= dict.fromkeys((claim.id for claim in acceptable), command)
    claims = [
        claim.replaced(accept=commands.get(claim.id, claim.accept)) for claim in results.claims
    ]
    retire = repeating.retiring(results.run.missing, plan.recorded) if results.run.missing else ""
    return results.replaced(claims=claims, run=results.run.replaced(retire=retire))
