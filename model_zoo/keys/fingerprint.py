"""A loaded value as JSON, with all of the user's own code that it reaches, for a key to digest."""

import ast
import dataclasses
import functools
import hashlib
import inspect
import json
import os
import re
import sys
import typing
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

from circuitclaims.common.errors import InputError, one_line
from circuitclaims.common.installed import inside_library_folder
from circuitclaims.common.privacy import is_secret, slow_digest
from circuitclaims.model_zoo.keys.code import Code, code_of
from circuitclaims.model_zoo.keys.ownership import exists, folder_of, is_own, project_of
from circuitclaims.model_zoo.keys.reach import Reach, function_name
from circuitclaims.model_zoo.keys.states import cached_properties, code_inside, state_of
from circuitclaims.model_zoo.randomness import Generator, seeded

# One of their classes may serve as `build`, which does not make them the user's code.
MODEL_LIBRARIES = ("torch", "transformers", "transformer_lens")
PRETRAINED = ("transformers.", "transformer_lens.", "tokenizers")
# What Python and its libraries note about a class or a module.
BOOKKEEPING = re.compile(r"_abc_impl|_is_protocol|__(?!pydantic_fields__|getattr__)\w+__|\W.*")
METHOD_MAKERS = re.compile(r"dataclasses|reprlib|collections|typing|namedtuple_.*")
READS_NAMESPACE = {"globals", "eval", "exec"}


class Unkeyable(InputError):
    """A value cannot be digested, so nothing could show whether it has changed."""


class Describer:
    """Describes values as JSON, following the user's own code wherever it leads.

    `home` is the module of the code to be keyed, and its package is followed even if installed.

    `reach` collects what the walk meets. With `code_only`, an object counts by its class alone.
    With `lenient`, only one that cannot be read does, as does a pretrained model or its tokenizer,
    and nothing is imported.
    """

    def __init__(
        self,
        home: str,
        reach: Reach | None = None,
        *,
        has_inputs: bool = False,
        code_only: bool = False,
        lenient: bool = False,
    ) -> None:
        self._reach = reach or Reach()
        self._home, self._code_only, self._lenient = home, code_only, lenient
        self._needs_inputs = not (has_inputs or code_only or lenient)
        # The objects are kept, so that no id is used again.
        self._seen: dict[int, tuple[int, Any]] = {}
        self._trail: list[str] = []
        self._is_own = functools.cache(is_own)
        self.generators: list[Generator] = []
        self.caches: list[Any] = []
        """Functions under `functools.cache`, whose stored results cannot be read."""
        self.imported: dict[str, ModuleType] = {}
        """The user's modules that the code imports only when it runs."""

    def describe(self, value: Any) -> Any:
        kind = type(value)
        if kind is str or isinstance(value, PurePath):
            self._reach.add_string(value)
        if isinstance(value, PurePath) or (kind is str and Path(value).is_absolute()):
            return ["str" if kind is str else "path", self._portable(value)]
        if value is None or kind in (bool, int, float, complex, str):
            return hex(value) if kind is int else ascii(value)
        if kind in (bytes, bytearray):
            return hashlib.sha256(value).hexdigest()
        if kind is tuple and [*map(type, value[:3])] == [str, str] and is_secret(*value):
            # Keys are published, so a password must be slow to guess from one.
            return ["secret", value[0], slow_digest(*value)]
        if kind is tuple:
            return ["tuple", *map(self.describe, value)]
        if kind in (set, frozenset):
            return ["set", *sorted(map(self._describe_apart, value))]
        if name := self._library_name(value):
            return ["library", name]
        if id(value) in self._seen:
            return ["again", self._seen[id(value)][0]]
        self._seen[id(value)] = len(self._seen), value
        if kind is list:
            return ["list", *map(self.describe, value)]
        if kind in (dict, MappingProxyType):
            return ["dict", *map(self.describe, list(value.items()))]
        if kind is FunctionType:
            return ["function", self._describe_function(value)]
        if isinstance(value, ModuleType):
            # It is used whole, as by `getattr(module, name)`, so anything in it may run.
            return ["module", self._describe_namespace(vars(value))]
        if typing.get_origin(value) is not None:
            return ["hint", self.describe((typing.get_origin(value), typing.get_args(value)))]
        if isinstance(value, type):
            return ["class", self._describe_class(value)]
        return [self.describe(kind), self.describe(self._contents(value))]

    def _describe_apart(self, item: Any) -> str:
        """Describe a set's item by itself, so that the set's changing order leaves no trace."""
        known = len(self._seen)
        described = json.dumps(self.describe(item), sort_keys=True)
        while len(self._seen) > known:
            self._seen.popitem()
        return described

    def _describe_function(self, function: FunctionType) -> Any:
        if {"dispatch", "registry"} <= vars(function).keys():
            return self.describe(vars(function)["registry"])
        if original := vars(function).get("_torchdynamo_orig_callable"):
            return self.describe(original)
        # torch wraps the `step` of a user's optimiser class when one is first made.
        if function.__code__.co_qualname.startswith("Optimizer.profile_hook_step."):
            return self._describe_function(vars(function)["__wrapped__"])
        closure = {}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):
                closure[name] = cell.cell_contents
        defaults = self.describe((function.__defaults__, function.__kwdefaults__))
        if not self._is_followed(module := _module_of(function)):
            return [module, function.__code__.co_qualname, defaults, self.describe(closure)]
        code = code_of(function)
        self._reach.modules.add(module)
        self._reach.functions.add(function_name(module, function.__code__.co_qualname))
        for text in code.strings:
            self._reach.add_string(text)
        self._trail.append(function.__name__)
        used = {"attributes": self._describe_namespace(vars(function))}
        for name, value in self._values_read(code, function.__globals__, closure):
            self._trail.append(name)
            used[name] = self.describe(value)
            self._trail.pop()
        if (READS_NAMESPACE - function.__globals__.keys()) & code.global_names:
            used["globals()"] = self._describe_namespace(function.__globals__)
        self._trail.pop()
        return [code.digest, defaults, used]

    def _values_read(
        self, code: Code, namespace: dict[str, Any], closure: dict[str, Any]
    ) -> list[tuple[str, Any]]:
        # A module's name depends on how it was imported.
        names = (code.global_names & namespace.keys()) - {"__name__"}
        named = [(name, namespace[name]) for name in sorted(names)]
        imported = () if self._lenient else self._imported_inside(code, namespace)
        bound = [*named, *closure.items(), *imported]
        for way, package in code.lookups:
            if not (package and exists(package)) or self._is_followed(package):
                self._require_inputs(way)
        found = {}
        for dotted in code.dotted_names:
            # One name may be global here, and local to a function inside.
            for place, value in enumerate(value for name, value in bound if name == dotted[0]):
                depth = 1
                while dotted[depth:] and isinstance(value, ModuleType) and self._follows(value):
                    value, depth = getattr(value, dotted[depth], None), depth + 1
                found[".".join(dotted[:depth]) + "'" * place] = value
        return list(found.items())

    def _imported_inside(self, code: Code, namespace: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """What the code imports from the user's own modules.

        A library may be slow, or absent here.
        """
        for node, alias in [(found, alias) for found in code.imports for alias in found.names]:
            level = getattr(node, "level", 0)
            name = alias.name if isinstance(node, ast.Import) else node.module or ""
            package = name.partition(".")[0]
            if not level and not (exists(package) and self._is_followed(package)):
                continue
            # An import may be optional. If it is not, training will say so.
            with suppress(ImportError, AttributeError):
                if isinstance(node, ast.Import):
                    top, module = __import__(name), sys.modules[name]
                    yield alias.asname or package, module if alias.asname else top
                else:
                    module = __import__(name, namespace, {}, [alias.name], level)
                    yield alias.asname or alias.name, getattr(module, alias.name)
                parts = module.__name__.split(".")
                for parent in (".".join(parts[: n + 1]) for n in range(len(parts))):
                    self.imported[parent] = sys.modules[parent]

    def _describe_class(self, cls: type) -> Any:
        members = {n: member for n, member in sorted(vars(cls).items()) if _is_written(n, member)}
        fields = getattr(cls, "__dataclass_fields__", {}).values()
        members["(fields)"] = [(f.name, f.init, f.default, f.default_factory) for f in fields]
        return [
            cls.__name__,
            self.describe((type(cls), cls.__bases__, members)),
        ]

    def _describe_namespace(self, namespace: Mapping[str, Any]) -> Any:
        described = {}
        for name, value in sorted(namespace.items()):
            is_claim = type(value) is FunctionType and "_claim_cases" in vars(value)
            if not BOOKKEEPING.fullmatch(name) and not is_claim and name != "_claim_cases":
                self._trail.append(name)
                described[name] = self.describe(value)
                self._trail.pop()
        return described

    def _contents(self, value: Any) -> Any:
        if isinstance(value, Generator):
            self.generators.append(value)
        if hasattr(type(value), "cache_clear") and hasattr(value, "__wrapped__"):
            self.caches.append(value)
        kind = type(value)
        inside = code_inside(value, is_library=not self._follows(kind))
        if inside or self._code_only:
            return inside
        if self._lenient:
            with suppress(Exception):
                return None if kind.__module__.startswith(PRETRAINED) else state_of(value)
            return None
        try:
            state, outdated = state_of(value), self._outdated_properties(value)
            return (state, outdated) if outdated else state
        except (InputError, RecursionError):
            raise
        except Exception as error:  # A class may refuse in any way that it likes.
            raise self._refusal(
                f"the state of a {type(value).__name__} cannot be read ({one_line(error)})",
                "make it inside the function, and name any file that it reads in inputs=",
            ) from error

    def _outdated_properties(self, value: Any) -> dict[str, Any]:
        """The cached properties that were assigned, or worked out from what has changed since."""
        outdated = {}
        for name, cached in cached_properties(value).items() if self._follows(type(value)) else ():
            with seeded(0):
                held, fresh = vars(value)[name], cached.func(value)
            if self._describe_apart(held) != self._describe_apart(fresh):
                outdated[name] = held
        return outdated

    def _library_name(self, value: Any) -> str | None:
        """The name of a library's module, or of a function or class that is found there by name."""
        if isinstance(value, ModuleType):
            return None if self._follows(value) else value.__name__
        if value is dataclasses.MISSING:
            return "missing"
        if not (type(value) is FunctionType or isinstance(value, type)) or self._follows(value):
            return None
        module, name = str(value.__module__), value.__qualname__
        if type(value) is FunctionType or "<locals>" in name:
            found = functools.reduce(
                lambda o, n: getattr(o, n, None), name.split("."), sys.modules.get(module)
            )
            if found is not value or self._is_followed(module):
                return None
        # Private modules come and go between a library's versions.
        return ".".join([*(part for part in module.split(".") if part[0] != "_"), name])

    def _follows(self, code: Any) -> bool:
        if isinstance(code, ModuleType):
            return self._is_followed(code.__name__)
        return self._is_followed(_module_of(code))

    def _is_followed(self, module: str) -> bool:
        package, home = module.partition(".")[0], self._home
        if package == "circuitclaims":
            # The bundled claims' measures are their own code, as a user's are.
            return f"{module}.".startswith((f"{home}.", "circuitclaims.claims."))
        if package not in MODEL_LIBRARIES and (
            package == home.partition(".")[0] or self._is_own(module)
        ):
            return True
        self._reach.packages.add(package)
        return False

    def _portable(self, path: PurePath | str) -> str:
        """A path as it is digested: by its place in the project, so that the project can move."""
        folder = folder_of(self._home)
        if (inner := inside_library_folder(str(path))) and not inside_library_folder(str(folder)):
            return f"installed: {PurePath(inner).as_posix()}"
        if PurePath(path).is_relative_to(project_of(folder)):
            return f"here: {PurePath(os.path.relpath(path, folder)).as_posix()}"
        return str(path)

    def _require_inputs(self, call: str) -> None:
        if self._needs_inputs:
            raise self._refusal(
                f"{call} finds code by a string",
                "use an import statement, or name the module's file in inputs=",
            )

    def _refusal(self, cause: str, advice: str) -> Unkeyable:
        place = f"in {' → '.join(self._trail)}, " if self._trail else ""
        return Unkeyable(f"{place}{cause}, so a change would go unnoticed; {advice}")


def _module_of(code: Any) -> str:
    """The module that really defines some code, whatever `functools.wraps` has copied."""
    return str(code.__globals__.get("__name__") if type(code) is FunctionType else code.__module__)


def _is_written(name: str, member: Any) -> bool:
    """Whether the class's author wrote this member. What Python adds differs by its version."""
    function = member.__func__ if isinstance(member, classmethod | staticmethod) else member
    if type(function) is FunctionType and type(inner := inspect.unwrap(function)) is FunctionType:
        is_made = re.search("__create_fn__|__annotate", inner.__code__.co_qualname)
        return not is_made and not METHOD_MAKERS.fullmatch(_module_of(inner))
    if type(member).__name__ in ("member_descriptor", "getset_descriptor", "_tuplegetter"):
        return False
    return callable(function) or not BOOKKEEPING.fullmatch(name)
