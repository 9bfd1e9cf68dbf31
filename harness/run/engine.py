"""From a claim to its result. pytest, sweeps and notebooks all come through `Engine.judge`."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from circuitclaims.declare.claim import Case
from circuitclaims.declare.figures import Evidence
from circuitclaims.judge.gate import reason_to_fail
from circuitclaims.judge.results import ClaimResult, ModelFile, SeedResult
from circuitclaims.judge.verdicts import Measurement, seed_result, with_verdict
from circuitclaims.model_zoo.errors import InputError, TrainingError, one_line
from circuitclaims.model_zoo.keys.fingerprint import Unkeyable
from circuitclaims.model_zoo.reuse import Memory, reusing
from circuitclaims.model_zoo.sources.source import ModelSource
from circuitclaims.model_zoo.sources.trainable import Chunk
from circuitclaims.run.events import CutShort, Emit, Judged, Rekeyed, Settling, Warned
from circuitclaims.run.history import add_history
from circuitclaims.run.measuring import is_usable, measurement, with_arguments_of
from circuitclaims.run.plan import Plan
from circuitclaims.run.scheduler import Scheduler

__tracebackhide__ = True

Measure = Callable[..., Any]
"""A `partial` of a claim's function, with all its arguments bound but `model` and `seed`."""


class Engine:
    def __init__(self, plan: Plan, scheduler: Scheduler, emit: Emit) -> None:
        self.plan = plan
        self._scheduler, self._zoo, self._emit = scheduler, scheduler.zoo, emit
        self._provided = False
        self._memory: Memory = {}
        self._as_trained: dict[str, str] = {}
        self._usable: dict[tuple[object, ...], bool] = {}
        self._distinct: set[tuple[str, int]] = set()
        self._prompts: dict[int, object] = {}
        self._reported: set[tuple[str, int]] = set()

    def judge(self, case: Case, measure: Measure) -> tuple[ClaimResult, Exception | None]:
        """The claim's result, which is also emitted, and the cause if its verdict is `error`."""
        plan, cause = self.plan, None
        subject = repr(case), *(plan.models[s.name].identity for s in plan.sources_of(case))
        if known := plan.shared.judged.get(subject):
            # In a sweep, whose setting has not reached this claim's models.
            self._emit(
                Judged(claim=known.model_copy(), files=self._new_files(case, plan.seeds(case)))
            )
            return known, None
        blank = result = self._gated(case, plan.blank_result(case))
        measured: dict[int, Measurement | None] = {}
        seeds, lent = plan.seeds(case), ExitStack()
        try:
            for source in plan.sources_of(case):
                lent.enter_context(source.lending())
            for seeds in plan.looks(case):
                # source + seed → checkpoint
                self._provide(case, result, seeds)
                # checkpoint → model → measurement
                with reusing(self._memory):
                    unmeasured = seeds[len(measured) :]
                    measured |= {seed: self._measure(case, measure, seed) for seed in unmeasured}
                # measurement → verdict → gate
                if identical := self._identical_samples(case, measured):
                    seeds, measured = identical[:1], {identical[0]: measured[identical[0]]}
                    blank = blank.model_copy(update={"identical": len(identical), "varies": False})
                result = self._gated(case, with_verdict(blank, self._seed_results(case, measured)))
                if identical or not result.open_questions:
                    break
            if not plan.options.verdicts_only:
                with reusing(self._memory):
                    self._add_evidence(case, measure, result, seeds)
        except Exception as error:
            text = " ".join([one_line(error), *getattr(error, "__notes__", [])])
            cause, result = error, blank.model_copy(update={"verdict": "error", "error": text})
        finally:
            lent.close()
        result.failure = self._failure(result)
        if plan.options.verdicts_only and result.judged:
            plan.shared.judged[subject] = result.model_copy()
        # → results.json → report
        self._emit(Judged(claim=result, files=self._new_files(case, seeds)))
        return result, cause

    def provision(self) -> None:
        """All the plan's models at once, so that workers share the training evenly."""
        if not self._provided:
            self._train(self.plan.chunks)
            self._provided = True

    def follow_changes(self, planned: Mapping[str, str]) -> None:
        """Key anew what has changed since `plan.loaded_digests()` gave `planned`."""
        for name, loaded in self.plan.loaded_digests().items():
            if loaded != planned[name]:
                self._scheduler.withdraw(name)
                self._emit(Rekeyed(models={name: self.plan.rekey(name)}))

    def _provide(self, case: Case, so_far: ClaimResult, seeds: list[int]) -> None:
        self.provision()
        sources = self.plan.sources_of(case)
        if so_far.seeds:
            self._emit(Settling.of(so_far, len(seeds)))
            self._require_unchanged(sources)
            more, snapshots = seeds[len(so_far.seeds) :], self.plan.options.history
            self._train([chunk for s in sources for chunk in s.chunks(more, snapshots)])
        for source in sources:
            if (source.name, len(seeds)) not in self._distinct:
                source.require_distinct(seeds, self._zoo)
                self._distinct.add((source.name, len(seeds)))

    def _train(self, chunks: list[Chunk]) -> None:
        self._scheduler.provide(chunks)
        if self.plan.options.settle:
            # Afterwards, since training may itself change a global that it reads.
            names = {chunk.source.name for chunk in chunks}
            self._as_trained |= self.plan.loaded_digests(names)

    def _require_unchanged(self, sources: list[ModelSource]) -> None:
        """Further seeds train within a test, whose fixtures could give them another recipe."""
        for name, loaded in self.plan.loaded_digests([s.name for s in sources]).items():
            if self._as_trained.get(name, loaded) != loaded:
                raise InputError(
                    f"{name} needs more seeds, but a fixture or a test has changed something that "
                    "its training reads; undo that, or give --zoo-seeds and do not settle"
                )

    def _gated(self, case: Case, result: ClaimResult) -> ClaimResult:
        plan = self.plan
        # Without a digest, a baseline settles nothing and a sweep cannot join a report.
        with suppress(Unkeyable):
            result.code = plan.code_digest(case.measure)
        if baseline := plan.baselines.get(plan.baseline_path(case)):
            models = {name: plan.models[name] for name in result.models}
            baseline.attach(result, models, gated=plan.gated)
        return result

    def _measure(self, case: Case, measure: Measure, seed: int) -> Measurement | None:
        values = self._measure_at(case, measure, seed, None, partial(self._load, case, seed))
        self._prompts[seed] = tuple(source.prompts_seen() for source in self.plan.sources_of(case))
        return values

    def _identical_samples(
        self, case: Case, measured: Mapping[int, Measurement | None]
    ) -> list[int]:
        """The usable seeds, if they all put the same prompts to one model, with the same values."""
        if not all(source.has_one_model for source in self.plan.sources_of(case)):
            return []
        # By their text, in which NaN equals NaN.
        found = {s: (repr(values), self._prompts[s]) for s, values in measured.items() if values}
        if len(found) < 2 or len(set(found.values())) > 1:
            return []
        self._emit(
            Warned(
                text=f"{case!r}: all {len(found)} samples gave the same values from the same "
                "prompts, so they count as one; draw the prompts from seed, and fix no other seed"
            )
        )
        return list(found)

    def _measure_at(
        self, case: Case, measure: Measure, seed: int, step: int | None, load: Callable[[], Any]
    ) -> Measurement | None:
        key, source = (case.given, case.subject, seed, step), self.plan.sources_of(case)[0]
        own_seed = source.own_seed(seed)
        try:
            if case.given and key not in self._usable:
                self._usable[key] = is_usable(case.given, load(), own_seed)
            if case.given and not self._usable[key]:
                return None
            return measurement(measure, load(), own_seed, case.description)
        except Exception as error:
            if not isinstance(error, TrainingError):
                error.add_note(f"({source.replicate} {source.label(seed)})")
            raise

    def _add_evidence(
        self, case: Case, measure: Measure, result: ClaimResult, seeds: list[int]
    ) -> None:
        """The control, figures and history. None of them changes the verdict."""
        try:
            if case.control:
                self._add_own_control(case, with_arguments_of(measure, case.control), result, seeds)
            else:
                untrained = {seed: self._untrained(case, measure, seed) for seed in seeds}
                result.control = self._seed_results(case, untrained)
            self._illustrate(case, result, seeds)
            if self.plan.options.history:
                measure_at = partial(self._measure_at, case, measure)
                add_history(result, case, seeds, self.plan, self._zoo, measure_at, self._emit)
        except (Exception, KeyboardInterrupt):
            raise
        except BaseException as outcome:  # As from `pytest.skip`, which would hide the verdict.
            self._emit(
                CutShort(claim_id=result.id, reason=f"after its measurement, {one_line(outcome)}")
            )
            raise

    def _failure(self, result: ClaimResult) -> str | None:
        options = self.plan.options
        if options.fail_on is None or options.verdicts_only or not result.judged:
            return None
        how = {"recording": options.recording, "outside": bool(options.checkpoints)}
        return reason_to_fail(result, options.fail_on, **how)

    def _add_own_control(
        self, case: Case, control: Measure, result: ClaimResult, seeds: list[int]
    ) -> None:
        usable = [seed for seed, found in zip(seeds, result.seeds, strict=True) if found.usable]
        # A control need not give the numbers that are only published.
        wanted = case.description.model_copy(update={"published": {}})
        source, measured = self.plan.sources_of(case)[0], dict[int, Measurement | None]()
        for seed in usable:
            try:
                values = measurement(control, self._load(case, seed), source.own_seed(seed), wanted)
            except Exception as error:  # Like a figure, it must not cost the claim its verdict.
                result.control_error = (
                    f"{one_line(error)} ({source.replicate} {source.label(seed)})"
                )
                return
            # NaN never holds, so it would pass for a null that the claim has beaten.
            is_finite = all(math.isfinite(values[name]) for name in wanted.rule.expect)
            measured[seed] = values if is_finite else None
        result.control = self._seed_results(case, measured)

    def _untrained(self, case: Case, measure: Measure, seed: int) -> Measurement | None:
        try:
            sources = self.plan.sources_of(case)
            model = case.as_model([source.untrained(seed) for source in sources])
            return measurement(measure, model, sources[0].own_seed(seed), case.description)
        except Exception as error:  # The control never changes a verdict.
            self._emit(Warned(text=f"{case!r}: the untrained control raised {one_line(error)}"))
            return None

    def _load(self, case: Case, seed: int) -> Any:
        return case.as_model([s.load(seed, self._zoo) for s in self.plan.sources_of(case)])

    def _seed_results(
        self, case: Case, measured: Mapping[int, Measurement | None]
    ) -> list[SeedResult]:
        def label(seed: int) -> str:
            return " + ".join(dict.fromkeys(s.label(seed) for s in self.plan.sources_of(case)))

        rule = case.description.rule
        return [seed_result(label(seed), values, rule) for seed, values in measured.items()]

    def _illustrate(self, case: Case, result: ClaimResult, seeds: list[int]) -> None:
        if result.usable:
            by_seed = dict(zip(seeds, result.seeds, strict=True))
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
