"""Pictures of learning curves."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from deeprl.report import curves
from deeprl.report.curves import Band
from deeprl.text import write_csv

MOST_IN_LEGEND = 12


def draw(axes: Any, bands: Mapping[str, Band], metric: str, lines: Mapping[str, float] | None = None) -> None:
    """`lines` are horizontal references."""
    for k, (label, band) in enumerate(bands.items()):
        style = {"linestyle": ("-", "--", ":")[k // 10 % 3], "marker": "o" if len(band.steps) == 1 else ""}
        (line,) = axes.plot(band.steps, band.centre, label=label.replace("$", r"\$"), **style)
        axes.fill_between(band.steps, band.low, band.high, color=line.get_color(), alpha=0.18, linewidth=0)
    for (label, level), dashes in zip((lines or {}).items(), ("--", ":", "-.") * 3):
        axes.axhline(level, color="0.3", linestyle=dashes, linewidth=1, label=label)
    axes.set(xlabel="steps", ylabel=metric)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    if metric.startswith("error/") and bands:
        low, high = min(b.centre.min() for b in bands.values()), max(b.centre.max() for b in bands.values())
        if high > 100 * low > 0:
            axes.set(yscale="log", ylim=(low / 2, high * 2))
    if 0 < len(bands) <= MOST_IN_LEGEND:
        axes.legend(frameon=False, fontsize="small")


def save(
    path: Path,
    bands: Mapping[str, Band],
    metric: str,
    title: str = "",
    lines: Mapping[str, float] | None = None,
) -> None:
    figure = Figure(figsize=(7, 4.2))
    axes = figure.add_axes((0.12, 0.12, 0.85, 0.8), title=title)
    draw(axes, bands, metric, lines)
    figure.savefig(path, dpi=110)


def save_numbers(path: Path, bands: Mapping[str, Band]) -> None:
    rows = (
        [label, *row] for label, band in bands.items() for row in zip(*(column.tolist() for column in band))
    )
    write_csv(path, ["group", "step", "centre", "low", "high", "runs"], rows)


def draw_run(directory: Path, metric: str, title: str) -> None:
    """A finished run's `curve.png`."""
    bands = {label: curves.band(curve) for label, curve in curves.grouped([directory], metric).items()}
    save(directory / "curve.png", bands, metric, title.replace("$", r"\$"))
