"""What the scripts share."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import deeprl
from deeprl import launch
from deeprl.config import compose
from deeprl.report import aggregates
from deeprl.settings import Job
from deeprl.text import with_interval, with_spread


def finished(directory: Path, **overrides: Any) -> deeprl.Results:
    """The run in `directory`: read if it is done, resumed if it was begun, and otherwise trained."""
    if (directory / "summary.json").exists():
        results = deeprl.Results(json.loads((directory / "summary.json").read_bytes()))
        results.directory = directory
        return results
    print(f"Training {directory}", flush=True)
    if (directory / "config.yaml").exists():
        return deeprl.run(resume=directory)
    return deeprl.run(directory=directory, log__progress=False, **overrides)


def job(overrides: str) -> Job:
    return launch.new_job(compose.compose("train", overrides.split()))


def scores(results: deeprl.Results, metric: str | None = None) -> np.ndarray:
    """Each run's last value of `metric` under the best setting; NaN for one that diverged."""
    best = results["best"]
    runs = [run for run in results["runs"] if run["params"] == best["params"]]
    return np.array(
        [r["metrics"][metric or best["metric"]] if r["status"] == "finished" else np.nan for r in runs]
    )


def spread(values: np.ndarray) -> str:
    return with_spread(values.ravel())


def interval(values: np.ndarray) -> str:
    return with_interval(*aggregates.bootstrap(values))


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))
