"""The architecture and training settings of a recipe."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator, model_validator

from circuitclaims.model_zoo.architecture import Activation, Attention, Norm, Operations

LEFT_TO_TASKS = frozenset({"norm", "d_mlp", "act_fn", "attention", "n_ctx"})
"""Released tasks may have fields of these names, and keep them."""
ARCHITECTURE = LEFT_TO_TASKS | {"n_layers", "n_heads", "d_model", "d_head", "positions"}

Beta = Annotated[float, Field(ge=0, lt=1)]


class Settings(BaseModel):
    """A transformer, and how to train it."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    n_layers: PositiveInt = 1
    n_heads: PositiveInt = 1
    d_model: PositiveInt = 32
    d_head: PositiveInt | None = None
    """By default d_model ÷ n_heads."""
    d_mlp: int = Field(default=0, ge=0)
    act_fn: Activation = "relu"
    norm: Norm = "none"
    """Before each attention layer, each MLP and the unembedding."""
    attention: Attention = "causal"
    n_ctx: PositiveInt | None = None
    """By default the task's length."""
    biases: bool = True
    """When false, every bias is frozen at zero."""
    positions: bool = True
    """When false, W_pos is frozen at zero."""
    init: Literal["lens", "torch"] | float = "lens"
    """`lens` is N(0, (0.8/√d_model)²), `torch` is PyTorch's default, and a number is a std."""
    steps: PositiveInt = 1000
    batch_size: PositiveInt = 128
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    lr: float = Field(default=1e-3, ge=0)
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    weight_decay: float = Field(default=0.0, ge=0)
    schedule: Literal["constant", "cosine", "onecycle", "onecycle-lr"] = "constant"
    """`onecycle` is PyTorch's OneCycleLR, which also cycles β₁; `onecycle-lr` leaves β₁ alone."""
    warmup: float = Field(default=0.0, ge=0, lt=1)
    """The share of the steps over which the learning rate rises."""
    grad_clip: float | None = Field(default=None, gt=0)
    """The largest gradient norm, for each seed by itself."""

    @property
    def head_width(self) -> int:
        return self.d_head or self.d_model // self.n_heads

    @property
    def operations(self) -> Operations:
        return Operations(self.norm, self.act_fn if self.d_mlp else "relu", self.attention)

    @field_validator("norm", mode="before")
    @classmethod
    def _read_norm(cls, value: Any) -> Any:
        """TransformerLens writes these as None, "LN", "LNPre" and "RMS"."""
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
