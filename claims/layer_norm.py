"""Each of the max post's published values is also checked on the same recipe with LayerNorm."""

from typing import TypeVar

from circuitclaims import Recipe
from circuitclaims.model_zoo import recipes

Bands = TypeVar("Bands")

WITH_LN = {
    recipes.MAX2: recipes.MAX2_LN,
    recipes.MAX3: recipes.MAX3_LN,
    recipes.MAX5: recipes.MAX5_LN,
    recipes.MAX6: recipes.MAX6_LN,
    recipes.MIN5: recipes.MIN5_LN,
}


def also_with_ln(*plain: Recipe) -> list[Recipe]:
    return [*plain, *(WITH_LN[recipe] for recipe in plain)]


def same_with_ln(by_recipe: dict[Recipe, Bands]) -> dict[Recipe, Bands]:
    """The same bands, for the LayerNorm variants too. No threshold or margin is chosen anew."""
    return by_recipe | {WITH_LN[recipe]: bands for recipe, bands in by_recipe.items()}
