"""Settings as typed on a command line: `KEY=VALUE` or `RECIPE.KEY=VALUE`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any, get_args

from pydantic import ConfigDict, TypeAdapter, ValidationError

from circuitclaims.model_zoo.errors import InputError

if TYPE_CHECKING:
    from circuitclaims.model_zoo.sources.source import ModelSource


@dataclass(frozen=True)
class Override:
    recipe: str | None
    key: str
    value: str

    @classmethod
    def parse(cls, text: str) -> "Override":
        target, _, value = text.partition("=")
        recipe, _, key = target.strip().rpartition(".")
        if not key or not value.strip():
            raise InputError(f"a setting is written KEY=VALUE or RECIPE.KEY=VALUE, got {text!r}")
        return cls(recipe or None, key.replace("-", "_"), value.strip())

    def __str__(self) -> str:
        return (
            f"{self.recipe}.{self.key}={self.value}" if self.recipe else f"{self.key}={self.value}"
        )

    def applies_to(self, source: "ModelSource") -> bool:
        return self.recipe in (None, source.name) and self.key in source.setting_names


def apply_overrides(
    sources: Iterable["ModelSource"], overrides: Sequence[Override]
) -> dict[str, "ModelSource"]:
    """The sources by name, changed."""
    by_source = changes_by_source(sources, overrides)
    return {source.name: changed(source, changes) for source, changes in by_source.items()}


def changes_by_source(
    sources: Iterable["ModelSource"], overrides: Sequence[Override]
) -> dict["ModelSource", dict[str, str]]:
    """An override that would change nothing is an error."""
    by_name = {source.name: source for source in sources}
    for override in overrides:
        _require_target(override, by_name)
    general_first = sorted(overrides, key=lambda override: override.recipe is not None)
    return {
        source: {o.key: o.value for o in general_first if o.applies_to(source)}
        for source in by_name.values()
    }


def changed(source: "ModelSource", changes: Mapping[str, str]) -> "ModelSource":
    try:
        return source.overridden(changes) if changes else source
    except ValueError as error:
        raise InputError(f"bad setting for {source.name}: {error}") from error


def read_value(name: str, kind: Any, text: str) -> Any:
    """`text` as a value of the type `kind`, where `none` stands for None if that fits."""
    if text.lower() == "none":
        with suppress(InputError):
            return checked_value(name, kind, None)
    is_text = str in (kind, *get_args(kind))
    return checked_value(name, kind, text if is_text else in_full(text))


def in_full(text: str) -> str:
    """`1e4` as `10000`, so that it can be a count."""
    is_short = re.fullmatch(r"[0-9]{1,9}(\.[0-9]{0,9})?[eE]\+?[0-9]{1,2}", text)
    return str(int(Decimal(text))) if is_short and float(text).is_integer() else text


def checked_value(name: str, kind: Any, value: Any) -> Any:
    config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
    try:
        # Inside a list, since pydantic takes no config for a dataclass by itself.
        return TypeAdapter(list[kind], config=config).validate_python([value])[0]
    except ValidationError as error:
        raise InputError(f"{name}: {error.errors()[0]['msg']}, got {value!r}") from None


def _require_target(override: Override, sources: dict[str, "ModelSource"]) -> None:
    if override.recipe is not None and override.recipe not in sources:
        setting = override.recipe.rpartition(".")[2]
        if any(setting in source.setting_values() for source in sources.values()):
            raise InputError(
                f"a part of the setting {setting!r} cannot be overridden; "
                f"make {override.key} a setting of its own"
            )
        raise InputError(f"no recipe {override.recipe!r} in this run; it has {', '.join(sources)}")
    named = [s for s in sources.values() if override.recipe in (None, s.name)]
    if not any(override.applies_to(source) for source in named):
        known = sorted({key for source in named for key in source.setting_values()})
        raise InputError(
            f"unknown setting {override.key!r}; the settings are {', '.join(known) or 'none'}"
        )
