"""The table of a recipe's settings. Validation, `help()`, the report and the docs all read it.

A setting at its default is in no cache key, and a file that lacks it is taken to have the default.
So give a new setting the default that keeps the earlier behaviour, and never change a default.
"""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from circuitclaims.common.errors import InputError, first_problem
from circuitclaims.model_zoo.architecture import Activation, Attention, NormKind, Operations

Beta = Annotated[float, Field(ge=0, lt=1)]


def _training(default: Any, meaning: str, **limits: Any) -> Any:
    return Field(default, description=meaning, **limits)


def _architecture(default: Any, meaning: str, **limits: Any) -> Any:
    """A setting that also applies to weights that were trained elsewhere."""
    return _training(default, meaning, json_schema_extra={"architecture": True}, **limits)


class Settings(BaseModel):
    """A transformer, and how to train it."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    n_layers: int = _architecture(1, "The number of layers.", gt=0)
    n_heads: int = _architecture(1, "The number of attention heads in a layer.", gt=0)
    d_model: int = _architecture(32, "The width of the residual stream.", gt=0)
    d_head: int | None = _architecture(
        None, "The width of one head. Unless it is given, it is d_model ÷ n_heads.", gt=0
    )
    d_mlp: int = _architecture(0, "The width of the MLPs. 0 means attention only.", ge=0)
    act_fn: Activation = _architecture(
        "relu", "The MLPs' activation: relu, gelu, gelu_new, silu or solu. It needs d_mlp."
    )
    norm: NormKind = _architecture(
        "none",
        "What stands before each attention layer, each MLP and the unembedding: nothing (none), "
        "LayerNorm (ln), LayerNorm without gain or bias (lnpre), or RMS norm (rms). ε is 1e-5.",
    )
    attention: Attention = _architecture(
        "causal", "Whether a position sees only those before it (causal) or all (bidirectional)."
    )
    n_ctx: int | None = _architecture(
        None,
        "The number of positions that have an embedding. It is at least the task's length, and "
        "equals it unless it is given.",
        gt=0,
    )
    biases: bool = _training(True, "Whether biases are trained. If not, they stay at zero.")
    positions: bool = _architecture(
        True, "Whether positional embeddings are trained. If not, they stay at zero."
    )
    init: Literal["lens", "torch"] | float = _training(
        "lens",
        "How the matrices start: N(0, (0.8/√d_model)²) as in TransformerLens before version 4 "
        "(lens), PyTorch's defaults (torch), or normal with this standard deviation. Biases start "
        "at zero, and gains at one.",
    )
    steps: int = _training(1000, "The number of optimiser steps.", gt=0)
    batch_size: int = _training(128, "The number of examples in a step.", gt=0)
    optimizer: Literal["adam", "adamw", "sgd"] = _training(
        "adam", "adam, adamw or sgd. SGD has no momentum, unless the schedule is onecycle."
    )
    lr: float = _training(1e-3, "The learning rate, or its peak under a schedule.", ge=0)
    betas: tuple[Beta, Beta] = _training(
        (0.9, 0.999), "Adam's decay rates β₁ and β₂, for the gradient and its square."
    )
    weight_decay: float = _training(0.0, "The optimiser's weight decay.", ge=0)
    schedule: Literal["constant", "cosine", "onecycle", "onecycle-lr"] = _training(
        "constant",
        "How the learning rate changes: constant, cosine, onecycle or onecycle-lr. onecycle is "
        "PyTorch's OneCycleLR, which also cycles β₁, or SGD's momentum, between 0.95 and 0.85. "
        "onecycle-lr cycles only the rate.",
    )
    warmup: float = _training(
        0.0, "The share of the steps over which the learning rate rises.", ge=0, lt=1
    )
    grad_clip: float | None = _training(
        None, "The norm to which each seed's gradient is clipped, if it is.", gt=0
    )

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        if unknown := values.keys() - cls.model_fields.keys():
            known = ", ".join(cls.model_fields)
            raise InputError(f"unknown setting {min(unknown)!r}; the settings are {known}")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(first_problem(error)) from None

    @property
    def head_width(self) -> int:
        return self.d_head or self.d_model // self.n_heads

    @property
    def operations(self) -> Operations:
        return Operations(self.norm, self.act_fn if self.d_mlp else "relu", self.attention)

    @field_validator("norm", mode="before")
    @classmethod
    def _read_norm(cls, value: Any) -> Any:
        """Accept TransformerLens's spellings too: None, "LN", "LNPre" and "RMS"."""
        return str(value).lower() if value is None or isinstance(value, str) else value

    @field_validator("init", mode="before")
    @classmethod
    def _read_init(cls, value: Any) -> Any:
        if value in ("lens", "torch"):
            return value
        try:
            if 0 < float(value) < math.inf:
                return float(value)
        except (TypeError, ValueError):
            pass
        raise ValueError("must be lens, torch or a positive standard deviation")

    @field_validator("betas", mode="before")
    @classmethod
    def _read_pair(cls, value: Any) -> Any:
        return re.split(r"\s*[,:]\s*", value.strip("()[] ")) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_widths(self) -> Self:
        if self.d_head is None and self.d_model % self.n_heads:
            raise ValueError(
                f"d_model {self.d_model} does not divide among {self.n_heads} heads; set d_head"
            )
        if self.d_model == 1 and self.norm in ("ln", "lnpre"):
            raise ValueError(f"norm {self.norm} centres its input, and leaves nothing of d_model 1")
        return self


DEFAULTS = Settings().model_dump(mode="json")
MEANINGS = {name: str(field.description) for name, field in Settings.model_fields.items()}
ARCHITECTURE = frozenset(n for n, field in Settings.model_fields.items() if field.json_schema_extra)
