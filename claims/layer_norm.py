"""Each of the max post's published figures is also checked on the same recipe with LayerNorm."""

from typing import TypeVar

from circuitclaims import Recipe
from circuitclaims.model_zoo.recipes import BUNDLED

Bands = TypeVar("Bands")


def also_with_ln(*recipes: Recipe) -> list[Recipe]:
    return [*recipes, *map(_twin, recipes)]


def same_with_ln(by_recipe: dict[Recipe, Bands]) -> dict[Recipe, Bands]:
    """No threshold or margin is chosen anew."""
    return by_recipe | {_twin(recipe): bands for recipe, bands in by_recipe.items()}


def _twin(recipe: Recipe) -> Recipe:
    return BUNDLED[f"{recipe.name}-ln"]
