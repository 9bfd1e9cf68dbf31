"""A model's normalisation, for instruments that look through it or change its input."""

from torch import Tensor

from circuitclaims.model_zoo.lens import EPSILON
from circuitclaims.model_zoo.model import Model


def normalised(model: Model, norm: str, residual: Tensor) -> Tensor:
    """The output of the norm of this name, such as `blocks.0.ln1`."""
    output = share_of_output(model, norm, residual, residual)
    return output + model.weights[f"{norm}.b"] if f"{norm}.b" in model.weights else output


def share_of_output(model: Model, norm: str, part: Tensor, whole: Tensor) -> Tensor:
    """What one part of the residual stream `whole` adds to the norm's output.

    With its divisor held at the whole's, a norm is linear, so the shares and its bias add up.
    """
    kind = model.operations.norm
    if kind == "none":
        return part
    if kind != "rms":
        part, whole = (x - x.mean(-1, keepdim=True) for x in (part, whole))
    divisor = (whole.square().mean(-1, keepdim=True) + EPSILON).sqrt()
    return part / divisor * model.weights.get(f"{norm}.w", 1.0)
