"""Reading a model's weights, in float64."""

from torch import Tensor

from circuitclaims import Model

EPSILON = 1e-5


def head_weight(model: Model, name: str, head: int = 0) -> Tensor:
    """One head's weight of this name, in the first layer."""
    return model.weights[f"blocks.0.attn.{name}"][head].double()


def ov_matrix(model: Model, head: int = 0) -> Tensor:
    return head_weight(model, "W_V", head) @ head_weight(model, "W_O", head)


def through_norm(model: Model, name: str, part: Tensor, whole: Tensor) -> Tensor:
    """What one part of the stream `whole` adds to the output of a norm, such as `ln_final`.

    With its divisor held at the whole's, a norm is linear, apart from its bias.
    """
    if model.architecture.norm == "none":
        return part
    if model.architecture.norm != "rms":
        part, whole = (x - x.mean(-1, keepdim=True) for x in (part, whole))
    divisor = (whole.square().mean(-1, keepdim=True) + EPSILON).sqrt()
    return part / divisor * model.weights.get(f"{name}.w", 1.0)
