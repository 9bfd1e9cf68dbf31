"""Any `torch.nn.Module`, trained by the user's own function."""

import copy
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import torch

from circuitclaims.common.errors import InputError, one_line
from circuitclaims.model_zoo.architecture import Weights
from circuitclaims.model_zoo.hardware import Hardware
from circuitclaims.model_zoo.keys import digests
from circuitclaims.model_zoo.modules.attributes import attributes_of, differing
from circuitclaims.model_zoo.modules.building import Builder
from circuitclaims.model_zoo.modules.sameness import Call, first_calls, require_same, tensors_in
from circuitclaims.model_zoo.modules.state import (
    loaded,
    ready_to_measure,
    storable,
    storable_changes,
)
from circuitclaims.model_zoo.randomness import Generator, generator_state, seeded
from circuitclaims.model_zoo.reads import declared
from circuitclaims.model_zoo.seeds import Seeds
from circuitclaims.model_zoo.sources.chunk import Chunk, Finished, OnProgress, Status
from circuitclaims.model_zoo.sources.independence import noting_draws
from circuitclaims.model_zoo.sources.needs import Need, needs_from
from circuitclaims.model_zoo.sources.released import FileSource
from circuitclaims.model_zoo.sources.snapshots import ModuleWatcher
from circuitclaims.model_zoo.sources.source import Plausible, SourceOfRuns
from circuitclaims.model_zoo.sources.trainable import Keying, TrainableSource
from circuitclaims.model_zoo.store.checkpoint import identity
from circuitclaims.model_zoo.training.loop import CURVE_POINTS, Trained
from circuitclaims.model_zoo.weight_files.finding import Files
from circuitclaims.model_zoo.weight_files.module_loader import ModuleLoader

AMOUNT_OF_TRAINING = re.compile(
    r"(?i)^(n_|num_|max_|train_)?(steps?|epochs?|iter\w*|lr|learning_rate)$"
)


class CustomRecipe(TrainableSource):
    """A module of your own, which `build()` makes and `train(model)` trains in place.

    Each function also receives whichever of `seed`, `device` and the `settings` it names as
    parameters. `train` may return its losses. Python, NumPy and torch are seeded beforehand.
    A claim receives the module as `train` left it, in eval mode. `train=None` asks for untrained
    models. To have a history, `train` names a parameter `snapshot`, and calls it with the number of
    steps taken so far.

    `needs={"base": OTHER}` trains it on another source's model with the same seed, which `build`,
    `train` and a claim get as the parameter `base`. With `OTHER.seed(0)`, all seeds get that one.

    A run takes `seeds`, a count or a list, and a recording `baseline_seeds`. `stated` names the
    settings that the write-up gives; the report shows the others as assumed, beside `note`.
    `inputs` names files, folders and "$VARIABLE"s that training reads where we cannot see it.
    `plausible` lists, by setting, the other values that `circuitclaims sweep --plausible` tries.
    """

    kind = "custom"
    # A buffer may hold infinity on purpose, as a causal mask does.
    may_hold_infinity = True

    def __init__(
        self,
        name: str,
        build: Callable[..., torch.nn.Module],
        train: Callable[..., Iterable[float] | None] | None,
        *,
        settings: Mapping[str, Any] | None = None,
        needs: Mapping[str, SourceOfRuns | Need] | None = None,
        seeds: Seeds = 5,
        baseline_seeds: int = 32,
        stated: Iterable[str] = (),
        note: str = "",
        inputs: declared.Inputs = (),
        plausible: Plausible | None = None,
    ) -> None:
        self._builder, self._fit = Builder(build, dict(settings or {})), train or _no_training
        # The settings that may be there to switch training off.
        self._switches = set(filter(AMOUNT_OF_TRAINING.search, self._builder.settings))
        self.inputs = declared.input_names(inputs)
        if unused := self._builder.unused_by(build, self._fit):
            raise InputError(
                f"{name}: the setting {min(unused)!r} must be a parameter of build or train, "
                "other than seed and device"
            )
        if (snapshot := inspect.signature(self._fit).parameters.get("snapshot")) is None:
            self.why_no_history = "its train function has no parameter snapshot"
        # `Parameter.empty`, which stands for no default, is callable too.
        is_own_option = snapshot and not (snapshot.default is None or callable(snapshot.default))
        if is_own_option or "snapshot" in self._builder.settings:
            raise InputError(
                f"{name}: snapshot is the function that train calls to keep a history, so rename "
                "your setting or parameter of that name"
            )
        self.needs = needs_from(name, {} if needs is None else needs, taken=self._builder.settings)
        super().__init__(name, seeds, baseline_seeds, stated, note, plausible)

    def supplied_by(self, base: Callable[[str, int], Any]) -> Self:
        supplied = copy.copy(self)
        bases = {name: partial(base, name) for name in self.needs}
        supplied._builder = replace(self._builder, bases=bases)
        return supplied

    def on_files(self, files: Files) -> SourceOfRuns:
        if self.needs:
            raise InputError(f"files cannot stand in for {self!r}, which needs another model")
        return FileSource(self.name, files, ModuleLoader(self._builder))

    def setting_values(self) -> dict[str, Any]:
        return self._builder.setting_values()

    def _about(self) -> dict[str, Any]:
        note = " ".join(need.described(name) for name, need in self.needs.items())
        return {"as_given": self._builder.settings, "note": note}

    def _read_setting(self, name: str, text: str) -> Any:
        return self._builder.read_setting(name, text)

    def _set(self, values: Mapping[str, Any]) -> None:
        self._builder = self._builder.with_settings(values)
        self._switches = {*self._switches, *values}

    def ingredients(self) -> object:
        builder = self._builder
        inputs = declared.inputs_digest(self.inputs)
        needs = [(name, need.source, need.seed) for name, need in self.needs.items()]
        return builder.build, self._fit, builder.settings, inputs, *needs

    @property
    def _own_code(self) -> Any:
        return self._builder.build if self._fit is _no_training else self._fit

    def _read_code(self, keying: Keying) -> None:
        for name, code in (("build", self._builder.build), ("train", self._fit)):
            keying.code[name] = keying.digest(code, code)
        keying.settings = keying.digest(sorted(self._builder.settings.items()), self._own_code)

    def untrained(self, seed: int) -> torch.nn.Module:
        return self._builder.untrained(seed)

    def model_at(
        self, seed: int, weights: Weights, loss_curve: list[tuple[int, float]]
    ) -> torch.nn.Module:
        return loaded(self._builder.fresh(seed), weights)

    def train(self, chunk: Chunk, hardware: Hardware, on_progress: OnProgress) -> list[Finished]:
        (seed,), device = chunk.seeds, hardware.device
        parameters = inspect.signature(self._fit).parameters
        if "device" not in parameters and device != "cpu" and self._fit is not _no_training:
            raise InputError(f"its train function has no device parameter, so cannot use {device}")
        rebuilt = self._builder.fresh(seed, device).to(device)
        with _no_draws_from(chunk.opened.keying.generators), seeded(seed), torch.enable_grad():
            model = self._builder(seed, device).to(device)
            _require_new_weights(model, rebuilt)
            built, start = attributes_of(rebuilt), _start_of(model)
            model.train()
            watcher = ModuleWatcher(
                model, chunk.snapshots, lambda step: on_progress(Status("training", step=step))
            )
            arguments = self._builder.arguments(self._fit, seed, device)
            if "snapshot" in parameters:
                arguments["snapshot"] = watcher
            with noting_draws() as draws, first_calls(model) as calls:
                losses = _losses_in(self._fit(model, **arguments), model)
        left = attributes_of(model)
        weights = storable(model.state_dict()) | storable_changes(left, built)
        require_same(ready_to_measure(model), _restored(rebuilt, weights), calls)
        if identity(weights) == start and all(p[-1] == "training" for p in differing(left, built)):
            self._require_training_off()
        run = {"start": start, "batch": _batch_of(calls), "draws": draws}
        metadata = {"run": run | {"takes_seed": "seed" in parameters}}
        return [Finished(Trained(weights, _curve_of(losses)), watcher.taken(built), metadata)]

    def _require_training_off(self) -> None:
        values = (self._builder.settings[name] for name in self._switches)
        is_off = any(isinstance(value, Real) and not value for value in values)
        if not is_off and self._fit is not _no_training:
            raise InputError(
                "train changed no weight of the module that it was given, so untrained models "
                "would be judged; have it update that module in place, or pass train=None if you "
                "want untrained models"
            )


def _no_training(model: torch.nn.Module) -> None:
    pass


def _start_of(model: torch.nn.Module) -> str:
    state = model.state_dict()
    return identity(storable({n: w for n, w in state.items() if not torch.nn.parameter.is_lazy(w)}))


def _restored(rebuilt: torch.nn.Module, weights: Weights) -> torch.nn.Module:
    try:
        return loaded(rebuilt, weights)
    except RuntimeError as error:
        raise InputError(
            f"what train leaves does not fit what build makes ({one_line(error)}); "
            "give the module its whole structure in build"
        ) from error


def _batch_of(calls: Mapping[str, Call]) -> str | None:
    """A digest of the first input that the module saw."""
    # What `vmap` has left behind cannot be read.
    with suppress(RuntimeError, InputError, StopIteration):
        first = calls.get("") or next(iter(calls.values()))
        return identity(storable({str(i): tensor for i, tensor in enumerate(tensors_in(first))}))
    return None


def _curve_of(losses: list[float]) -> list[tuple[int, float]]:
    kept = np.unique(np.linspace(0, len(losses) - 1, min(len(losses), CURVE_POINTS), dtype=int))
    return [(int(index) + 1, losses[index]) for index in kept]


def _require_new_weights(first: torch.nn.Module, second: torch.nn.Module) -> None:
    """Raise if two builds share a weight that trains. They may share a frozen part."""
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
