"""A model's normalisation, for instruments that look through it or change its input."""

from typing import NamedTuple

from torch import Tensor

from circuitclaims.model_zoo.lens import EPSILON


class Norm(NamedTuple):
    kind: str
    """The kind of norm, as the setting `norm` names it."""
    gain: Tensor | float = 1.0
    bias: Tensor | float = 0.0
    epsilon: float = EPSILON

    def __call__(self, residual: Tensor) -> Tensor:
        return self.share(residual, residual) + self.bias

    def share(self, part: Tensor, whole: Tensor) -> Tensor:
        """What one part of the residual stream `whole` adds to the output.

        With its divisor held at the whole's, a norm is linear, so the shares and its bias add up.
        """
        if self.kind == "none":
            return part
        if self.kind != "rms":
            part, whole = (x - x.mean(-1, keepdim=True) for x in (part, whole))
        divisor = (whole.square().mean(-1, keepdim=True) + self.epsilon).sqrt()
        return part / divisor * self.gain
