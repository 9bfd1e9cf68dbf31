"""What a loaded function's code does, and which names it reads.

Bytecode is what runs, but it differs between Python versions, and a file may have been edited since
it was imported. So the syntax tree stands for a function when the source still compiles to its
bytecode, and the bytecode does otherwise.
"""

import ast
import dis
import functools
import hashlib
import inspect
import json
import linecache
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from circuitclaims.common.pytest_internals import rewrite_as_pytest_does

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Import = ast.Import | ast.ImportFrom

# The other flags say where a function was compiled, and not what it does.
SIGNATURE_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
BY_NAME = ("__import__", "import_module")
BY_FILE = ("run_path", "spec_from_file_location")


class Code(NamedTuple):
    digest: str
    global_names: frozenset[str]
    dotted_names: list[tuple[str, ...]]
    """Every `name` and `name.attribute` that it reads, local ones included."""
    imports: list[Import]
    lookups: list[tuple[str, str | None]]
    """Each way in which it finds code by a string, with the package, where that is written out."""
    strings: list[str]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def code_of(function: FunctionType) -> Code:
    compiled_from, loaded_from = function.__code__.co_filename, function.__globals__.get("__file__")
    # Cached bytecode keeps the old path when its folder moves.
    has_moved = isinstance(loaded_from, str) and Path(loaded_from).name == Path(compiled_from).name
    return _read(function.__code__, str(loaded_from) if has_moved else compiled_from)


@functools.cache
def _read(code: CodeType, file: str) -> Code:
    linecache.checkcache(file)
    source, loaded = "".join(linecache.getlines(file)), _bytecode(code)
    global_names = frozenset(
        step.argval
        for inner in _nested(code)
        for step in dis.get_instructions(inner)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    )
    for way in ("whole", "under pytest", "as a notebook cell"):
        if node := _definitions(source, way).get(loaded):
            body: list[Any] = node.body if isinstance(node.body, list) else [node.body]
            # Defaults and decorators have done their work, and count by their values.
            arguments = [type(node).__name__, inspect.getargs(code), code.co_kwonlyargcount]
            imports = [n for part in body for n in ast.walk(part) if isinstance(n, Import)]
            names = sorted({name for part in body for name in _dotted_names(part)})
            lookups = [lookup for part in body for lookup in _lookups(part)]
            strings = [text for part in body if not _is_docstring(part) for text in _strings(part)]
            shape = digest([arguments, canonical(body)])
            return Code(shape, global_names, names, imports, lookups, strings)
    imports = [found for inner in _nested(code) for found in _imports_in_bytecode(inner)]
    bound = {alias.name.partition(".")[0] for found in imports for alias in found.names}
    names = sorted((name,) for name in {*global_names, *code.co_freevars, *bound})
    names += [("sys", "modules")] if {"sys", "modules"} <= set(code.co_names) else []
    names += [("importlib", "import_module")] if "import_module" in code.co_names else []
    lookups = [(way, None) for name in names if _finds_code(way := ".".join(name))]
    strings = [c for inner in _nested(code) for c in inner.co_consts if isinstance(c, str)]
    shape = digest([sys.implementation.cache_tag, loaded])
    return Code(shape, global_names, names, imports, lookups, strings)


@functools.lru_cache(maxsize=64)
def _definitions(source: str, way: str) -> dict[str, Definition]:
    """Each function's syntax tree, by the bytecode that it compiles to."""
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        by_place: dict[tuple[str, int], list[Definition]] = defaultdict(list)
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, Definition):
                first = [*getattr(node, "decorator_list", []), node][0]
                by_place[getattr(node, "name", "<lambda>"), first.lineno].append(node)
        units = [ast.parse(source)]
        if way == "under pytest":
            rewrite_as_pytest_does(units[0], source)
        elif way == "as a notebook cell":
            units = [ast.Module([statement], []) for statement in units[0].body]
        return {
            _bytecode(code): nodes[0]
            for unit in units
            for code in _nested(compile(unit, "", "exec", dont_inherit=True))
            if len(nodes := by_place[code.co_name, code.co_firstlineno]) == 1
        }
    return {}


def _bytecode(value: Any) -> str:
    """A code object or one of its constants, without file names and line numbers."""
    if isinstance(value, CodeType):
        counts = (value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount)
        names = (value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars)
        steps = (value.co_code, value.co_exceptiontable, _bytecode(value.co_consts))
        return digest(ascii([counts, value.co_flags & SIGNATURE_FLAGS, names, steps]))
    if isinstance(value, frozenset):
        return f"{{{', '.join(sorted(map(_bytecode, value)))}}}"
    return f"({', '.join(map(_bytecode, value))})" if isinstance(value, tuple) else ascii(value)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _imports_in_bytecode(code: CodeType) -> Iterator[Import]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and names.argval:
            yield ast.ImportFrom(step.argval, list(map(ast.alias, names.argval)), level.argval)
        elif step.opname == "IMPORT_NAME":
            yield ast.Import([ast.alias(step.argval)])


def _dotted_names(node: ast.AST) -> Iterator[tuple[str, ...]]:
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name):
        yield (node.id, *attributes)
    for child in ast.iter_child_nodes(node):
        yield from _dotted_names(child)


def _strings(node: ast.AST) -> Iterator[str]:
    """The strings in a syntax tree. In an f-string, `*` stands for what is filled in."""
    if isinstance(node, ast.JoinedStr):
        pieces = (str(p.value) if isinstance(p, ast.Constant) else "*" for p in node.values)
        for is_filled_in, parts in groupby("".join(pieces).split("/"), lambda part: "*" in part):
            text = "/".join(parts)
            yield f"*{text.rpartition('*')[2]}" if is_filled_in else text
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.JoinedStr) and isinstance(child, ast.Constant)):
            yield from _strings(child)


def _lookups(tree: ast.AST) -> Iterator[tuple[str, str | None]]:
    nodes = list(ast.walk(tree))
    given = {node.func: node.args[0] for node in nodes if isinstance(node, ast.Call) and node.args}
    given |= {node.value: node.slice for node in nodes if isinstance(node, ast.Subscript)}
    for node in (node for node in nodes if isinstance(node, ast.Name | ast.Attribute)):
        if _finds_code(way := ast.unparse(node)):
            yield way, None if way.endswith(BY_FILE) else _package_in(given.get(node))


def _finds_code(dotted: str) -> bool:
    return dotted == "sys.modules" or dotted.rpartition(".")[2] in BY_NAME + BY_FILE


def _package_in(name: ast.expr | None) -> str | None:
    match name:
        case ast.Constant(str(text)):
            return text.partition(".")[0]
        case ast.JoinedStr([ast.Constant(str(start)), *_]) if "." in start:
            return start.partition(".")[0]
    return None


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


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
