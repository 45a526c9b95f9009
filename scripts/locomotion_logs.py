"""The results on logs of walking in docs/benchmarks.md, as Markdown. Finished work is kept and reused."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from common import finished, scores, spread, table
from log_weights import ByAdvantage, ByEmphasis

import deeprl
from deeprl.datasets import log_files
from deeprl.datasets.logger import logged
from deeprl.envs import behaviors, building, samplers
from deeprl.settings import Behavior, Env

TASKS = ("Hopper", "Walker2d", "HalfCheetah")
KINDS = {  # each part's logger, its noise, and its rows
    "good": [("trained", 0.2, 100_000)],
    "half-trained": [("half-trained", 0.1, 100_000)],
    "mixed": [("trained", 0.05, 20_000), ("random", None, 180_000)],
}
LEARNERS: dict[str, dict[str, Any]] = {
    "default": {},
    "cloning": {"algo": "bc"},
    "top-10% cloning": {"algo": "bc", "algo__focus": 0.1},
    "all rows alike": {"algo__focus": 1.0},
    "by advantage": {"algo": ByAdvantage, "algo__focus": 1.0},
    "by emphasis": {"algo": ByEmphasis, "algo__focus": 1.0},
}


def teacher(out: Path, task: str, name: str) -> Path:
    """The default online agent, at its end, or as soon as its episodes earn a third of what they do there."""
    online = {"env": task, "seed": 100, "log__episodes": 3, "log__final_episodes": 20}
    trained = finished(out / f"{task}_trained", **online)
    if name == "trained":
        return trained.directory
    early = {
        "callback": lambda point: point["eval/return"] > trained["best"]["value"] / 3,
        "log__every": 5000,
    }
    return finished(out / f"{task}_{name}", **online, **early).directory


def log_of(out: Path, task: str, kind: str, seed: int) -> tuple[Path, float]:
    """The log, and the mean return of its first part's whole episodes."""
    if not (path := out / f"{task}_{kind}_{seed}.parquet").exists():
        made, parts = building.task(Env(name=task, kind="gym", id=f"{task}-v5")), []
        for name, noise, rows in KINDS[kind]:
            act = behaviors.uniform(made)
            if noise:
                policy = deeprl.load(teacher(out, task, name)).policy
                act = samplers.around(policy, made.codec, Behavior(name="saved", std=noise))
            parts.append(logged(made, act, seed, rows))
        log_files.write(path, {name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
    first = pl.read_parquet(path, n_rows=KINDS[kind][0][2])
    episode = (pl.col("terminated") | pl.col("truncated")).cast(pl.Int64).shift(fill_value=0).cum_sum()
    episodes = first.group_by(episode.alias("episode")).agg(pl.sum("reward", "terminated"), pl.len())
    return path, episodes.filter((pl.col("terminated") > 0) | (pl.col("len") == 1000))["reward"].mean()


def row(out: Path, task: str, kind: str, learners: list[str], seed: int, runs: int) -> list[str]:
    (log, logger), cells = log_of(out, task, kind, seed), []
    for name in learners:
        given = {"env": "Log", "env__path": log, "env__id": f"{task}-v5", "seed": seed, "runs": runs}
        given |= {"log__points": 1, "log__episodes": 1, "log__final_episodes": 10}
        cells.append(spread(scores(finished(out / f"{log.stem}_{name}", **given, **LEARNERS[name]))))
    return [f"{task}, {kind}", f"{logger:.0f}", *cells]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=TASKS)
    parser.add_argument("--kinds", nargs="*", choices=KINDS, default=KINDS)
    parser.add_argument("--learners", nargs="*", choices=LEARNERS, default=["default"])
    parser.add_argument("--seed", type=int, default=0, help="of the log, and of the first run")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("results", "locomotion"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    cases = [(task, kind) for task in args.tasks for kind in args.kinds]
    rows = [row(args.out, *case, args.learners, args.seed, args.runs) for case in cases]
    print(table(["log", "logger", *args.learners], rows))
