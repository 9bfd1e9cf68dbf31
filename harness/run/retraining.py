"""Why a model that the zoo had is being trained again."""

from contextlib import suppress

from circuitclaims.judge.differences import differences
from circuitclaims.judge.results import Difference, Fingerprint
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.privacy import Text, shareable
from circuitclaims.model_zoo.sources.trainable import Chunk
from circuitclaims.model_zoo.store.checkpoint import Checkpoint
from circuitclaims.model_zoo.store.zoo import Zoo
from circuitclaims.report import reasons

ANOTHER_RELEASE = "another release of circuitclaims trained its stored models"


def why_retraining(chunk: Chunk, zoo: Zoo) -> str | None:
    """As in `data.csv has changed`. None for models that are simply new."""
    for entry in chunk.entries:
        if objection := zoo.why_outdated(entry):
            return objection
    with suppress(InputError, OSError):
        return None if chunk.source.overrides else _change_in_the_recipe(chunk, zoo)
    return None


def _change_in_the_recipe(chunk: Chunk, zoo: Zoo) -> str | None:
    """Since the recipe of this name was last trained."""
    name, models = chunk.source.name, chunk.models
    stored = list(zoo.folder.glob(f"{name}-{'?' * len(models.facts.key)}/seed-*.safetensors"))
    if not stored or any(path.parent.name == models.folder for path in stored):
        return None
    latest = max(stored, key=lambda path: path.stat().st_mtime_ns)
    metadata = Checkpoint.from_bytes(latest.read_bytes()).metadata
    if "code" not in metadata:
        return ANOTHER_RELEASE
    then = Fingerprint(settings=metadata["settings"], code=metadata["code"])
    settings = shareable(dict(models.facts.settings), kind=Text.NAME)
    now = Fingerprint(settings=settings, code=dict(models.facts.code))
    found = map(_in_words, differences({name: then}, {name: now}))
    return "; ".join(found) or "an object among its settings changed"


def _in_words(difference: Difference) -> str:
    if difference.of == "setting":
        return f"{difference.name} was {difference.then}, and is {difference.now}"
    return f"the {reasons.CODE_PARTS.get(difference.name, difference.name)} changed"
