"""The pytest plugin's options, hooks and fixtures.

It loads in every pytest run of the environment, so it imports the rest only once a claim is seen.
"""

from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

import pytest

from circuitclaims.plugin.collected import COLLECTED, Collected
from circuitclaims.plugin.conftests import before_loading
from circuitclaims.plugin.controller import CONTROLLER, Controller


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("circuitclaims", "claims over many seeds")

    def add(name: str, help: str, metavar: str | None = None, **how: Any) -> None:
        group.addoption(name, help=help, **how, **({"metavar": metavar} if metavar else {}))

    add(
        "--zoo-dir",
        "Where models are stored. By default $CIRCUITCLAIMS_ZOO, or else circuitclaims/zoo in the "
        "user's cache folder.",
        "DIR",
    )
    add(
        "--zoo-seeds",
        "The first N of the seeds 123, 0, 1, 2, and so on, for every recipe. A:B takes the seeds "
        "from A up to but not including B, and 0,1,2 takes those. `baseline` takes those that a "
        "recording would. The run then adds no others.",
        "N",
    )
    add(
        "--zoo-set",
        "Override a setting of every recipe that has it, or of one as RECIPE.KEY. Repeatable.",
        "KEY=VALUE",
        action="append",
    )
    add(
        "--zoo-checkpoint",
        "Judge this file, folder, pattern or address in place of the recipe's seeds.",
        "RECIPE=PATH",
        action="append",
    )
    add(
        "--zoo-mirror",
        "A URL, a folder or hf://[datasets/]owner/repo[@revision] to try before training.",
        "SOURCE",
    )
    add("--zoo-retrain", "Train again what the zoo already holds.", action="store_true")
    add(
        "--zoo-any-versions",
        "Keep the models that other versions of the libraries trained.",
        action="store_true",
    )
    add(
        "--zoo-device",
        "Where to train: cpu (the default), cuda or cuda:N. Measuring is always on the CPU.",
        "DEVICE",
        default="cpu",
    )
    add(
        "--zoo-compile",
        "Train by autograd under torch.compile, which needs a C++ compiler.",
        action="store_true",
    )
    add(
        "--zoo-backend",
        "What computes gradients. auto takes the fused step where it is installed and applies.",
        choices=("auto", "autograd", "fused"),
        default="auto",
    )
    add("--claims-out", "Where the report goes. By default reports.", "DIR", default="reports")
    add(
        "--claims-baseline",
        "By default baseline.json beside the claim's file. A file that you name must exist, unless "
        "the run records.",
        "FILE",
    )
    add("--claims-record", "Write this run into the baseline.", action="store_true")
    add(
        "--claims-only",
        "Run exactly this check. With --claims-record, it gets at least as many seeds as its entry "
        "had. Repeatable.",
        "ID",
        action="append",
    )
    add(
        "--claims-retire",
        "Remove this check from the baseline, and run nothing. Repeatable.",
        "ID",
        action="append",
    )
    add(
        "--claims-settle",
        "Double a claim's seeds while more could change its verdict or show a regression, up to "
        "MOST (256). It cannot go with --claims-record.",
        "MOST",
        nargs="?",
        const=True,
    )
    add(
        "--claims-history",
        "Also judge each claim on snapshots of its training: N on a log scale (12), linear:N, or "
        "steps such as 100,150,200.",
        "STEPS",
        nargs="?",
        const=True,
    )
    add(
        "--claims-fail-on",
        "What else fails the run: drift, any unreplicated verdict, or missing, for a run that "
        "judges no claim. A regression always does. Repeatable.",
        choices=("regression", "drift", "unreplicated", "missing"),
        action="append",
    )
    add(
        "--claims-figures",
        "Also write each plot to figures/ in the output folder.",
        choices=("pdf", "svg", "png"),
    )
    parser.addini("claims_title", "The report's title.")
    parser.addini("claims_intro", "The report's opening paragraph.")
    parser.addini("claims_repository", "The address of the study's code, for the report.")
    parser.addini("claims_html", "Also write pytest.html.", type="bool", default=False)


def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> None:
    _keep_paths_from_bare_options(args)
    before_loading(early_config, parser, args)


def _keep_paths_from_bare_options(args: list[str]) -> None:
    """Keep the option in `pytest --claims-settle claims/` from taking the folder as its value."""
    for place in reversed(range(len(args) - 1)):
        following = args[place + 1]
        is_bare = args[place] in ("--claims-settle", "--claims-history") and not following.isdigit()
        if is_bare and Path(following.partition("::")[0]).exists():
            args.append(args.pop(place))


# Before pytest-html, which reads its options once.
@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "claim: a test made by circuitclaims.claim")
    config.stash[COLLECTED] = Collected(config)
    config.pluginmanager.register(config.stash[COLLECTED])
    if not hasattr(config, "workerinput"):
        config.stash[CONTROLLER] = Controller(config)
        config.pluginmanager.register(config.stash[CONTROLLER])
    option = config.option
    if (
        option.zoo_seeds is not None
        or option.zoo_set
        or option.zoo_checkpoint
        or option.claims_settle
        or option.claims_history
        or option.claims_baseline
    ):
        from circuitclaims.plugin.command_line import reject_mistyped

        reject_mistyped(config)


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, name: str, obj: object) -> Any:
    # A namespace may hold anything, even objects that answer to every attribute.
    function = obj.__func__ if type(obj) in (staticmethod, classmethod) else obj  # type: ignore[attr-defined]
    if type(function) is FunctionType and vars(function).get("_claim_cases"):
        from circuitclaims.plugin.items import make_items

        return make_items(collector, name, function)
    return None


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if not report.passed and item.get_closest_marker("claim"):
        from circuitclaims.plugin.judging import make_printable

        make_printable(report)
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    has_claims = any(item.get_closest_marker("claim") for item in session.items)
    # A baseline without its claims is a study that has gone missing.
    if has_claims or session.config.stash[COLLECTED].baselines(session.config):
        from circuitclaims.plugin.judging import start

        start(session)


@pytest.fixture(scope="session")
def _claim_models(pytestconfig: pytest.Config) -> None:
    """Fill the zoo. The scope is the widest, so that no test's own fixtures reach training."""
    from circuitclaims.plugin.judging import PROVISION

    pytestconfig.stash[PROVISION]()


@pytest.fixture
def _claim_judge(request: pytest.FixtureRequest, _claim_models: None) -> Callable[..., None]:
    """A function that takes the claim's function, and runs it over the seeds."""
    from circuitclaims.plugin.items import refuse_shadowed_fixtures
    from circuitclaims.plugin.judging import JUDGING

    refuse_shadowed_fixtures(request)
    return partial(request.config.stash[JUDGING], request.node)
