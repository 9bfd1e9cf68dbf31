"""Tell our JSON files apart, whatever they are named."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Literal

from circuitclaims.common.files import read_document


def kind_of(path: Path) -> Literal["results", "sweep", "baseline"]:
    """What a file holds. If it cannot be read, reading it as results will say why."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        match json.loads(read_document(path)):
            case {"cells": _}:
                return "sweep"
            case {"claims": dict()}:
                return "baseline"
    return "results"
