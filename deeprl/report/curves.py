"""Learning curves from run directories, grouped by what differs in their configs."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from deeprl.config.conversion import leaves
from deeprl.errors import UserError
from deeprl.runs.directory import read_config

RESAMPLES = 2000
_NOT_A_DIFFERENCE = (
    "seed",
    "runs",
    "device",
    "workers",
    "algo.capture",
    "log.",
    "grid",
    "unstacked",
    "env.seed_bits",
)
_HEADLINES = ("algo.name", "env.name", "recipe", "network", "behavior.name")


class Curve(NamedTuple):
    """`values` is (runs, steps), and NaN where a run has none, as after it diverged."""

    steps: ndarray
    values: ndarray


class Band(NamedTuple):
    steps: ndarray
    centre: ndarray
    low: ndarray
    high: ndarray
    runs: ndarray


def run_directories(paths: Sequence[Path]) -> list[Path]:
    """Each path is a run directory, or a folder of them, such as a sweep's."""
    found = []
    for path in paths:
        below = sorted(file.parent for file in path.glob("**/metrics.csv"))
        if not below:
            raise UserError(f"{path} holds no run directory")
        found += below
    return list({directory.resolve(): directory for directory in found}.values())


def read_summary(directory: Path) -> dict[str, Any]:
    if not (directory / "summary.json").is_file():
        raise UserError(f"{directory} has not finished: resume it, or name a metric")
    return json.loads((directory / "summary.json").read_bytes())


def read_rows(directory: Path, metric: str) -> ndarray:
    """(N, 3): run, step and value."""
    with (directory / "metrics.csv").open() as file:
        lines = [line for line in file if f",{metric}," in line and line.endswith("\n")]
    return np.loadtxt(lines, delimiter=",", usecols=(0, 2, 4), ndmin=2) if lines else np.zeros((0, 3))


def to_curve(rows: ndarray) -> Curve:
    (runs, run), (steps, step) = (np.unique(rows[:, k], return_inverse=True) for k in (0, 1))
    values = np.full((len(runs), len(steps)), np.nan)
    values[run, step] = rows[:, 2]
    return Curve(steps.astype(int), values)


def _settings(directory: Path) -> tuple[int, list[dict[str, str]]]:
    """The number of seeds, and the config of each point of the directory's grid."""
    stored = read_config(directory)
    config = {key.replace(".options.", "."): value for key, value in leaves(stored)}
    points: list[dict[str, Any]] = [config]
    for key in stored["grid"]:
        points = [point | {key: x} for point in points for x in config[key]]
    shown = [
        {k: str(v) for k, v in point.items() if v is not None and not k.startswith(_NOT_A_DIFFERENCE)}
        for point in points
    ]
    return config["runs"], shown


def _labels(configs: list[dict[str, str]]) -> list[str]:
    """The fewest keys, headline ones first, that tell the distinct configs apart."""
    labels = [[c["algo.name"]] for c in configs]
    for key in dict.fromkeys([*_HEADLINES[1:], *(key for config in configs for key in config)]):
        alike = defaultdict(set)
        for label, config in zip(labels, configs):
            alike[tuple(label)].add(config.get(key))
        for label, config in zip(labels, configs):
            if len(alike[tuple(label)]) > 1:
                label.append(f"{key.removesuffix('.name').removeprefix('algo.')}={config.get(key)}")
    return [" ".join(label) for label in labels]


def grouped(directories: Sequence[Path], metric: str) -> dict[str, Curve]:
    """Runs whose configs differ only in their seeds form one group."""
    configs, parts, offset = [], [], 0
    for directory in directories:
        (seeds, points), rows = _settings(directory), read_rows(directory, metric)
        for k, point in enumerate(points):
            configs.append(point)
            parts.append(rows[rows[:, 0] // seeds == k] + [offset, 0, 0])
        offset += seeds * len(points)
    groups = defaultdict(list)
    for label, part in zip(_labels(configs), parts):
        if len(part):
            groups[label].append(part)
    return {label: to_curve(np.concatenate(rows)) for label, rows in groups.items()}


def interquartile_mean(values: ndarray) -> ndarray:
    """Over the last axis."""
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(-1)


def bootstrap(values: ndarray, statistic: Any = lambda x: x.mean(-1)) -> tuple[float, float, float]:
    """A statistic of `values`, and its 95% percentile interval."""
    picks = np.random.default_rng(0).integers(len(values), size=(RESAMPLES, len(values)))
    low, high = np.percentile(statistic(values[picks]), [2.5, 97.5])
    return float(statistic(values)), float(low), float(high)


def band(curve: Curve, statistic: str = "mean") -> Band:
    """`mean`: with one deviation over runs. `iqm`: the interquartile mean, with a 95% interval."""
    rows = []
    for column in curve.values.T:
        x = column[np.isfinite(column)]
        spread = x.std(ddof=1) if len(x) > 1 else 0.0
        summary = (
            bootstrap(x, interquartile_mean)
            if statistic == "iqm"
            else x.mean() + np.array([0, -spread, spread])
        )
        rows.append((*summary, len(x)))
    centre, low, high, runs = np.array(rows).T
    return Band(curve.steps, centre, low, high, runs.astype(int))
