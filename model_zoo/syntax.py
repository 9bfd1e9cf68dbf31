"""A form of source code that comments, docstrings and the Python version do not change."""

import ast
from collections.abc import Iterator
from typing import Any


def canonical(node: Any) -> Any:
    """A syntax tree as nested lists. `ast.dump` would differ between Python versions."""
    if isinstance(node, list):
        return [canonical(child) for child in node if not _is_docstring(child)]
    if not isinstance(node, ast.AST):
        return ascii(node)
    if isinstance(node, ast.JoinedStr):
        # Some releases of Python 3.12 add empty strings to an f-string's parts.
        return ["JoinedStr", canonical([v for v in node.values if getattr(v, "value", 0) != ""])]
    fields = [
        [name, canonical(value)] for name, value in ast.iter_fields(node) if value is not None
    ]
    return [type(node).__name__, [field for field in fields if field[1] != []]]


def dotted_names(tree: ast.AST) -> Iterator[tuple[str, ...]]:
    """Every `name` and `name.attribute` that the code reads."""
    for node in ast.walk(tree):
        parts: list[str] = []
        while isinstance(node, ast.Attribute):
            parts.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            yield (node.id, *parts)


def imports(tree: ast.AST) -> Iterator[tuple[ast.Import | ast.ImportFrom, ast.alias]]:
    """Every name that the code imports, with its statement."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from ((node, alias) for alias in node.names)


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
