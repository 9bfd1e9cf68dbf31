"""A `TransformerBridge` that belongs to someone else, for the instruments."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from circuitclaims.common.errors import InputError
from circuitclaims.measure.networks.base import (
    Transformer,
    evaluating,
    in_training,
)
from circuitclaims.measure.norms import Norm
from circuitclaims.model_zoo.hooks import Attached, Hooks, hooked_logits
from circuitclaims.model_zoo.model import EXAMPLES_PER_PASS

LOGITS_PER_PASS = 2**25


class BridgeNetwork(Transformer):
    def __init__(self, bridge: Any) -> None:
        self._bridge, config = bridge, bridge.cfg
        self._in_training = in_training(bridge, bridge.original_model)
        self._hook_points = bridge.hook_dict
        self.n_layers, self.n_heads, self.d_vocab = config.n_layers, config.n_heads, config.d_vocab
        self.has_mlps, self.n_ctx = not config.attn_only, config.n_ctx
        self.is_shortformer = config.positional_embedding_type == "shortformer"
        self._device = next(bridge.original_model.parameters()).device
        self._pad, *ends = (
            getattr(bridge.tokenizer, f"{kind}_token_id", None) for kind in ("pad", "bos", "eos")
        )
        self.pad_is_also_text = self._pad in ends

    def logits(
        self, inputs: Tensor, hooks: Hooks | None = None, *, every_position: bool = False
    ) -> Tensor:
        batches = [inputs[rows].to(self._device) for rows in self.batches(inputs)]
        return hooked_logits(self._hooked, batches, hooks, every_position).cpu()

    def examples_per_pass(self, inputs: Tensor) -> int:
        return min(EXAMPLES_PER_PASS, LOGITS_PER_PASS // (inputs.shape[1] * self.d_vocab) or 1)

    @contextmanager
    def _hooked(self, hooks: Attached) -> Iterator[Any]:
        with evaluating(self._in_training), ExitStack() as undo:
            for name, hook in hooks:
                if name not in self._hook_points:
                    raise InputError(f"the model has no hook {name}; model.hook_dict lists them")
                # A level of its own lets this hook go, and leaves those that were there.
                self._hook_points[name].add_hook(hook, level=id(undo))
                undo.callback(self._hook_points[name].remove_hooks, level=id(undo))
            yield self._bridge

    @contextmanager
    def noting_layers(self) -> Iterator[dict[int, object]]:
        returned: dict[int, object] = {}

        def note(layer: int, block: nn.Module, _: object, output: object) -> None:
            returned[layer] = copy.deepcopy(output)

        with ExitStack() as undo:
            for layer, block in enumerate(self._bridge.blocks):
                undo.enter_context(block.register_forward_hook(partial(note, layer)))
            yield returned

    @contextmanager
    def skipping(self, returned: Mapping[int, object]) -> Iterator[None]:
        # TransformerLens's `start_at_layer` still runs the layers before it.
        with ExitStack() as undo:
            for layer, output in returned.items():
                replay = {"forward": lambda *_, output=output, **__: copy.deepcopy(output)}
                own = vars(self._bridge.blocks[layer])
                undo.callback(own.update, {name: own[name] for name in replay if name in own})
                undo.callback(own.pop, "forward")
                own.update(replay)
            yield

    def require_fit(self, inputs: Tensor) -> None:
        super().require_fit(inputs)
        leading = self._is_pad(inputs).cumprod(1).sum(1)
        # Where the padding token also begins a text, every prompt may start with one.
        if leading.min() != leading.max() or leading.max() > int(self.pad_is_also_text):
            raise InputError(
                "some prompts are padded on the left, which the model would read; "
                "leave the padding out, or pad on the right"
            )
        if self._bridge.cfg.attention_dir != "causal" and self.padding(inputs) is not None:
            raise InputError("this model would read the padding; leave it out")

    def padding(self, inputs: Tensor) -> Tensor | None:
        trailing = self._is_pad(inputs).flip(1).cumprod(1).flip(1).bool().cpu()
        trailing[:, 0] = False
        return trailing if trailing.any() else None

    def _is_pad(self, inputs: Tensor) -> Tensor:
        return (inputs == (-1 if self._pad is None else self._pad)).int()

    def weight(self, name: str) -> Tensor:
        first, *middle, last = name.split(".")
        if first != "blocks":
            whole: Tensor = getattr(self._bridge, last).detach()
            return whole
        own: Tensor = getattr(self._bridge.blocks[int(middle[0])].attn, last).detach()
        # Under grouped-query attention, neighbouring heads share their keys and values.
        return own.repeat_interleave(self.n_heads // len(own), dim=0)

    def norm(self, name: str) -> Norm:
        config = self._bridge.cfg
        kind = (config.normalization_type or "none").lower()
        is_rms = kind.startswith("rms") or (name == "ln_final" and config.final_rms)
        found = self._bridge.get_submodule(name).original_component.state_dict()
        gain, bias = found.get("weight", 1.0), found.get("bias", 0.0)
        return Norm("rms" if is_rms else kind, gain, bias, config.eps)

    def with_embedding(self, W_E: Tensor) -> Any:
        bridge = copy.deepcopy(self._bridge)
        # A new parameter, since the unembedding often shares the old one.
        bridge.embed.original_component.weight = nn.Parameter(W_E)
        return bridge

    def require_one_width(self) -> None:
        width, stream = (
            self._bridge.embed.original_component.weight.shape[1],
            self._bridge.cfg.d_model,
        )
        if width != stream:
            raise InputError(
                f"the embedding has a width of {width}, and the residual stream of {stream}. This "
                "measurement would leave out the projection between them; use ablation or patching"
            )

    def require_plain_stream(self) -> None:
        """Try the sums on a few tokens, since architectures vary too much to tell by name."""
        self.require_one_width()
        tokens = self.trial_tokens()
        hooks = ["hook_resid_pre", "attn.q.hook_in", "attn.hook_z", "hook_resid_post"]
        hooks += ["hook_mlp_out"] if self.has_mlps else []
        names = [f"blocks.{layer}.{hook}" for layer in range(self.n_layers) for hook in hooks]
        seen = self.activations(tokens, names)
        for layer, W_O in enumerate(self._bridge.W_O.detach()):
            before, read, z, after, *from_mlp = seen[layer * len(hooks) : (layer + 1) * len(hooks)]
            written = torch.einsum("ephd,hdm->epm", z, W_O)
            _require_alike(after, before + written + sum(from_mlp), f"layer {layer}'s output")
            if not self.is_shortformer:
                normalised = self.norm(f"blocks.{layer}.ln1")(before)
                _require_alike(read, normalised, f"layer {layer}'s input")
        logits = self.norm("ln_final")(after) @ self.weight("unembed.W_U")
        _require_alike(self.logits(tokens, every_position=True), logits.cpu(), "the logits")


def _require_alike(real: Tensor, worked_out: Tensor, what: str) -> None:
    """Raise unless the two are equal, up to a bias that is the same at every position."""
    error = real - worked_out
    tolerance = max(1e-3, 10 * torch.finfo(real.dtype).eps) * real.abs().max()
    if (error - error.mean(1, keepdim=True)).abs().max() > tolerance:
        raise InputError(
            f"{what} cannot be worked out from this model's weights as a plain residual stream; "
            "it may scale or normalise what its layers write, or carry a hook. Patching applies"
        )
