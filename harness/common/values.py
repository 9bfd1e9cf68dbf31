"""A setting's value, from what a person typed or passed."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any, get_args

from pydantic import ConfigDict, TypeAdapter, ValidationError

from circuitclaims.common.errors import InputError


def read_value(name: str, kind: Any, text: str) -> Any:
    """`text` as a value of the type `kind`, where `none` stands for None if that fits."""
    if text.lower() == "none":
        with suppress(InputError):
            return checked_value(name, kind, None)
    is_text = str in (kind, *get_args(kind))
    return checked_value(name, kind, text if is_text else in_full(text))


def in_full(text: str) -> str:
    """A number such as `1e4` written as `10000`, so that it can be a count."""
    is_short = re.fullmatch(r"[0-9]{1,9}(\.[0-9]{0,9})?[eE]\+?[0-9]{1,2}", text)
    return str(int(Decimal(text))) if is_short and float(text).is_integer() else text


def checked_value(name: str, kind: Any, value: Any) -> Any:
    config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
    try:
        # Inside a list, since pydantic takes no config for a dataclass by itself.
        return TypeAdapter(list[kind], config=config).validate_python([value])[0]
    except ValidationError as error:
        raise InputError(f"{name}: {error.errors()[0]['msg']}, got {value!r}") from None


def readable_name(value: Any) -> str:
    """What to show for a setting that is not JSON. Its repr could hold an address or a path."""
    return str(getattr(value, "__name__", type(value).__name__))


class Labelled:
    """A value that a claim may return as a label. Its `str` tells it from every other."""
