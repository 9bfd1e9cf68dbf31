"""A value as JSON, with as much of the user's own code as it reaches, for a key to digest."""

import ast
import dataclasses
import functools
import hashlib
import importlib.util
import inspect
import json
import os
import re
import sys
import sysconfig
import textwrap
import typing
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec
from logging import Logger
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch

from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.randomness import Generator

# One of their classes may serve as `build`, which does not make them the user's code.
MODEL_LIBRARIES = ("torch", "transformers", "transformer_lens")


class Describer:
    def __init__(self, home: str) -> None:
        self._home = home
        # The objects are kept, so that no id is used again.
        self._seen: dict[int, Any] = {}

    def generators(self) -> list[Generator]:
        """The random generators that it has met."""
        return [value for value in self._seen.values() if isinstance(value, Generator)]

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, bool | int | float | str | bytes | range | PurePath):
            return ascii(value)
        if isinstance(value, list | tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(json.dumps(self.describe(item)) for item in value)
        if isinstance(value, Mapping) and value is not os.environ:
            return self.describe(list(value.items()))
        if isinstance(value, torch.Tensor):
            return self.describe(
                (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
            )
        if isinstance(value, np.ndarray | np.generic):
            if value.dtype == object:
                return self.describe(value.tolist())
            return [value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        if isinstance(value, functools.partial):
            return self.describe([value.func, value.args, value.keywords])
        if inspect.ismethod(value):
            return self.describe([value.__func__, value.__self__])
        if inspect.isfunction(value) and {"dispatch", "registry"} <= vars(value).keys():
            return self.describe(list(vars(value)["registry"].values()))
        value = inspect.unwrap(value) if callable(value) else value
        if inspect.isfunction(value) or inspect.isclass(value):
            return self._describe_code(value)
        if dataclasses.is_dataclass(value):
            fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
            return self.describe([type(value), fields])
        return self._describe_object(value)

    def _describe_object(self, value: Any) -> Any:
        # These differ from run to run in ways that have nothing to do with training.
        is_ambient = isinstance(value, Logger) or value is os.environ
        is_library = inspect.ismodule(value) and not self._is_followed(value.__name__)
        if is_ambient or is_library or id(value) in self._seen:
            return type(value).__name__
        self._seen[id(value)] = value
        if inspect.ismodule(value):
            # It is used whole, as by `getattr(module, name)`, so anything in it may run.
            return self.describe({n: v for n, v in vars(value).items() if _is_code_or_data(n, v)})
        state = dict(getattr(value, "__dict__", {}))
        if self._is_followed(type(value).__module__):
            slots = inspect.getmembers_static(type(value), inspect.ismemberdescriptor)
            state |= {name: getattr(value, name, None) for name, _ in slots}
        is_network = isinstance(value, torch.nn.Module)
        if is_network or not self._is_followed(type(value).__module__):
            state = {name: item for name, item in state.items() if not name.startswith("_")}
        if is_network:
            state |= {"children": dict(value.named_children()), "state": value.state_dict()}
        return self.describe([type(value), state or re.sub(r"0x[0-9a-fA-F]+", "", repr(value))])

    def _describe_code(self, code: Any) -> Any:
        if id(code) in self._seen or not self._is_followed(code.__module__):
            return code.__name__
        self._seen[id(code)] = code
        try:
            tree = _syntax_tree(code, getattr(code, "__code__", None))
        except (OSError, TypeError, SyntaxError) as error:
            raise InputError(
                f"cannot read the source of {code.__qualname__}, so a change to it would go "
                "unnoticed; write it with def or class, in a file"
            ) from error
        if inspect.isclass(code):
            scope = vars(sys.modules[code.__module__])
        else:
            scope = code.__globals__ | dict(inspect.getclosurevars(code).nonlocals)
        scope = scope | self._imported_inside(tree, scope)
        used = {}
        for first, *attributes in sorted(set(dotted_names(tree))):
            if first not in scope:
                continue
            name, value = first, scope[first]
            while attributes and inspect.ismodule(value) and self._is_followed(value.__name__):
                name, value = f"{name}.{attributes[0]}", getattr(value, attributes.pop(0), None)
            if name not in used and _is_code_or_data(name, value):
                used[name] = self.describe(value)
        return [canonical(tree), used]

    def _imported_inside(self, tree: ast.AST, scope: dict[str, Any]) -> dict[str, Any]:
        """What the code imports from the user's modules. A library may be slow, or absent here."""
        bound = {}
        for node, alias in imports(tree):
            # An import may be optional. If it is not, training will say so.
            with suppress(ImportError, AttributeError):
                if isinstance(node, ast.Import):
                    if self._is_own_package(alias.name):
                        top = __import__(alias.name)
                        module = sys.modules[alias.name] if alias.asname else top
                        bound[alias.asname or top.__name__] = module
                elif node.level or self._is_own_package(node.module or ""):
                    home = __import__(node.module or "", scope, {}, [alias.name], node.level)
                    bound[alias.asname or alias.name] = getattr(home, alias.name)
        return bound

    def _is_own_package(self, module: str) -> bool:
        package = module.partition(".")[0]
        if package in sys.modules:
            return self._is_followed(package)
        spec = importlib.util.find_spec(package)
        return spec is not None and _lies_outside_libraries(spec.origin, spec)

    def _is_followed(self, module: str) -> bool:
        package = module.partition(".")[0]
        if package in MODEL_LIBRARIES:
            return False
        if module == self._home:
            return True
        beside_home = package == self._home.partition(".")[0] and package != "circuitclaims"
        return beside_home or is_uninstalled(module)


@functools.cache
def _syntax_tree(definition: Any, compiled: object) -> ast.AST:
    """Read once for each piece of compiled code: its file may change while it stays loaded."""
    return ast.parse(textwrap.dedent(inspect.getsource(definition)))


def is_uninstalled(module: str) -> bool:
    """Whether a loaded module is the user's own, and part of no library."""
    # Read from the namespace, since some libraries' modules import on any attribute access.
    namespace = getattr(sys.modules.get(module), "__dict__", {})
    is_ours = module.partition(".")[0] == "circuitclaims"
    return not is_ours and _lies_outside_libraries(
        namespace.get("__file__"), namespace.get("__spec__")
    )


def _lies_outside_libraries(file: object, spec: ModuleSpec | None) -> bool:
    if file is None and spec is not None:
        # A folder without `__init__.py` is a package that has no file.
        file = next(iter(spec.submodule_search_locations or []), None)
    if not isinstance(file, str) or not Path(file).is_absolute():
        return False
    installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
    return not installed and not Path(file).is_relative_to(sysconfig.get_path("stdlib"))


def _is_code_or_data(name: str, value: Any) -> bool:
    """Not a type hint, whose classes differ between Python and NumPy versions, nor `__file__`."""
    is_hint = type(value).__module__ == "typing" or typing.get_origin(value) is not None
    return not is_hint and not name.startswith("__")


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
