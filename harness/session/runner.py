"""Run one claim over its seeds, send its result, and give pytest its outcome."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pytest
import torch

from circuitclaims.declaring import Case
from circuitclaims.evidence import Evidence
from circuitclaims.judge.outcomes import reason_to_fail
from circuitclaims.judge.results import ClaimResult, ModelFile, SeedResult
from circuitclaims.judge.verdicts import verdict_of, wilson_interval
from circuitclaims.measure.model import Model
from circuitclaims.model_zoo.errors import InputError, TrainingError, one_line
from circuitclaims.model_zoo.mirror import Mirror
from circuitclaims.model_zoo.provision import provision, unfinished
from circuitclaims.model_zoo.recipe import Snapshot
from circuitclaims.model_zoo.source import Hardware
from circuitclaims.model_zoo.store import Zoo, zoo_folder
from circuitclaims.plugin import sender
from circuitclaims.report.explain import explain_failure
from circuitclaims.report.wording import counted
from circuitclaims.session.commands import accepting_command
from circuitclaims.session.measuring import is_usable, measure_seed
from circuitclaims.session.options import relative
from circuitclaims.session.plan import Plan, needed_chunks


class Runner:
    def __init__(self, plan: Plan, running: Sequence[Case], config: pytest.Config) -> None:
        options = plan.options
        self._plan, self._config, self._send = plan, config, sender(config)
        run_id = getattr(config, "workerinput", {}).get("testrunuid")
        if options.embedding:
            run_id = options.embedding.run_id
        self._zoo = Zoo(zoo_folder(options.zoo_dir), partial(self._send, "warning"), run_id)
        self._hardware = Hardware(options.device, options.compiled)
        # A sweep's workers may have a device that this machine lacks.
        if not options.embedding:
            self._hardware.require_present()
        self._mirror = Mirror(options.mirror) if options.mirror else None
        chunks = needed_chunks(running, plan.sources, options.seeds, options.recording)
        self._unfinished = unfinished(chunks, self._zoo)
        self._usable: dict[tuple[object, ...], bool] = {}
        self._distinct: set[tuple[str, int]] = set()
        self._files_sent: set[tuple[str, int]] = set()

    def provision(self) -> None:
        if hasattr(self._config, "workerinput"):
            # Each worker's torch would otherwise take every core.
            torch.set_num_threads(1)
        say = partial(self._send, "progress")
        provision(self._unfinished, self._zoo, self._hardware, say, self._mirror)

    def run(self, case: Case, measure: Callable[..., Any]) -> None:
        __tracebackhide__ = True
        plan, result = self._plan, self._plan.blank_result(case)
        place = f"{relative(case.file, self._config)}:{case.line}"
        try:
            self._judge(case, measure, result)
        except Exception as error:
            result.verdict = "error"
            result.error = " ".join([one_line(error), *getattr(error, "__notes__", [])])
            if not isinstance(error, InputError | TrainingError):
                raise
        finally:
            if baseline := plan.baselines.get(plan.baseline_path(case)):
                models = {name: plan.models[name] for name in result.models}
                baseline.attach(result, models, gate=not plan.options.checkpoints)
            self._send_files(case)
            self._send("result", result.model_dump())
        self._conclude(result, place, accepting_command(self._config, case.file, result.id))

    def _conclude(self, result: ClaimResult, place: str, accept: str) -> None:
        options = self._plan.options
        if result.verdict == "error":
            pytest.fail(f"{place}: {result.id}: {result.error}", pytrace=False)
        if options.embedding:
            return
        if reason := reason_to_fail(
            result, options.fail_on, recording=options.recording, outside=bool(options.checkpoints)
        ):
            # Recording cannot mend a verdict that the user demands, or another model's.
            can_accept = not options.checkpoints and (
                options.fail_on != "unreplicated" or result.regressed
            )
            text = explain_failure(result, reason, accept if can_accept else None)
            pytest.fail(f"{place}: {text}", pytrace=False)
        for figure in result.figures:
            if figure.error:
                pytest.fail(
                    f"{place}: the figure {figure.name} raised {figure.error}", pytrace=False
                )
        if result.verdict != "replicated":
            # Not a marker, which would also hide a crash in a fixture.
            pytest.xfail(f"{result.verdict}: holds in {counted(result)}")

    def _judge(self, case: Case, measure: Callable[..., Any], result: ClaimResult) -> None:
        __tracebackhide__ = True
        label = self._plan.sources[case.sources[0].name].label
        seeds, by_seed = self._plan.seeds(case), {}
        for name in (source.name for source in case.sources):
            if (name, len(seeds)) not in self._distinct:
                self._plan.sources[name].require_distinct(seeds, self._zoo)
                self._distinct.add((name, len(seeds)))
        for seed in seeds:
            try:
                by_seed[seed] = SeedResult(label=label(seed), usable=False, held=False)
                if self._is_usable(case, seed):
                    model = self._load(case, seed)
                    by_seed[seed] = measure_seed(measure, model, seed, label(seed), result)
            except Exception as error:
                if not isinstance(error, TrainingError):
                    error.add_note(f"({result.replicate} {label(seed)})")
                raise
        result.seeds = list(by_seed.values())
        result.held = sum(seed.held for seed in result.seeds)
        result.usable = sum(seed.usable for seed in result.seeds)
        result.interval = wilson_interval(result.held, result.usable)
        result.verdict = verdict_of(
            result.held, result.usable, exists=result.rule.exists, chance=result.rule.chance
        )
        if self._plan.options.embedding:
            return
        result.control = [self._control(case, measure, s, label(s), result) for s in by_seed]
        if result.usable:
            evidence = partial(Evidence, by_seed, partial(self._load, case))
            result.figures = [plot.render(evidence(), result.replicate) for plot in case.figures]
            if case.note:
                result.note = str(case.note(evidence()))

    def _control(
        self, case: Case, measure: Callable[..., Any], seed: int, label: str, result: ClaimResult
    ) -> SeedResult:
        try:
            return measure_seed(measure, self._load(case, seed, trained=False), seed, label, result)
        except Exception as error:  # The control never changes a verdict.
            self._send("warning", f"{result.id}: the untrained control raised {one_line(error)}")
            return SeedResult(label=label, usable=False, held=False)

    def _is_usable(self, case: Case, seed: int) -> bool:
        __tracebackhide__ = True
        if case.given is None:
            return True
        key = (case.given, case.subject, seed)
        if key not in self._usable:
            self._usable[key] = is_usable(case.given, self._load(case, seed), seed)
        return self._usable[key]

    def _load(self, case: Case, seed: int, *, trained: bool = True) -> Any:
        sources = [self._plan.sources[source.name] for source in case.sources]
        loaded = [s.load(seed, self._zoo) if trained else s.untrained(seed) for s in sources]
        models = tuple(Model(item) if isinstance(item, Snapshot) else item for item in loaded)
        return models if isinstance(case.subject, tuple) else models[0]

    def _send_files(self, case: Case) -> None:
        for source in (self._plan.sources[source.name] for source in case.sources):
            for seed in self._plan.seeds(case):
                if (source.name, seed) not in self._files_sent:
                    self._files_sent.add((source.name, seed))
                    found = {"label": source.label(seed), **source.provenance(seed, self._zoo)}
                    self._send(
                        "file", [source.name, seed, ModelFile.model_validate(found).model_dump()]
                    )
