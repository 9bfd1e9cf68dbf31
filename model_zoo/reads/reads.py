"""The list of what one training read, as the zoo keeps it and as a mirror gets it."""

import functools
import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.keys.code import digest
from circuitclaims.model_zoo.reads.places import Places


@dataclass(frozen=True)
class Reads:
    """What one training read, as digests. Paths are names as `Places` gives them."""

    opened: dict[str, str] = field(default_factory=dict)
    named: dict[str, str] = field(default_factory=dict)
    """The files that it may have read unseen."""
    listed: list[str] = field(default_factory=list)
    """What else it found in the folders that it listed."""
    patterns: list[str] = field(default_factory=list)
    """Where a new file would count: its path, or its folder with `*` and any ending."""
    written: dict[str, str] = field(default_factory=dict)
    """The training's own outputs, which are no inputs."""
    variables: dict[str, str] = field(default_factory=dict)
    salt: str = ""
    """The salt with which every name is masked, as on a mirror. Otherwise it is empty."""

    @classmethod
    def parse(cls, contents: bytes) -> Self:
        """The list in these bytes. It must be whole, since a lost line would hide a change."""
        with suppress(ValueError, TypeError, KeyError):
            stored = json.loads(contents)
            if stored["checksum"] == digest(stored["reads"]):
                return cls(**stored["reads"])
        raise InputError("it is not a whole list of what training read")

    def to_bytes(self) -> bytes:
        return json.dumps({"checksum": digest(vars(self)), "reads": vars(self)}).encode()

    def summary(self) -> dict[str, str]:
        """What a checkpoint keeps of it, which gives no name away."""
        if self == Reads():
            return {}
        inputs = [self.opened | self.named, self.listed, self.variables]
        return {"list": digest(vars(self)), "inputs": digest(inputs) if any(inputs) else ""}

    def masked(self, salt: str) -> Self:
        """A copy with a hash for each name, which only someone with the files can tell again."""
        if self.salt:
            return self

        def masked_path(name: str) -> str:
            start, *parts = name.split("/")
            return "/".join([start, *(_masked(part, salt) for part in parts)])

        return self._renamed(masked_path, lambda name: _masked(name, salt), salt)

    def at(self, places: Places) -> Self:
        """A copy with absolute paths. A masked name that fits nothing here stays as it is."""
        if not self.salt:
            return self._renamed(places.path, str)

        @functools.cache
        def by_mask(folder: str) -> dict[str, str]:
            with suppress(OSError):
                return {_masked(name, self.salt): name for name in os.listdir(folder)}
            return {}

        def unmasked_path(name: str) -> str:
            start, *parts = name.split("/")
            path = places.start(start) + os.sep
            for part in parts:
                path = os.path.join(path, by_mask(path).get(part, part))
            return os.path.normpath(path)

        variables = {_masked(name, self.salt): name for name in places.environment}
        return self._renamed(unmasked_path, lambda name: variables.get(name, name))

    def _renamed(
        self, path: Callable[[str], str], variable: Callable[[str], str], salt: str = ""
    ) -> Self:
        return type(self)(
            opened={path(name): value for name, value in self.opened.items()},
            named={path(name): value for name, value in self.named.items()},
            listed=list(map(path, self.listed)),
            patterns=list(map(path, self.patterns)),
            written={path(name): value for name, value in self.written.items()},
            variables={variable(name): value for name, value in self.variables.items()},
            salt=salt,
        )


def _masked(name: str, salt: str) -> str:
    if name in (os.curdir, os.pardir) or name.startswith("*"):
        return name
    return hashlib.sha256(os.fsencode(salt + name)).hexdigest()[:16]
