"""A task and settings for the stacked trainer."""

import dataclasses
import typing
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any, Self

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from circuitclaims.model_zoo.architecture import Architecture
from circuitclaims.model_zoo.errors import InputError, TrainingError, first_problem
from circuitclaims.model_zoo.keys import digests
from circuitclaims.model_zoo.keys.code import digest
from circuitclaims.model_zoo.limits import MOST_PARAMETERS, parameters, require_within_limits
from circuitclaims.model_zoo.model import Model
from circuitclaims.model_zoo.settings import LEFT_TO_TASKS, Settings
from circuitclaims.model_zoo.sources.lens_weights import FILE_SETTINGS, LensLoader
from circuitclaims.model_zoo.sources.overrides import checked_value, in_full, read_value
from circuitclaims.model_zoo.sources.snapshots import Snapshots, StackWatcher
from circuitclaims.model_zoo.sources.source import Plausible
from circuitclaims.model_zoo.sources.trainable import (
    Chunk,
    Hardware,
    Keying,
    OnProgress,
    TrainableSource,
    backend_of,
)
from circuitclaims.model_zoo.store.zoo import Zoo
from circuitclaims.model_zoo.tasks.probing import first_examples
from circuitclaims.model_zoo.tasks.task import Task, answered_positions
from circuitclaims.model_zoo.training import fused, shortcuts
from circuitclaims.model_zoo.training.init import Weights, initial_weights
from circuitclaims.model_zoo.training.loop import Trained, train_stack

# Activations of about this many numbers fill the processor's cache; larger stacks gain nothing.
STACK_BUDGET = 2**19
LARGEST_STACK = 64
FUSED_GAIN = 4


class Recipe(TrainableSource):
    """A transformer that the zoo trains on `task`, many seeds at once.

    Args:
        name: Letters, digits, `-` and `_`.
        task: An instance of a dataclass based on `Task`. Its fields are settings too.
        seeds: How many seeds a run takes, and `baseline_seeds` how many a recording does.
        stated: The settings that the write-up gives. The report shows the others as assumed.
        note: Text for the report.
        inputs: The files, folders and "$VARIABLE"s that the task reads. A change to one retrains.
        plausible: Other values that a reader of the write-up could fairly choose, such as
            {"init": ["torch", 0.02]}. `circuitclaims sweep --plausible` tries them one at a time.

    Settings of the model, with their defaults:
        n_layers=1, n_heads=1, d_model=32, d_head=d_model ÷ n_heads
        d_mlp=0: no MLP. With one, act_fn="relu": or "gelu", "gelu_new", "silu", "solu".
        norm="none": or "ln", "lnpre" (without gain and bias), "rms".
        attention="causal": or "bidirectional".
        n_ctx=the task's length: or more positions than that.
        biases=True, positions=True: False freezes them at zero.
        init="lens": N(0, (0.8/√d_model)²). Or "torch", or a standard deviation.

    Settings of the training:
        steps=1000, batch_size=128
        optimizer="adam": or "adamw", "sgd".
        lr=0.001, betas=(0.9, 0.999), weight_decay=0
        schedule="constant": or "cosine", "onecycle-lr", and "onecycle", which also cycles β₁ or
            gives SGD momentum.
        warmup=0: the share of the steps over which the rate rises.
        grad_clip=None: the largest gradient norm, for each seed.
    """

    kind = "recipe"

    def __init__(
        self,
        name: str,
        task: Task,
        *,
        seeds: int = 5,
        baseline_seeds: int = 64,
        stated: Iterable[str] = (),
        note: str = "",
        inputs: digests.Inputs = (),
        plausible: Plausible | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(task, Task) or not dataclasses.is_dataclass(task):
            raise InputError(f"{name}: the task must be an instance of a dataclass based on Task")
        self.task: Task = task
        self.inputs = digests.listed(inputs)
        reserved = (Settings.model_fields.keys() - LEFT_TO_TASKS) | (LEFT_TO_TASKS & set(settings))
        if shared := reserved & set(self._task_values()):
            raise InputError(
                f"{name}: the task's field {min(shared)!r} has a setting's name; rename the field"
            )
        try:
            self.settings: Settings = _validated(task, {}, settings)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        super().__init__(name, seeds, baseline_seeds, stated, note, plausible)

    def setting_values(self) -> dict[str, Any]:
        return self._trainer_values() | self._task_values()

    @property
    def warnings(self) -> list[str]:
        settings, usual = self.settings, Settings().betas
        is_sgd, found = settings.optimizer == "sgd", []
        if settings.schedule == "onecycle" and (is_sgd or settings.betas[0] != usual[0]):
            effect = "gives SGD momentum" if is_sgd else "replaces β₁ with a momentum"
            found.append(
                f"schedule=onecycle {effect} that cycles between 0.95 and 0.85, as PyTorch's "
                "OneCycleLR does; onecycle-lr cycles only the learning rate"
            )
        return found + ["betas has no effect on SGD"] * (is_sgd and settings.betas != usual)

    def _trainer_values(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json") | {
            "d_head": self.settings.head_width,
            # A task that lacks a length is named when its data is first read.
            "n_ctx": self.settings.n_ctx or getattr(self.task, "length", None),
            "act_fn": self.settings.operations.act_fn,
        }

    def _read_setting(self, name: str, text: str) -> Any:
        if name in self._task_values():
            return read_value(name, self._field_type(name), text)
        return None if text.lower() == "none" else in_full(text.lower())

    def _with_settings(self, values: Mapping[str, Any]) -> Self:
        for_task = {
            name: checked_value(name, self._field_type(name), values[name])
            for name in values.keys() & self._task_values()
        }
        for_trainer = {name: values[name] for name in values.keys() - for_task}
        changed = super()._with_settings(values)
        changed.task = dataclasses.replace(typing.cast(Any, self.task), **for_task)
        changed.settings = _validated(changed.task, self.settings.model_dump(), for_trainer)
        return changed

    def _field_type(self, name: str) -> Any:
        return typing.get_type_hints(type(self.task))[name]

    def ingredients(self) -> object:
        inputs = digests.inputs_digest(self.inputs)
        return self.task, self._trainer_values(), digests.trainer_digest(), inputs

    @property
    def _own_code(self) -> Any:
        return type(self.task)

    def _read_code(self, found: Keying) -> None:
        # Before it is tried, since that may fill a cache of its own.
        task = self._digest(self.task, self._own_code, found)
        try:
            require_within_limits(self.task, self.settings)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
        examples = first_examples(self.task, self.settings.steps * self.settings.batch_size)
        # Data may also come from files and libraries.
        data = [self.task.d_vocab, *(part.numpy() for part in examples)]
        found.digests["trainer"] = digests.trainer_digest()
        found.digests["task"] = self._digest((task, data), self._own_code, found)
        found.settings = digest(self._trainer_values())

    @property
    def chunk_size(self) -> int:
        by_memory = MOST_PARAMETERS // parameters(self.task, self.settings)
        # A lone seed is trained twice over, so two cost no more.
        return max(2, min(LARGEST_STACK, STACK_BUDGET // self._activations, by_memory))

    @property
    def cost(self) -> float:
        # Not by importing it, which a run that trains nothing should not wait for.
        is_quick = self._can_fuse and find_spec("numba") is not None
        return self.settings.steps * self._activations / (FUSED_GAIN if is_quick else 1)

    @property
    def why_no_history(self) -> None:
        return None

    def chunks(self, seeds: Sequence[int], snapshots: int = 0) -> list[Chunk]:
        if (size := snapshots * parameters(self.task, self.settings)) > MOST_PARAMETERS:
            raise InputError(
                f"{self.name}: {snapshots} snapshots of a seed hold {size:,} parameters, and the "
                f"limit is {MOST_PARAMETERS:,}"
            )
        return super().chunks(seeds, snapshots)

    def _model_at(self, seed: int, weights: Weights, loss_curve: list[tuple[int, float]]) -> Model:
        return Model(weights, self.task, seed, loss_curve, self.settings.operations)

    def untrained(self, seed: int) -> Model:
        weights = initial_weights(self.settings, self.task.d_vocab, self.task.length, seed)
        return Model(weights, self.task, seed, (), self.settings.operations)

    def loader(self, given: Mapping[str, Any], *, stands_in: bool) -> LensLoader:
        fixed = (self.name, self.settings) if stands_in else None
        return LensLoader(given, self.task, self._task_values(), fixed)

    @property
    def file_settings(self) -> frozenset[str]:
        return FILE_SETTINGS.difference(self._task_values())

    def model_settings(self) -> dict[str, Any]:
        return self._task_values()

    @property
    def model_code(self) -> tuple[str, Any]:
        return "task", type(self.task)

    def _train(
        self, seeds: Sequence[int], hardware: Hardware, on_progress: OnProgress, snapshots: int
    ) -> list[tuple[Trained, Snapshots]]:
        starts = [(seed, self.untrained(seed).weights) for seed in seeds]
        if is_fused := self._can_fuse and hardware.prefers_fused:
            fused.repair_cache()
        train = partial(
            train_stack,
            self.task,
            self.settings,
            starts,
            device=hardware.device,
            backend="fused" if is_fused else "autograd",
            compiled=hardware.compiled,
            on_progress=on_progress,
        )
        if not snapshots:
            return [(trained, {}) for trained in train()]
        watcher = StackWatcher(starts[0][1], self.settings, snapshots)
        with watcher.watching():
            members = train()
        return [(trained, watcher.of_member(index)) for index, trained in enumerate(members)]

    def provenance(self, seed: int, zoo: Zoo) -> dict[str, str]:
        found = super().provenance(seed, zoo)
        with suppress(InputError, TrainingError, OSError):
            found["backend"] = backend_of(zoo.read(self.entry(seed)).metadata)
        return found

    def _describe_model(self, weights: Weights) -> dict[str, Any]:
        return {"architecture": vars(Architecture.of(weights, self.settings.operations))}

    @cached_property
    def _can_fuse(self) -> bool:
        return fused.applies_to(self.task, self.settings)

    @cached_property
    def _activations(self) -> int:
        """Roughly how many numbers one seed's step computes."""
        settings, task = self.settings, self.task
        if not shortcuts.apply_to(task, settings):
            layers = settings.n_layers * (3 * settings.d_model + settings.d_mlp + task.length)
            logits = answered_positions(task) * task.d_vocab
            return settings.batch_size * (task.length * layers + 2 * logits)
        full_layers = (settings.n_layers - 1) * task.length * (settings.d_model + task.length)
        return settings.batch_size * (2 * task.d_vocab + 4 * settings.d_model + 3 * full_layers)

    def _task_values(self) -> dict[str, Any]:
        fields = dataclasses.asdict(typing.cast(Any, self.task))
        return dict(to_jsonable_python(fields, fallback=digests.readable_name))


def _validated(task: Task, inherited: Mapping[str, Any], given: Mapping[str, Any]) -> Settings:
    if unknown := set(given) - set(Settings.model_fields):
        known = ", ".join(Settings.model_fields)
        raise InputError(f"unknown setting {min(unknown)!r}; the settings are {known}")
    try:
        settings = Settings.model_validate({**inherited, **given})
    except ValidationError as error:
        raise InputError(first_problem(error)) from None
    if settings.n_ctx and settings.n_ctx < task.length:
        raise InputError(f"n_ctx {settings.n_ctx} is less than the task's length, {task.length}")
    # Taking the MLP away needs no second setting, so an inherited act_fn may go unused.
    if "act_fn" in given and settings.act_fn != settings.operations.act_fn:
        raise InputError(f"act_fn {settings.act_fn} would do nothing without an MLP; set d_mlp")
    return settings
