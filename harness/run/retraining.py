"""Why a model that the zoo had is being trained again."""

from contextlib import suppress

from circuitclaims.common.errors import InputError
from circuitclaims.common.privacy import Text, shareable
from circuitclaims.judge.differences import differences
from circuitclaims.judge.records.judgement import Difference
from circuitclaims.judge.records.sources import Fingerprint
from circuitclaims.model_zoo.sources.chunk import Chunk
from circuitclaims.model_zoo.store.checkpoint import Checkpoint
from circuitclaims.model_zoo.store.zoo import Zoo
from circuitclaims.report.words import reasons

ANOTHER_RELEASE = "another release of circuitclaims trained its stored models"


def why_retraining(chunk: Chunk, zoo: Zoo) -> str | None:
    """A reason such as `data.csv has changed`, or None for models that are simply new."""
    for entry in chunk.entries:
        if objection := zoo.why_outdated(entry):
            return objection
    with suppress(InputError, OSError):
        is_varied = chunk.source.overrides or chunk.source.name != chunk.source.family
        return None if is_varied else _change_in_the_recipe(chunk, zoo)
    return None


def _change_in_the_recipe(chunk: Chunk, zoo: Zoo) -> str | None:
    """What has changed since a recipe of this name was last trained."""
    name, opened = chunk.source.family, chunk.opened
    stored = list(zoo.folder.glob(f"{name}-{'?' * len(opened.facts.key)}/seed-*.safetensors"))
    if not stored or any(path.parent.name == opened.folder for path in stored):
        return None
    latest = max(stored, key=lambda path: path.stat().st_mtime_ns)
    metadata = Checkpoint.from_bytes(latest.read_bytes()).metadata
    if "code" not in metadata:
        return ANOTHER_RELEASE
    then = Fingerprint(settings=metadata["settings"], code=metadata["code"])
    settings = shareable(dict(opened.facts.settings), kind=Text.NAME)
    now = Fingerprint(settings=settings, code=dict(opened.facts.code))
    found = map(_in_words, differences({name: then}, {name: now}))
    return "; ".join(found) or "an object among its settings changed"


def _in_words(difference: Difference) -> str:
    if difference.of == "setting":
        return f"{difference.name} was {difference.then}, and is {difference.now}"
    return f"the {reasons.CODE_PARTS.get(difference.name, difference.name)} changed"
