"""A task and settings for the stacked trainer."""

import inspect
import textwrap
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from typing import Any

from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.architecture import Architecture, Weights
from circuitclaims.model_zoo.hardware import Hardware, prepare_kernel
from circuitclaims.model_zoo.keys import digests
from circuitclaims.model_zoo.keys.code import digest
from circuitclaims.model_zoo.model import Model
from circuitclaims.model_zoo.reads import declared
from circuitclaims.model_zoo.seeds import Seeds
from circuitclaims.model_zoo.settings import DEFAULTS, MEANINGS, Settings
from circuitclaims.model_zoo.sources.chunk import Chunk, Finished, OnProgress, Status
from circuitclaims.model_zoo.sources.released import FileSource
from circuitclaims.model_zoo.sources.snapshots import StackWatcher
from circuitclaims.model_zoo.sources.source import Plausible, SourceOfRuns
from circuitclaims.model_zoo.sources.trainable import Keying, TrainableSource, Workload
from circuitclaims.model_zoo.tasks import fields
from circuitclaims.model_zoo.tasks.limits import MOST_PARAMETERS, parameters, require_within_limits
from circuitclaims.model_zoo.tasks.probing import first_examples
from circuitclaims.model_zoo.tasks.task import Task, answered_positions
from circuitclaims.model_zoo.training import fused, shortcuts
from circuitclaims.model_zoo.training.init import initial_weights
from circuitclaims.model_zoo.training.loop import train_stack
from circuitclaims.model_zoo.training.stack import Stack
from circuitclaims.model_zoo.weight_files.finding import Files
from circuitclaims.model_zoo.weight_files.lens_loader import LensLoader

# Activations of about this many numbers fill the processor's cache; larger stacks gain nothing.
STACK_BUDGET = 2**19
LARGEST_STACK = 64
FUSED_GAIN = 4
STEPS_BETWEEN_REPORTS = 20


class Recipe(TrainableSource):
    """A transformer that the zoo trains on `task`, many seeds at once.

    Args:
        name: Letters, digits, `-` and `_`.
        task: An instance of a dataclass based on `Task`. Its fields are settings too.
        seeds: How many seeds a run takes, or a list of them. A recording takes `baseline_seeds`.
        stated: The settings that the write-up gives. The report shows the others as assumed.
        note: Text for the report.
        inputs: Files, folders and "$VARIABLE"s that the task reads where we cannot see it.
        plausible: Other values that a reader of the write-up could fairly choose, such as
            {"init": ["torch", 0.02]}. `circuitclaims sweep --plausible` tries them one at a time.

    Settings, with their defaults:
    """

    kind = "recipe"
    has_backends = True
    libraries = ("numpy",)

    def __init__(
        self,
        name: str,
        task: Task,
        *,
        seeds: Seeds = 5,
        baseline_seeds: int = 64,
        stated: Iterable[str] = (),
        note: str = "",
        inputs: declared.Inputs = (),
        plausible: Plausible | None = None,
        **settings: Any,
    ) -> None:
        fields.require_task(name, task)
        self.task, self.settings = task, Settings()
        self.inputs = declared.input_names(inputs)
        fields.require_own_names(name, task, DEFAULTS)
        try:
            self._set_for_trainer(settings)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        super().__init__(name, seeds, baseline_seeds, stated, note, plausible)

    def on_files(self, files: Files) -> SourceOfRuns:
        return FileSource(self.name, files, LensLoader({}, self.task, (self.name, self.settings)))

    def setting_values(self) -> dict[str, Any]:
        return self._trainer_values() | fields.field_values(self.task)

    def _trainer_values(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json") | {
            "d_head": self.settings.head_width,
            # A task that lacks a length is named when its data is first read.
            "n_ctx": self.settings.n_ctx or getattr(self.task, "length", None),
            "act_fn": self.settings.operations.act_fn,
        }

    def _read_setting(self, name: str, text: str) -> Any:
        return fields.read_setting(self.task, name, text)

    def _set(self, values: Mapping[str, Any]) -> None:
        self.task, rest = fields.with_fields(self.task, values)
        self._set_for_trainer(rest)

    def _set_for_trainer(self, given: Mapping[str, Any]) -> None:
        self.settings = settings = Settings.checked({**dict(self.settings), **given})
        if settings.n_ctx and settings.n_ctx < (length := self.task.length):
            raise InputError(f"n_ctx {settings.n_ctx} is less than the task's length, {length}")
        # Taking the MLP away needs no second setting, so an inherited act_fn may go unused.
        if "act_fn" in given and settings.act_fn != settings.operations.act_fn:
            raise InputError(f"act_fn {settings.act_fn} would do nothing without an MLP; set d_mlp")

    def _about(self) -> dict[str, Any]:
        return {"meanings": fields.meanings_beside(self.task), "warnings": self._warnings()}

    def _warnings(self) -> list[str]:
        """A warning for each setting that does something other than its name says."""
        settings, usual = self.settings, Settings().betas
        is_sgd, found = settings.optimizer == "sgd", []
        if settings.schedule == "onecycle" and (is_sgd or settings.betas[0] != usual[0]):
            effect = "gives SGD momentum" if is_sgd else "replaces β₁ with a momentum"
            found.append(
                f"schedule=onecycle {effect} that cycles between 0.95 and 0.85, as PyTorch's "
                "OneCycleLR does; onecycle-lr cycles only the learning rate"
            )
        if is_sgd and settings.betas != usual:
            found.append("betas has no effect on SGD")
        return found

    def ingredients(self) -> object:
        inputs = declared.inputs_digest(self.inputs)
        return self.task, self._keyed_values(), digests.trainer_digest(), inputs

    def _keyed_values(self) -> dict[str, Any]:
        """The settings that are not at their defaults, so that a new one changes nobody's key."""
        return {n: value for n, value in self._trainer_values().items() if value != DEFAULTS[n]}

    @property
    def _own_code(self) -> Any:
        return type(self.task)

    def _read_code(self, keying: Keying) -> None:
        # Before it is tried, since that may fill a cache of its own.
        task = keying.digest(self.task, self._own_code)
        try:
            require_within_limits(self.task, self.settings)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
        examples = first_examples(self.task, self.settings.steps * self.settings.batch_size)
        # Data may also come from files and libraries.
        data = [self.task.d_vocab, *(part.numpy() for part in examples)]
        keying.code["trainer"] = digests.trainer_digest()
        keying.code["task"] = keying.digest((task, data), self._own_code)
        keying.settings = digest(self._keyed_values())

    def workload(self) -> Workload:
        activations = self._activations()
        by_memory = MOST_PARAMETERS // parameters(self.task, self.settings)
        # Not by importing it, which a run that trains nothing should not wait for.
        is_quick = fused.applies_to(self.task, self.settings) and find_spec("numba") is not None
        return Workload(
            # A lone seed is trained twice over, so two cost no more.
            chunk_size=max(2, min(LARGEST_STACK, STACK_BUDGET // activations, by_memory)),
            cost=self.settings.steps * activations / (FUSED_GAIN if is_quick else 1),
            scale="fused" if is_quick else "autograd",
        )

    def _activations(self) -> int:
        """Roughly how many numbers one seed's step computes."""
        settings, task = self.settings, self.task
        if not shortcuts.apply_to(task, settings):
            layers = settings.n_layers * (3 * settings.d_model + settings.d_mlp + task.length)
            logits = answered_positions(task) * task.d_vocab
            return settings.batch_size * (task.length * layers + 2 * logits)
        full_layers = (settings.n_layers - 1) * task.length * (settings.d_model + task.length)
        return settings.batch_size * (2 * task.d_vocab + 4 * settings.d_model + 3 * full_layers)

    def require_room_for(self, snapshots: int) -> None:
        if (size := snapshots * parameters(self.task, self.settings)) > MOST_PARAMETERS:
            raise InputError(
                f"{self.name}: {snapshots} snapshots of a seed hold {size:,} parameters, and the "
                f"limit is {MOST_PARAMETERS:,}"
            )

    def untrained(self, seed: int) -> Model:
        weights = initial_weights(self.settings, self.task.d_vocab, self.task.length, seed)
        return self.model_at(seed, weights, [])

    def model_at(self, seed: int, weights: Weights, loss_curve: list[tuple[int, float]]) -> Model:
        return Model(weights, self.task, seed, loss_curve, self.settings.operations)

    def describe_model(self, weights: Weights) -> dict[str, Any]:
        return {"architecture": vars(Architecture.of(weights, self.settings.operations))}

    def train(self, chunk: Chunk, hardware: Hardware, on_progress: OnProgress) -> list[Finished]:
        steps = self.settings.steps
        watcher = StackWatcher(chunk.snapshots, steps)

        def after_step(step: int, stack: Stack) -> None:
            watcher(step, stack)
            if step % STEPS_BETWEEN_REPORTS == 1:
                on_progress(Status("training", step / steps, step))

        if is_fused := fused.applies_to(self.task, self.settings) and hardware.prefers_fused:
            prepare_kernel(lambda: on_progress(Status("compiling")))
        starts = [(seed, self.untrained(seed).weights) for seed in chunk.seeds]
        members = train_stack(
            self.task,
            self.settings,
            starts,
            device=hardware.device,
            backend="fused" if is_fused else "autograd",
            compiled=hardware.compiled,
            after_step=after_step,
        )
        return [Finished(own, watcher.of_member(i, starts[i][1])) for i, own in enumerate(members)]


Recipe.__doc__ = inspect.cleandoc(Recipe.__doc__ or "") + "".join(
    "\n" + textwrap.fill(f"    {name}={DEFAULTS[name]!r}: {meaning}", 96, subsequent_indent=8 * " ")
    for name, meaning in MEANINGS.items()
)
