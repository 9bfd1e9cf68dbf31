"""The zoo on disk: `<recipe>-<key>/seed-<n>.safetensors`."""

import hashlib
import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from circuitclaims.common.errors import InputError, TrainingError
from circuitclaims.common.files import write_atomically
from circuitclaims.model_zoo.keys.code import digest
from circuitclaims.model_zoo.store.checkpoint import Checkpoint, DamagedCheckpoint, identity
from circuitclaims.model_zoo.store.freshness import Freshness, Metadata, list_entry


class Found(NamedTuple):
    contents: bytes
    checkpoint: Checkpoint


class Zoo:
    """One process's view of a store. The processes of one run share a `run_id`.

    An entry is a checkpoint's path within a zoo or a mirror. With `retrain`, only what this run
    has added counts. An older file stays until its replacement is whole.

    An outdated checkpoint counts as absent. Once replaced it stays beside its entry, as `.earlier`,
    and serves again if the data or the libraries go back to what they were.
    """

    def __init__(
        self,
        folder: Path,
        warn: Callable[[str], None],
        run_id: str | None = None,
        *,
        retrain: bool = False,
        any_versions: bool = False,
    ) -> None:
        self.folder = folder
        self.warn = warn
        self._retrain, self._any_versions = retrain, any_versions
        self.run_id = run_id or secrets.token_hex(8)
        # What could not be written, as on a full disk, still serves this run.
        self._unsaved: dict[Path, bytes] = {}
        self._added: set[str] = set()
        self.freshness = Freshness(folder, self._bytes)

    def read(self, entry: str) -> Checkpoint:
        return self._find(entry).checkpoint

    def has(self, entry: str, *, repair: bool = False) -> bool:
        """Whether a sound checkpoint is stored. With `repair`, a damaged one is set aside."""
        try:
            self.read(entry)
        except (TrainingError, NotADirectoryError):
            return False
        except DamagedCheckpoint as damage:
            if repair:
                self._set_aside(entry, damage)
            return False
        except (InputError, OSError) as error:
            raise InputError(f"cannot use {self.folder / entry}: {error}") from error
        return True

    def add(self, entry: str, contents: bytes, *, downloaded: bool = False) -> None:
        path = self.folder / entry
        self._keep_earlier(entry, Checkpoint.from_bytes(contents).metadata)
        self._write(path, contents)
        self._added.add(_sha256(contents))
        if downloaded:
            self._write(path.with_suffix(".downloaded"), _sha256(contents).encode())
        if self._retrain:
            # The last few, since two runs may retrain at once.
            runs = [*self._retrained_by(entry)[-7:], self.run_id.encode()]
            self._write(path.with_suffix(".retrained"), b" ".join(runs))
        for suffix in (".failed",) if downloaded else (".failed", ".downloaded"):
            with suppress(OSError):
                path.with_suffix(suffix).unlink()

    def add_list(self, entry: str, contents: bytes, *, is_this_runs: bool) -> None:
        """Store what a training read. This run's own models serve it, whatever changes next."""
        self._write(self.folder / entry, contents)
        if is_this_runs:
            self._write((self.folder / entry).with_suffix(".run"), self.run_id.encode())

    def why_outdated(self, entry: str) -> str | None:
        """Why a stored checkpoint cannot be used, as in `data.csv has changed`."""
        with suppress(InputError, OSError):
            return self._objection(entry, self._found(self.folder / entry, entry))
        return None

    def add_failure(self, entry: str, reason: str) -> None:
        """Tell this run's other workers not to try again. The next run does try."""
        note = json.dumps({"run": self.run_id, "reason": reason})
        self._write((self.folder / entry).with_suffix(".failed"), note.encode())

    def failure(self, entry: str) -> str | None:
        with suppress(OSError, ValueError):
            note = json.loads(self._bytes((self.folder / entry).with_suffix(".failed")))
            if note["run"] == self.run_id:
                return str(note["reason"])
        return None

    def provenance(self, entry: str) -> tuple[dict[str, Any], Metadata]:
        """The file's `sha256` and `origin`, and its metadata."""
        contents, checkpoint = self._find(entry)
        origin = "downloaded" if self._is_downloaded(entry, contents) else "trained"
        return {"sha256": _sha256(contents), "origin": origin}, checkpoint.metadata

    def _find(self, entry: str) -> Found:
        path = self.folder / entry
        if not self._retrain or self.run_id.encode() in self._retrained_by(entry):
            with suppress(FileNotFoundError):
                if not self._objection(entry, found := self._found(path, entry)):
                    return found
            for earlier in sorted(path.parent.glob(f"{path.name}.*.earlier")):
                with suppress(FileNotFoundError, DamagedCheckpoint):
                    if not self._objection(entry, found := self._found(earlier, entry)):
                        return found
        raise TrainingError(self.failure(entry) or f"{entry} is not in the zoo")

    def _found(self, path: Path, entry: str) -> Found:
        return Found(contents := self._bytes(path), verified(contents, entry))

    def _objection(self, entry: str, found: Found) -> str | None:
        folder, metadata = entry.partition("/")[0], found.checkpoint.metadata
        if folder not in self.freshness.origins:
            return None
        others = {} if self._any_versions else self.freshness.other_versions(folder, metadata)
        if others and not self._may_have_other_versions(entry, found.contents):
            name, then = next(iter(others.items()))
            return f"{name} was {then}, and is {self.freshness.origins[folder].libraries[name]}"
        for base, weights in metadata.get("needs", {}).items():
            if not self.has(base) or identity(self.read(base).weights) != weights:
                return "the model that it was trained on has changed"
        if (listed := list_entry(folder, metadata)) is None or self._is_this_runs(listed):
            return None
        return self.freshness.change_in_data(folder, metadata)

    def _keep_earlier(self, entry: str, new: Metadata) -> None:
        path = self.folder / entry
        with suppress(InputError, OSError):
            contents, checkpoint = self._found(path, entry)
            if (variant := _variant(checkpoint.metadata)) != _variant(new):
                write_atomically(path.with_name(f"{path.name}.{variant}.earlier"), contents)
            path.with_name(f"{path.name}.{_variant(new)}.earlier").unlink(missing_ok=True)

    def _may_have_other_versions(self, entry: str, contents: bytes) -> bool:
        """Whether a mirror or a cluster's worker made it. Those need not have our libraries."""
        return _sha256(contents) in self._added or self._is_downloaded(entry, contents)

    def _is_downloaded(self, entry: str, contents: bytes) -> bool:
        return self._note(entry, ".downloaded") == _sha256(contents).encode()

    def _is_this_runs(self, entry: str) -> bool:
        return self._note(entry, ".run") == self.run_id.encode()

    def _note(self, entry: str, ending: str) -> bytes:
        with suppress(OSError):
            return self._bytes((self.folder / entry).with_suffix(ending))
        return b""

    def _retrained_by(self, entry: str) -> list[bytes]:
        return self._note(entry, ".retrained").split()

    def _bytes(self, path: Path) -> bytes:
        return self._unsaved.get(path) or path.read_bytes()

    def _write(self, path: Path, contents: bytes) -> None:
        try:
            write_atomically(path, contents)
        except OSError as error:
            self._unsaved[path] = contents
            self.warn(
                f"could not store a model in the zoo ({error.strerror}); it serves this run only"
            )

    def _set_aside(self, entry: str, damage: DamagedCheckpoint) -> None:
        path = self.folder / entry
        aside = path.with_name(f"{path.name}.{secrets.token_hex(4)}.damaged")
        with suppress(FileNotFoundError):
            path.rename(aside)
            self.warn(f"{entry} is damaged: {damage}. Set aside as {aside.name}")


def verified(contents: bytes, entry: str) -> Checkpoint:
    """The checkpoint, if it is whole and has the key and seed that the name `entry` says."""
    checkpoint = Checkpoint.from_bytes(contents)
    key, seed = checkpoint.metadata.get("key"), checkpoint.metadata.get("seed")
    spacing = checkpoint.metadata.get("snapshots")
    ending = f"{spacing}.history" if spacing else "safetensors"
    if not entry.endswith(f"-{key}/seed-{seed}.{ending}"):
        raise DamagedCheckpoint("it holds another model than its name says")
    return checkpoint


def _variant(metadata: Metadata) -> str:
    """A digest that two checkpoints of one entry share if they had the same inputs."""
    data, bases = metadata.get("reads", {}).get("inputs"), metadata.get("needs", {}).values()
    return digest([data, metadata.get("versions"), *bases])[:8]


def _sha256(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()
