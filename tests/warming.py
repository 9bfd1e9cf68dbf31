"""Do once what the first run in a process would spend seconds on."""

import importlib
import importlib.metadata
import pkgutil
import sys
from argparse import Namespace

import pluggy


def import_everything(folders=("claims", "run", "model_zoo.sources")):
    for folder in folders:
        package = importlib.import_module(f"circuitclaims.{folder}")
        for module in pkgutil.iter_modules(package.__path__):
            if not module.name.startswith(("test_", "conftest", "__")):
                importlib.import_module(f"{package.__name__}.{module.name}")
    for plugin in (
        "pytest_html.plugin",
        "pytest_metadata.plugin",
        "xdist.plugin",
        "xdist.dsession",
    ):
        importlib.import_module(plugin)
    # Each run of pytest would read every installed package's entry points, once for each plugin.
    plugins = [
        Namespace(entry_points=found.entry_points, metadata=found.metadata, version=found.version)
        for found in importlib.metadata.distributions()
        if "pytest11" in found.entry_points.groups
    ]
    pluggy._manager.importlib = Namespace(metadata=Namespace(distributions=lambda: plugins))
    # It adds methods to fontTools's tables, and they would be lost if a run unloaded some of those.
    import fontTools.subset  # noqa: F401
    import scipy.stats  # noqa: F401
    import torch

    from circuitclaims import Evidence, Recipe, figure
    from circuitclaims.judge.records.results import Results
    from circuitclaims.measure import accuracy
    from circuitclaims.model_zoo.hardware import Hardware
    from circuitclaims.model_zoo.keys.ownership import is_own
    from circuitclaims.model_zoo.tasks.extremum import Extremum
    from circuitclaims.report.page import report_page

    # More threads only slow models this small, and a fork would lose them.
    torch.set_num_threads(1)
    recipe = Recipe("warm-up", Extremum(2, 8), steps=1)
    recipe.open().chunks([0])[0].train(Hardware())
    accuracy(recipe.untrained(0))
    plot = figure(caption="c", alt="a")(lambda canvas, _: canvas.subplots().plot([0]))
    plot.render(Evidence({}, None))
    report_page(Results(complete=True, claims=[]))
    for name in list(sys.modules):
        is_own(name)
