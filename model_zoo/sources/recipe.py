"""A task and settings for the stacked trainer."""

import dataclasses
import typing
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from circuitclaims.model_zoo.errors import InputError, first_problem
from circuitclaims.model_zoo.keys import digests
from circuitclaims.model_zoo.model import Model
from circuitclaims.model_zoo.settings import ARCHITECTURE, Settings
from circuitclaims.model_zoo.sources.overrides import checked_value, read_value
from circuitclaims.model_zoo.sources.source import Hardware, OnProgress, TrainableSource
from circuitclaims.model_zoo.sources.state_dicts import fit
from circuitclaims.model_zoo.store.zoo import Zoo
from circuitclaims.model_zoo.tasks.task import Task
from circuitclaims.model_zoo.training.init import Weights, initial_weights, weight_shapes
from circuitclaims.model_zoo.training.loop import Trained, train_stack

# Activations of about this many numbers fill the processor's cache; larger stacks gain nothing.
STACK_BUDGET = 2**19
LARGEST_STACK = 64


class Recipe(TrainableSource):
    """An attention-only transformer that the zoo trains on `task`, many seeds at once.

    Args:
        name: Letters, digits, `-` and `_`.
        task: An instance of a dataclass based on `Task`. Its fields are settings too.
        seeds: How many seeds a run takes, and `baseline_seeds` how many a recording does.
        stated: The settings that the write-up gives. The report shows the others as assumed.
        note: Text for the report.

    Settings of the model, with their defaults:
        n_layers=1, n_heads=1, d_model=32, d_head=d_model ÷ n_heads
        biases=True, positions=True: False freezes them at zero.
        init="lens": N(0, (0.8/√d_model)²). Or "torch", or a standard deviation.

    Settings of the training:
        steps=1000, batch_size=128
        optimizer="adam": or "adamw", "sgd".
        lr=0.001, betas=(0.9, 0.999), weight_decay=0
        schedule="constant": or "cosine", "onecycle", "onecycle-lr".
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
        **settings: Any,
    ) -> None:
        if not isinstance(task, Task) or not dataclasses.is_dataclass(task):
            raise InputError(f"{name}: the task must be an instance of a dataclass based on Task")
        self.task: Task = task
        if shared := set(self._task_values()) & set(Settings.model_fields):
            raise InputError(f"{name}: the task's field {min(shared)!r} has a setting's name")
        try:
            self.settings: Settings = _validated(settings)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        super().__init__(name, seeds, baseline_seeds, stated, note)

    def setting_values(self) -> dict[str, Any]:
        own = self.settings.model_dump(mode="json") | {"d_head": self.settings.head_width}
        return own | self._task_values()

    def _read_setting(self, name: str, text: str) -> Any:
        if name in self._task_values():
            return read_value(name, self._field_type(name), text)
        return None if text.lower() == "none" else text

    def _with_settings(self, values: Mapping[str, Any]) -> Self:
        for_task = {
            name: checked_value(name, self._field_type(name), values[name])
            for name in values.keys() & self._task_values()
        }
        for_trainer = {name: values[name] for name in values.keys() - for_task}
        changed = super()._with_settings(values)
        changed.task = dataclasses.replace(typing.cast(Any, self.task), **for_task)
        changed.settings = _validated(self.settings.model_dump() | for_trainer)
        return changed

    def _field_type(self, name: str) -> Any:
        return typing.get_type_hints(type(self.task))[name]

    @cached_property
    def code_digests(self) -> dict[str, str]:
        return {"trainer": digests.trainer_digest(), "task": digests.task_digest(self.task)}

    @cached_property
    def key(self) -> str:
        sizes = [self.task.d_vocab, self.task.length]
        return digests.digest([self.setting_values(), sizes, self.code_digests])

    @property
    def chunk_size(self) -> int:
        return max(1, min(LARGEST_STACK, STACK_BUDGET // self._activations))

    @property
    def cost(self) -> float:
        return self.settings.steps * self._activations

    def load(self, seed: int, zoo: Zoo) -> Model:
        checkpoint = zoo.read(self.entry(seed))
        curve = [(step, loss) for step, loss in checkpoint.metadata["loss_curve"]]
        return Model(checkpoint.weights, self.task, seed, curve)

    def untrained(self, seed: int) -> Model:
        weights = initial_weights(self.settings, self.task.d_vocab, self.task.length, seed)
        return Model(weights, self.task, seed)

    def from_state_dict(self, tensors: Weights, metadata: Mapping[str, Any]) -> Model:
        shapes = weight_shapes(self.settings, self.task.d_vocab, self.task.length)
        weights = fit(tensors, shapes, self.name, self.settings)
        # One of the zoo's own checkpoints knows which sequences it never saw.
        return Model(weights, self.task, metadata.get("seed", 0), metadata.get("loss_curve", ()))

    def model_settings(self) -> dict[str, Any]:
        training = Settings.model_fields.keys() - ARCHITECTURE
        return {k: value for k, value in self.setting_values().items() if k not in training}

    def _train(
        self, seeds: Sequence[int], hardware: Hardware, on_progress: OnProgress
    ) -> list[Trained]:
        return train_stack(
            self.task,
            self.settings,
            [(seed, self.untrained(seed).weights) for seed in seeds],
            device=hardware.device,
            compiled=hardware.compiled,
            on_progress=on_progress,
        )

    @property
    def _activations(self) -> int:
        """Roughly how many numbers one seed's step computes."""
        settings, task = self.settings, self.task
        full_layers = (settings.n_layers - 1) * task.length * (settings.d_model + task.length)
        return settings.batch_size * (2 * task.d_vocab + 4 * settings.d_model + 3 * full_layers)

    def _task_values(self) -> dict[str, Any]:
        fields = dataclasses.asdict(typing.cast(Any, self.task))
        return dict(to_jsonable_python(fields, fallback=digests.readable_name))


def _validated(values: Mapping[str, Any]) -> Settings:
    if unknown := set(values) - set(Settings.model_fields):
        known = ", ".join(Settings.model_fields)
        raise InputError(f"unknown setting {min(unknown)!r}; the settings are {known}")
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise InputError(first_problem(error)) from None
