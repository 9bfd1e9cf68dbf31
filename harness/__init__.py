"""Turn the numeric claims of interpretability write-ups into pytest tests over many seeds.

The names here are the public API, which docs/api.md describes. They load on first use, because
pytest imports this package in every project of the environment.

PYTEST_DONT_REWRITE stops a warning when our own command imports the package before pytest does.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from circuitclaims.declaring import Source, claim
    from circuitclaims.evidence import Evidence
    from circuitclaims.expectations import about, above, at_least, at_most, below, between
    from circuitclaims.figures import figure
    from circuitclaims.loading import load_model
    from circuitclaims.measure.model import Model
    from circuitclaims.model_zoo.custom import CustomRecipe
    from circuitclaims.model_zoo.pretrained import Pretrained
    from circuitclaims.model_zoo.recipe import Recipe
    from circuitclaims.model_zoo.task import Task

__all__ = [
    "CustomRecipe",
    "Evidence",
    "Model",
    "Pretrained",
    "Recipe",
    "Source",
    "Task",
    "about",
    "above",
    "at_least",
    "at_most",
    "below",
    "between",
    "claim",
    "figure",
    "load_model",
]

_HOMES = {
    "CustomRecipe": "model_zoo.custom",
    "Evidence": "evidence",
    "Model": "measure.model",
    "Pretrained": "model_zoo.pretrained",
    "Recipe": "model_zoo.recipe",
    "Source": "declaring",
    "Task": "model_zoo.task",
    "claim": "declaring",
    "figure": "figures",
    "load_model": "loading",
} | dict.fromkeys(["about", "above", "at_least", "at_most", "below", "between"], "expectations")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
