"""The user's conftest.py files: when they are loaded, and the options that they add."""

import argparse
from collections.abc import Collection

import pytest

BUNDLED_PACKAGE = "circuitclaims.claims"
_BEFORE = pytest.StashKey[tuple[pytest.Parser, Collection[str]]]()


def before_loading(config: pytest.Config, parser: pytest.Parser, args: list[str]) -> None:
    known = config.known_args_namespace
    config.stash[_BEFORE] = parser, set(vars(known))
    # pytest would load ./conftest.py and ./tests/conftest.py, whatever they import or patch.
    # The bundled claims do without them, unless one has to explain an option.
    if known.file_or_dir == [BUNDLED_PACKAGE] and not parser.parse_known_and_unknown_args(args)[1]:
        known.noconftest = True
        config.pluginmanager.import_plugin(f"{BUNDLED_PACKAGE}.conftest")


def studys_options(config: pytest.Config) -> dict[argparse.Action, list[object]]:
    """The options that a conftest.py adds and this run sets. A fixture may pass them to a claim."""
    from circuitclaims.common.pytest_internals import options_of_parser

    if _BEFORE not in config.stash:  # A conftest.py has loaded this plugin.
        return {}
    (parser, known), values = config.stash[_BEFORE], vars(config.option)
    actions, ungrouped = options_of_parser(parser) or (_as_typed(config), set())
    return {
        action: value if isinstance(value, list) else [value]
        for action in actions
        if action.dest in (values.keys() - known) | ungrouped
        and (value := values[action.dest]) != action.default
    }


def _as_typed(config: pytest.Config) -> list[argparse.Action]:
    """The command line's options, where each is stored under its own name, as most are."""
    flags = {str(word).partition("=")[0] for word in config.invocation_params.args}
    actions = []
    for flag in sorted(flag for flag in flags if flag.startswith("--")):
        name = flag[2:].replace("-", "_")
        is_switch = isinstance(value := vars(config.option).get(name), bool)
        actions.append(argparse.Action([flag], name, nargs=0 if is_switch else None, const=value))
    return actions
