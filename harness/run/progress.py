"""What the terminal shows while a run goes on."""

import time
from collections.abc import Callable

from circuitclaims.run.events import Event, Progressed, Warned

SECONDS_BETWEEN_LINES = 10


class Display:
    def __init__(self, say: Callable[[str], None]) -> None:
        self.say = say
        self._warned: set[str] = set()
        self._started: dict[tuple[str, str], float] = {}
        self._last_line: dict[str, float] = {}

    def __call__(self, event: Event) -> None:
        if isinstance(event, Warned) and event.text not in self._warned:
            self._warned.add(event.text)
            self.say(f"warning: {event.text}")
        elif isinstance(event, Progressed):
            self._show(event)

    def _show(self, event: Progressed) -> None:
        now = time.monotonic()
        if event.stage == "done":
            if started := self._started.pop((event.job, "training"), None):
                ending = f"; {event.failed} failed" if event.failed else ""
                self.say(f"  {event.title}: done in {now - started:.0f} s{ending}")
        elif (event.job, event.stage) not in self._started:
            self._started[event.job, event.stage] = self._last_line[event.job] = now
            self.say(f"{event.stage} {event.title}")
        elif now - self._last_line[event.job] > SECONDS_BETWEEN_LINES:
            self._last_line[event.job] = now
            self.say(f"  {event.title}: {event.share:.0%}")
