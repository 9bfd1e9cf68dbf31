"""Settings as typed on a command line: `KEY=VALUE` or `RECIPE.KEY=VALUE`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from circuitclaims.common.errors import InputError

if TYPE_CHECKING:
    from circuitclaims.model_zoo.sources.source import SourceOfRuns

AnySource = TypeVar("AnySource", bound="SourceOfRuns")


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

    def applies_to(self, source: "SourceOfRuns") -> bool:
        return self.recipe in (None, source.family) and self.key in source.setting_names


def changes_by_source(
    sources: Iterable[AnySource], overrides: Sequence[Override]
) -> dict[AnySource, dict[str, str]]:
    """The overrides that apply to each source. One that applies to none is an error."""
    by_name = {source.name: source for source in sources}
    for override in overrides:
        _require_target(override, by_name.values())
    general_first = sorted(overrides, key=lambda override: override.recipe is not None)
    return {
        source: {o.key: o.value for o in general_first if o.applies_to(source)}
        for source in by_name.values()
    }


def changed(source: AnySource, changes: Mapping[str, str]) -> AnySource:
    try:
        return source.overridden(changes) if changes else source
    except ValueError as error:
        raise InputError(f"bad setting for {source.name}: {error}") from error


def _require_target(override: Override, sources: Collection["SourceOfRuns"]) -> None:
    named = [source for source in sources if override.recipe in (None, source.family)]
    if override.recipe is not None and not named:
        setting = override.recipe.rpartition(".")[2]
        if any(setting in source.setting_values() for source in sources):
            raise InputError(
                f"a part of the setting {setting!r} cannot be overridden; "
                f"make {override.key} a setting of its own"
            )
        families = ", ".join(dict.fromkeys(source.family for source in sources))
        raise InputError(f"no recipe {override.recipe!r} in this run; it has {families}")
    if not any(override.applies_to(source) for source in named):
        known = sorted({key for source in named for key in source.setting_values()})
        if override.key in known:
            raise InputError(f"{override.key} cannot be set, since the claims compare its values")
        raise InputError(
            f"unknown setting {override.key!r}; the settings are {', '.join(known) or 'none'}"
        )
