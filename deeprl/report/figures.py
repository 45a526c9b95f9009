"""Pictures of learning curves, and of comparisons across tasks."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from deeprl.report import curves, groups
from deeprl.report.comparison import Comparison
from deeprl.report.curves import Band

MOST_IN_LEGEND = 12


class Panel(NamedTuple):
    title: str
    metric: str
    bands: Mapping[str, Band]


def _plain(text: str) -> str:
    return text.replace("$", r"\$")


def _style(k: int) -> dict[str, str]:
    return {"color": f"C{k % 10}", "linestyle": ("-", "--", ":")[k // 10 % 3]}


def _tidy(axes: Any, **labels: Any) -> None:
    axes.set(**labels)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def _draw_bands(axes: Any, bands: Mapping[str, Band], order: Sequence[str]) -> None:
    """A label's place in `order` gives its style, which is thus the same in every panel."""
    for label, band in bands.items():
        style, marker = _style(order.index(label)), "o" if len(band.x) == 1 else ""
        axes.plot(band.x, band.centre, label=_plain(label), marker=marker, **style)
        axes.fill_between(band.x, band.low, band.high, color=style["color"], alpha=0.18, linewidth=0)


def draw(
    axes: Any,
    bands: Mapping[str, Band],
    metric: str,
    lines: Mapping[str, float] | None = None,
    order: Sequence[str] = (),
) -> None:
    """`lines` are horizontal references. With an `order` of labels, the legend is left to the figure."""
    _draw_bands(axes, bands, order or list(bands))
    for (label, level), dashes in zip((lines or {}).items(), ("--", ":", "-.") * 3):
        axes.axhline(level, color="0.3", linestyle=dashes, linewidth=1, label=label)
    _tidy(axes, xlabel="steps", ylabel=metric)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if metric.startswith("error/") and bands:
        low, high = min(b.centre.min() for b in bands.values()), max(b.centre.max() for b in bands.values())
        if high > 100 * low > 0:
            axes.set(yscale="log", ylim=(low / 2, high * 2))
    if not order and 0 < len(bands) <= MOST_IN_LEGEND:
        axes.legend(frameon=False, fontsize="small")


def of_curves(panels: Sequence[Panel], statistic: str, x: str) -> Figure:
    columns = len(panels) if len(panels) < 4 else math.ceil(math.sqrt(len(panels)))
    rows, order = -(-len(panels) // columns), [*dict.fromkeys(x for panel in panels for x in panel.bands)]
    figure = Figure(figsize=(max(7, 3.8 * columns), 1.4 + 2.9 * rows), layout="constrained")
    lines: dict[Any, Any] = {}
    for k, (title, metric, bands) in enumerate(panels):
        draw(axes := figure.add_subplot(rows, columns, k + 1), bands, metric, order=order)
        axes.set(title=_plain(title), xlabel=x)
        if x == "seconds":
            axes.xaxis.set_major_formatter("{x:g}")
        lines |= {line.get_label(): line for line in axes.lines}
    if len(lines) <= MOST_IN_LEGEND:
        style: dict[str, Any] = {"frameon": False, "fontsize": "small", "ncols": min(len(lines), 1 + columns)}
        figure.legend(handles=[*lines.values()], loc="outside lower center", title=statistic, **style)
    return figure


def _draw_intervals(axes: Any, intervals: Mapping[str, np.ndarray], coloured: bool, **labels: Any) -> None:
    axes.use_sticky_edges = False
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.locator_params("x", nbins=5)
    for k, (value, low, high) in enumerate(intervals.values()):
        colour = _style(k)["color"] if coloured else "0.5"
        axes.barh(k, high - low, 0.6, low, color=colour, alpha=0.6)
        axes.vlines(value, k - 0.3, k + 0.3, color="black")
    axes.set_yticks(range(len(intervals)), map(_plain, intervals))
    _tidy(axes, ylim=(len(intervals) - 0.5, -0.5), **labels)


def of_comparison(comparison: Comparison) -> Figure:
    chances = comparison.improvements
    height = max(3.4, 1 + 0.25 * max(len(chances), len(comparison.methods)))
    figure = Figure(figsize=(13 if chances else 8, height), layout="constrained")
    means, profiles, *others = figure.subplots(1, 3 if chances else 2)
    _draw_intervals(
        means, comparison.interquartile_means, True, title="Interquartile mean", xlabel="normalised score"
    )
    bands = {m: Band._make([comparison.thresholds, *x, None]) for m, x in comparison.profiles.items()}
    _draw_bands(profiles, bands, comparison.methods)
    _tidy(profiles, title="Performance profile", xlabel="normalised score τ", ylabel="share of runs above τ")
    for axes in others:
        _draw_intervals(axes, chances, False, title="Probability of improvement", xlim=(-0.02, 1.02))
        axes.axvline(0.5, color="0.3", linestyle="--", linewidth=1)
    return figure


def save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150)


def draw_run(directory: Path, metric: str, title: str) -> None:
    """A finished run's `curve.png`."""
    (methods,) = groups.grouped([directory]).values()
    figure = Figure(figsize=(7, 4.2))
    axes = figure.add_axes((0.12, 0.12, 0.85, 0.8), title=_plain(title))
    draw(axes, {label: curves.band(curve) for label, curve in curves.pooled(methods, metric).items()}, metric)
    figure.savefig(directory / "curve.png", dpi=110)
