"""A task's fields, which are settings of the models that it goes with."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, cast, get_type_hints

from pydantic_core import to_jsonable_python

from circuitclaims.common.errors import InputError
from circuitclaims.common.values import checked_value, in_full, read_value, readable_name
from circuitclaims.model_zoo.settings import MEANINGS
from circuitclaims.model_zoo.tasks.task import Task

_OF_EVERY_TASK = {
    "d_vocab": "The number of different tokens.",
    "length": "The number of tokens in a sequence.",
}


def require_task(source: str, task: object) -> None:
    if not isinstance(task, Task) or not dataclasses.is_dataclass(task):
        raise InputError(f"{source}: the task must be an instance of a dataclass based on Task")


def require_own_names(source: str, task: Task, settings: Iterable[str]) -> None:
    """Raise if one of the task's fields is named as one of the model's settings."""
    if shared := field_values(task).keys() & settings:
        raise InputError(
            f"{source}: the task's field {min(shared)!r} has a setting's name; rename the field"
        )


def field_values(task: Task | None) -> dict[str, Any]:
    """A task's fields, as JSON values."""
    fields = {} if task is None else dataclasses.asdict(cast(Any, task))
    return dict(to_jsonable_python(fields, fallback=readable_name))


def with_fields(task: Task, values: Mapping[str, Any]) -> tuple[Task, dict[str, Any]]:
    """The task with those of the values that are its fields, and the other values."""
    own = {
        name: checked_value(name, get_type_hints(type(task))[name], values[name])
        for name in values.keys() & field_values(task)
    }
    rest = {name: value for name, value in values.items() if name not in own}
    return dataclasses.replace(cast(Any, task), **own), rest


def read_setting(task: Task | None, name: str, text: str) -> Any:
    """A typed value, for one of the task's fields or for a setting of its model."""
    if name in field_values(task):
        return read_value(name, get_type_hints(type(task))[name], text)
    return None if text.lower() == "none" else in_full(text.lower())


def meanings_beside(task: Task) -> dict[str, str]:
    """What each setting means: the model's, and the task's fields that have a `meaning`."""
    fields = dataclasses.fields(cast(Any, task))
    own = {field.name: field.metadata["meaning"] for field in fields if "meaning" in field.metadata}
    return MEANINGS | _OF_EVERY_TASK | own
