"""How far a run's training has come, and how long the rest will take."""

from collections import defaultdict
from dataclasses import dataclass

from circuitclaims.run.events import Job, Progressed

FEWEST_SECONDS_TO_ESTIMATE_FROM = 2


@dataclass
class _Pace:
    seconds: float = 0.0
    cost: float = 0.0


class Backlog:
    """The jobs that are queued or under way. Times are arguments, in seconds from any start."""

    def __init__(self) -> None:
        self.unfinished: dict[str, Job] = {}
        self.under_way: dict[str, Progressed] = {}
        self.models = self.done = self.failed = 0
        self._cost = 0.0
        self._known: set[str] = set()
        self._heard: dict[str, float] = {}
        self._paces: dict[tuple[str, str], _Pace] = defaultdict(_Pace)
        self._most_at_once = 1

    def expect(self, jobs: dict[str, Job]) -> None:
        """Add jobs, each once, although all of xdist's workers queue the same ones."""
        if not self.unfinished:
            self._cost = self.models = self.done = self.failed = 0
        for key in (key for key in jobs if key not in self._known):
            self._known.add(key)
            self.unfinished[key] = jobs[key]
            self.models += jobs[key].models
            self._cost += jobs[key].cost

    def note(self, event: Progressed, now: float) -> None:
        job, last = self.unfinished[event.job], self.under_way.get(event.job)
        if last and event.stage == "waiting":
            return
        is_done = event.stage == "done"
        # A job's first step may wait for imports or a compiler, so its pace counts from there.
        if last and (is_done or (last.share and event.stage == last.stage)):
            pace = self._paces[last.stage, job.scale]
            pace.seconds += now - self._heard[event.job]
            pace.cost += job.cost * max(0, (1 if is_done else event.share) - last.share)
        if is_done:
            del self.unfinished[event.job]
            self.under_way.pop(event.job, None)
            self.done += job.models - event.failed
            self.failed += event.failed
            return
        if event.share or not last or last.stage != event.stage:
            self._heard[event.job] = now
        self.under_way[event.job] = event
        busy = sum(each.stage != "waiting" for each in self.under_way.values())
        self._most_at_once = max(self._most_at_once, busy)

    @property
    def share(self) -> float:
        return 1 - sum(map(self._cost_left, self.unfinished)) / self._cost

    def seconds_left(self) -> float | None:
        """How long the rest will take. None until every job that is left has a measured pace."""
        times = []
        for key, job in self.unfinished.items():
            stage = self.under_way[key].stage if key in self.under_way else "training"
            pace = self._paces[stage, job.scale]
            if (
                stage == "compiling"
                or pace.seconds < FEWEST_SECONDS_TO_ESTIMATE_FROM
                or not pace.cost
            ):
                return None
            times.append(self._cost_left(key) * pace.seconds / pace.cost)
        return max([sum(times) / self._most_at_once, *times])

    def _cost_left(self, key: str) -> float:
        share = self.under_way[key].share if key in self.under_way else 0
        return self.unfinished[key].cost * (1 - share)
