"""Who trains a chunk of seeds. A lock only saves work: training twice is harmless."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

SECONDS_BETWEEN_POLLS = 0.2
SECONDS_BETWEEN_TOUCHES = 2.0
SECONDS_UNTIL_ABANDONED = 15.0


class Locks:
    """Locks on jobs.

    A holder keeps touching its lock, which shows that it is alive without `flock`.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._last_change: dict[Path, tuple[int, float]] = {}

    @contextmanager
    def attempt(self, path: Path) -> Iterator[bool]:
        """Try for a lock without waiting.

        The context gives whether this worker is to do the work.
        """
        with ExitStack() as held:
            ours = True
            with suppress(OSError, NotImplementedError):
                try:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    held.enter_context(FileLock(path).acquire(blocking=False))
                except Timeout:
                    ours = self._is_abandoned(path)
            if ours:
                done = threading.Event()
                held.callback(done.set)
                threading.Thread(target=_keep_touching, args=[path, done], daemon=True).start()
            yield ours

    def _is_abandoned(self, path: Path) -> bool:
        """Whether a lock's holder has gone, by our own clock, since its host may have another."""
        try:
            touched, now = path.stat().st_mtime_ns, time.monotonic()
        except FileNotFoundError:
            return False
        before, since = self._last_change.get(path, (None, now))
        self._last_change[path] = touched, since if touched == before else now
        if touched != before or now - since < SECONDS_UNTIL_ABANDONED:
            return False
        self._warn(
            f"the run that locked {path.parent.name}/{path.name} seems gone, so this one goes on"
        )
        return True


def _keep_touching(path: Path, done: threading.Event) -> None:
    while True:
        with suppress(OSError):
            os.utime(path)
        if done.wait(SECONDS_BETWEEN_TOUCHES):
            return
