"""The recipes of the bundled studies. A setting that `stated` leaves out is our assumption."""

from typing import Any

from circuitclaims.model_zoo.sources.recipe import Recipe
from circuitclaims.model_zoo.sources.source import Plausible
from circuitclaims.model_zoo.tasks.extremum import Extremum
from circuitclaims.model_zoo.tasks.ioi import SymbolicIOI

_MAX_TASK = {"d_vocab", "length", "target"}
_MAX_MODEL = _MAX_TASK | {"n_layers", "n_heads", "d_model", "d_head", "d_mlp", "norm", "positions"}
_MAX_TRAINING = _MAX_MODEL | {"optimizer", "lr", "betas", "batch_size", "steps", "data"}
_LENGTH_FIVE = " The post's set-up leaves out length 5, so we follow length 6."
# The post gives no initialisation, and TransformerLens adds LayerNorm unless it is told not to.
_MAX_PLAUSIBLE: Plausible = {"init": ["torch", 0.02], "norm": ["ln"]}
# Our excerpt of the paper gives none of these.
_IOI_PLAUSIBLE: Plausible = {
    "d_model": [4, 16],
    "steps": [500, 5_000],
    "grad_clip": [1.0],
    "betas": [(0.9, 0.95)],
}


def _extremum(task: Extremum, steps: int, stated: set[str], remark: str = "") -> Recipe:
    note = f"The {task.target}imum of {task.length} tokens.{remark}"
    name = f"{task.target}{task.length}"
    return Recipe(name, task, steps=steps, stated=stated, note=note, plausible=_MAX_PLAUSIBLE)


MAX2 = _extremum(Extremum(2, data="split"), 5_000, _MAX_TRAINING)
MAX3 = _extremum(Extremum(3, data="split"), 10_000, _MAX_TRAINING)
MAX6 = _extremum(Extremum(6), 10_000, _MAX_TRAINING | {"held_out_size"})
MAX5 = _extremum(Extremum(5), 10_000, _MAX_MODEL, _LENGTH_FIVE)
MIN5 = _extremum(Extremum(5, target="min"), 10_000, _MAX_MODEL, _LENGTH_FIVE)
MAX4 = Recipe(
    "max4",
    Extremum(4, held_out_size=65_536),
    biases=False,
    optimizer="adamw",
    weight_decay=0.01,
    steps=3_000,
    stated=_MAX_TRAINING | {"biases", "weight_decay", "init"},
    note="The maximum of 4 tokens. This is the model of Gross et al.",
)


def _with_layer_norm(recipe: Recipe) -> Recipe:
    return recipe.variant(
        f"{recipe.name}-ln",
        norm="ln",
        afterwards="with LayerNorm",
        note="The post says that its model has no LayerNorm, but TransformerLens adds it by "
        "default. That the post's models had it is our inference, not a fact.",
    )


MAX2_LN, MAX3_LN, MAX5_LN, MAX6_LN, MIN5_LN = map(_with_layer_norm, (MAX2, MAX3, MAX5, MAX6, MIN5))


def _ioi(name: str, note: str, **settings: Any) -> Recipe:
    return Recipe(
        name,
        SymbolicIOI(),
        d_model=8,
        batch_size=60,
        optimizer="adamw",
        lr=0.1,
        weight_decay=0.01,
        schedule="onecycle",
        warmup=0.3,
        steps=2_000,
        seeds=32,
        baseline_seeds=128,
        stated={
            *("n_layers", "n_heads", "d_mlp", "positions", "batch_size"),
            *("optimizer", "lr", "weight_decay", "schedule"),
        },
        note=note,
        plausible=_IOI_PLAUSIBLE,
        **settings,
    )


IOI_1L2H = _ioi("ioi-1l2h", "IOI with one layer of two heads.", n_heads=2)
IOI_1L2H_NOPOS = _ioi(
    "ioi-1l2h-nopos", "IOI with two heads and no positions.", n_heads=2, positions=False
)
IOI_1L2H_NOPOS_CLIP = IOI_1L2H_NOPOS.variant(
    "ioi-1l2h-nopos-clip",
    grad_clip=1.0,
    afterwards="with clipped gradients",
    note="Our excerpt does not mention clipping. We found it among about ten settings tried, so "
    "this is no independent test of the paper.",
)
IOI_1L1H = _ioi("ioi-1l1h", "IOI with a single head.")
IOI_2L1H = _ioi("ioi-2l1h", "IOI with two layers of one head.", n_layers=2)

BUNDLED = {
    recipe.name: recipe
    for recipe in (
        *(MAX2, MAX3, MAX4, MAX5, MAX6, MIN5),
        *(MAX2_LN, MAX3_LN, MAX5_LN, MAX6_LN, MIN5_LN),
        *(IOI_1L1H, IOI_1L2H, IOI_1L2H_NOPOS, IOI_1L2H_NOPOS_CLIP, IOI_2L1H),
    )
}
