"""Pieces that the studies' figures share."""

from typing import TYPE_CHECKING

from circuitclaims import Evidence

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SMALLEST_DRAWN_LOSS = 1e-7


def draw_loss_curves(canvas: "Figure", evidence: Evidence) -> None:
    axes = canvas.subplots()
    curves = [model.loss_curve for model in evidence.models() if model.loss_curve]
    for curve in curves:
        steps, losses = zip(*curve, strict=True)
        drawn = [max(loss, SMALLEST_DRAWN_LOSS) for loss in losses]
        axes.semilogy(steps, drawn, color="C0", alpha=max(0.25, len(curves) ** -0.3), linewidth=1)
    if not curves:
        axes.text(
            0.5, 0.5, "These files hold no loss curve.", ha="center", transform=axes.transAxes
        )
    axes.set(xlabel="training step", ylabel="training loss")
