"""What a person sees while models train: bars on a terminal, and plain lines anywhere else."""

import threading
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Self, TextIO

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

from circuitclaims.model_zoo.errors import visible
from circuitclaims.report.reasons import OPEN_QUESTIONS
from circuitclaims.report.wording import plural
from circuitclaims.run.events import Event, Progressed, Queued, Settling, Warned

SECONDS_BETWEEN_LINES = 10
MOST_BARS = 8


def display_on(file: TextIO) -> "Display":
    console = terminal_console(file)
    return Bars(console) if console else Display(partial(print, file=file, flush=True))


def terminal_console(file: TextIO) -> Console | None:
    console = Console(file=file, force_jupyter=False)
    # FORCE_COLOR, which CI often sets, makes rich take a log for a terminal.
    return console if file.isatty() and console.is_interactive else None


class Display:
    def __init__(self, say: Callable[[str], None]) -> None:
        self.say = say
        self._warned: set[str] = set()
        self._started: dict[tuple[str, str], float] = {}
        self._titles: dict[str, str] = {}
        self._last_line: dict[str, float] = {}
        self._under_way: dict[tuple[str, str], tuple[float, float]] = {}
        self._showing = threading.Lock()

    def __call__(self, event: Event) -> None:
        with self._showing:
            if isinstance(event, Warned) and event.text not in self._warned:
                self._warned.add(event.text)
                self.say(f"warning: {visible(event.text)}")
            elif isinstance(event, Settling):
                why = " and ".join(OPEN_QUESTIONS[question] for question in event.questions)
                who = " and ".join(event.models)
                self.say(visible(f"{event.seeds} seeds of {who}, for {event.claim_id}: {why}"))
            elif isinstance(event, Queued):
                self._expect(event.costs)
            elif isinstance(event, Progressed):
                self._show(event)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def close(self) -> None:
        """Give the terminal back, however the run ended."""

    def _expect(self, costs: dict[str, float]) -> None:
        pass

    def _show(self, event: Progressed) -> None:
        now = time.monotonic()
        if event.stage == "done":
            if started := self._started.pop((event.job, "training"), None):
                ending = f"; {event.failed} failed" if event.failed else ""
                self.say(f"  {self._titles[event.job]}: done in {now - started:.0f} s{ending}")
        elif (event.job, event.stage) not in self._started:
            self._started[event.job, event.stage] = self._last_line[event.job] = now
            self._titles[event.job] = event.title
            self.say(f"{event.stage} {event.title}")
        elif event.share:
            # The first step may compile, so the pace is taken from there on.
            since, share = self._under_way.setdefault((event.job, event.stage), (now, event.share))
            if event.share > share and now - self._last_line[event.job] > SECONDS_BETWEEN_LINES:
                self._last_line[event.job] = now
                left = (now - since) * (1 - event.share) / (event.share - share)
                self.say(f"  {event.title}: {event.share:.0%}, about {_duration(left)} left")


def _duration(seconds: float) -> str:
    for unit, length in (("years", 31_557_600), ("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"


class Bars(Display):
    """A bar for all the work, and one for each chunk of seeds under way."""

    def __init__(self, console: Console, start_line: Callable[[], None] = lambda: None) -> None:
        super().__init__(self._say)
        self._start_line = start_line
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            TextColumn("left"),
            console=console,
            transient=True,
            refresh_per_second=4,
            # pytest and the sweep have their own use for these two.
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._whole = self._progress.add_task("all models", start=False)
        self._costs: dict[str, float] = {}
        self._shares: dict[str, float] = {}
        self._done: set[str] = set()
        self._bars: dict[str, TaskID] = {}
        self._failed = 0

    def close(self) -> None:
        if self._progress.live.is_started:
            self._progress.stop()

    def _say(self, line: str) -> None:
        self._start_line()
        self._progress.console.out(line, highlight=False)

    def _expect(self, costs: dict[str, float]) -> None:
        # Each of xdist's workers queues the same jobs, and reports each as done.
        self._costs = costs | self._costs

    def _show(self, event: Progressed) -> None:
        if event.job in self._done:
            return
        progress = self._progress
        if event.stage == "done":
            self._done.add(event.job)
            self._failed += event.failed
            if event.job in self._bars:
                progress.remove_task(self._bars.pop(event.job))
        else:
            self._draw(event)
        self._shares[event.job] = 1 if event.stage == "done" else event.share
        completed = sum(self._costs[job] * share for job, share in self._shares.items())
        progress.update(self._whole, total=sum(self._costs.values()), completed=completed)
        if len(self._done) == len(self._costs) and progress.live.is_started:
            self.close()
            took = timedelta(seconds=round(progress.tasks[0].elapsed or 0))
            ending = f"; {plural(self._failed, 'seed')} failed" if self._failed else ""
            self.say(f"Filled the zoo in {took}{ending}.")

    def _draw(self, event: Progressed) -> None:
        progress, title = self._progress, f"{event.stage} {event.title}"
        if not progress.live.is_started:
            self._start_line()
            progress.start_task(self._whole)
            progress.start()
        if event.job not in self._bars and len(self._bars) < MOST_BARS:
            # It pulses until there is a share to show, which a user's own `train` never gives.
            self._bars[event.job] = progress.add_task(title, total=None)
        if event.job in self._bars:
            total = 1 if event.share else None
            progress.update(
                self._bars[event.job], description=title, total=total, completed=event.share
            )
