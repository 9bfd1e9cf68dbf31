"""See what training opens, lists and looks up, in this process and in those that it starts."""

import functools
import json
import multiprocessing
import os
import re
import sys
import tempfile
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any, Literal, NamedTuple
from unittest.mock import patch

import torch

from circuitclaims.model_zoo.keys.reach import function_name

Kind = Literal["read", "wrote", "listed", "named", "variable", "environment"]
"""The kinds of event. `named` is a path that may have been read; `environment`, every variable."""

# What these open is code, or their own caches and settings.
MACHINERY = re.compile(
    r"(importlib|_frozen_importlib\w*|zipimport|linecache|inspect|pkgutil|_pytest|coverage"
    r"|torch\.(_dynamo|_inductor|_functorch|cuda)|triton|numba|matplotlib|wandb|distributed|filelock"
    r"|circuitclaims\.model_zoo\.(store|reads\.(contents|checking)))(\.|$)"
)
# The callers of training, at which a walk up the stack ends.
CALLERS = ("circuitclaims.model_zoo.sources.chunk", "circuitclaims.model_zoo.sources.trainable")


class Event(NamedTuple):
    kind: Kind
    what: str
    """A variable's name, or a path as it would be typed in the folder where training began."""


class Stamp(NamedTuple):
    """A file's state, by which a write shows even if native code made it."""

    changed: int
    contents: tuple[int, int]

    @classmethod
    def of(cls, path: str) -> "Stamp | None":
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return None
        # On Windows, ctime is when the file was made.
        changed = status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns
        return cls(changed, (status.st_mtime_ns, status.st_size))


class Watch:
    """What one training did. `modules` are those of the user's own code."""

    def __init__(self, modules: Collection[str], journal: str, folder: str, process: int) -> None:
        self.modules, self._journal, self._folder, self._process = modules, journal, folder, process
        self.events: dict[Event, Stamp | None] = {}
        """Each event, with its file's state when it first happened."""
        self.by_function: dict[str, set[Event]] = {}
        """For each of the user's functions, what happened while it ran."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _resume, (self.modules, self._journal, self._folder, self._process)

    def note(self, kind: Kind, what: str) -> None:
        if (functions := self._own_callers()) is None:
            return
        is_path = kind not in ("variable", "environment")
        if is_path and os.getcwd() != self._folder:
            what = os.path.abspath(what)
        event = Event(kind, what)
        is_new = event not in self.events
        self._add(event, Stamp.of(what) if is_path and is_new else None, functions)
        if is_new and os.getpid() != self._process:
            # The journal is gone if this process has outlived the training.
            with (
                suppress(OSError),
                open(os.open(self._journal, os.O_WRONLY | os.O_APPEND), "w") as f,
            ):
                f.write(json.dumps([event, self.events[event], functions]) + "\n")

    def gather_from_children(self) -> None:
        # A child that was killed may have left half a line.
        for line in Path(self._journal).read_text().split("\n")[:-1]:
            event, stamp, functions = json.loads(line)
            self._add(Event(*event), stamp and Stamp(stamp[0], tuple(stamp[1])), functions)

    def _add(self, event: Event, stamp: Stamp | None, functions: list[str]) -> None:
        self.events.setdefault(event, stamp)
        for function in functions:
            self.by_function.setdefault(function, set()).add(event)

    def _own_callers(self) -> list[str] | None:
        """The user's functions on the stack. None if a library is only looking after itself."""
        found: list[str] = []
        for frame in _callers():
            if (module := _module_of(frame)) in CALLERS:
                break
            if module in self.modules:
                found.append(function_name(module, frame.f_code.co_qualname))
            elif not found and _is_machinery(module):
                return None
        return found


_WATCHES: list[Watch] = []
"""The watches under way. A training may start another, as by `load_model`: the last is current."""
_BUSY = threading.local()


@contextmanager
def watching(modules: Collection[str]) -> Iterator[Watch]:
    with tempfile.TemporaryDirectory() as folder:
        (journal := Path(folder, "journal")).touch()
        watch = Watch(modules, str(journal), os.getcwd(), os.getpid())
        with _switched_on(watch):
            yield watch
        with _unwatched():
            watch.gather_from_children()


def is_watching() -> bool:
    return bool(_WATCHES)


def note(kind: Kind, what: object) -> None:
    """Tell the training under way, if there is one."""
    if _WATCHES and isinstance(what, str | bytes | os.PathLike) and not vars(_BUSY):
        with _unwatched():
            _WATCHES[-1].note(kind, os.fsdecode(what))


@contextmanager
def _unwatched() -> Iterator[None]:
    _BUSY.is_busy = True
    try:
        yield
    finally:
        del _BUSY.is_busy


@contextmanager
def _switched_on(watch: Watch) -> Iterator[None]:
    _install_hook()
    with ExitStack() as undo:
        _WATCHES.append(watch)
        undo.callback(_WATCHES.pop)
        undo.callback(setattr, os.environ, "__class__", type(os.environ))
        os.environ.__class__ = _WatchedEnvironment
        # `torch.save` writes in native code, which raises no audit event.
        writer = functools.partial(_torch_writer, torch._C.PyTorchFileWriter)
        undo.enter_context(patch.object(torch._C, "PyTorchFileWriter", writer))
        # A forked child inherits the watch. Any other is sent a copy of this dict.
        inherited = vars(multiprocessing.current_process())["_config"]
        undo.enter_context(patch.dict(inherited, circuitclaims=watch))
        yield


def _resume(*arguments: Any) -> Watch:
    """Go on watching in a child process, for as long as it lives."""
    _install_hook()
    _WATCHES.append(watch := Watch(*arguments))
    os.environ.__class__ = _WatchedEnvironment
    return watch


@functools.cache
def _install_hook() -> None:
    """Install the audit hook. It cannot be removed, so this happens once."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _WATCHES:
        return
    if event == "open":
        path, _, flags = arguments
        if flags & (os.O_WRONLY | os.O_RDWR):
            note("wrote", path)
        if not flags & (os.O_WRONLY | os.O_TRUNC):
            note("read", path)
    elif event in ("os.scandir", "os.listdir"):
        note("listed", "." if arguments[0] is None else arguments[0])
    elif event in ("os.rename", "os.link"):
        note("wrote" if event == "os.rename" else "read", arguments[0])
        note("wrote", arguments[1])
    elif event == "sqlite3.connect":
        note("named", arguments[0])
    elif event in ("subprocess.Popen", "os.system"):
        command = arguments[1] if event == "subprocess.Popen" else arguments[0]
        for argument in command if isinstance(command, list | tuple) else [command]:
            for word in {os.fsdecode(argument), *re.split(r"[\s=<>'\"]+", os.fsdecode(argument))}:
                note("named", word)


def _torch_writer(original: Any, file: object, *arguments: Any) -> Any:
    note("wrote", file)
    return original(file, *arguments)


class _WatchedEnvironment(type(os.environ)):  # type: ignore[misc]
    def __getitem__(self, name: str) -> Any:
        if _is_asked_by_own_code():
            note("variable", name)
        return super().__getitem__(name)

    def __iter__(self) -> Any:
        if _is_asked_by_own_code():
            note("environment", "")
        return super().__iter__()


def _is_asked_by_own_code() -> bool:
    """Whether the user's own code is what asks for a variable.

    Libraries read hundreds of variables, which say how they run and not what they compute.
    """
    for frame in _callers():
        module = _module_of(frame)
        if module not in ("os", "collections.abc") and frame.f_code.co_name != "expandvars":
            return bool(_WATCHES) and module in _WATCHES[-1].modules
    return False


def _callers() -> Iterator[FrameType]:
    """The stack from the inside out, without this module."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals is not globals():
            yield frame
        frame = frame.f_back


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


@functools.cache
def _is_machinery(module: str) -> bool:
    return MACHINERY.match(module) is not None
