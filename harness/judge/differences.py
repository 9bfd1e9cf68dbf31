"""What differs between the way in which two runs made their models."""

from collections.abc import Iterator, Mapping

from circuitclaims.judge.records.declaration import code_differs
from circuitclaims.judge.records.judgement import Difference
from circuitclaims.judge.records.sources import Fingerprint
from circuitclaims.model_zoo.settings import DEFAULTS


def differences(
    then: Mapping[str, Fingerprint], now: Mapping[str, Fingerprint]
) -> list[Difference]:
    """The settings, code, data and libraries that differ, for the sources that both sides have."""
    return [
        found for name in now if name in then for found in _between(then[name], now[name], name)
    ]


def _between(old: Fingerprint, new: Fingerprint, source: str) -> Iterator[Difference]:
    earlier = old.settings
    if "task" in old.code:
        # A setting that did not exist yet was at its default.
        defaults = DEFAULTS | {"n_ctx": earlier.get("length", new.settings.get("n_ctx"))}
        earlier = {
            name: value for name, value in defaults.items() if name in new.settings
        } | earlier
    for name in dict.fromkeys([*earlier, *new.settings]):
        if (then := earlier.get(name)) != (now := new.settings.get(name)):
            yield Difference(of="setting", source=source, name=name, then=then, now=now)
    for part in dict.fromkeys([*new.code, *old.code]):
        differs = code_differs(old.code.get(part), new.code.get(part))
        if differs is None and part in old.code and part in new.code:
            yield Difference(of="uncomparable", source=source, name=part)
        elif differs is not False:
            yield Difference(of="code", source=source, name=part)
    if old.reads is None and any(new.reads or ()):
        yield Difference(of="unrecorded", source=source)
    # Seeds may each read a file of their own, and two runs need not have the same seeds.
    elif old.reads and new.reads and set(old.reads).isdisjoint(new.reads):
        yield Difference(of="reads", source=source)
    for name in sorted(old.libraries.keys() & new.libraries.keys()):
        if (then := old.libraries[name]) != (now := new.libraries[name]):
            yield Difference(of="library", source=source, name=name, then=then, now=now)
