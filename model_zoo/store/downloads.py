"""Released files, fetched once and kept in the zoo under their hashes."""

import hashlib
import re
from collections.abc import Callable
from typing import NamedTuple, Self
from urllib.parse import unquote

from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.store.transports import Unavailable, fetch_file, on_the_hub

FOLDER = "released"


class Address(NamedTuple):
    url: str
    sha256: str

    @classmethod
    def parse(cls, text: str) -> Self:
        url, _, fragment = text.strip().partition("#")
        is_on_the_hub = url.startswith("hf://") and on_the_hub(url).path_in_repo
        if not is_on_the_hub and not re.fullmatch(r"https?://[^/\s]+/.+", url):
            raise InputError(
                f"an address is https://host/file or hf://owner/repo[@revision]/file, got {url}"
            )
        if not (match := re.fullmatch(r"sha256=([0-9a-f]{64})", fragment.lower())):
            raise InputError(f"{url} needs the file's hash: end it in #sha256= and 64 hex digits")
        return cls(url, match[1])

    @property
    def parts(self) -> tuple[str, ...]:
        """The parts of its path, after its hash. The host and the query may hold secrets."""
        path = self.url.partition("?")[0].rstrip("/").split("/")[3:]
        return self.sha256[:8], *map(unquote, path)

    @property
    def entry(self) -> str:
        return f"{FOLDER}/{self.sha256}"

    def fetch(self, limit: int, on_progress: Callable[[float], None]) -> bytes:
        try:
            contents = fetch_file(self.url, self.sha256, limit, on_progress)
        except Unavailable as error:
            raise InputError(f"could not download {self.parts[-1]}: {error}") from error
        if (found := hashlib.sha256(contents).hexdigest()) != self.sha256:
            raise InputError(
                f"the download of {self.parts[-1]} has the sha256 {found}, and {self.sha256} was "
                "asked for; it was not kept"
            )
        return contents
