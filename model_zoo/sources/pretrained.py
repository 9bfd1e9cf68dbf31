"""A pretrained language model, through TransformerLens."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch

from circuitclaims.common.errors import InputError, one_line
from circuitclaims.common.unit import Unit
from circuitclaims.model_zoo.keys.code import digest
from circuitclaims.model_zoo.reads.declared import inputs_digest
from circuitclaims.model_zoo.seeds import Seeds
from circuitclaims.model_zoo.sources.opened import Facts, OpenedSource, Read
from circuitclaims.model_zoo.sources.restorable import Restorable, keeping_classes, undo_class_edits
from circuitclaims.model_zoo.sources.run import Run
from circuitclaims.model_zoo.sources.source import Plausible, SourceOfRuns
from circuitclaims.model_zoo.store.zoo import Zoo
from circuitclaims.model_zoo.weight_files.finding import Download

UNTRAINED_SEED = 0
MEANINGS = {"model": "The model's name or folder.", "revision": "Its version on the hub."}
MODEL_FILES = (".safetensors", ".json", ".txt", ".model", ".jinja")
# Older files hold these, which a model now works out for itself.
DERIVED_BUFFERS = (".attn.bias", ".attention.bias", ".masked_bias", ".inv_freq", ".position_ids")


class Pretrained(SourceOfRuns):
    """One model, by its Hugging Face name or from a folder. Claims get a `TransformerBridge`.

    There is one set of weights, so each seed stands for a sample of prompts: a claim takes a
    `seed` parameter and draws its prompts from it. A claim without one is measured once.

    Args:
        name: Letters, digits, `-` and `_`.
        model: A causal language model with safetensors weights and a tokenizer.
        revision: Its branch or commit on the hub.
        seeds: How many samples a run takes, and `baseline_seeds` how many a recording does.
        note: Text for the report.
        plausible: By setting, the other values that `circuitclaims sweep --plausible` tries.
    """

    kind = "pretrained"
    unit = Unit.PROMPT_SAMPLE

    def __init__(
        self,
        name: str,
        model: str | Path,
        *,
        revision: str = "main",
        seeds: Seeds = 5,
        baseline_seeds: int = 32,
        note: str = "",
        plausible: Plausible | None = None,
    ) -> None:
        self._model, self._revision = model, revision
        self._opened: OpenedPretrained | None = None
        super().__init__(name, seeds, baseline_seeds, ("model", "revision"), note, plausible)

    def open(self, download: Download | None = None) -> OpenedSource:
        # Loading takes seconds, so a notebook's next call gets the same model, if it is current.
        if self._opened is None or self._is_local:
            identity = self._identity()
            if self._opened is None or self._opened.facts.code["weights"] != identity:
                facts = Facts(
                    digest(identity), {"weights": identity}, self.setting_values(), MEANINGS
                )
                # Given a branch, transformers may have the hub convert the weights, and load that.
                where = {} if self._is_local else {"revision": identity}
                self._opened = OpenedPretrained(self, str(self._model), where, facts)
        return self._opened

    def setting_values(self) -> dict[str, Any]:
        # A folder's full path would say whose machine this is.
        shown = Path(self._model).resolve().name if self._is_local else str(self._model)
        return {"model": shown, "revision": self._revision}

    def ingredients(self) -> object:
        return (self._opened or self.open()).facts.key

    def _set(self, values: Mapping[str, Any]) -> None:
        self._model = values.get("model", self._model)
        self._revision = values.get("revision", self._revision)
        self._opened = None

    @property
    def _is_local(self) -> bool:
        return isinstance(self._model, Path) or Path(self._model).is_dir()

    def _identity(self) -> str:
        """The commit that the revision names, or a digest of the folder's model and tokenizer."""
        if self._is_local:
            files = sorted(f for f in Path(self._model).glob("[!.]*") if f.suffix in MODEL_FILES)
            if not any(file.suffix == ".safetensors" for file in files):
                raise InputError(
                    f"{self.name}: {self._model} is not a folder of safetensors weights"
                )
            return inputs_digest(list(map(str, files)))
        from huggingface_hub import hf_hub_download

        try:
            config = hf_hub_download(str(self._model), "config.json", revision=self._revision)
        except Exception as error:  # The client's network errors share no base class.
            raise InputError(
                f"{self.name}: there is no folder {Path(self._model).absolute()}, and Hugging Face "
                f"did not give {self._model} at {self._revision}: {one_line(error)}"
            ) from error
        return Path(config).parent.name


class PromptSample(Run):
    """The one model, on the prompts that a claim draws from one seed."""

    def __init__(self, opened: "OpenedPretrained", seed: int) -> None:
        super().__init__(opened.source, seed)
        self._opened = opened

    def model(self, step: int | None = None) -> Any:
        return self._opened.shared_bridge(trained=True)

    def untrained(self) -> Any:
        return self._opened.shared_bridge(trained=False)

    def model_to_keep(self) -> Any:
        return self._opened.new_bridge(trained=True).eval()

    def prompts_seen(self) -> frozenset[int]:
        return self._opened.prompts_seen()


class OpenedPretrained(OpenedSource):
    """One model, which is loaded once and put back as it was between measurements."""

    def __init__(self, source: Pretrained, model: str, where: dict[str, Any], facts: Facts) -> None:
        self.source, self._model, self._where, self.facts = source, model, where, facts
        self._bridges: dict[bool, Restorable] = {}

    def runs(self, seeds: Sequence[int], zoo: Zoo) -> list[Run]:
        return [PromptSample(self, seed) for seed in seeds]

    def as_base(self, seed: int, read: Read) -> Any:
        return self.new_bridge(trained=True).eval()

    def lending(self) -> AbstractContextManager[None]:
        return keeping_classes()

    def prompts_seen(self) -> frozenset[int]:
        return frozenset(self._bridges[True].prompts if True in self._bridges else ())

    def shared_bridge(self, trained: bool) -> Any:
        undo_class_edits()
        if trained not in self._bridges or not self._bridges[trained].restore():
            # Dropped first, so that two copies never fill the memory.
            self._bridges.pop(trained, None)
            self._bridges[trained] = Restorable(self.new_bridge(trained))
        return self._bridges[trained].bridge

    def new_bridge(self, trained: bool) -> Any:
        from transformer_lens.model_bridge import TransformerBridge
        from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

        name, where = self._model, self._where
        how: dict[str, Any] = {"attn_implementation": "eager", "dtype": torch.float32}
        if trained:
            loaded: Any = AutoModelForCausalLM.from_pretrained(
                name,
                use_safetensors=True,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                **where,
                **how,
            )
            module, loading = loaded
            self._require_whole(module, loading)
        else:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(UNTRAINED_SEED)
                config = AutoConfig.from_pretrained(name, **where)
                module = AutoModelForCausalLM.from_config(config, **how)
        tokenizer = AutoTokenizer.from_pretrained(name, **where)
        if len(tokenizer) <= len(set(tokenizer.all_special_ids)):
            raise InputError(
                f"{self.source.name} has no tokenizer files, so every text would become the "
                "same token; save the tokenizer beside the weights"
            )
        return TransformerBridge.boot_transformers(
            name, hf_model=module.eval(), tokenizer=tokenizer, device="cpu"
        )

    def _require_whole(self, module: Any, loading: Mapping[str, Any]) -> None:
        # transformers leaves what it could not load at random values, and only logs it.
        unused = sorted(n for n in loading["unexpected_keys"] if not n.endswith(DERIVED_BUFFERS))
        has = f" (it has unknown ones, such as {unused[0]})" if unused else ""
        # Another task's head may go unused, but no layer of the model itself.
        inner = {module.base_model_prefix, *dict(module.base_model.named_children())}
        for fault, names in (
            (f"lacks tensors{has}", loading["missing_keys"]),
            (
                "has shapes that config.json does not give",
                [m[0] for m in loading["mismatched_keys"]],
            ),
            (
                "has layers that config.json does not",
                [n for n in unused if n.split(".")[0] in inner],
            ),
        ):
            if names:
                listing = ", ".join(sorted(names)[:3]) + (", …" if len(names) > 3 else "")
                raise InputError(
                    f"{self.source.name} did not load whole: its file {fault}: {listing}"
                )
