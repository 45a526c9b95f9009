"""A run directory's policies scored in their environment."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from deeprl.envs import building
from deeprl.envs.task import Task
from deeprl.errors import UserError
from deeprl.evaluation.episodes import Episodes, episode_limit, table_policy
from deeprl.parallel import machine, workers
from deeprl.report import curves
from deeprl.runs.policy import SavedPolicy, load
from deeprl.settings import Job
from deeprl.training import grid
from deeprl.training.stack import joined


def simulated_task(job: Job) -> Task:
    if job.env.id is None:
        raise UserError("this run has no simulator: estimate its value from a log with --data FILE")
    return building.task(replace(job.env, fast=False, interest=None), building.Functions())


class Examiner:
    """Scores saved policies on the benchmark's episodes, as at the end of training."""

    def __init__(self, job: Job, policies: Sequence[SavedPolicy], count: int) -> None:
        self.task, self.policies = simulated_task(job), policies
        behavior = building.behavior(self.task, job.behavior)
        self.episodes = Episodes.benchmark(self.task, behavior, episode_limit(self.task), 1, count)
        self.close = self.episodes.close

    def scores(self, _: object) -> dict[str, np.ndarray]:
        """(runs, episodes) each."""
        return joined([self._one(policy) for policy in self.policies])

    def _one(self, policy: SavedPolicy) -> dict[str, np.ndarray]:
        if policy.actor is not None:
            return self.episodes.scores(policy.actor)
        return {"return": self.episodes.play(table_policy(self.task, np.array([policy.table]))).returns}


def episode_scores(job: Job, policies: Sequence[SavedPolicy], count: int) -> dict[str, np.ndarray]:
    with ExitStack() as cleanup:
        cleanup.enter_context(threadpool_limits(1))
        cores = cleanup.enter_context(machine.claimed_cores(len(policies), None))
        pool = workers.WorkerPool(
            cleanup,
            lambda part: Examiner(job, policies[part], count),
            len(policies),
            cores,
            in_subprocess=cores > 1,
        )
        return joined(pool.submit("scores", {})())


def scores(job: Job, directory: Path, run: int | None, count: int) -> dict[str, dict[str, dict[str, float]]]:
    """Each run's mean scores, with intervals over episodes, and each setting's, with intervals over seeds.

    On a finite problem, the score is the exact one that training ended with.
    """
    stack = grid.expand(job)
    saved = load(directory)
    # If every run diverged, loading the first says why.
    usable = [k for k, failure in enumerate(saved[1]["failures"]) if failure is None] or [0]
    chosen = usable if run is None else [run]
    policies = [SavedPolicy(directory, k, saved) for k in chosen]
    if job.env.kind in ("gym", "log"):
        values = episode_scores(job, policies, count)
    else:
        summary = curves.read_summary(directory)
        name = summary["curve"]
        values = {name: np.array([[summary["runs"][k]["metrics"].get(name, np.nan)] for k in chosen])}
    samples = {
        f"run {k} (seed {stack[k].seed})": {m: x[n] for m, x in values.items()} for n, k in enumerate(chosen)
    }
    for setting, group in groupby(range(len(chosen)), lambda n: chosen[n] // job.runs):
        if len(members := list(group)) > 1:
            label = f"mean of {len(members)} runs {grid.label(stack[setting * job.runs].params)}".strip()
            samples[label] = {m: x[members].mean(1) for m, x in values.items()}
    return {
        label: {m: dict(zip(("value", "low", "high"), curves.bootstrap(x))) for m, x in sample.items()}
        for label, sample in samples.items()
    }
