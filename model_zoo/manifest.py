"""The list of files and hashes that makes a static folder a mirror."""

import json
import re
from typing import Annotated

from pydantic import BaseModel, Field, field_validator

from circuitclaims.model_zoo.formats import parse_versioned

FORMAT = 1
MANIFEST_NAME = "manifest.json"
ENTRY_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]*-[0-9a-f]{16}/seed-[0-9]+\.safetensors"


class Listed(BaseModel):
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    size: Annotated[int, Field(gt=0)]


class Manifest(BaseModel):
    format: int = FORMAT
    files: dict[str, Listed]

    @field_validator("files")
    @classmethod
    def _stay_inside(cls, files: dict[str, Listed]) -> dict[str, Listed]:
        for name in files:
            if not re.fullmatch(ENTRY_PATTERN, name):
                raise ValueError(f"{name!r} is not a path inside a zoo")
        return files

    @classmethod
    def parse(cls, contents: bytes) -> "Manifest":
        return parse_versioned(cls, contents, "manifest", FORMAT)

    def to_json(self) -> str:
        return json.dumps(self.model_dump(), indent=1, sort_keys=True) + "\n"
