"""Our only uses of what pytest keeps private. None runs on import."""

import argparse
import ast
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def rewrite_as_pytest_does(module: ast.Module, source: str) -> None:
    """Rewrite the module's asserts in place.

    If pytest drops this, a function with an `assert` is keyed by its bytecode, which is safe.
    """
    with suppress(ImportError, TypeError):
        from _pytest.assertion.rewrite import rewrite_asserts

        rewrite_asserts(module, source.encode())


def options_of_parser(parser: Any) -> tuple[list[argparse.Action], set[str]] | None:
    """The parser's options, and the names of those in no group. None if pytest hides them."""
    with suppress(AttributeError, TypeError):
        ungrouped = {option.dest for option in parser.getgroup("_anonymous").options}
        return list(parser.optparser._actions), ungrouped
    return None


def expression_matches(expression: str, is_true: Callable[[str], bool]) -> bool:
    """Whether the text of `-k` or `-m` holds. True if pytest no longer says, which is safe."""
    with suppress(ImportError, AttributeError, TypeError):
        from _pytest.mark.expression import Expression

        if expression.strip():
            return Expression.compile(expression).evaluate(lambda name, /, **_: is_true(name))
    return True
