"""A case: one claim on one subject, which is one pytest item and one item of the results."""

import dataclasses
import dis
import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np
import pytest
import torch

from circuitclaims.common.values import readable_name
from circuitclaims.declare.figures import Evidence, Plot
from circuitclaims.declare.subjects import Subject, members_of
from circuitclaims.judge.records.declaration import Declaration
from circuitclaims.model_zoo.keys.digests import objects_digest
from circuitclaims.model_zoo.sources.source import SourceOfRuns
from circuitclaims.model_zoo.spacing import Spacing

SETTINGS = "model_settings"
ALWAYS_SUPPLIED = frozenset({"model", "seed", SETTINGS})
LONGEST_PARAMETER = 200


@dataclass(frozen=True, eq=False)
class Case:
    """What `@claim` makes for each item of its `on`: a declaration, and the user's functions."""

    declaration: Declaration
    subject: Subject
    measure: Callable[..., Any]
    given: Callable[..., Any] | None
    control: Callable[..., Any] | None
    note: str | Callable[[Evidence], str]
    figures: Sequence[Plot]
    history: Spacing | None
    file: Path
    line: int
    declared_by: CodeType
    """The module, class body or notebook cell that ran `@claim`."""
    skip: str | None = None
    """Why the case is not to be measured."""

    def __repr__(self) -> str:
        return self.declaration.id

    @property
    def sources(self) -> tuple[SourceOfRuns, ...]:
        return members_of(self.subject)

    @property
    def takes_seed(self) -> bool:
        return "seed" in inspect.signature(self.measure).parameters

    @property
    def takes_history(self) -> bool:
        """Whether it reads curves, and so is judged once for each run and not at each snapshot."""
        return bool(self.declaration.rule.history)

    @property
    def supplied(self) -> frozenset[str]:
        """The names of the parameters that the engine fills in."""
        return supplied_for(self.subject, self.takes_history)

    @property
    def reads_model(self) -> bool:
        """Whether the function uses `model`. If it does not, untrained models are no control."""
        if "model" not in inspect.signature(self.measure).parameters:
            return False
        code = inspect.unwrap(self.measure).__code__
        names = (step.argval for step in dis.get_instructions(code) if "LOAD" in step.opname)
        # Newer Pythons load two names in one step.
        loaded = {n for name in names for n in (name if isinstance(name, tuple) else [name])}
        return not loaded.isdisjoint({"model", "locals", "vars"}) or "model" in code.co_cellvars

    def parametrised(self, suffix: str, parameters: Mapping[str, object]) -> "Case":
        """The case for one set of parameters, whose id under pytest is `suffix`."""
        if not parameters:
            return self
        shown = {name: _shown(value) for name, value in parameters.items()}
        declaration = self.declaration.replaced(
            id=f"{repr(self)[:-1]}-{suffix}]",
            parameters=shown,
            # An id such as `head0` says only where in the list its value stands.
            parameter_digest=objects_digest(sorted(parameters.items()), self.measure),
        )
        return dataclasses.replace(self, declaration=declaration)

    def skipped_by(self, marks: Iterable[pytest.Mark]) -> "Case":
        """The case with `skip` set, if a mark is sure to skip it. It then needs no training."""
        for mark in marks:
            conditions = [*mark.args, mark.kwargs.get("condition")]
            is_met = any(condition and not isinstance(condition, str) for condition in conditions)
            if mark.name == "skip" or (mark.name == "skipif" and is_met):
                given = mark.args[0] if mark.name == "skip" and mark.args else "unconditional skip"
                return dataclasses.replace(self, skip=mark.kwargs.get("reason", given))
        return self


def supplied_for(subject: Subject, takes_history: bool) -> frozenset[str]:
    """The parameters that the engine fills in. Any other is a fixture, or is parametrised."""
    first, *others = (source.needs.keys() for source in members_of(subject))
    bases = set(first).intersection(*others)
    return ALWAYS_SUPPLIED | bases | ({"history"} if takes_history else set())


def cases_of(candidate: object) -> list[Case]:
    """The cases of a function that `@claim` made, and none for anything else."""
    return getattr(candidate, "_claim_cases", []) if inspect.isfunction(candidate) else []


def _shown(value: object) -> str | int | float | bool | None:
    """A parameter as the results show it: `0.1` for a head, or a name if it has no short text."""
    if isinstance(value, np.generic | np.ndarray | torch.Tensor):
        return _shown(value.tolist()) if math.prod(value.shape) < LONGEST_PARAMETER else "array"
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, tuple | list):
        return f"({', '.join(str(_shown(item)) for item in value)})"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(str(_shown(item)) for item in value))}}}"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_shown(key)}: {_shown(item)}' for key, item in value.items())}}}"
    text = str(value)
    # Python's default text is in angle brackets, and holds an address in memory.
    is_readable = len(text) <= LONGEST_PARAMETER and not re.search("^<| at 0x|\n", text)
    return text if is_readable else readable_name(value)
