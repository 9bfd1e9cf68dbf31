"""What the results say of a source: how it made its models, and which files those were."""

import json
from collections.abc import Iterable
from operator import not_
from typing import Any, Self

from pydantic import Field, computed_field

from circuitclaims.common.privacy import Name, Written
from circuitclaims.common.unit import Unit
from circuitclaims.judge.records.record import Record


class ModelFile(Record):
    """Where one run's weights came from. A run that has no file has only its label."""

    label: Name[str]
    sha256: Written[str | None] = None
    origin: Name[str | None] = None
    backend: Name[str | None] = None
    versions: Name[dict[str, str]] = Field(default={}, exclude_if=not_)
    """The versions of the libraries that trained it, where they differ from today's."""
    reads: Written[str | None] = Field(default=None, exclude_if=lambda reads: reads is None)
    """One digest of the files and variables that its training read, and empty if it read none."""


class Fingerprint(Record):
    """All from which a source makes its models: settings, code, data and libraries."""

    settings: Name[dict[str, Any]] = {}
    code: Written[dict[str, str]] = {}
    reads: Written[list[str] | None] = None
    """The distinct digests of what its seeds read in training. None where that is not known."""
    libraries: Name[dict[str, str]] = {}
    """The versions of the libraries that its training reaches."""

    def with_reads_of(self, files: Iterable[ModelFile]) -> Self:
        digests = sorted({file.reads for file in files if file.reads is not None})
        return self.replaced(reads=digests or None)


class SourceResult(Fingerprint):
    """An item of `models` in results.json."""

    kind: Name[str]
    key: Written[str]
    unit: Unit = Unit.SEED
    meanings: Written[dict[str, str]] = {}
    """What each setting means."""
    note: Written[str] = ""
    stated: Name[list[str]] = []
    overridden: Name[list[str]] = []
    plausible: Name[dict[str, list[str]]] = {}
    shown: Name[list[str]] = []
    """The settings that were read from the weights."""
    baseline_seeds: int | None = None
    """How many seeds a recording takes."""
    files: list[ModelFile] = []
    left_out: dict[str, str] = {}
    """The files that were found and not judged, each with the reason."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def is_files(self) -> bool:
        return self.unit.is_file

    @computed_field  # type: ignore[prop-decorator]
    @property
    def is_one_model(self) -> bool:
        return self.unit is Unit.PROMPT_SAMPLE

    @computed_field  # type: ignore[prop-decorator]
    @property
    def stands_in(self) -> bool:
        """Whether files took the place of the source that the claims name."""
        return self.unit is Unit.CHECKPOINT

    @property
    def is_trained(self) -> bool:
        return self.unit in (Unit.SEED, Unit.INITIALISATION)

    @property
    def identity(self) -> str:
        """Text that is equal for two sources that give the same models."""
        # The cache key of files leaves out their settings.
        return json.dumps([self.key, self.settings], sort_keys=True)

    @property
    def assumed(self) -> list[str]:
        """The settings that nobody stated, overrode or read from the weights."""
        return [k for k in self.settings if k not in (*self.stated, *self.overridden, *self.shown)]
