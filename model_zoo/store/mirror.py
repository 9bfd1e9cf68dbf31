"""Download models before training them. Any failure is a warning, and training follows."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from operator import not_
from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

from circuitclaims.common.errors import InputError
from circuitclaims.common.files import parse_versioned
from circuitclaims.model_zoo.store.freshness import Metadata, list_entry
from circuitclaims.model_zoo.store.transports import NotFound, Unavailable, transport_for
from circuitclaims.model_zoo.store.zoo import Zoo, verified

LARGEST_MANIFEST = 64 * 2**20
LARGEST_DOWNLOAD = 2**30
# After this many in a row, waiting for the mirror is slower than training.
MOST_FAILURES = 2

FORMAT = 1
MANIFEST_NAME = "manifest.json"
ENTRY_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]*-[0-9a-f]{16}/seed-[0-9]+\.safetensors"
LIST_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]*-[0-9a-f]{16}/[0-9a-f]{16}\.reads"


class Listed(BaseModel):
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    size: Annotated[int, Field(gt=0)]


class Manifest(BaseModel):
    """The list of files and hashes that makes a static folder a mirror."""

    format: int = FORMAT
    files: dict[str, Listed]
    reads: dict[str, Listed] = Field(default={}, exclude_if=not_)
    """The masked lists of what those models' training read."""

    @model_validator(mode="after")
    def _stay_inside(self) -> Self:
        for names, pattern in ((self.files, ENTRY_PATTERN), (self.reads, LIST_PATTERN)):
            for name in names:
                if not re.fullmatch(pattern, name):
                    raise ValueError(f"{name!r} is not a path inside a zoo")
        return self

    @classmethod
    def parse(cls, contents: bytes) -> "Manifest":
        return parse_versioned(cls, contents, "manifest", FORMAT)

    def to_json(self) -> str:
        return json.dumps(self.model_dump(), indent=1, sort_keys=True) + "\n"


class Mirror:
    def __init__(self, address: str) -> None:
        self._fetch = transport_for(address)
        self._manifest: Manifest | None = None
        self._failures = 0

    def download(
        self, entries: Sequence[str], zoo: Zoo, on_progress: Callable[[float], None]
    ) -> None:
        listed = self._listing(zoo).files
        offered = [entry for entry in entries if entry in listed]
        for place, name in enumerate(offered):
            if self._failures >= MOST_FAILURES:
                return
            on_progress(place / len(offered))
            try:
                contents = self._checked(name, listed[name])
                self._require_same_data(name, verified(contents, name).metadata, zoo)
            except (NotFound, InputError) as error:
                zoo.warn(f"the mirror's {name} is unusable ({error}); training it")
            except Unavailable as error:
                self._failures += 1
                rest = " and the rest" if self._failures >= MOST_FAILURES else ""
                zoo.warn(f"could not download {name} ({error}); training it{rest}")
            else:
                self._failures = 0
                zoo.add(name, contents, downloaded=True)

    def _require_same_data(self, name: str, metadata: Metadata, zoo: Zoo) -> None:
        folder = name.partition("/")[0]
        if not list_entry(folder, metadata):
            return
        # All of them, since one training may have downloaded what another read.
        for entry, listed in self._listing(zoo).reads.items():
            if not (zoo.folder / entry).exists():
                zoo.add_list(entry, self._checked(entry, listed), is_this_runs=False)
                zoo.freshness.forget_checks()
        if zoo.freshness.change_in_data(folder, metadata):
            raise InputError("its training read other files or variables than those here")

    def _listing(self, zoo: Zoo) -> Manifest:
        if self._manifest is None:
            try:
                self._manifest = Manifest.parse(self._fetch(MANIFEST_NAME, LARGEST_MANIFEST))
            except (Unavailable, InputError) as error:
                self._manifest = Manifest(files={})
                zoo.warn(f"cannot use the mirror ({error}); training instead")
        return self._manifest

    def _checked(self, name: str, listed: Listed) -> bytes:
        contents = self._fetch(name, min(listed.size, LARGEST_DOWNLOAD))
        if hashlib.sha256(contents).hexdigest() != listed.sha256:
            raise InputError("its sha256 differs from the manifest's")
        return contents
