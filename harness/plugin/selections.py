"""Naming checks exactly on a command line: a few by their ids, and many by one short code.

A code needs no file, so that a command from a CI log works in any checkout of the same claims.
"""

import base64
import hashlib
import re
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress

from circuitclaims.common.errors import InputError

MOST_SPELLED_OUT = 3
CODE = re.compile(r"[0-9]+-checks\.[0-9a-f]{8}\.(?P<places>[a-z2-7]+)")
# Any other id could be masked in a shared report.
PLAIN_ID = re.compile(r"[\w.+\[\]-]+")


def written(ids: Collection[str], among: Collection[str]) -> list[str]:
    """The values of an option that name `ids`."""
    is_few = len(ids) <= MOST_SPELLED_OUT and all(map(PLAIN_ID.fullmatch, ids))
    return list(ids) if is_few or not among else [_code(set(ids), sorted(among))]


def read(option: str, values: Iterable[str], among: Collection[str], what: str) -> set[str]:
    """The ids that an option's values name. `what` describes `among`, for an error."""
    found: set[str] = set()
    for value in values:
        if value in among:
            found.add(value)
        elif CODE.fullmatch(value):
            found |= _decoded(option, value, sorted(among))
        else:
            raise InputError(
                f"{option} names {value}, which is not among {what}; "
                "give a whole id, such as max.copying[max3]"
            )
    return found


def _code(ids: set[str], among: list[str]) -> str:
    """A code with a bit for each check, and a digest by which a code for others is refused."""
    bits = sum(1 << place for place, claim_id in enumerate(among) if claim_id in ids)
    packed = zlib.compress(bits.to_bytes(len(among) // 8 + 1), wbits=-15)
    return f"{_start(ids)}.{base64.b32encode(packed).decode().lower().rstrip('=')}"


def _start(ids: set[str]) -> str:
    digest = hashlib.sha256(ascii(sorted(ids)).encode()).hexdigest()
    return f"{len(ids)}-checks.{digest[:8]}"


def _decoded(option: str, code: str, among: list[str]) -> set[str]:
    start, _, places = code.rpartition(".")
    with suppress(ValueError, zlib.error):
        packed = base64.b32decode(places + "=" * (-len(places) % 8), casefold=True)
        bits = int.from_bytes(zlib.decompress(packed, wbits=-15))
        ids = {claim_id for place, claim_id in enumerate(among) if bits >> place & 1}
        if _start(ids) == start:
            return ids
    raise InputError(
        f"the code after {option} does not fit these claims: some were added or removed since it "
        "was printed, or it is cut short; run the claims again for a new command"
    )
