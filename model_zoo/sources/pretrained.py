"""A pretrained language model, through TransformerLens."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch

from circuitclaims.model_zoo.errors import InputError, one_line
from circuitclaims.model_zoo.keys import digests
from circuitclaims.model_zoo.sources.source import ModelSource
from circuitclaims.model_zoo.store.zoo import Zoo

UNTRAINED_SEED = 0


class Pretrained(ModelSource):
    """One model, by its Hugging Face name or from a folder. Claims get a `TransformerBridge`.

    There is one set of weights, so each seed stands for a sample of prompts: a claim takes a
    `seed` parameter and draws its prompts from it. A claim without one is measured once.
    """

    kind = "pretrained"
    replicate = "prompt sample"
    has_one_model = True

    def __init__(
        self,
        name: str,
        model: str | Path,
        *,
        revision: str = "main",
        seeds: int = 5,
        baseline_seeds: int = 32,
        note: str = "",
    ) -> None:
        self._model = model
        self._revision = revision
        self._bridges: dict[bool, Restorable] = {}
        super().__init__(name, seeds, baseline_seeds, ("model", "revision"), note)

    def setting_values(self) -> dict[str, Any]:
        # A folder's full path would say whose machine this is.
        shown = Path(self._model).resolve().name if self._is_local else str(self._model)
        return {"model": shown, "revision": self._revision}

    def _with_settings(self, values: Mapping[str, Any]) -> Self:
        changed = super()._with_settings(values)
        changed._model = values.get("model", self._model)
        changed._revision = values.get("revision", self._revision)
        changed._bridges = {}
        return changed

    @property
    def code_digests(self) -> dict[str, str]:
        return {"weights": self._identity}

    @cached_property
    def key(self) -> str:
        return digests.digest(self._identity)

    def load(self, seed: int, zoo: Zoo) -> Any:
        return self._bridge(trained=True)

    def untrained(self, seed: int) -> Any:
        return self._bridge(trained=False)

    @property
    def _is_local(self) -> bool:
        return isinstance(self._model, Path) or Path(self._model).is_dir()

    @cached_property
    def _identity(self) -> str:
        """The commit that the revision names, or a hash of the folder's weights."""
        if self._is_local:
            files = sorted(Path(self._model).glob("*.safetensors"))
            if not files:
                raise InputError(f"{self.name}: {self._model} is no folder of safetensors weights")
            total = hashlib.sha256()
            for file in files:
                with file.open("rb") as opened:
                    total.update(hashlib.file_digest(opened, "sha256").digest())
            return total.hexdigest()
        from huggingface_hub import hf_hub_download

        try:
            config = hf_hub_download(str(self._model), "config.json", revision=self._revision)
        except Exception as error:  # The client's network errors share no base class.
            raise InputError(
                f"{self.name}: there is no folder {Path(self._model).absolute()}, and Hugging Face "
                f"did not give {self._model} at {self._revision}: {one_line(error)}"
            ) from error
        return Path(config).parent.name

    def _bridge(self, trained: bool) -> Any:
        if trained not in self._bridges or not self._bridges[trained].restore():
            # Dropped first, so that two copies never fill the memory.
            self._bridges.pop(trained, None)
            self._bridges[trained] = Restorable(self._boot(trained))
        return self._bridges[trained].bridge

    def _boot(self, trained: bool) -> Any:
        from transformer_lens.model_bridge import TransformerBridge
        from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

        name = str(self._model)
        where: dict[str, Any] = {} if self._is_local else {"revision": self._revision}
        how: dict[str, Any] = {"attn_implementation": "eager", "dtype": torch.float32}
        if trained:
            module = AutoModelForCausalLM.from_pretrained(
                name, use_safetensors=True, **where, **how
            )
        else:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(UNTRAINED_SEED)
                config = AutoConfig.from_pretrained(name, **where)
                module = AutoModelForCausalLM.from_config(config, **how)
        tokenizer = AutoTokenizer.from_pretrained(name, **where)
        return TransformerBridge.boot_transformers(
            name, hf_model=module.eval(), tokenizer=tokenizer, device="cpu"
        )


class Restorable:
    """Loading takes seconds, so one bridge is put back between measurements."""

    def __init__(self, bridge: Any) -> None:
        self.bridge = bridge.eval()
        self._pristine = [(tensor, tensor.detach().clone()) for tensor in self._tensors()]
        self._first_structure = self._structure()

    def restore(self) -> bool:
        """Undo a claim's hooks, weights and gradients. False when it changed more than those."""
        self.bridge.reset_hooks(including_permanent=True)
        self.bridge.eval()
        if self._structure() != self._first_structure:
            return False
        with torch.no_grad():
            for tensor, values in self._pristine:
                tensor.copy_(values)
                tensor.grad = None
        return True

    def _modules(self) -> list[torch.nn.Module]:
        # The bridge does not count the model that it wraps among its own modules.
        return list(dict.fromkeys([*self.bridge.modules(), *self.bridge.original_model.modules()]))

    def _tensors(self) -> list[torch.Tensor]:
        model = self.bridge.original_model
        return [*model.parameters(), *model.buffers()]

    def _structure(self) -> list[object]:
        """What compatibility mode, a `set_use_…` switch, a new layer or another dtype changes."""
        modules = self._modules()
        return [
            [(id(t), t.shape, t.dtype, t.device, t.requires_grad) for t in self._tensors()],
            [(m, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in modules],
            [_switches(part) for part in (self.bridge.cfg, self.bridge.tokenizer, *modules)],
        ]


def _switches(part: object) -> dict[str, object]:
    return {
        name: value
        for name, value in vars(part).items()
        if isinstance(value, bool | int | float | str) and not name.startswith("_")
    }
