"""The settings of a PyTorch agent that follow from its task's facts, and never from the task's name."""

from typing import TYPE_CHECKING

import numpy as np

from deeprl.config.checks import fit_length
from deeprl.envs.spaces import Codec
from deeprl.envs.task import Task
from deeprl.errors import UserError
from deeprl.settings import Job

if TYPE_CHECKING:
    from deeprl.datasets.loading import PreparedLog

# On a log, by default. A mixed one's critic has more to tell apart.
FEWEST_UPDATES, FEWEST_IF_MIXED, MOST_ON_A_LOG = 3000, 8000, 12_000


def _check_actions(job: Job, codec: Codec) -> None:
    if ("discrete" if codec.discrete else "box") not in job.algo.agent.action_types:
        needed, given = ("continuous", "discrete") if codec.discrete else ("discrete", "continuous")
        others = f"cofpac, ace, offpac, sac and {'deep_bounded_ac' if codec.discrete else 'td3'}"
        raise UserError(f"algo={job.algo.name} needs {needed} actions; {others} take {given} ones")


def _default_steps(job: Job, codec: Codec, log: "PreparedLog | None") -> int:
    algo, size = job.algo, codec.action_columns
    if log is not None:
        fewest = FEWEST_UPDATES if log.data.draws is None else FEWEST_IF_MIXED
        updates = np.clip(log.data.count * size // 120, fewest, MOST_ON_A_LOG)
        return algo.warmup + int(updates * (algo.steps_per_update or 16))
    if job.behavior.name == "online":
        return max(100_000 * min(size, 3), 2 * algo.warmup)
    return max(50_000 if size < 3 else 1_000_000, 2 * algo.warmup)


def follow_task(
    job: Job, codec: Codec, task: Task | None, discount: float, log: "PreparedLog | None"
) -> None:
    """Fill in the settings that were left to the task's facts."""
    algo = job.algo
    _check_actions(job, codec)
    if task is not None and task.envs and job.env.kind != "log":
        algo.envs = task.envs
        if algo.fresh_batch:
            algo.steps_per_update, algo.warmup = algo.envs, -(-algo.warmup // algo.envs) * algo.envs
        if task.single and (job.runs > 1 or job.grid):
            raise UserError(
                "only one instance of this environment can exist, so a job has one run: give each seed and "
                "setting its own job"
            )
    if not job.steps:
        job.steps = _default_steps(job, codec, log)
        fit_length(job)
    if algo.critic.n_step is None:  # a thirtieth of the horizon, and at most 3
        algo.critic.n_step = max(1, round(1 / max(30 * (1 - discount), 1 / 3)))
    algo.critic.n_step = min(
        algo.critic.n_step, max(1, min(algo.warmup, algo.replay_size or algo.warmup) // algo.envs)
    )
