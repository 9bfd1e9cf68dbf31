"""What the harness knows about where models come from."""

import copy
import re
from abc import abstractmethod
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from numbers import Real
from pathlib import PurePath
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np

from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.keys.digests import readable_name
from circuitclaims.model_zoo.keys.states import Keyed, cached_properties
from circuitclaims.model_zoo.privacy import Text, shareable
from circuitclaims.model_zoo.seeds import MOST_SEEDS, first_seeds
from circuitclaims.model_zoo.sources.weight_files import Download
from circuitclaims.model_zoo.store.zoo import Zoo

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
MOST_CELLS = 10_000

Plausible = Mapping[str, Sequence[Any]]
"""By setting: the other values that a reader of the write-up could fairly choose."""


class ModelSource(Keyed):
    """A named family of models, one for each seed."""

    kind: str
    replicate = "seed"
    """What differs from one measurement to the next, in the report's words."""
    has_one_model: ClassVar[bool] = False
    """If so, a measurement that takes no seed has nothing to vary."""
    has_fixed_models: ClassVar[bool] = False
    """If so, no more can be made, and two runs measure the same ones."""
    shown: frozenset[str] = frozenset()
    """The settings that were read from the weights."""
    left_out: Mapping[str, str] = MappingProxyType({})
    """The files that were found and not judged, each with the reason."""
    afterwards: tuple[str, str] | None = None
    """For a variant that was found afterwards: its label, and the name of the source as stated."""
    overrides: Mapping[str, str] = MappingProxyType({})
    """The settings that a command line has replaced."""
    plausible: Mapping[str, Mapping[str, Any]]
    """By setting, and then by the value as a command line writes it."""

    def __init__(
        self,
        name: str,
        seeds: int,
        baseline_seeds: int,
        stated: Iterable[str],
        note: str,
        plausible: Plausible | None = None,
    ) -> None:
        if not re.fullmatch(NAME_PATTERN, name):
            raise InputError(f"a model's name takes letters, digits, - and _, got {name!r}")
        for label, number in (("seeds", seeds), ("baseline_seeds", baseline_seeds)):
            if not isinstance(number, int) or not 1 <= number <= MOST_SEEDS:
                raise InputError(
                    f"{name}: {label} must be a count from 1 to {MOST_SEEDS:,}, got {number!r}"
                )
        self.name = name
        self.note = note
        self._counts = {False: seeds, True: baseline_seeds}
        self.stated = frozenset(stated)
        if unknown := self.stated - set(self.setting_values()):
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
        seeds: int | None = None,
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
        The report sets their figures beside this source's, and leaves them out of its counts.

        Unless it is given `plausible`, any other variant keeps the values that remain valid.
        """
        before = self.setting_values()
        if "plausible" in before and plausible is not None:
            # A study's own setting of this name is older than the argument.
            settings["plausible"], plausible = plausible, None
        if unknown := settings.keys() - before.keys():
            known = ", ".join(before) or "none"
            raise InputError(f"{name}: unknown setting {min(unknown)!r}; the settings are {known}")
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
        ModelSource.__init__(
            changed,
            name,
            self._counts[False] if seeds is None else seeds,
            self._counts[True] if baseline_seeds is None else baseline_seeds,
            kept,
            f"As {self.name}, with {differing}." if note is None else note,
            plausible,
        )
        return changed

    def refresh(self) -> None:
        """Look at the user's code again, since a notebook can redefine it at any time."""

    def opened(self, download: Download) -> "ModelSource":
        """The source that delivers the models, once any files have been found and read."""
        return self

    def loaded_digest(self) -> str:
        """Of the user's code and values as they are now, whereas `key` is worked out once."""
        return self.key

    def choose_seeds(self, requested: Sequence[int] | None, recording: bool = False) -> list[int]:
        return list(requested or first_seeds(self._counts[recording]))

    def label(self, seed: int) -> str:
        return str(seed)

    def own_seed(self, seed: int) -> int:
        """What a claim receives as `seed`."""
        return seed

    @abstractmethod
    def setting_values(self) -> dict[str, Any]:
        """Every setting, as JSON values."""

    @cached_property
    def setting_names(self) -> frozenset[str]:
        return frozenset(self.setting_values())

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

    @property
    @abstractmethod
    def code_digests(self) -> dict[str, str]:
        """A digest of each piece of code that shapes the models."""

    @property
    @abstractmethod
    def key(self) -> str:
        """Equal for two sources when they make their models in the same way."""

    def ingredients(self) -> object:
        return self.key

    @abstractmethod
    def load(self, seed: int, zoo: Zoo) -> Any:
        """A model that no earlier caller's edits have touched."""

    def take(self, seed: int, zoo: Zoo) -> Any:
        """As `load`, for a caller who keeps the model while others are loaded."""
        return self.load(seed, zoo)

    def lending(self) -> AbstractContextManager[None]:
        """Surrounds all that one claim does with its models, and none of its fixtures' work."""
        return nullcontext()

    def prompts_seen(self) -> frozenset[int]:
        """Hashes of what the model that was last loaded has read, where all seeds share it."""
        return frozenset()

    @property
    def warnings(self) -> list[str]:
        """Where its settings do something that their names do not say."""
        return []

    @abstractmethod
    def untrained(self, seed: int) -> Any:
        """The control: the same architecture before training."""

    def chunks(self, seeds: Sequence[int], snapshots: int = 0) -> Sequence[Any]:
        """The training that these seeds need, as `Chunk`s."""
        return []

    @property
    def why_no_history(self) -> str | None:
        return "it is not trained here"

    def snapshots(self, seed: int, zoo: Zoo, count: int) -> dict[int, Callable[[], Any]]:
        """By step, in order: a function that loads the model as it was then."""
        return {}

    def require_distinct(self, seeds: Sequence[int], zoo: Zoo) -> None:
        """Raise if one model would be counted as several, where a source lets that happen."""

    def provenance(self, seed: int, zoo: Zoo) -> dict[str, str]:
        """The `sha256` and `origin` of a seed's file, when it has one."""
        return {}

    def _checked_plausible(self, given: Plausible) -> dict[str, dict[str, Any]]:
        if not isinstance(given, Mapping):
            raise InputError('takes a dict of lists, such as {"init": ["torch", 0.02]}')
        by_setting: dict[str, dict[str, Any]] = {}
        for key, listed in given.items():
            # A sweep also has a cell for the source's own settings.
            room = MOST_CELLS - 1 - sum(map(len, by_setting.values()))
            if isinstance(listed, Sequence | np.ndarray) and len(listed[room : room + 1]):
                raise InputError(f"has too many values: a sweep's limit is {MOST_CELLS:,} cells")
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
        """Without the values that its new settings rule out."""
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
        """A copy. Each kind of source then puts the values where it keeps them."""
        changed = copy.copy(self)
        changed._forget_key()
        return changed

    def _forget_key(self) -> None:
        for name in cached_properties(self):
            delattr(self, name)


def _as_typed(value: Any) -> str:
    if isinstance(value, tuple | list):
        return ":".join(map(_as_typed, value))
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | Real | PurePath | dict) else readable_name(value)
