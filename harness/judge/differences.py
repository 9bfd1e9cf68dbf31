"""What differs between the way in which two runs made their models."""

from collections.abc import Mapping

from circuitclaims.judge.results import Fingerprint, code_differs

FILES = "weight files"
_FIRST_ARCHITECTURE = {"norm": "none", "d_mlp": 0, "act_fn": "relu", "attention": "causal"}
# A task's digest covers its data, so its own settings change that too.
_CODE = {
    "trainer": "training code",
    "task": "task's code or data",
    "weights": "pretrained model",
    "inputs": "inputs",
    "files": FILES,
}


def differences(then: Mapping[str, Fingerprint], now: Mapping[str, Fingerprint]) -> list[str]:
    """The settings and code that differ, for the sources that both sides have."""
    found = []
    for name in (name for name in now if name in then):
        old, new = then[name], now[name]
        earlier = old.settings
        if "trainer" in old.code:
            # The first release stored none of these: they could have no other value.
            n_ctx = earlier.get("length", new.settings.get("n_ctx"))
            implied = _FIRST_ARCHITECTURE | {"n_ctx": n_ctx}
            earlier = {k: value for k, value in implied.items() if k in new.settings} | earlier
        for key in dict.fromkeys([*earlier, *new.settings]):
            if (before := earlier.get(key)) != (after := new.settings.get(key)):
                found.append(f"{name}.{key}: {before} → {after}")
        for part in dict.fromkeys([*new.code, *old.code]):
            differs, what = (
                code_differs(old.code.get(part), new.code.get(part)),
                _CODE.get(part, f"{part} function"),
            )
            if differs is None and part in old.code and part in new.code:
                found.append(
                    f"{name}: an earlier release recorded its code, which cannot be compared"
                )
            elif differs is not False:
                found.append(f"{name}: the {what} changed")
    return list(dict.fromkeys(found))
