"""Download models before training them. Any failure is a warning, and training follows."""

import hashlib
from collections.abc import Callable, Sequence

from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.manifest import MANIFEST_NAME, Listed, Manifest
from circuitclaims.model_zoo.source import TrainableSource
from circuitclaims.model_zoo.store import Zoo, entry_name, verified
from circuitclaims.model_zoo.transports import NotFound, Unavailable, transport_for

LARGEST_MANIFEST = 64 * 2**20
LARGEST_DOWNLOAD = 2**30
# After this many in a row, waiting for the mirror is slower than training.
MOST_FAILURES = 2


class Mirror:
    def __init__(self, address: str) -> None:
        self._fetch = transport_for(address)
        self._listed: dict[str, Listed] | None = None
        self._failures = 0

    def download(
        self, source: TrainableSource, seeds: Sequence[int], zoo: Zoo, say: Callable[[str], None]
    ) -> None:
        listed = self._listing(zoo)
        offered = [seed for seed in seeds if entry_name(source, seed) in listed]
        for place, seed in enumerate(offered, start=1):
            if self._failures >= MOST_FAILURES:
                return
            if place == 1 or place % 16 == 0:
                say(f"downloading {source.name}: {place} of {len(offered)}")
            name = entry_name(source, seed)
            try:
                contents = self._checked(name, listed[name])
                verified(contents, name)
            except (NotFound, InputError) as error:
                zoo.warn(f"the mirror's {name} is unusable ({error}); training it")
            except Unavailable as error:
                self._failures += 1
                rest = " and the rest" if self._failures >= MOST_FAILURES else ""
                zoo.warn(f"could not download {name} ({error}); training it{rest}")
            else:
                self._failures = 0
                zoo.add(source, seed, contents, downloaded=True)

    def _listing(self, zoo: Zoo) -> dict[str, Listed]:
        if self._listed is None:
            try:
                self._listed = Manifest.parse(self._fetch(MANIFEST_NAME, LARGEST_MANIFEST)).files
            except (Unavailable, InputError) as error:
                self._listed = {}
                zoo.warn(f"cannot use the mirror ({error}); training instead")
        return self._listed

    def _checked(self, name: str, listed: Listed) -> bytes:
        contents = self._fetch(name, min(listed.size, LARGEST_DOWNLOAD))
        if hashlib.sha256(contents).hexdigest() != listed.sha256:
            raise InputError("its sha256 differs from the manifest's")
        return contents
