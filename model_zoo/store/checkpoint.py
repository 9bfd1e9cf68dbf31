"""The checkpoint format: one safetensors file that describes and checks itself."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError

from circuitclaims.common.errors import InputError

FORMAT = 2
# With a second key, the file's bytes would vary from save to save.
METADATA_KEY = "circuitclaims"
ATTRIBUTES = ":attributes"
"""The start of the names of the tensors that hold a module's data outside its state dict."""


class DamagedCheckpoint(InputError):
    """The bytes are not those of a whole, unchanged checkpoint."""


@dataclass(frozen=True)
class Checkpoint:
    weights: dict[str, torch.Tensor]
    metadata: dict[str, Any]
    """The fields that docs/reference/formats.md lists."""

    def to_bytes(self) -> bytes:
        metadata = self.metadata | {"format": FORMAT}
        metadata["checksum"] = checksum(self.weights, metadata)
        text = json.dumps(metadata, sort_keys=True, allow_nan=False)
        # `save_file` would make the file private to its owner.
        return safetensors.torch.save(self.weights, {METADATA_KEY: text})

    @classmethod
    def from_bytes(cls, contents: bytes) -> "Checkpoint":
        """Read a checkpoint from bytes. A mapped file that is truncated later kills the process."""
        try:
            weights = safetensors.torch.load(contents)
            metadata = dict(json.loads(_header_metadata(contents)[METADATA_KEY]))
        except (SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
            raise DamagedCheckpoint(f"not a whole circuitclaims checkpoint ({error})") from error
        if metadata.get("checksum") != checksum(weights, metadata):
            raise DamagedCheckpoint("its checksum does not match its contents")
        if metadata.get("format") not in range(1, FORMAT + 1):
            raise InputError(
                f"checkpoint format {metadata.get('format')} is newer than this release reads "
                f"({FORMAT}); upgrade circuitclaims"
            )
        return cls(weights, metadata)


def state_dict_of(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: weight for name, weight in weights.items() if not name.startswith(ATTRIBUTES)}


def identity(weights: dict[str, torch.Tensor]) -> str:
    """A digest that only equal models share. It leaves out attributes, which may hold a time."""
    return checksum(state_dict_of(weights), {})


def is_checkpoint(contents: bytes) -> bool:
    """Whether a valid safetensors file is one of the zoo's own."""
    return METADATA_KEY in _header_metadata(contents)


def _header_metadata(contents: bytes) -> dict[str, str]:
    """The metadata of a valid safetensors file, which the library reads only from a path."""
    length = int.from_bytes(contents[:8], "little")
    return json.loads(contents[8 : 8 + length]).get("__metadata__") or {}


def checksum(weights: dict[str, torch.Tensor], metadata: dict[str, Any]) -> str:
    covered = {name: value for name, value in metadata.items() if name != "checksum"}
    total = hashlib.sha256(json.dumps(covered, sort_keys=True).encode())
    for name, tensor in sorted(weights.items()):
        total.update(json.dumps([name, str(tensor.dtype), list(tensor.shape)]).encode())
        total.update(tensor.reshape(-1).view(torch.uint8).numpy().tobytes())
    return total.hexdigest()
