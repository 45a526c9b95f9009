"""A run directory's policies scored in their environment."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from deeprl.envs import building
from deeprl.envs.task import Task
from deeprl.errors import UserError
from deeprl.evaluation.episodes import Episodes, episode_limit, table_policy
from deeprl.parallel import forking, machine, workers
from deeprl.report import aggregates, curves
from deeprl.report.groups import read_summary
from deeprl.runs import grid, saved
from deeprl.runs.behavior import fixed_behavior
from deeprl.runs.saved import Saved, SavedTable
from deeprl.settings import Env, Job


def scoring_env(job: Job) -> Env:
    if (env := building.for_evaluation(job.env)).id is None:
        raise UserError("this run has no simulator: estimate its value from a log with --data FILE")
    return replace(env, fast=False, interest=env.interest if env.from_start else None)


class SavedEvaluator:
    """Scores saved policies on the benchmark's episodes, as at the end of training."""

    def __init__(self, job: Job, task: Task, policies: Sequence[Saved], count: int) -> None:
        self.task, self.policies = task, policies
        self.episodes = Episodes.benchmark(
            task, fixed_behavior(task, job.behavior), episode_limit(task), 1, count
        )
        self.close = self.episodes.close

    def scores(self, _: object) -> dict[str, np.ndarray]:
        """(runs, episodes) each."""
        return workers.joined([self._one(policy) for policy in self.policies])

    def _one(self, policy: Any) -> dict[str, np.ndarray]:
        if isinstance(policy, SavedTable):
            return {"return": self.episodes.play(table_policy(self.task, policy.arrays["table"])).returns}
        return self.episodes.scores(policy.policy)


def episode_scores(job: Job, policies: Sequence[Saved], count: int) -> dict[str, np.ndarray]:
    task = building.task(scoring_env(job))
    with ExitStack() as cleanup:
        cleanup.callback(task.close)
        cleanup.enter_context(threadpool_limits(1))
        cores = cleanup.enter_context(machine.claimed_cores(len(policies), None))
        cores = 1 if cores == 1 or forking.obstacle([task], users_code=True) else cores
        pool = workers.WorkerPool(
            cleanup,
            lambda part: SavedEvaluator(job, task, policies[part], count),
            len(policies),
            cores,
            cores > 1,
        )
        found = workers.joined(pool.submit(SavedEvaluator.scores, {})())
    return {name: x for name, x in found.items() if name != "success" or not np.isnan(x).all()}


def scores(
    job: Job, directory: Path, run: int | None, best: bool, count: int
) -> dict[str, dict[str, dict[str, float]]]:
    """Each run's mean scores, with intervals over episodes, and each setting's, with intervals over seeds.

    On a finite problem, the score is the exact one that training logged.
    """
    stack = grid.expand(job)
    file = saved.read(directory, best)
    # If every run diverged, loading the first says why.
    usable = [k for k, failure in enumerate(file[1]["failures"]) if failure is None] or [0]
    chosen = usable if run is None else [run]
    policies = [saved.load(directory, k, saved=file) for k in chosen]
    if job.env.kind in ("gym", "log"):
        values = episode_scores(job, policies, count)
    else:
        summary = read_summary(directory)
        name = summary["curve"]
        rows, steps = curves.read_rows(directory, name), file[1].get("steps")
        own = [rows[(rows[:, 0] == k) & (rows[:, 1] <= (steps[k] if steps else np.inf)), 2] for k in chosen]
        values = {name: np.array([x[-1:] if len(x) else [np.nan] for x in own])}
    samples = {
        f"run {k} (seed {stack[k].seed})": {m: x[n] for m, x in values.items()} for n, k in enumerate(chosen)
    }
    for setting, group in groupby(range(len(chosen)), lambda n: chosen[n] // job.runs):
        if len(members := list(group)) > 1:
            label = f"mean of {len(members)} runs {grid.label(stack[setting * job.runs].params)}".strip()
            samples[label] = {m: x[members].mean(1) for m, x in values.items()}
    return {
        label: {m: dict(zip(("value", "low", "high"), aggregates.bootstrap(x))) for m, x in sample.items()}
        for label, sample in samples.items()
    }
