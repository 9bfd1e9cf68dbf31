"""What a person sees while models train: bars on a terminal, and plain lines anywhere else."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Self, TextIO

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from circuitclaims.common.errors import visible
from circuitclaims.report.words.plain import a_few, plural
from circuitclaims.report.words.reasons import OPEN_QUESTIONS
from circuitclaims.run.backlog import Backlog
from circuitclaims.run.events import Event, Progressed, Queued, Retraining, Settling, Warned

MOST_BARS = 8
BAR_WIDTH = 12
ANNOUNCEMENTS = {
    "training": "Training {}. Later runs reuse the models.",
    "downloading": "Downloading {}.",
    "compiling": "Compiling the fast training step. This happens once, and can take a minute.",
}
ACTIVITIES = {
    "training": "training",
    "downloading": "downloading",
    "compiling": "compiling for",
    "waiting": "waiting for another run to train",
}


def display_on(file: TextIO) -> "Display":
    console = terminal_console(file)
    return Bars(console) if console else Display(partial(print, file=file, flush=True))


def terminal_console(file: TextIO) -> Console | None:
    console = Console(file=file, force_jupyter=False)
    # FORCE_COLOR, which CI often sets, makes rich take a log for a terminal.
    return console if file.isatty() and console.is_interactive else None


class Display:
    """Plain lines that say when work starts and ends, and how it stands at steady intervals."""

    seconds_between_updates = 15.0

    def __init__(self, say: Callable[[str], None]) -> None:
        self.say = say
        self._backlog = Backlog()
        self._warned: set[str] = set()
        self._explained: set[str] = set()
        self._announced: set[str] = set()
        self._started = 0.0
        self._stop: threading.Event | None = None
        self._showing = threading.RLock()

    def __call__(self, event: Event) -> None:
        with self._showing:
            if isinstance(event, Warned) and event.text not in self._warned:
                self._warned.add(event.text)
                self.say(f"warning: {visible(event.text)}")
            elif isinstance(event, Retraining) and event.source not in self._explained:
                self._explained.add(event.source)
                self.say(visible(f"Retraining {event.source}: {event.reason}"))
            elif isinstance(event, Settling):
                why = " and ".join(OPEN_QUESTIONS[question] for question in event.questions)
                who = " and ".join(event.models)
                self.say(visible(f"{event.seeds} seeds of {who}, for {event.claim_id}: {why}"))
            elif isinstance(event, Queued):
                self._backlog.expect(event.jobs)
            elif isinstance(event, Progressed) and event.job in self._backlog.unfinished:
                self._note(event)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def close(self) -> None:
        """Give the terminal back, however the run ended."""
        with self._showing:
            if self._stop:
                self._stop.set()
            self._stop, self._announced = None, set()

    def _note(self, event: Progressed) -> None:
        backlog = self._backlog
        backlog.note(event, time.monotonic())
        if backlog.under_way and not self._stop:
            self._started, self._stop = time.monotonic(), threading.Event()
            threading.Thread(target=self._keep_updating, args=[self._stop], daemon=True).start()
        if event.stage in ANNOUNCEMENTS.keys() - self._announced:
            self._announced.add(event.stage)
            names = dict.fromkeys(job.name for job in backlog.unfinished.values())
            self.say(visible(ANNOUNCEMENTS[event.stage].format(a_few(list(names)))))
        if self._stop and not backlog.unfinished:
            self.close()
            failed = f"; {backlog.failed} failed" if backlog.failed else ""
            self.say(f"{plural(backlog.done, 'model')} ready after {self._elapsed()}{failed}.")

    def _keep_updating(self, stop: threading.Event) -> None:
        """Update from a thread, since a compiler or a user's `train` reports nothing."""
        while not stop.wait(self.seconds_between_updates):
            with self._showing:
                if not stop.is_set():
                    self._update()

    def _update(self) -> None:
        backlog = self._backlog
        jobs = dict.fromkeys(
            f"{ACTIVITIES[event.stage]} {backlog.unfinished[key].name} {_position(event)}".strip()
            for key, event in backlog.under_way.items()
        )
        whole = ", ".join(filter(None, [self._count(), self._time_left()]))
        line = f"  {self._elapsed()}: {whole}"
        self.say(visible(f"{line}; {a_few([*jobs], 2)}" if jobs else line))

    def _count(self) -> str:
        return f"{self._backlog.done} of {plural(self._backlog.models, 'model')}"

    def _elapsed(self) -> str:
        return _duration(time.monotonic() - self._started)

    def _time_left(self) -> str:
        seconds = self._backlog.seconds_left()
        return "" if seconds is None else f"the rest in about {_duration(seconds)}"


class Bars(Display):
    """A bar for all the work, and one for each chunk of seeds under way."""

    seconds_between_updates = 0.25

    def __init__(self, console: Console, start_line: Callable[[], None] = lambda: None) -> None:
        super().__init__(self._say)
        self._console, self._start_line = console, start_line
        self._live: Live | None = None

    def close(self) -> None:
        with self._showing:
            super().close()
            if self._live:
                self._live.stop()
            self._live = None

    def _say(self, line: str) -> None:
        self._start_line()
        self._console.out(line, highlight=False)

    def _update(self) -> None:
        backlog, bars = self._backlog, Table.grid(padding=(0, 1))
        bars.add_row(self._count(), _bar(backlog.share), self._time_left() or self._elapsed())
        for event in list(backlog.under_way.values())[:MOST_BARS]:
            title = Text(visible(f"{ACTIVITIES[event.stage]} {event.title}"))
            bars.add_row(title, _bar(event.share), _position(event))
        if not self._live:
            self._start_line()
            self._live = Live(
                console=self._console,
                auto_refresh=False,
                transient=True,
                # pytest and the sweep have their own use for these two.
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        self._live.update(bars, refresh=True)


def _bar(share: float) -> ProgressBar:
    return ProgressBar(1, share, BAR_WIDTH, pulse=not share)


def _position(event: Progressed) -> str:
    return f"{event.share:.0%}" if event.share else f"step {event.step:,}" if event.step else ""


def _duration(seconds: float) -> str:
    for unit, length in (("years", 31_557_600), ("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"
