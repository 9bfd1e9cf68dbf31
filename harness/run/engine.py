"""From a claim to its result. pytest, sweeps and notebooks all come through here."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from circuitclaims.common.errors import InputError, one_line
from circuitclaims.declare.case import Case
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.judgement import Judgement
from circuitclaims.judge.records.observations import Observations, RunResult
from circuitclaims.judge.records.sources import Fingerprint, ModelFile
from circuitclaims.judge.verdicts import judge
from circuitclaims.model_zoo.keys.fingerprint import Unkeyable
from circuitclaims.model_zoo.sources.chunk import Chunk
from circuitclaims.model_zoo.sources.run import Run
from circuitclaims.report.words import reasons
from circuitclaims.run import evidence
from circuitclaims.run.baselines import Baselines
from circuitclaims.run.events import (
    Concluded,
    CutShort,
    Emit,
    Planned,
    Rekeyed,
    Settling,
    Warned,
)
from circuitclaims.run.figure_files import FigureFiles
from circuitclaims.run.measuring import Measure, Measuring
from circuitclaims.run.ongoing import Ongoing, measuring_in
from circuitclaims.run.plan import Plan
from circuitclaims.run.scheduler import Scheduler

__tracebackhide__ = True


class Coverage(NamedTuple):
    """How the selected claims stand to their whole study."""

    partial: str | None
    """What the selection leaves out of the study, in words. None if it is whole."""
    expected: Collection[str] = ()
    """The recorded claims that the run should have. The selected ones need not be listed."""
    selectable: Sequence[str] = ()
    """All the ids that `--claims-only` could name. plugin/selections.py encodes subsets."""


class Outcome(NamedTuple):
    """A claim's result, with the runs that it rests on."""

    result: ClaimResult
    runs: Sequence[Run]
    cause: Exception | None = None
    """The exception behind the verdict `error`."""


class Reading(NamedTuple):
    """What one measurement gave, and the prompts that the model read for it."""

    result: RunResult
    prompts: Hashable | None


class Engine:
    """Takes each claim of a plan through `verdict`, `with_evidence` and `report`."""

    def __init__(self, plan: Plan, baselines: Baselines, scheduler: Scheduler, emit: Emit) -> None:
        self.plan, self._baselines = plan, baselines
        self._scheduler, self._zoo, self._emit = scheduler, scheduler.zoo, emit
        self._provided = False
        self.loads_models: set[Case] = set()
        """The claims that have called `load_model`, and so depend on more than their sources."""
        self._as_trained: dict[str, str] = {}
        """A digest of each source's code and values, as they were when its first seeds trained."""
        self._usable: dict[tuple[object, ...], bool] = {}
        self._files: dict[tuple[str, str], ModelFile] = {}

    def announce(self, coverage: Coverage, tests: dict[str, str]) -> None:
        """Send out the plan, so that a claim which is never reached still gets a result."""
        plan, baselines = self.plan, self._baselines
        about = (
            f"{n}: {text}" for n, opened in plan.opened.items() for text in opened.facts.warnings
        )
        for text in [*about, *baselines.warnings(plan)]:
            self._emit(Warned(text=text))
        self._emit(
            Planned(
                file=plan.cases[0].file,
                claims=[
                    ClaimResult.of(plan.declaration(c), plan.no_observations(c)) for c in plan.cases
                ],
                models=plan.models,
                baselines=baselines.paths,
                tests=tests,
                partial=coverage.partial,
                recorded=sorted({*baselines.recorded, *coverage.expected}),
                selectable=list(coverage.selectable),
            )
        )

    def verdict(self, case: Case, measure: Measure) -> Outcome:
        """Measure a claim on its runs and judge it, adding seeds while more are needed."""
        plan, looks = self.plan, self.plan.seeds_by_look(case)
        declared, unmeasured = plan.declaration(case), plan.no_observations(case)
        # Without a digest, a baseline settles nothing and a sweep cannot join a report.
        with suppress(Unkeyable):
            declared = declared.replaced(code=plan.code_digest(case.measure))
        result, runs, readings = ClaimResult.of(declared, unmeasured), list[Run](), list[Reading]()
        try:
            for earlier, seeds in pairwise([[], *looks]):
                # source → run
                runs, left_over = plan.runs(case, seeds, self._zoo)
                self._provide(case, result, seeds, len(earlier))
                # run → model → measurement
                with self._measuring(case, measure) as measuring:
                    for run in runs[len(readings) :]:
                        readings.append(Reading(measuring.of(run), run.prompts_seen()))
                self._follow_units(runs[0])
                runs, observed = _observed(unmeasured.replaced(left_over=left_over), runs, readings)
                if seeds is not looks[0]:
                    # An interval must allow for every count at which measuring could have stopped.
                    observed = observed.replaced(looks=len(looks))
                # measurement → verdict → gate
                result = self._baselines.compared(
                    judge(declared, observed),
                    self._fingerprints(runs),
                    looks=len(looks),
                    is_last=seeds is looks[-1],
                )
                if result.identical:
                    self._emit(Warned(text=reasons.vary_the_prompts(result)))
                if result.identical or not result.needs_seeds(settling=bool(plan.options.settle)):
                    break
        except Exception as error:
            text = " ".join([one_line(error), *getattr(error, "__notes__", [])])
            failed = ClaimResult.of(
                declared, unmeasured.replaced(error=text), Judgement(verdict="error")
            )
            return Outcome(self._baselines.compared(failed, plan.models), runs, error)
        return Outcome(result, runs)

    def with_evidence(self, case: Case, measure: Measure, outcome: Outcome) -> Outcome:
        """The outcome with its control, plots, note and history. A sweep does without these."""
        if outcome.cause:
            return outcome
        try:
            with self._measuring(case, measure) as measuring:
                return outcome._replace(result=self._evidenced(outcome, measuring))
        except (Exception, KeyboardInterrupt):
            raise
        except BaseException as ending:  # As from `pytest.skip`, which would hide the verdict.
            reason = f"after its measurement, {one_line(ending)}"
            self._emit(CutShort(claim_id=outcome.result.id, reason=reason))
            raise

    def report(self, outcome: Outcome) -> None:
        """Send the result, and the files that it measured, to whoever writes results.json."""
        self._emit(Concluded(claim=outcome.result, files=self._files_of(outcome.runs)))

    def provision(self) -> None:
        """Train all that the zoo lacks for the plan at once, so that workers share it evenly."""
        if not self._provided:
            self._train(self.plan.chunks)
            self._provided = True

    def follow_changes(self, planned: Mapping[str, str]) -> None:
        """Open anew each source that a fixture or an earlier test has changed since planning.

        `planned` is what `plan.loaded_digests` gave then.
        """
        self._scheduler.look_again()
        self._as_trained = self.plan.loaded_digests(planned)
        for name, loaded in self._as_trained.items():
            if loaded != planned[name]:
                self._scheduler.withdraw(name)
                self._emit(Rekeyed(models={name: self.plan.reopen(name)}))

    def _evidenced(self, outcome: Outcome, measuring: Measuring) -> ClaimResult:
        result, case, warn = outcome.result, measuring.case, self._zoo.warn
        measured = dict(zip(outcome.runs, result.seeds, strict=True))
        files = FigureFiles(*wanted) if (wanted := self.plan.options.figures) else None
        result = evidence.with_control(result, measured, measuring, warn)
        if result.usable:
            result = evidence.with_figures(result, measured, case, files)
            result = evidence.with_computed_note(result, measured, case)
        if (spacing := self.plan.history(case)) and not case.takes_history:
            result = evidence.with_history(result, outcome.runs, measuring, spacing, warn)
        if files and result.usable:
            files.write_standard_plots(result)
        return result

    def _follow_units(self, run: Run) -> None:
        """Correct the unit of a source whose checkpoints show less than it promised."""
        for member in run.members:
            name, models = member.source.name, self.plan.models
            if member.unit is not models[name].unit:
                models[name] = models[name].replaced(unit=member.unit)
                self._emit(Rekeyed(models={name: models[name]}))

    def _files_of(self, runs: Sequence[Run]) -> dict[str, list[ModelFile]]:
        """The files behind these runs, by source."""
        files: dict[str, list[ModelFile]] = {}
        for member in (member for run in runs for member in run.members):
            if (key := (member.source.name, member.label)) not in self._files:
                self._files[key] = ModelFile(label=member.label, **member.provenance())
            files.setdefault(member.source.name, []).append(self._files[key])
        return files

    def _fingerprints(self, runs: Sequence[Run]) -> dict[str, Fingerprint]:
        by_source = self._files_of(runs).items()
        return {name: self.plan.models[name].with_reads_of(files) for name, files in by_source}

    @contextmanager
    def _measuring(self, case: Case, measure: Measure) -> Iterator[Measuring]:
        ongoing = Ongoing(self.plan, self._zoo.run_id, partial(self.loads_models.add, case))
        with ExitStack() as lent, measuring_in(ongoing):
            for opened in self.plan.opened_for(case):
                lent.enter_context(opened.lending())
            yield Measuring(case, measure, self.plan.settings_of(case), self._usable)

    def _provide(self, case: Case, so_far: ClaimResult, seeds: list[int], earlier: int) -> None:
        """Have these seeds in the zoo. The `earlier` ones, which gave `so_far`, are there."""
        self.provision()
        if not so_far.seeds:
            return
        self._emit(Settling.of(so_far, len(seeds), settling=bool(self.plan.options.settle)))
        # Further seeds train within a test, whose fixtures could give them another recipe.
        for name, loaded in self.plan.loaded_digests(so_far.models).items():
            if self._as_trained.get(name, loaded) != loaded:
                raise InputError(
                    f"{name} needs more seeds, but a fixture or a test has changed something that "
                    "its training reads; undo that, or ask for them with --zoo-seeds"
                )
        plan, more = self.plan, seeds[earlier:]
        self._train([c for opened in plan.opened_for(case) for c in plan.chunks_of(opened, more)])

    def _train(self, chunks: list[Chunk]) -> None:
        self._scheduler.request(chunks)
        training = {chunk.source.name for chunk in self._scheduler.waiting}
        self._scheduler.provide(chunks)
        if self.plan.options.settle or self._baselines.recorded:
            # Afterwards, since training may itself change a global that it reads.
            unknown = {chunk.source.name for chunk in chunks} - self._as_trained.keys()
            self._as_trained |= self.plan.loaded_digests(training | unknown)


def _observed(
    unmeasured: Observations, runs: list[Run], readings: list[Reading]
) -> tuple[list[Run], Observations]:
    """The runs that count, with their values. Samples that are all the same count as one."""
    results = {run: reading.result for run, reading in zip(runs, readings, strict=True)}
    observed = unmeasured.of_unit(runs[0].unit)
    distinct = {(repr(own.replaced(label="")), prompts) for own, prompts in readings if own.usable}
    usable = [run for run in runs if results[run].usable]
    if len(usable) > 1 and len(distinct) == 1 and readings[0].prompts is not None:
        runs, observed = usable[:1], observed.replaced(identical=len(usable), varies=False)
    return runs, observed.replaced(seeds=[results[run] for run in runs])
