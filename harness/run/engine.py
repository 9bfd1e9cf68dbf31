"""From a claim to its result. pytest, sweeps and notebooks all come through `Engine.judge`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from circuitclaims.declare.claim import Case
from circuitclaims.declare.figures import Evidence
from circuitclaims.judge.gate import reason_to_fail
from circuitclaims.judge.results import ClaimResult, ModelFile, SeedResult
from circuitclaims.judge.verdicts import Measurement, seed_result, with_verdict
from circuitclaims.model_zoo.errors import TrainingError, one_line
from circuitclaims.model_zoo.reuse import Memory, reusing
from circuitclaims.run.events import CutShort, Emit, Judged, Rekeyed, Warned
from circuitclaims.run.measuring import is_usable, measurement
from circuitclaims.run.plan import Plan
from circuitclaims.run.scheduler import Scheduler

__tracebackhide__ = True

Measure = Callable[..., Any]
"""A claim's function, with all its arguments bound but `model` and `seed`."""


class Engine:
    def __init__(self, plan: Plan, scheduler: Scheduler, emit: Emit) -> None:
        self.plan = plan
        self._scheduler, self._zoo, self._emit = scheduler, scheduler.zoo, emit
        self._provided = False
        self._memory: Memory = {}
        self._usable: dict[tuple[object, ...], bool] = {}
        self._distinct: set[tuple[str, int]] = set()
        self._reported: set[tuple[str, int]] = set()

    def judge(self, case: Case, measure: Measure) -> tuple[ClaimResult, Exception | None]:
        """The claim's result, which is also emitted, and the cause if its verdict is `error`."""
        plan, cause = self.plan, None
        result, seeds = plan.blank_result(case), plan.seeds(case)
        try:
            # source + seed → checkpoint
            self.provision()
            self._require_distinct(case, seeds)
            with reusing(self._memory):
                # checkpoint → model → measurement
                measured = [self._measure(case, measure, seed) for seed in seeds]
                # measurement → verdict
                result = with_verdict(result, self._seed_results(case, measured))
                if not plan.options.verdicts_only:
                    self._add_control_and_figures(case, measure, result)
        except Exception as error:
            cause, result.verdict = error, "error"
            result.error = " ".join([one_line(error), *getattr(error, "__notes__", [])])
        # verdict → gate
        if baseline := plan.baselines.get(plan.baseline_path(case)):
            models = {name: plan.models[name] for name in result.models}
            baseline.attach(result, models, gate=not plan.options.checkpoints)
        result.failure = self._failure(result)
        # → results.json → report
        self._emit(Judged(claim=result, files=self._new_files(case, seeds)))
        return result, cause

    def provision(self) -> None:
        """All the plan's models at once, so that workers share the training evenly."""
        if not self._provided:
            self._scheduler.provide(self.plan.chunks)
            self._provided = True

    def follow_changes(self, planned: Mapping[str, str]) -> None:
        """Key anew what has changed since `plan.loaded_digests()` gave `planned`."""
        for name, loaded in self.plan.loaded_digests().items():
            if loaded != planned[name]:
                self._scheduler.withdraw(name)
                self._emit(Rekeyed(models={name: self.plan.rekey(name)}))

    def _require_distinct(self, case: Case, seeds: list[int]) -> None:
        for source in self.plan.sources_of(case):
            if (source.name, len(seeds)) not in self._distinct:
                source.require_distinct(seeds, self._zoo)
                self._distinct.add((source.name, len(seeds)))

    def _measure(self, case: Case, measure: Measure, seed: int) -> Measurement | None:
        key = (case.given, case.subject, seed)
        try:
            if case.given and key not in self._usable:
                self._usable[key] = is_usable(case.given, self._load(case, seed), seed)
            if case.given and not self._usable[key]:
                return None
            return measurement(measure, self._load(case, seed), seed, case.description)
        except Exception as error:
            if not isinstance(error, TrainingError):
                source = self.plan.sources_of(case)[0]
                error.add_note(f"({source.replicate} {source.label(seed)})")
            raise

    def _add_control_and_figures(self, case: Case, measure: Measure, result: ClaimResult) -> None:
        try:
            untrained = [self._control(case, measure, seed) for seed in self.plan.seeds(case)]
            result.control = self._seed_results(case, untrained)
            self._illustrate(case, result)
        except (Exception, KeyboardInterrupt):
            raise
        except BaseException as outcome:  # As from `pytest.skip`, which would hide the verdict.
            self._emit(
                CutShort(
                    claim_id=result.id, reason=f"in its control or figures, {one_line(outcome)}"
                )
            )
            raise

    def _failure(self, result: ClaimResult) -> str | None:
        options = self.plan.options
        if options.fail_on is None or options.verdicts_only or not result.judged:
            return None
        how = {"recording": options.recording, "outside": bool(options.checkpoints)}
        return reason_to_fail(result, options.fail_on, **how)

    def _control(self, case: Case, measure: Measure, seed: int) -> Measurement | None:
        try:
            model = case.as_model([s.untrained(seed) for s in self.plan.sources_of(case)])
            return measurement(measure, model, seed, case.description)
        except Exception as error:  # The control never changes a verdict.
            self._emit(Warned(text=f"{case!r}: the untrained control raised {one_line(error)}"))
            return None

    def _load(self, case: Case, seed: int) -> Any:
        return case.as_model([s.load(seed, self._zoo) for s in self.plan.sources_of(case)])

    def _seed_results(self, case: Case, measured: list[Measurement | None]) -> list[SeedResult]:
        label, rule = self.plan.sources_of(case)[0].label, case.description.rule
        pairs = zip(self.plan.seeds(case), measured, strict=True)
        return [seed_result(label(seed), values, rule) for seed, values in pairs]

    def _illustrate(self, case: Case, result: ClaimResult) -> None:
        if result.usable:
            by_seed = dict(zip(self.plan.seeds(case), result.seeds, strict=True))
            evidence = partial(Evidence, by_seed, partial(self._load, case))
            result.figures = [plot.render(evidence(), result.replicate) for plot in case.figures]
            try:
                result.note = str(case.note(evidence())) if case.note else result.note
            except Exception as error:  # Like a figure, it must not cost the claim its verdict.
                result.note_error = one_line(error)

    def _new_files(self, case: Case, seeds: list[int]) -> dict[str, dict[int, ModelFile]]:
        files: dict[str, dict[int, ModelFile]] = {}
        for source in self.plan.sources_of(case):
            for seed in seeds:
                if (source.name, seed) not in self._reported:
                    self._reported.add((source.name, seed))
                    found = {"label": source.label(seed), **source.provenance(seed, self._zoo)}
                    files.setdefault(source.name, {})[seed] = ModelFile.model_validate(found)
        return files
