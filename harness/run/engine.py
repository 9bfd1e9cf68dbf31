"""From a claim to its result. pytest, sweeps and notebooks all come through here."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from circuitclaims.declare.claim import Case
from circuitclaims.judge.results import ClaimResult, Fingerprint, ModelFile
from circuitclaims.judge.verdicts import Measurement, with_verdict
from circuitclaims.model_zoo.errors import InputError, one_line
from circuitclaims.model_zoo.installed import is_bundled
from circuitclaims.model_zoo.keys.fingerprint import Unkeyable
from circuitclaims.model_zoo.reuse import Memory, reusing
from circuitclaims.model_zoo.sources.independence import INITIALISATION
from circuitclaims.model_zoo.sources.trainable import Chunk
from circuitclaims.report import reasons
from circuitclaims.run.baselines import Baselines
from circuitclaims.run.events import CutShort, Emit, Judged, Planned, Rekeyed, Settling, Warned
from circuitclaims.run.evidence import with_evidence
from circuitclaims.run.figure_files import FigureFiles
from circuitclaims.run.measuring import Measure, Measuring, label_of
from circuitclaims.run.ongoing import Ongoing, measuring_in
from circuitclaims.run.plan import Plan
from circuitclaims.run.scheduler import Scheduler

__tracebackhide__ = True


class Coverage(NamedTuple):
    """How the selected claims stand to their whole study."""

    partial: str | None
    expected: Collection[str] = ()
    """The recorded claims that the run should have. The selected ones need not be listed."""
    selectable: Sequence[str] = ()
    """The ids among which a code on the command line would choose."""


class Outcome(NamedTuple):
    result: ClaimResult
    seeds: list[int]
    cause: Exception | None = None
    """Where the verdict is `error`."""


class Engine:
    def __init__(self, plan: Plan, baselines: Baselines, scheduler: Scheduler, emit: Emit) -> None:
        self.plan, self._baselines = plan, baselines
        self._scheduler, self._zoo, self._emit = scheduler, scheduler.zoo, emit
        self._provided = False
        self.loads_models: set[Case] = set()
        """The claims that have called `load_model`, and so depend on more than their sources."""
        self._memory = Memory()
        self._as_trained: dict[str, str] = {}
        self._usable: dict[tuple[object, ...], bool] = {}
        self._reported: set[tuple[str, int]] = set()
        self._files: dict[tuple[str, int], ModelFile] = {}

    def announce(self, coverage: Coverage, tests: dict[str, str]) -> None:
        plan, baselines = self.plan, self._baselines
        about = (
            f"{n}: {text}" for n, models in plan.opened.items() for text in models.facts.warnings
        )
        for text in [*about, *baselines.warnings()]:
            self._emit(Warned(text=text))
        self._emit(
            Planned(
                file=plan.cases[0].file,
                claims=list(map(plan.blank_result, plan.cases)),
                models=plan.models,
                baselines=baselines.paths,
                tests=tests,
                partial=coverage.partial,
                recorded=sorted({*baselines.recorded, *coverage.expected}),
                selectable=list(coverage.selectable),
            )
        )

    def verdict(self, case: Case, measure: Measure) -> Outcome:
        """The first step, and all that a sweep needs. It adds seeds while they are needed."""
        blank, looks = self.plan.blank_result(case), self.plan.looks(case)
        # Without a digest, a baseline settles nothing and a sweep cannot join a report.
        with suppress(Unkeyable):
            blank.code = self.plan.code_digest(case.measure)
        result, seeds = blank, looks[0]
        measured: dict[int, Measurement | None] = {}
        prompts: dict[int, object] = {}
        try:
            for seeds in looks:
                # source + seed → checkpoint
                self._provide(case, result, seeds)
                if result.seeds:
                    # An interval must allow for every count at which the run could have stopped.
                    blank.looks = len(looks)
                # checkpoint → model → measurement
                with self._measuring(case, measure) as measuring:
                    for seed in seeds[len(measured) :]:
                        measured[seed] = measuring.of(seed, partial(measuring.load, seed))
                        prompts[seed] = tuple(m.prompts_seen() for m in measuring.members)
                if identical := self._identical_samples(case, measured, prompts):
                    seeds, blank.identical, blank.varies = identical[:1], len(identical), False
                    self._emit(Warned(text=reasons.identical_samples(blank)))
                blank.replicate = self._replicate(case)
                # measurement → verdict → gate
                by_seed = [measuring.result(seed, measured[seed]) for seed in seeds]
                result = self._baselines.compared(
                    with_verdict(blank, by_seed),
                    self._fingerprints(case, seeds),
                    looks=len(looks),
                    is_last=len(seeds) == len(looks[-1]),
                )
                if identical or not result.needs_seeds(settling=bool(self.plan.options.settle)):
                    break
        except Exception as error:
            text = " ".join([one_line(error), *getattr(error, "__notes__", [])])
            failed = blank.model_copy(update={"verdict": "error", "error": text})
            return Outcome(self._baselines.compared(failed, self.plan.models), seeds, error)
        return Outcome(result, seeds)

    def with_evidence(self, case: Case, measure: Measure, outcome: Outcome) -> Outcome:
        """The second step."""
        result, seeds, cause = outcome
        if cause:
            return outcome
        try:
            with self._measuring(case, measure) as measuring:
                files = FigureFiles(*wanted) if (wanted := self.plan.options.figures) else None
                result = with_evidence(result, seeds, measuring, self.plan.history(case), files)
        except (Exception, KeyboardInterrupt):
            raise
        except BaseException as ending:  # As from `pytest.skip`, which would hide the verdict.
            reason = f"after its measurement, {one_line(ending)}"
            self._emit(CutShort(claim_id=result.id, reason=reason))
            raise
        return Outcome(result, seeds)

    def report(self, outcome: Outcome) -> None:
        """Send the result to whoever writes results.json, with the files that it first used."""
        files: dict[str, dict[int, ModelFile]] = {}
        for name in outcome.result.models:
            for seed in (seed for seed in outcome.seeds if (name, seed) not in self._reported):
                self._reported.add((name, seed))
                files.setdefault(name, {})[seed] = self._file(name, seed)
        self._emit(Judged(claim=outcome.result, files=files))

    def provision(self) -> None:
        """All the plan's models at once, so that workers share the training evenly."""
        if not self._provided:
            self._train(self.plan.chunks)
            self._provided = True

    def follow_changes(self, planned: Mapping[str, str]) -> None:
        """Open anew what has changed since `plan.loaded_digests` gave `planned`."""
        self._scheduler.look_again()
        self._as_trained = self.plan.loaded_digests(planned)
        for name, loaded in self._as_trained.items():
            if loaded != planned[name]:
                self._scheduler.withdraw(name)
                self._emit(Rekeyed(models={name: self.plan.reopen(name)}))

    def _replicate(self, case: Case) -> str:
        """What its models differ in, now that they have been loaded."""
        for name, models in zip(case.description.models, self.plan.models_of(case), strict=True):
            if models.replicate not in (None, self.plan.models[name].replicate):
                self.plan.models[name].replicate = str(models.replicate)
                self._emit(Rekeyed(models={name: self.plan.models[name]}))
        first, *others = (self.plan.models[name].replicate for name in case.description.models)
        return INITIALISATION if INITIALISATION in others else first

    def _file(self, name: str, seed: int) -> ModelFile:
        if (name, seed) not in self._files:
            models = self.plan.opened[name]
            provenance = models.provenance(seed, self._zoo)
            self._files[name, seed] = ModelFile(label=label_of(models, seed), **provenance)
        return self._files[name, seed]

    def _fingerprints(self, case: Case, seeds: list[int]) -> dict[str, Fingerprint]:
        return {
            name: self.plan.models[name].with_reads_of(self._file(name, seed) for seed in seeds)
            for name in case.description.models
        }

    @contextmanager
    def _measuring(self, case: Case, measure: Measure) -> Iterator[Measuring]:
        members, replicate = (
            self.plan.models_of(case),
            self.plan.models[case.sources[0].name].replicate,
        )
        ongoing = Ongoing(self.plan, self._zoo.run_id, partial(self.loads_models.add, case))
        # A user's claim may patch torch or TransformerLens between two passes, unseen by us.
        with ExitStack() as lent, reusing(self._memory if is_bundled(case.file) else None):
            lent.enter_context(measuring_in(ongoing))
            for models in members:
                lent.enter_context(models.lending())
            settings = partial(self.plan.settings_of, case)
            yield Measuring(case, measure, members, settings, self._zoo, replicate, self._usable)

    def _provide(self, case: Case, so_far: ClaimResult, seeds: list[int]) -> None:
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
        plan, more = self.plan, seeds[len(so_far.seeds) :]
        self._train([c for models in plan.models_of(case) for c in plan.chunks_of(models, more)])

    def _train(self, chunks: list[Chunk]) -> None:
        self._scheduler.request(chunks)
        training = {chunk.source.name for chunk in self._scheduler.waiting}
        self._scheduler.provide(chunks)
        if self.plan.options.settle or self._baselines.recorded:
            # Afterwards, since training may itself change a global that it reads.
            unknown = {chunk.source.name for chunk in chunks} - self._as_trained.keys()
            self._as_trained |= self.plan.loaded_digests(training | unknown)

    def _identical_samples(
        self, case: Case, measured: Mapping[int, Measurement | None], prompts: Mapping[int, object]
    ) -> list[int]:
        """The usable seeds, if they all put the same prompts to one model, with the same values."""
        if not all(self.plan.models[source.name].is_one_model for source in case.sources):
            return []
        # By their text, in which NaN equals NaN.
        found = {seed: (repr(values), prompts[seed]) for seed, values in measured.items() if values}
        return list(found) if len(found) > 1 and len(set(found.values())) == 1 else []
