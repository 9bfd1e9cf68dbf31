"""Our only uses of what pytest keeps private. Neither runs on import."""

import argparse
import ast
from contextlib import suppress
from typing import Any


def rewrite_as_pytest_does(module: ast.Module, source: str) -> None:
    """If pytest drops this, a function with an `assert` is keyed by its bytecode, which is safe."""
    with suppress(ImportError, TypeError):
        from _pytest.assertion.rewrite import rewrite_asserts

        rewrite_asserts(module, source.encode())


def options_of_parser(parser: Any) -> tuple[list[argparse.Action], set[str]]:
    """All of them, and the names of those in no group. pytest has no public list."""
    ungrouped = {option.dest for option in parser.getgroup("_anonymous").options}
    return list(parser.optparser._actions), ungrouped
