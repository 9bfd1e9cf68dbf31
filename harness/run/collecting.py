"""Find claims without a pytest session, under the ids that pytest would give them."""

import enum
import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count, product
from typing import Any, NamedTuple

import pytest

from circuitclaims.common.errors import InputError
from circuitclaims.declare.case import Case, cases_of
from circuitclaims.declare.claim import JUDGE, parameter_names, supplied_to

LONGEST_STRING_IN_AN_ID = 100

_PARAMETER_SET = type(pytest.param())


class _Choice(NamedTuple):
    """One row of a `parametrize` mark."""

    id: str
    values: dict[str, Any]
    marks: list[pytest.Mark]


def collect(claims: object) -> dict[Case, Callable[..., Any]]:
    """Each case, with its function bound to its parameters."""
    found: dict[Case, Callable[..., Any]] = {}
    for function, outer_marks in dict(_functions(claims)).items():
        found |= _cases(function, outer_marks)
    if not found:
        raise InputError(f"there is no claim in {claims!r}")
    for claim_id, times in Counter(map(repr, found)).items():
        if times > 1:
            raise InputError(f"the claim id {claim_id} is used twice")
    return found


def _functions(holder: Any) -> Iterator[tuple[Callable[..., Any], list[pytest.Mark]]]:
    """Each claim's function, with the marks of its class."""
    if isinstance(holder, list | tuple):
        for item in holder:
            yield from _functions(item)
    elif inspect.ismodule(holder):
        for name, value in list(vars(holder).items()):
            if cases_of(value) or (inspect.isclass(value) and name.startswith("Test")):
                yield from _functions(value)
    elif inspect.isclass(holder):
        bases = holder.__mro__[::-1]
        marks = [mark for base in bases for mark in _marks(vars(base))]
        for name in dict.fromkeys(name for base in bases for name in vars(base)):
            member = getattr(holder, name, None)
            if cases_of(getattr(member, "__func__", member)):
                yield getattr(holder(), name), marks
            elif inspect.isclass(member) and name.startswith("Test"):
                yield from ((function, own + marks) for function, own in _functions(member))
    elif cases_of(holder):
        yield holder, []
    else:
        raise InputError(
            "evaluate takes a function decorated with @claim, a module, a class, or a list of "
            f"those; got {repr(holder)[:60]}"
        )


def _cases(function: Any, outer_marks: list[pytest.Mark]) -> dict[Case, Callable[..., Any]]:
    plain = getattr(function, "__func__", function)
    marks = [*_marks(vars(plain)), *outer_marks, *_marks(inspect.unwrap(plain).__globals__)]
    supplied = supplied_to(plain)
    axes = [_choices(supplied, *m.args, **m.kwargs) for m in marks if m.name == "parametrize"]
    if not all(axes):
        raise InputError(f"{function.__name__} is parametrised over no values")
    _require_no_fixture(function, marks, supplied.union(*(axis[0].values for axis in axes)))
    found: dict[Case, Callable[..., Any]] = {}
    for case, choices in product(cases_of(plain), product(*axes)):
        values = {name: value for choice in choices for name, value in choice.values.items()}
        own = case.parametrised("-".join(choice.id for choice in choices), values)
        every_mark = [*marks, *(mark for choice in choices for mark in choice.marks)]
        found[own.skipped_by(every_mark)] = partial(function, **values)
    return found


def _require_no_fixture(function: Any, marks: list[pytest.Mark], known: frozenset[str]) -> None:
    required = [
        parameter.name
        for parameter in inspect.signature(function).parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    used = [name for mark in marks if mark.name == "usefixtures" for name in mark.args]
    if "self" in required:
        raise InputError(f"{function.__qualname__} is a method; pass its class to evaluate")
    if fixtures := [n for n in required + used if n not in {JUDGE, *known}]:
        raise InputError(
            f"{function.__name__} uses the fixture {fixtures[0]}, which only pytest can make; "
            "run it under pytest, or call it with a model and that value"
        )


def _marks(namespace: Any) -> list[pytest.Mark]:
    return _unpacked(namespace.get("pytestmark", []))


def _unpacked(marks: Any) -> list[pytest.Mark]:
    listed = marks if isinstance(marks, list | tuple) else [marks]
    return [mark.mark if isinstance(mark, pytest.MarkDecorator) else mark for mark in listed]


def _choices(
    supplied: frozenset[str],
    argnames: str | Sequence[str],
    argvalues: Iterable[Any],
    indirect: object = False,
    ids: Any = None,
    scope: object = None,
) -> list[_Choice]:
    """The rows of a `parametrize` mark, from its arguments."""
    names = parameter_names(argnames, supplied)
    is_lone = isinstance(argnames, str) and "," not in argnames
    if indirect:
        raise InputError(
            f"{names[0]} is parametrised through a fixture, which only pytest can make"
        )
    if isinstance(argvalues, Iterator):
        raise InputError(f"the values of {names[0]} can be read only once; put them in a list")
    listed = iter(() if callable(ids) else ids or ())
    choices = []
    for index, row in enumerate(argvalues):
        if not isinstance(row, _PARAMETER_SET):
            row = pytest.param(*([row] if is_lone else row))
        if len(row.values) != len(names):
            raise InputError(f"{', '.join(names)} cannot take the values {row.values!r}")
        values = dict(zip(names, row.values, strict=True))
        given = [text for text in (row.id, next(listed, None)) if text is not None]
        tokens = (
            [_token(given[0])] if given else [_part(*pair, index, ids) for pair in values.items()]
        )
        choices.append(_Choice("-".join(map(str, tokens)), values, _unpacked(row.marks)))
    return _made_distinct(choices)


def _part(name: str, value: object, index: int, ids: Any) -> str:
    chosen = ids(value) if callable(ids) else None
    is_long = isinstance(value, str | bytes) and len(value) > LONGEST_STRING_IN_AN_ID
    tokens = [None if chosen is None else _token(chosen), None if is_long else _token(value)]
    return next((token for token in tokens if token is not None), f"{name}{index}")


def _token(value: object) -> str | None:
    value = value.pattern if isinstance(value, re.Pattern) else value
    if isinstance(value, bytes):
        return repr(value)[2:-1]
    if isinstance(value, str):
        return value.encode("unicode_escape").decode()
    if isinstance(value, int | float | complex | enum.Enum | None):
        return str(value)
    name = getattr(value, "__name__", None)
    return name if isinstance(name, str) else None


def _made_distinct(choices: list[_Choice]) -> list[_Choice]:
    times = Counter(choice.id for choice in choices)
    taken = set(times)
    for place, choice in enumerate(choices):
        if times[choice.id] > 1:
            stem = choice.id + ("_" if choice.id[-1:].isdigit() else "")
            free = next(f"{stem}{n}" for n in count() if f"{stem}{n}" not in taken)
            taken.add(free)
            choices[place] = choice._replace(id=free)
    return choices
