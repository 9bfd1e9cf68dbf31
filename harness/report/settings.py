"""What each setting means, for a reader who has not seen the manual."""

from typing import Any

from circuitclaims.judge.results import SourceResult

TRANSFORMER = {
    "n_layers": "The number of layers.",
    "n_heads": "The number of attention heads in a layer.",
    "d_model": "The width of the residual stream.",
    "d_head": "The width of one head.",
    "d_mlp": "The width of the MLPs. 0 means attention only.",
    "act_fn": "The MLPs' activation. It plays no part without them.",
    "norm": "What stands before each layer and the unembedding: nothing (none), LayerNorm (ln), "
    "LayerNorm without gain or bias (lnpre), or RMS norm (rms).",
    "attention": "Whether a position sees only those before it (causal) or all (bidirectional).",
    "n_ctx": "The number of positions that have an embedding.",
    "positional_embedding_type": "Whether positions enter the residual stream (standard), or only "
    "queries and keys (shortformer).",
    "biases": "Whether biases are trained. If not, they stay at zero.",
    "positions": "Whether positional embeddings are trained. If not, they stay at zero.",
    "init": "How the matrices start: N(0, (0.8/√d_model)²) as in TransformerLens before version 4 "
    "(lens), PyTorch's defaults (torch), or normal with this standard deviation.",
    "steps": "The number of optimiser steps.",
    "batch_size": "The number of examples in a step.",
    "optimizer": "Adam, AdamW or SGD. SGD has no momentum, unless the schedule is onecycle.",
    "lr": "The learning rate, or its peak under a schedule.",
    "betas": "Adam's decay rates β₁ and β₂, for the gradient and its square.",
    "weight_decay": "The optimiser's weight decay.",
    "schedule": "How the learning rate changes. onecycle is PyTorch's, which also cycles β₁, or "
    "SGD's momentum, between 0.95 and 0.85; onecycle-lr does not.",
    "warmup": "The share of the steps over which the learning rate rises.",
    "grad_clip": "The norm to which gradients are clipped, if they are.",
    "d_vocab": "The number of different tokens.",
    "length": "The number of tokens in a sequence.",
}
MAX_AND_MIN = {
    "target": "Whether the answer is the largest token (max) or the smallest (min).",
    "data": "Whether 30% of all sequences are held out (split), or all are drawn afresh (sampled).",
    "held_out_size": "The number of held-out sequences, where they are sampled.",
}
PRETRAINED = {"model": "The model's name or folder.", "revision": "Its version on the hub."}
UNKNOWN = "A setting of the study's own code."


def meanings(*models: SourceResult) -> dict[str, str]:
    """A user's own code may give a familiar name any meaning, so only ours are explained."""
    found: dict[str, str] = {}
    for model in models:
        known = PRETRAINED if model.kind == "pretrained" else {}
        if "task" in model.code or model.kind == "recipe":
            known = TRANSFORMER | (MAX_AND_MIN if MAX_AND_MIN.keys() <= {*model.settings} else {})
        found |= {name: known[name] for name in model.settings if name in known}
    return found


def shown(value: Any) -> str:
    """As a command line writes it."""
    if isinstance(value, list):
        return ":".join(map(shown, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
