"""The largest job that the stacked trainer takes on. It is checked before anything is allocated."""

from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.settings import Settings
from circuitclaims.model_zoo.tasks.task import LONGEST_SEQUENCE, Task

MOST_PARAMETERS = 100_000_000
MOST_ACTIVATIONS = 1_000_000_000
MOST_LAYERS = 1000
MOST_STEPS = 10**15


def parameters(task: Task, settings: Settings) -> int:
    """How many parameters one seed's matrices have."""
    layer = 4 * settings.n_heads * settings.head_width + 2 * settings.d_mlp
    embeddings = 2 * task.d_vocab + (settings.n_ctx or task.length)
    return int(settings.d_model * (embeddings + settings.n_layers * layer))


def require_within_limits(task: Task, settings: Settings) -> None:
    heads = settings.n_heads * (settings.head_width + task.length)
    stream = task.length * settings.n_layers * (settings.d_model + heads + settings.d_mlp)
    activations = settings.batch_size * (stream + task.d_vocab)
    for what, size, limit in (
        ("n_layers", settings.n_layers, MOST_LAYERS),
        ("length", task.length, LONGEST_SEQUENCE),
        ("steps", settings.steps, MOST_STEPS),
        ("the number of parameters", parameters(task, settings), MOST_PARAMETERS),
        ("the number of activations in a batch", activations, MOST_ACTIVATIONS),
    ):
        if size > limit:
            raise InputError(f"{what} is {size:,}, and the limit is {limit:,}")
