"""Learning curves from run directories."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from deeprl.errors import UserError
from deeprl.report import aggregates
from deeprl.report.groups import Methods, Part

TIMES = "times.csv"


class Curve(NamedTuple):
    """`values` is (runs, steps), and NaN where a run has none, as after it diverged."""

    steps: ndarray
    values: ndarray


class Band(NamedTuple):
    x: ndarray
    centre: ndarray
    low: ndarray
    high: ndarray
    runs: ndarray


def _read(path: Path, containing: str, columns: tuple[int, ...]) -> ndarray:
    """A job may be writing the last line."""
    with path.open() as file:
        lines = [line for line in file if containing in line and line.endswith("\n") and line[0].isdigit()]
    return (
        np.loadtxt(lines, delimiter=",", usecols=columns, ndmin=2) if lines else np.zeros((0, len(columns)))
    )


def read_rows(directory: Path, metric: str) -> ndarray:
    """(N, 3): run, step and value."""
    return _read(directory / "metrics.csv", f",{metric},", (0, 2, 4))


def to_curve(rows: ndarray) -> Curve:
    (runs, run), (steps, step) = (np.unique(rows[:, k], return_inverse=True) for k in (0, 1))
    values = np.full((len(runs), len(steps)), np.nan)
    values[run, step] = rows[:, 2]
    return Curve(steps.astype(int), values)


def pooled(methods: Methods, metric: str) -> dict[str, Curve]:
    """The curve of each method that has logged the metric."""
    rows = {d: read_rows(d, metric) for d in {part.directory for parts in methods.values() for part in parts}}
    found = {}
    for label, parts in methods.items():
        own = [rows[directory][np.isin(rows[directory][:, 0], runs)] for directory, runs in parts]
        offsets = np.cumsum([0, *(part.runs.stop for part in parts)])
        if len(together := np.concatenate([some + [offset, 0, 0] for some, offset in zip(own, offsets)])):
            found[label] = to_curve(together)
    return found


def seconds(parts: Sequence[Part], steps: ndarray) -> ndarray:
    """The mean time that the runs' jobs took to each of these steps."""
    totals, counts = np.zeros((2, len(steps)))
    for directory, runs in parts:
        path = directory / TIMES
        known = dict(_read(path, ",", (0, 1)).tolist()) if path.is_file() else {}
        if 0 not in known:
            raise UserError(f"{directory} began in a version that kept no times: plot it against steps")
        times = np.array([known.get(step, np.nan) for step in steps])
        totals, counts = totals + len(runs) * np.nan_to_num(times), counts + len(runs) * np.isfinite(times)
    return totals / np.where(counts > 0, counts, np.nan)


def band(curve: Curve, statistic: str = "mean") -> Band:
    """`mean`: with one deviation over runs. `iqm`: the interquartile mean, with a 95% interval."""
    rows = []
    for column in curve.values.T:
        x = column[np.isfinite(column)]
        spread = x.std(ddof=1) if len(x) > 1 else 0.0
        summary = (
            aggregates.bootstrap(x, aggregates.interquartile_mean)
            if statistic == "iqm"
            else x.mean() + np.array([0, -spread, spread])
        )
        rows.append((*summary, len(x)))
    centre, low, high, runs = np.array(rows).T
    return Band(curve.steps, centre, low, high, runs.astype(int))
