"""`@figure`, a Matplotlib drawing for the report, and the evidence that it is drawn from."""

import base64
import io
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from circuitclaims.common.errors import InputError, one_line
from circuitclaims.declare.labels import as_value
from circuitclaims.judge.band import LONE_VALUE, label_text
from circuitclaims.judge.records.declaration import Rule
from circuitclaims.judge.records.observations import FigureResult, RunResult
from circuitclaims.judge.records.sample import commonest_first
from circuitclaims.model_zoo.sources.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Draw = Callable[["Figure", "Evidence"], None]

# Okabe and Ito's palette, which colour-blind readers can tell apart.
PALETTE = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000"]
OTHER_SCRIPTS = ("Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei", "Arial Unicode MS")
# So that two equal runs write equal files.
UNDATED = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}
DOTS_PER_INCH = 150


class Evidence:
    """What a claim measured, for a `@figure` or a `note=`. It covers the seeds that count."""

    def __init__(self, results: Mapping[Run, RunResult], rule: Rule) -> None:
        self._results = {run: result for run, result in results.items() if result.usable}
        self._counted = {run: result.counted(rule) for run, result in self._results.items()}
        self._shown: dict[str | None, Run] = {}

    @property
    def seeds(self) -> list[str]:
        """The names of the seeds that count."""
        return [result.label for result in self._results.values()]

    def values(self, name: str = LONE_VALUE) -> list[float]:
        """One of the claim's numbers, for each seed."""
        numbers = [result.values[name] for result in self._results.values()]
        return [math.nan if number is None else number for number in numbers]

    def labels(self, name: str = LONE_VALUE) -> list[str]:
        """One of the claim's labels, for each seed."""
        return [labels[name] for labels in self._counted.values()]

    def counts(self, name: str = LONE_VALUE) -> dict[str, int]:
        """How many seeds gave each label, commonest first."""
        return commonest_first(self.labels(name))

    def models(self) -> Iterator[Any]:
        """Each seed's model, loaded afresh."""
        return (run.model() for run in self._results)

    def example(self, label: object = None) -> Any:
        """The first seed's model, or the first that gave `label`.

        The caption then names the seed, so that none is hand-picked.
        """
        text = None if label is None else label_text(as_value(label))
        for run, labels in self._counted.items():
            if text is None or text in labels.values():
                self._shown[text] = run
                return run.model()
        raise InputError(f"no seed gave the label {text!r}; evidence.counts() lists those that did")

    def _caption(self) -> str:
        first = "simply the first"
        shown = "; ".join(
            f"{run}, " + (first if label is None else f"the first with “{label}”")
            for label, run in self._shown.items()
        )
        return f" Shown: {shown}." if shown else ""


@dataclass(frozen=True)
class Plot:
    """What `@figure` makes of a function."""

    draw: Draw
    caption: str
    alt: str
    only: object
    size: tuple[float, float]

    def render(self, evidence: Evidence, file: Path | None = None) -> FigureResult:
        """Draw the plot. With `file`, also write it there, in the format that its ending names."""
        result = FigureResult(
            name=self.draw.__name__, caption=self.caption, alt=self.alt, inches=self.size[0]
        )
        try:
            png = drawn(lambda canvas: self.draw(canvas, evidence), self.size, file)
            result.png = base64.b64encode(png).decode()
        except Exception as error:  # A broken drawing must not cost the claim its verdict.
            result.error = one_line(error)
        result.caption += evidence._caption()
        return result


def drawn(draw: Callable[["Figure"], None], size: tuple[float, float], file: Path | None) -> bytes:
    """The PNG of what `draw` puts on a canvas. `file` gets a copy, in its own format."""
    import matplotlib
    from matplotlib import font_manager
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
        # Publishers refuse the Type 3 fonts that are the default.
        "pdf.fonttype": 42,
        # Text stays text, so that the reader's fonts supply any script.
        "svg.fonttype": "none",
        "svg.hashsalt": "circuitclaims",
    }
    installed = font_manager.get_font_names()
    style["font.family"] = ["sans-serif", *(name for name in OTHER_SCRIPTS if name in installed)]
    with matplotlib.rc_context(style):
        canvas = Figure(figsize=size, dpi=DOTS_PER_INCH, layout="constrained")
        renderer = FigureCanvasAgg(canvas)
        draw(canvas)
        if not canvas.axes:
            raise InputError("nothing was drawn; use canvas.subplots(), and not pyplot")
        buffer = io.BytesIO()
        # `savefig` would lay the figure out twice.
        renderer.print_png(buffer, metadata={"Software": None})
        if file:
            canvas.savefig(file, dpi=2 * DOTS_PER_INCH, metadata=UNDATED.get(file.suffix))
    return buffer.getvalue()


def figure(
    *, caption: str, alt: str, only: object = None, size: tuple[float, float] = (4.6, 3.2)
) -> Callable[[Draw], Plot]:
    """Declare that `draw(canvas, evidence)` fills a Matplotlib figure of `size` inches.

    Draw on `canvas.subplots()`, and take the data from the `Evidence`. Then pass the function to
    `@claim(figures=[...])`. `alt` describes the plot for screen readers. `only` limits it to one of
    the models in the claim's `on`.
    """
    if not caption.strip() or not alt.strip():
        raise InputError("a figure needs both a caption and alt text")
    return lambda draw: Plot(draw, caption, alt, only, size)
