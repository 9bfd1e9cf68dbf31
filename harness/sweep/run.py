"""Train what the grid lacks, and judge each cell as soon as its models are stored."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from queue import SimpleQueue

import torch

from circuitclaims.declaring import Case
from circuitclaims.model_zoo.errors import InputError, one_line, with_place
from circuitclaims.model_zoo.files import require_writable
from circuitclaims.model_zoo.mirror import Mirror
from circuitclaims.model_zoo.overrides import Override, apply_overrides
from circuitclaims.model_zoo.provision import Chunk, Outcomes, unfinished
from circuitclaims.model_zoo.source import Hardware
from circuitclaims.model_zoo.store import Zoo, entry_name, zoo_folder
from circuitclaims.report.explain import tally
from circuitclaims.report.wording import plural
from circuitclaims.session.options import Options
from circuitclaims.session.plan import distinct_sources, needed_chunks
from circuitclaims.session.privacy import scrub
from circuitclaims.sweep import embedded, workers
from circuitclaims.sweep.output import Cell, Sweep


class Sweeper:
    def __init__(self, sweep: Sweep, arguments: Sequence[str], say: Callable[[str], None]) -> None:
        """`arguments` are pytest's, and select the claims, the seeds and the zoo."""
        self._sweep, self._arguments, self._say = sweep, arguments, say
        cases, options = embedded.collect(arguments)
        if options.recording or options.checkpoints:
            raise InputError("a sweep takes neither --claims-record nor --zoo-checkpoint")
        require_writable(options.out, "the sweep")
        self.out = options.out
        self._stored: SimpleQueue[str] = SimpleQueue()
        self._ended = False
        self.hardware = Hardware(options.device, options.compiled)
        self._mirror = Mirror(options.mirror) if options.mirror else None
        self._zoo = Zoo(zoo_folder(options.zoo_dir), lambda text: say(f"warning: {text}"))

        # Cells often share models, as when a setting reaches only some of the recipes.
        chunks: dict[str, Chunk] = {}
        self._awaited: list[tuple[Cell, set[str]]] = []
        for cell in sweep.cells:
            needed = {_name(chunk): chunk for chunk in _chunks_of(cell, cases, options)}
            chunks |= needed
            if cell.error is None:
                self._awaited.append((cell, set(needed)))
        _reject_hopeless_values(sweep.cells)
        self._missing = {_name(chunk): chunk for chunk in unfinished(chunks.values(), self._zoo)}
        lacking = sum(len(chunk.missing_from(self._zoo).seeds) for chunk in self._missing.values())
        models = sum(len(chunk.seeds) for chunk in chunks.values())
        say(
            f"{plural(len(sweep.cells), 'cell')} × {plural(len(cases), 'claim')}: "
            f"{plural(models, 'model')}, of which {models - lacking} are in the zoo and "
            f"{lacking} to train"
        )

    def run(self, pool: AbstractContextManager[workers.Submit]) -> None:
        """Writes the files however it ends."""
        with pool as submit:
            try:
                self._train_and_judge(submit)
                self._sweep.complete = True
            finally:
                self._ended = True
                self._sweep.write(self.out)

    def _train_and_judge(self, submit: workers.Submit) -> None:
        workers.send_own_code_by_value()
        # Judging shares the cores with the workers, and more threads would only spin.
        torch.set_num_threads(1)
        total = 0
        for name, whole in list(self._missing.items()):
            chunk = whole.still_to_train(self._zoo, self._mirror, self._say)
            if chunk.seeds:
                job = submit(workers.pack(chunk, self.hardware))
                job.add_done_callback(partial(self._store, name, chunk))
                total += 1
            else:
                del self._missing[name]
        self._judge_ready_cells()
        for done in range(1, total + 1):
            chunk = self._missing.pop(self._stored.get())
            self._say(f"[{done}/{total}] finished training {chunk}")
            self._judge_ready_cells()

    def _store(self, name: str, chunk: Chunk, job: Future[Outcomes]) -> None:
        """Runs as the job ends, so that an interruption while judging loses no finished model."""
        try:
            outcomes = job.result()
        except Exception as error:  # Whatever became of one worker, the other cells go on.
            outcomes = dict.fromkeys(chunk.seeds, f"training {chunk} failed: {one_line(error)}")
        try:
            if not self._ended:
                chunk.store(outcomes, self._zoo)
        finally:
            self._stored.put(name)

    def _judge_ready_cells(self) -> None:
        for cell, names in self._awaited:
            if cell.results or cell.error or names & self._missing.keys():
                continue
            settings = [f"--zoo-set={key}={value}" for key, value in cell.settings.items()]
            try:
                cell.results = embedded.judge([*self._arguments, *settings], self._zoo.run_id)
            except InputError as error:
                cell.error = scrub(str(error))
            self._say(f"{cell.label}: {tally(cell.results) if cell.results else cell.error}")


def _name(chunk: Chunk) -> str:
    return entry_name(chunk.source, chunk.seeds[0])


def _chunks_of(cell: Cell, cases: Sequence[Case], options: Options) -> list[Chunk]:
    overrides = [Override.parse(f"{key}={value}") for key, value in cell.settings.items()]
    try:
        sources = apply_overrides(distinct_sources(cases), [*options.overrides, *overrides])
        for source in sources.values():
            source.key  # noqa: B018 - finding the key runs the task, which may refuse the settings.
        return needed_chunks(cases, sources, options.seeds)
    except Exception as error:
        cell.error = scrub(with_place(error))
        return []


def _reject_hopeless_values(cells: Sequence[Cell]) -> None:
    """A value that fails in every cell is a typing mistake. One bad combination is only a cell."""
    working = {item for cell in cells if cell.error is None for item in cell.settings.items()}
    for cell in cells:
        if not working >= cell.settings.items():
            raise InputError(f"{cell.label}: {cell.error}")
