"""`--claims-figures`: a file for each plot. Matplotlib redraws those that the page has as SVG."""

import hashlib
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from circuitclaims.common.privacy import Text, shareable
from circuitclaims.declare.figures import drawn
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.report.charts import Chart, comparison_charts, curve_charts, unbroken
from circuitclaims.report.label_plots import label_bars, strips
from circuitclaims.report.plots import bounds_of, marks_of, own_control_runs, panels, seed_histories
from circuitclaims.report.words import plain
from circuitclaims.report.words.digits import never_aside
from circuitclaims.report.words.phrases import controls, meaning
from circuitclaims.report.words.plain import plural, with_aside

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LONGEST_NAME = 120
PLOT = re.compile(r"(?P<claim>[\w.+-]+@[\w.+@-]+)\.[\w-]+")
Panel = Callable[["Axes", ClaimResult, str], None]


class FigureFiles(NamedTuple):
    folder: Path
    ending: str

    def path(self, claim: ClaimResult, plot: str) -> Path:
        """A plot's file, such as `max.copying@max3.seeds.pdf`. A name that is cut gains a hash."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder / f"{self._name(claim, plot)}.{self.ending}"

    def _name(self, claim: ClaimResult, plot: str) -> str:
        whole = f"{shareable(claim.id, kind=Text.NAME)[:-1].replace('[', '@', 1)}.{plot}"
        name = re.sub(r"[^\w.+@-]", "_", whole)[:LONGEST_NAME]
        return name if name == whole else f"{name}-{hashlib.sha256(whole.encode()).hexdigest()[:8]}"

    def remove_earlier(self, claims: Iterable[ClaimResult], *, is_whole_study: bool) -> None:
        """Delete an earlier run's plots, which would pass for ours.

        A partial run keeps the others.
        """
        own = {self._name(claim, "").rpartition(".")[0] for claim in claims}
        for file in self.folder.glob(f"*@*.*.{self.ending}"):
            if (plot := PLOT.fullmatch(file.stem)) and (is_whole_study or plot["claim"] in own):
                file.unlink(missing_ok=True)

    def write_standard_plots(self, claim: ClaimResult) -> None:
        plots: list[tuple[str, Panel, float]] = [("seeds", _seeds, 1.4)]
        plots += [("history", _history, 2.2)] if claim.history else []
        for plot, panel, height in plots:
            size = 4.6, height * len(claim.sample().names)
            drawn(partial(_panels, panel, claim), size, self.path(claim, plot))
        for plot, charts in (
            ("curves", curve_charts(claim)),
            ("comparison", comparison_charts(claim)),
        ):
            if charts:
                draw = partial(_charts, charts, claim, is_shared=plot == "curves")
                drawn(draw, (4.6, 2.2 * len(charts)), self.path(claim, plot))


def _panels(panel: Panel, claim: ClaimResult, canvas: "Figure") -> None:
    import matplotlib

    names = claim.sample().names
    # A user's text is no formula.
    with matplotlib.rc_context({"text.parse_math": False}):
        for axes, name in zip(canvas.subplots(len(names), squeeze=False).flat, names, strict=True):
            panel(axes, claim, name)


def _seeds(axes: "Axes", claim: ClaimResult, name: str) -> None:
    if name in claim.counts:
        bars = label_bars(claim, name)
        axes.barh(range(0, -len(bars.shown), -1), [bar.seeds for bar in bars.shown])
        axes.set_yticks(
            range(0, -len(bars.shown), -1), [plain.label(b.label, 30) for b in bars.shown]
        )
        rest = f"; {plural(bars.others, 'rarer label')} left out" if bars.others else ""
        axes.set_xlabel(f"{claim.unit}s, of {claim.usable}{rest}")
        return
    values = claim.sample().numbers(name)
    control = claim.replaced(seeds=own_control_runs(claim)).sample().numbers(name)
    axes.plot(control, [index % 7 for index in range(len(control))], "x", color="grey")
    axes.plot(values, [index % 7 for index in range(len(values))], "o", markersize=4, alpha=0.8)
    axes.set(
        xlabel=with_aside(meaning(claim, name), never_aside(claim.sample())),
        yticks=[],
        ylim=(-2, 8),
    )
    axes.spines.left.set_visible(False)
    _mark(axes, axes.axvline, claim, name)


def _history(axes: "Axes", claim: ClaimResult, name: str) -> None:
    steps = [snapshot.step for snapshot in claim.history]
    axes.set(xlabel="training step", ylabel=meaning(claim, name))
    if name in claim.sample().labels and not any(name in seed.values for seed in claim.seeds):
        labels = list(strips(claim, name).colours)
        for label in labels:
            counts = [snapshot.counts.get(name, {}).get(label, 0) for snapshot in claim.history]
            axes.plot(steps, counts)
        axes.set_ylabel(f"{claim.unit}s")
        # Given outright, since Matplotlib leaves out a line's own label if it starts with _.
        axes.legend(axes.lines, [plain.label(label, 30) for label in labels])
        return
    for own in seed_histories(claim):
        values = [seed.values.get(name) if seed else None for seed in own]
        axes.plot(steps, [float("nan") if v is None else v for v in values], "C0", alpha=0.5)
    _mark(axes, axes.axhline, claim, name)


def _charts(charts: list[Chart], claim: ClaimResult, canvas: "Figure", is_shared: bool) -> None:
    import matplotlib

    with matplotlib.rc_context({"text.parse_math": False}):
        grid = canvas.subplots(len(charts), squeeze=False, sharex=is_shared, sharey=is_shared)
        placed = panels(charts) if is_shared else [panels([chart])[0] for chart in charts]
        for axes, panel in zip(grid.flat, placed, strict=True):
            _chart(axes, panel.chart, controls([claim]), "" if is_shared else "o")
            is_logarithmic = panel.axis.is_logarithmic and all(x > 0 for x, _ in panel.chart.points)
            axes.set_xscale("log" if is_logarithmic else "linear")
            axes.set_yscale("log" if panel.is_steep else "linear")
            if labels := panel.chart.x_labels:
                axes.set_xticks(range(len(labels)), [plain.label(text, 20) for text in labels])


def _chart(axes: "Axes", chart: Chart, control: str, marker: str) -> None:
    kinds = [(name, threads, f"C{n}") for n, (name, threads) in enumerate(chart.threads.items())]
    legend = {}
    for name, threads, colour in [(control, chart.control, "grey"), *kinds]:
        for stretch in (stretch for thread in threads for stretch in unbroken(thread)):
            style: dict[str, Any] = {
                "color": colour,
                "marker": marker,
                "markersize": 3,
                "alpha": 0.5,
            }
            (legend[name],) = axes.plot(*zip(*stretch, strict=True), **style)
    for level in (bound for band in chart.levels for bound in bounds_of(band)):
        axes.axhline(level, color="black", linestyle=":", linewidth=1)
    for x, count in chart.never.items():
        axes.margins(0.1, 0.2)
        axes.annotate(f"{count} never", (x, 0.92), xycoords=("data", "axes fraction"), ha="center")
    axes.set(title=chart.title, xlabel=chart.x_name)
    if named := {name: line for name, line in legend.items() if name}:
        axes.legend(named.values(), named)


def _mark(axes: "Axes", line: Callable[..., object], claim: ClaimResult, name: str) -> None:
    kinds = (
        (bounds_of(claim.rule.expect.get(name)), "threshold", ":"),
        (marks_of(claim.published.get(name)), "published", "--"),
    )
    for places, label, style in kinds:
        for index, place in enumerate(places):
            line(place, color="black", linestyle=style, linewidth=1, label=None if index else label)
    if any(places for places, _, _ in kinds):
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderpad=0)
