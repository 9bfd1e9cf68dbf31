"""Any `torch.nn.Module`, trained by the user's own function."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.building import Builder
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.hardware import Hardware
from circuitclaims.model_zoo.keys import digests
from circuitclaims.model_zoo.module_state import loaded, require_whole, storable
from circuitclaims.model_zoo.randomness import Generator, generator_state, seeded
from circuitclaims.model_zoo.reads import declared
from circuitclaims.model_zoo.sources.released import FileSource
from circuitclaims.model_zoo.sources.snapshots import ModuleWatcher, Snapshots
from circuitclaims.model_zoo.sources.source import ModelSource, Plausible
from circuitclaims.model_zoo.sources.trainable import (
    Chunk,
    Keying,
    OnProgress,
    Status,
    TrainableSource,
)
from circuitclaims.model_zoo.training.loop import CURVE_POINTS, Trained
from circuitclaims.model_zoo.weight_files.finding import Files
from circuitclaims.model_zoo.weight_files.module_loader import ModuleLoader


class CustomRecipe(TrainableSource):
    """`build()` makes an untrained module, and `train(model)` trains it in place.

    Each function also receives whichever of `seed`, `device` and the `settings` it names as
    parameters. `train` may return its losses. Python, NumPy and torch are seeded beforehand.
    Only the state dict is stored, and a claim receives the module in eval mode. To have a history,
    `train` names a parameter `snapshot`, and calls it with the number of steps taken so far.

    A run takes `seeds` seeds, and a recording `baseline_seeds`. `stated` names the settings that
    the write-up gives; the report shows the others as assumed, beside `note`.
    `inputs` names files, folders and "$VARIABLE"s that training reads where we cannot see it.
    `plausible` lists, by setting, the other values that `circuitclaims sweep --plausible` tries.
    """

    kind = "custom"
    # A buffer may hold it on purpose, as a causal mask does.
    may_hold_infinity = True

    def __init__(
        self,
        name: str,
        build: Callable[..., torch.nn.Module],
        train: Callable[..., Iterable[float] | None],
        *,
        settings: Mapping[str, Any] | None = None,
        seeds: int = 5,
        baseline_seeds: int = 32,
        stated: Iterable[str] = (),
        note: str = "",
        inputs: declared.Inputs = (),
        plausible: Plausible | None = None,
    ) -> None:
        self._builder, self._fit = Builder(build, dict(settings or {})), train
        self.inputs = declared.input_names(inputs)
        if unused := self._builder.unused_by(build, train):
            raise InputError(
                f"{name}: the setting {min(unused)!r} must be a parameter of build or train, "
                "other than seed and device"
            )
        if "snapshot" not in inspect.signature(train).parameters.keys() - (settings or {}):
            self.why_no_history = "its train function has no parameter snapshot"
        super().__init__(name, seeds, baseline_seeds, stated, note, plausible)

    def on_files(self, files: Files) -> ModelSource:
        return FileSource(self.name, files, ModuleLoader(self._builder))

    def setting_values(self) -> dict[str, Any]:
        return self._builder.setting_values()

    def _about(self) -> dict[str, Any]:
        return {"as_given": self._builder.settings}

    def _read_setting(self, name: str, text: str) -> Any:
        return self._builder.read_setting(name, text)

    def _set(self, values: Mapping[str, Any]) -> None:
        self._builder = self._builder.with_settings(values)

    def ingredients(self) -> object:
        builder = self._builder
        return builder.build, self._fit, builder.settings, declared.inputs_digest(self.inputs)

    @property
    def _own_code(self) -> Any:
        return self._fit

    def _read_code(self, keying: Keying) -> None:
        for name, code in (("build", self._builder.build), ("train", self._fit)):
            keying.code[name] = keying.digest(code, code)
        keying.settings = keying.digest(sorted(self._builder.settings.items()), self._fit)

    def untrained(self, seed: int) -> torch.nn.Module:
        return self._builder.untrained(seed)

    def model_at(
        self, seed: int, weights: Weights, loss_curve: list[tuple[int, float]]
    ) -> torch.nn.Module:
        return loaded(self.untrained(seed), weights)

    def train(
        self, chunk: Chunk, hardware: Hardware, on_progress: OnProgress
    ) -> list[tuple[Trained, Snapshots]]:
        (seed,), device, parameters = (
            chunk.seeds,
            hardware.device,
            inspect.signature(self._fit).parameters,
        )
        if "device" not in parameters and device != "cpu":
            raise InputError(f"its train function has no device parameter, so cannot use {device}")
        _require_new_weights(self.untrained(seed), self.untrained(seed))
        with _no_draws_from(chunk.models.keying.generators), seeded(seed), torch.enable_grad():
            model = self._builder(seed, device).to(device).train()
            watcher = ModuleWatcher(
                model, chunk.snapshots, lambda step: on_progress(Status("training", step=step))
            )
            arguments = self._builder.arguments(self._fit, seed, device)
            own = parameters.get("snapshot")
            # Without a history to take, a default of the user's own stays in force.
            if chunk.snapshots or (own and own.default is own.empty):
                arguments.setdefault("snapshot", watcher)
            values = _losses_in(self._fit(model, **arguments), model)
        weights = storable(model.state_dict())
        with seeded(seed):
            require_whole(model, weights, self._builder(seed, device).to(device))
        kept = np.unique(np.linspace(0, len(values) - 1, min(len(values), CURVE_POINTS), dtype=int))
        curve = [(int(index) + 1, values[index]) for index in kept]
        return [(Trained(weights, curve), watcher.taken())]


def _require_new_weights(first: torch.nn.Module, second: torch.nn.Module) -> None:
    """Two builds may share a frozen part, and nothing that trains."""
    earlier = {id(weight) for weight in first.parameters() if weight.requires_grad}
    for name, weight in second.named_parameters():
        if id(weight) in earlier:
            raise InputError(
                f"build returns the same {name} each time, so one seed's training would carry "
                "into the next; make the module inside build, or copy it there"
            )


@contextmanager
def _no_draws_from(generators: Sequence[Generator]) -> Iterator[None]:
    def states() -> str:
        return digests.code_digest(list(map(generator_state, generators)))

    before = states()
    yield
    if states() != before:
        raise InputError(
            "it drew from a random generator that all seeds share, so its weights would depend "
            "on what was trained before; make the generator inside the function, from seed"
        )


def _losses_in(returned: Any, model: torch.nn.Module) -> list[float]:
    """What `train` returned, as a list of losses."""
    if returned is None or returned is model:
        return []
    if isinstance(returned, torch.nn.Module):
        raise InputError("train returned another module; train the one it is given")
    is_series = isinstance(returned, Iterable) and not isinstance(returned, Mapping | str)
    # A `train` that yields its losses does its work here, and its own errors must stay its own.
    losses = list(returned) if is_series and getattr(returned, "ndim", None) != 0 else [returned]
    try:
        return [float(loss.detach() if torch.is_tensor(loss) else loss) for loss in losses]
    except (TypeError, ValueError, RuntimeError):
        raise InputError(
            f"train must return nothing or its losses, one number each, got {repr(returned)[:60]}"
        ) from None
