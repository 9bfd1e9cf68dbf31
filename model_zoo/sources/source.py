"""What a user declares about a family of models: its name, its seeds and its settings."""

import copy
import re
from abc import abstractmethod
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from pathlib import PurePath
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from circuitclaims.common.errors import InputError
from circuitclaims.common.privacy import Text, shareable
from circuitclaims.common.unit import Unit
from circuitclaims.common.values import readable_name
from circuitclaims.model_zoo.keys.digests import code_digest
from circuitclaims.model_zoo.keys.states import Keyed
from circuitclaims.model_zoo.seeds import (
    MOST_SEEDS,
    Seeds,
    extended,
    first_seeds,
    is_a_count,
    seeds_from,
)
from circuitclaims.model_zoo.sources.comparisons import Over, Together
from circuitclaims.model_zoo.sources.needs import Need, lineage
from circuitclaims.model_zoo.sources.opened import OpenedSource
from circuitclaims.model_zoo.weight_files.finding import Download, Files

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
MOST_CELLS = 10_000
MOST_COMPARED = 100
PLAUSIBLE_IS_OURS = (
    "plausible names the values that a sweep tries, so rename your setting of that name"
)

Plausible = Mapping[str, Sequence[Any]]
"""For each setting, the other values that a reader of the write-up could fairly choose."""


class SourceOfRuns(Keyed):
    """What `@claim(on=…)` takes: a `Recipe`, a `CustomRecipe`, `Released` or `Pretrained`.

    Declaring one reads no file and runs no code of the user's. `open` does. A subclass must
    give `kind` and `open`. If it has settings, it also gives `setting_values` and `_set`.
    """

    kind: str
    """A word for its class, for the results. No code branches on it."""
    unit = Unit.SEED
    """The kind of run that it gives."""
    afterwards: tuple[str, str] | None = None
    """The label of a post hoc variant, and the name of the source that it varies."""
    overrides: Mapping[str, str] = MappingProxyType({})
    """The settings that a command line has replaced."""
    needs: Mapping[str, Need] = MappingProxyType({})
    """The sources that it is trained on, by the names of the parameters that get their models."""
    plausible: Mapping[str, Mapping[str, Any]]
    """The plausible values, by setting and then by how a command line writes them."""

    def __init__(
        self,
        name: str,
        seeds: Seeds = 5,
        baseline_seeds: int = 32,
        stated: Iterable[str] = (),
        note: str = "",
        plausible: Plausible | None = None,
    ) -> None:
        if not re.fullmatch(NAME_PATTERN, name):
            raise InputError(f"a model's name takes letters, digits, - and _, got {name!r}")
        if not isinstance(baseline_seeds, int) or not 1 <= baseline_seeds <= MOST_SEEDS:
            raise InputError(
                f"{name}: baseline_seeds must be a count from 1 to {MOST_SEEDS:,}, "
                f"got {baseline_seeds!r}"
            )
        try:
            self._default_seeds, self._baseline_seed_count = seeds_from(seeds), baseline_seeds
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        self.name = name
        self.family = name
        """Its name in the zoo and in overrides. A comparison's variants share their source's."""
        self.note = note
        list(lineage(self))  # It refuses a cycle.
        self.stated = frozenset(stated)
        # A sweep asks for these in each of its cells.
        self.setting_names = frozenset(self.setting_values())
        if "plausible" in self.setting_names:
            raise InputError(f"{name}: {PLAUSIBLE_IS_OURS}")
        if unknown := self.stated - self.setting_names:
            raise InputError(f"{name}: stated names {min(unknown)!r}, which is not a setting")
        try:
            self.plausible = self._checked_plausible({} if plausible is None else plausible)
        except ValueError as error:
            raise InputError(f"{name}: plausible {error}") from error

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def variant(
        self,
        name: str,
        *,
        seeds: Seeds | None = None,
        baseline_seeds: int | None = None,
        note: str | None = None,
        afterwards: str | None = None,
        plausible: Plausible | None = None,
        **settings: Any,
    ) -> Self:
        """The same source under other settings: `MAX2.variant("wide", d_model=64)`.

        A task's fields are settings too. The report shows those given here as assumed, and the
        note, by default, says what differs.

        `afterwards` labels settings that were chosen with results in view, as in "with LayerNorm".
        The report sets their values beside this source's, and leaves them out of its counts.

        Unless it is given `plausible`, any other variant keeps the values that remain valid.
        """
        before = self.setting_values()
        self._require_settings(name, settings)
        if not isinstance(afterwards, str | None):
            raise InputError(f'{name}: afterwards takes a label, such as "with LayerNorm"')
        try:
            changed = self._with_settings(settings)
        except ValueError as error:
            raise InputError(f"{name}: {error}") from error
        if plausible is None and not afterwards:
            plausible = changed._still_plausible(before.keys() - settings.keys())
        after = changed.setting_values()
        kept = [key for key in self.stated if key not in settings and after[key] == before[key]]
        changed.afterwards = (afterwards, self.name) if afterwards else None
        # A note is published as it stands.
        shown = shareable(after, kind=Text.NAME)
        differing = ", ".join(f"{key}={shown[key]}" for key in settings) or "the same settings"
        SourceOfRuns.__init__(
            changed,
            name,
            self._default_seeds if seeds is None else seeds,
            self._baseline_seed_count if baseline_seeds is None else baseline_seeds,
            kept,
            f"As {self.name}, with {differing}." if note is None else note,
            plausible,
        )
        return changed

    def over(self, **setting: Iterable[Any]) -> Over:
        """A comparison to pass as `on=`: `MINE.over(weight_decay=[0.1, 0.3, 1])`.

        The claim's `model`, `history` and `model_settings` are then tuples, with an item for each
        value, all on the same seed.
        """
        listed = [v.tolist() if isinstance(v, np.ndarray) else v for v in setting.values()]
        values: Any = listed[0] if len(listed) == 1 else None
        if not isinstance(values, list | tuple | range) or not 2 <= len(values) <= MOST_COMPARED:
            raise InputError(
                f"{self.name}: over takes one setting with 2 to {MOST_COMPARED} values, as in "
                "over(weight_decay=[0.1, 1])"
            )
        (key,), variants = setting, dict[str, SourceOfRuns]()
        self._require_settings(self.name, [key])
        for value in values:
            text = shareable(_as_typed(value), kind=Text.NAME)
            change: dict[str, Any] = {key: value}
            variant = self.variant(self.name, note=self.note, **change)
            variant.name, variant.afterwards = f"{self.name}({key}={text})", self.afterwards
            variant.stated |= self.stated & {key}
            # An override of this setting would leave nothing to compare.
            variant.setting_names -= {key}
            if text in variants:
                raise InputError(f"{self.name}: over has the value {text} of {key} twice")
            variants[text] = variant
        return Over(self, key, variants)

    def together(self, size: int) -> Together:
        """Groups of runs to pass as `on=`: `MINE.together(2)`. No two groups share a run.

        The claim's `model`, `history`, `seed` and `model_settings` are then tuples. A count of
        seeds counts groups.
        """
        if not isinstance(size, int) or not 2 <= size <= MOST_COMPARED:
            raise InputError(
                f"{self.name}: together takes a count from 2 to {MOST_COMPARED}, got {size!r}"
            )
        if self.unit is Unit.PROMPT_SAMPLE:
            raise InputError(f"{self.name} is one model, so together has no runs to compare")
        return Together(self, size)

    def seed(self, seed: int) -> Need:
        """One seed's model, for another recipe's `needs`."""
        return Need(self, seeds_from([seed])[0])

    def with_needs(self, in_effect: Callable[["SourceOfRuns"], "SourceOfRuns"]) -> Self:
        """A copy in which `in_effect` has replaced each source that it needs."""
        if not self.needs:
            return self
        changed = copy.copy(self)
        changed.needs = {n: Need(in_effect(own.source), own.seed) for n, own in self.needs.items()}
        return changed

    @abstractmethod
    def open(self, download: Download) -> OpenedSource:
        """Read the user's code and files as they are now."""

    def on_files(self, files: Files) -> "SourceOfRuns":
        """The source with these files in place of its models."""
        raise InputError(f"files cannot stand in for {self!r}; override its settings instead")

    def setting_values(self) -> dict[str, Any]:
        """Every setting, as JSON values."""
        return {}

    def ingredients(self) -> object:
        """All that shapes its models. A source that holds functions must add them."""
        return self.kind, self.setting_values()

    def digest(self) -> str:
        """A digest that two sources share when they would give the same models."""
        return code_digest(self.ingredients())

    def default_seeds(self, *, recording: bool = False) -> list[int]:
        seeds, count = self._default_seeds, self._baseline_seed_count
        if not recording:
            return list(seeds)
        # A list of seeds is never cut short.
        return first_seeds(count) if is_a_count(seeds) else extended(seeds, max(count, len(seeds)))

    def overridden(self, changes: Mapping[str, str]) -> Self:
        """A copy with some settings replaced by values as typed on a command line."""
        values = {
            key: known[text] if text in known else self._read_setting(key, text)
            for key, text in changes.items()
            for known in [self.plausible.get(key, {})]
        }
        changed = self._with_settings(values)
        changed.overrides = changes
        return changed

    def _require_settings(self, name: str, given: Iterable[str]) -> None:
        if unknown := set(given) - self.setting_values().keys():
            known = ", ".join(self.setting_values()) or "none"
            raise InputError(f"{name}: unknown setting {min(unknown)!r}; the settings are {known}")

    def _checked_plausible(self, given: Plausible) -> dict[str, dict[str, Any]]:
        if not isinstance(given, Mapping):
            raise InputError('takes a dict of lists, such as {"init": ["torch", 0.02]}')
        by_setting: dict[str, dict[str, Any]] = {}
        for key, listed in given.items():
            # A sweep also has a cell for the source's own settings.
            room = MOST_CELLS - 1 - sum(map(len, by_setting.values()))
            if isinstance(listed, Sequence | np.ndarray) and len(listed[room : room + 1]):
                raise InputError(f"has too many values: a sweep can try {MOST_CELLS:,}")
            values = listed.tolist() if isinstance(listed, np.ndarray) else listed
            if key not in self.setting_values():
                known = ", ".join(self.setting_values()) or "none"
                raise InputError(f"names {key!r}, which is not a setting; the settings are {known}")
            if not isinstance(values, list | tuple | range) or not values:
                raise InputError(f"needs a list of values for {key}, got {values!r}")
            by_setting[key] = {_as_typed(value): value for value in values}
            if len(by_setting[key]) < len(values):
                raise InputError(f"has two values of {key} that are written alike")
            for value in values:
                self._with_settings({key: value})
        return by_setting

    def _still_plausible(self, untouched: Container[str]) -> Plausible:
        """The plausible values of the `untouched` settings, but for those that no longer fit."""
        kept: dict[str, list[Any]] = {}
        for key, values in self.plausible.items():
            for value in values.values() if key in untouched else ():
                with suppress(ValueError):
                    self._with_settings({key: value})
                    kept.setdefault(key, []).append(value)
        return kept

    def _read_setting(self, name: str, text: str) -> Any:
        return text

    def _with_settings(self, values: Mapping[str, Any]) -> Self:
        changed = copy.copy(self)
        changed._set(values)
        return changed

    def _set(self, values: Mapping[str, Any]) -> None:
        """Put settings where the source keeps them. It is a shallow copy, so change no object."""
        if values:
            raise NotImplementedError(f"{type(self).__name__} has settings, so it needs _set")


def _as_typed(value: Any) -> str:
    if isinstance(value, tuple | list):
        return ":".join(map(_as_typed, value))
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | Real | PurePath | dict) else readable_name(value)
