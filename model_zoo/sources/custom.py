"""Any `torch.nn.Module`, trained by the user's own function."""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from pydantic_core import to_jsonable_python

from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.keys import digests
from circuitclaims.model_zoo.randomness import Generator, seeded, state_of
from circuitclaims.model_zoo.sources.loaders import ModuleLoader
from circuitclaims.model_zoo.sources.module_state import loaded, require_whole, storable
from circuitclaims.model_zoo.sources.overrides import read_value
from circuitclaims.model_zoo.sources.snapshots import ModuleWatcher, Snapshots
from circuitclaims.model_zoo.sources.source import Plausible
from circuitclaims.model_zoo.sources.trainable import Hardware, Keying, OnProgress, TrainableSource
from circuitclaims.model_zoo.store.checkpoint import first_twins
from circuitclaims.model_zoo.store.zoo import Zoo
from circuitclaims.model_zoo.training.init import Weights
from circuitclaims.model_zoo.training.loop import CURVE_POINTS, Trained

SUPPLIED = ("seed", "device")


class CustomRecipe(TrainableSource):
    """`build()` makes an untrained module, and `train(model)` trains it in place.

    Each function also receives whichever of `seed`, `device` and the `settings` it names as
    parameters. `train` may return its losses. Python, NumPy and torch are seeded beforehand.
    Only the state dict is stored, and a claim receives the module in eval mode. To have a history,
    `train` names a parameter `snapshot`, and calls it with the number of steps taken so far.

    A run takes `seeds` seeds, and a recording `baseline_seeds`. `stated` names the settings that
    the write-up gives; the report shows the others as assumed, beside `note`.
    `inputs` names the files, folders and "$VARIABLE"s that training reads: a change retrains.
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
        inputs: digests.Inputs = (),
        plausible: Plausible | None = None,
    ) -> None:
        self._build = build
        self._fit = train
        self._settings = dict(settings or {})
        self.inputs = digests.listed(inputs)
        taken = {*inspect.signature(build).parameters, *inspect.signature(train).parameters}
        if unused := set(self._settings) - (taken - set(SUPPLIED)):
            raise InputError(
                f"{name}: the setting {min(unused)!r} must be a parameter of build or train, "
                "other than seed and device"
            )
        super().__init__(name, seeds, baseline_seeds, stated, note, plausible)

    def setting_values(self) -> dict[str, Any]:
        return dict(to_jsonable_python(self._settings, fallback=digests.readable_name))

    def _read_setting(self, name: str, text: str) -> Any:
        return read_value(name, _kind_of(self._settings[name]), text)

    def _with_settings(self, values: Mapping[str, Any]) -> Self:
        changed = super()._with_settings(values)
        changed._settings = self._settings | dict(values)
        return changed

    def ingredients(self) -> object:
        return self._build, self._fit, self._settings, digests.inputs_digest(self.inputs)

    @property
    def _own_code(self) -> Any:
        return self._fit

    def _read_code(self, found: Keying) -> None:
        for name, code in (("build", self._build), ("train", self._fit)):
            found.digests[name] = self._digest(code, code, found)
        found.settings = self._digest(sorted(self._settings.items()), self._own_code, found)

    @property
    def chunk_size(self) -> int:
        return 1

    def _model_at(
        self, seed: int, weights: Weights, loss_curve: list[tuple[int, float]]
    ) -> torch.nn.Module:
        return loaded(self.untrained(seed), weights)

    @property
    def why_no_history(self) -> str | None:
        is_named = "snapshot" in inspect.signature(self._fit).parameters.keys() - self._settings
        return None if is_named else "its train function has no parameter snapshot"

    def loader(self, given: Mapping[str, Any], *, stands_in: bool) -> ModuleLoader:
        return ModuleLoader(self.untrained, self.model_settings())

    def model_settings(self) -> dict[str, Any]:
        taken = inspect.signature(self._build).parameters
        return {name: value for name, value in self.setting_values().items() if name in taken}

    @property
    def model_code(self) -> tuple[str, Any]:
        return "build", self._build

    def require_distinct(self, seeds: Sequence[int], zoo: Zoo) -> None:
        if twins := first_twins((str(seed), zoo.read(self.entry(seed)).weights) for seed in seeds):
            raise InputError(
                f"seeds {' and '.join(twins)} of {self.name} have the same weights, so they are "
                "one model; remove any fixed seed from build and train"
            )

    def untrained(self, seed: int) -> torch.nn.Module:
        with seeded(seed):
            return self._new_model(seed, "cpu").eval()

    def _train(
        self, seeds: Sequence[int], hardware: Hardware, on_progress: OnProgress, snapshots: int
    ) -> list[tuple[Trained, Snapshots]]:
        return [self._train_one(seed, hardware.device, snapshots) for seed in seeds]

    def _train_one(self, seed: int, device: str, snapshots: int) -> tuple[Trained, Snapshots]:
        if "device" not in inspect.signature(self._fit).parameters and device != "cpu":
            raise InputError(f"its train function has no device parameter, so cannot use {device}")
        _require_new_weights(self.untrained(seed), self.untrained(seed))
        with _no_draws_from(self._keying.generators), seeded(seed), torch.enable_grad():
            model = self._new_model(seed, device).to(device).train()
            watcher = ModuleWatcher(model, snapshots)
            arguments = self._arguments(self._fit, seed, device)
            own = inspect.signature(self._fit).parameters.get("snapshot")
            # Without a history to take, a default of the user's own stays in force.
            if snapshots or (own and own.default is own.empty):
                arguments.setdefault("snapshot", watcher)
            values = _losses_in(self._fit(model, **arguments), model)
        weights = storable(model.state_dict())
        with seeded(seed):
            require_whole(model, weights, self._new_model(seed, device).to(device))
        kept = np.unique(np.linspace(0, len(values) - 1, min(len(values), CURVE_POINTS), dtype=int))
        curve = [(int(index) + 1, values[index]) for index in kept]
        return Trained(weights, curve), watcher.taken()

    def _new_model(self, seed: int, device: str) -> torch.nn.Module:
        model = self._build(**self._arguments(self._build, seed, device))
        if not isinstance(model, torch.nn.Module):
            raise InputError(f"build must return a torch.nn.Module, got {type(model).__name__}")
        return model

    def _arguments(self, function: Callable[..., Any], seed: int, device: str) -> dict[str, Any]:
        offered = copy.deepcopy(self._settings) | {"seed": seed, "device": device}
        return {n: offered[n] for n in inspect.signature(function).parameters if n in offered}


def _kind_of(default: Any) -> Any:
    if isinstance(default, bool | str):
        return type(default)
    # `weight_decay=0` must still accept 0.1, and `steps=100` must stay an int.
    if isinstance(default, int) or default is None:
        return int | float | None
    if isinstance(default, float):
        return float | None
    raise InputError(f"only numbers, booleans and strings can be overridden, not {default!r}")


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
        return digests.code_digest(list(map(state_of, generators)))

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
