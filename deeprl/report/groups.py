"""The runs in some directories, sorted by their task, and then by their method: what else sets them apart."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from deeprl.config.conversion import leaves
from deeprl.errors import UserError
from deeprl.runs.directory import read_config

Config = dict[str, str]
_NOT_A_DIFFERENCE = (
    *("seed", "runs", "device", "workers", "algo.capture", "log.", "grid", "unstacked"),
    *("env.seed_bits", "env.name", "env.fast"),
)
_OF_THE_METHOD = (
    "env.discount",
    "env.interest",
    "env.action_mask",
    "env.restart",
    "env.single",
    "env.holdout",
)
_HEADLINES = ("recipe", "network", "behavior.name")


class Part(NamedTuple):
    """The seeds of one setting in one directory, by their numbers in its stack."""

    directory: Path
    runs: range


Methods = dict[str, list[Part]]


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


def _settings(directory: Path) -> list[tuple[Part, Config, Config]]:
    """Each point of the directory's grid, with the config of its task and that of its method."""
    stored = read_config(directory)
    config = {key.replace(".options.", "."): value for key, value in leaves(stored)}
    points: list[dict[str, Any]] = [config]
    for key in stored["grid"]:
        points = [point | {key: x} for point in points for x in config[key]]
    found, seeds = [], config["runs"]
    for k, point in enumerate(points):
        task, method = {"name": config.get("env.id") or config["env.name"]}, {"name": config["algo.name"]}
        for key, value in point.items():
            if value is not None and not key.startswith(_NOT_A_DIFFERENCE):
                (task if key.startswith("env.") and key not in _OF_THE_METHOD else method)[key] = str(value)
        found.append((Part(directory, range(k * seeds, (k + 1) * seeds)), task, method))
    return found


def _labels(configs: Sequence[Config], within: Sequence[str]) -> list[str]:
    """The name, and the fewest keys that tell the configs apart wherever `within` is the same.

    A setting that only follows the task is thus in no label, and a method has one label on all tasks.
    """
    labels = [config["name"] for config in configs]
    for key in dict.fromkeys([*_HEADLINES, *(key for config in configs for key in config)]):
        values = defaultdict(set)
        for label, place, config in zip(labels, within, configs):
            values[label, place].add(config.get(key))
        alike = {label for (label, _), found in values.items() if len(found) > 1}
        short = key.removesuffix(".name").removeprefix("algo.").removeprefix("env.")
        labels = [
            f"{label} {short}={config.get(key)}" if label in alike else label
            for label, config in zip(labels, configs)
        ]
    return labels


def grouped(directories: Sequence[Path]) -> dict[str, Methods]:
    """Runs whose configs differ only in their seeds are pooled."""
    parts, task_configs, method_configs = zip(*(x for directory in directories for x in _settings(directory)))
    tasks, groups = _labels(task_configs, [""] * len(parts)), dict[str, Methods]()
    for part, task, method in zip(parts, tasks, _labels(method_configs, tasks)):
        groups.setdefault(task, {}).setdefault(method, []).append(part)
    return groups
