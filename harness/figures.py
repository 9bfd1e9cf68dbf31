"""`@figure`: a Matplotlib drawing that a claim attaches to the report."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from circuitclaims.evidence import Evidence
from circuitclaims.judge.results import FigureResult
from circuitclaims.model_zoo.errors import InputError, one_line

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Draw = Callable[["Figure", Evidence], None]

# Okabe and Ito's palette, which colour-blind readers can tell apart.
PALETTE = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000"]
DOTS_PER_INCH = 150


@dataclass(frozen=True)
class Plot:
    draw: Draw
    caption: str
    alt: str
    only: object
    size: tuple[float, float]

    def render(self, evidence: Evidence, replicate: str) -> FigureResult:
        result = FigureResult(
            name=self.draw.__name__, caption=self.caption, alt=self.alt, inches=self.size[0]
        )
        try:
            result.png = base64.b64encode(self._png(evidence)).decode()
        except Exception as error:  # A broken drawing must not cost the claim its verdict.
            result.error = one_line(error)
        if evidence._example_taken:
            result.caption += (
                f" Shown: {replicate} {evidence.seeds[0]}, the first usable one of the run, "
                "whatever its result."
            )
        return result

    def _png(self, evidence: Evidence) -> bytes:
        import matplotlib
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure
        from matplotlib.rcsetup import cycler

        style: Any = {
            "axes.prop_cycle": cycler(color=PALETTE),
            "axes.spines.right": False,
            "axes.spines.top": False,
            "axes.titlesize": 10,
            "font.size": 9,
            "image.cmap": "viridis",
            "legend.frameon": False,
        }
        with matplotlib.rc_context(style):
            canvas = Figure(figsize=self.size, dpi=DOTS_PER_INCH, layout="constrained")
            renderer = FigureCanvasAgg(canvas)
            self.draw(canvas, evidence)
            if not canvas.axes:
                raise InputError("nothing was drawn; use canvas.subplots(), and not pyplot")
            buffer = io.BytesIO()
            # `savefig` would lay the figure out twice.
            renderer.print_png(buffer, metadata={"Software": None})
        return buffer.getvalue()


def figure(
    *, caption: str, alt: str, only: object = None, size: tuple[float, float] = (4.6, 3.2)
) -> Callable[[Draw], Plot]:
    """Declare that `draw(canvas, evidence)` fills a Matplotlib figure of `size` inches.

    `only` limits it to one of the subjects in the claim's `on`.
    """
    if not caption.strip() or not alt.strip():
        raise InputError("a figure needs both a caption and alt text")
    return lambda draw: Plot(draw, caption, alt, only, size)
