"""Where and by what route a model is trained. It changes the rounding, as another CPU would."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from circuitclaims.common.errors import InputError
from circuitclaims.model_zoo.settings import Settings
from circuitclaims.model_zoo.store.locks import SECONDS_BETWEEN_POLLS, Locks
from circuitclaims.model_zoo.training import fused
from circuitclaims.model_zoo.training.init import initial_weights
from circuitclaims.model_zoo.training.stack import Stack


@dataclass(frozen=True)
class Hardware:
    """The device and back end that train a model. They are no part of a cache key."""

    device: str = "cpu"
    compiled: bool = False
    backend: str = "auto"

    @property
    def prefers_fused(self) -> bool:
        """Whether to take the fused step, for the models that it covers."""
        if self.backend != "auto":
            return self.backend == "fused"
        return self._is_cpu and not self.compiled and fused.why_unavailable() is None

    def repeating(self, metadata: Mapping[str, Any]) -> "Hardware":
        """This hardware with the back end that made a checkpoint, as far as that can run here."""
        backend = backend_of(metadata)
        if backend == "fused" and (not self._is_cpu or fused.why_unavailable()):
            return self
        return replace(self, backend=backend, compiled=metadata.get("compiled", False))

    @property
    def _is_cpu(self) -> bool:
        return torch.device(self.device).type == "cpu"

    def require_present(self) -> None:
        try:
            device = torch.device(self.device)
        except RuntimeError as error:
            raise InputError(f"unknown device {self.device!r}; use cpu, cuda or cuda:N") from error
        if device.type not in ("cpu", "cuda"):
            raise InputError(f"cannot train on {self.device!r}; use cpu, cuda or cuda:N")
        if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
            raise InputError(
                f"there is no device {self.device!r}: torch {torch.__version__} "
                f"sees {torch.cuda.device_count()} CUDA devices"
            )
        if self.backend == "fused" and not self._is_cpu:
            raise InputError(f"the fused back end runs on the CPU alone, not on {self.device!r}")
        if self.backend == "fused" and (cause := fused.why_unavailable()):
            raise InputError(
                f"the fused back end needs Numba ({cause}); install circuitclaims[fast]"
            )


def backend_of(metadata: Mapping[str, Any]) -> str:
    """The back end that made a checkpoint. Those from before the fused step name none."""
    return str(metadata.get("backend", "autograd"))


def prepare_kernel(on_compiling: Callable[[], None]) -> None:
    """Load the fused step's two builds, or compile them. Two processes compile one each."""
    from numba.core import event

    class Announcer(event.Listener):  # type: ignore[misc]
        def on_start(self, event: object) -> None:
            on_compiling()

        def on_end(self, event: object) -> None:
            pass

    locks = Locks(lambda warning: None)
    waiting = deque(d for d in (torch.float32, torch.float64) if not fused.build(d).signatures)
    while waiting:
        folder = fused.build(waiting[0]).stats.cache_path or fused.__file__
        with locks.attempt(Path(folder, f"{waiting[0]}.lock")) as ours:
            if ours:
                with event.install_listener("numba:compile", Announcer()):
                    _try_kernel(waiting.popleft())
                continue
        waiting.rotate()
        time.sleep(SECONDS_BETWEEN_POLLS)


def _try_kernel(dtype: torch.dtype) -> None:
    """Run the kernel once. If Numba's cache is damaged, which it never mends, build it anew."""
    settings, batch = Settings(d_model=2), torch.zeros(1, 1, 1, dtype=torch.long)
    weights = initial_weights(settings, d_vocab=2, length=1, seed=0)
    stack = Stack([{name: weight.to(dtype) for name, weight in weights.items()}], settings)
    # Training meets any other fault again, and reports it.
    for _ in range(2):
        try:
            fused.make_step(stack, settings)(batch, batch)
            return
        except Exception:  # A damaged pickle can raise anything.
            with suppress(Exception):
                fused.build(dtype).recompile()  # This empties the cache.
