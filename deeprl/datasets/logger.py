"""A behaviour policy's steps, as the arrays of a log."""

from contextlib import closing

import numpy as np
from threadpoolctl import threadpool_limits

from deeprl.envs.behaviors import Behavior
from deeprl.envs.collector import collector as make_collector
from deeprl.envs.task import Task
from deeprl.errors import UserError
from deeprl.memory import require_memory

BLOCK = 1000


def logged(task: Task, behavior: Behavior, seed: int, steps: int) -> dict[str, np.ndarray]:
    if task.codec.compound:
        raise UserError(f"a log holds Discrete actions or a Box of floats, not {task.codec.action_space}")
    # Rows are written one environment after another, so each should cover many episodes.
    envs = task.envs or int(np.clip(steps // (5 * (task.time_limit or BLOCK)), 1, 10))
    collector, codec, length, blocks = make_collector(task, [seed], envs), task.codec, -(-steps // envs), []
    with closing(collector.simulators), threadpool_limits(1):
        require_memory(20 * collector.layout.width * steps, f"{steps:,} steps")
        for start in range(0, length, BLOCK):
            blocks.append(collector.collect(min(BLOCK, length - start), behavior)[0, :-envs])
            if collector.failures[0] is not None:
                raise UserError(collector.failures[0].reason)
    by_env = np.concatenate(blocks).reshape(length, envs, -1).swapaxes(0, 1)
    collector.layout.fields(by_env)["last"][:, -1] = 1
    fields = collector.layout.fields(by_env.reshape(length * envs, -1)[:steps])
    terminated, last = fields["terminated"][:, 0] > 0, fields["last"][:, 0] > 0
    last[-1] = True
    return {
        "obs": codec.to_log(fields["obs"]),
        "action": codec.to_env(fields["action"]).reshape(steps, -1),
        "reward": fields["reward"][:, 0],
        "next_obs": codec.to_log(fields["next_obs"]),
        "terminated": terminated.astype(np.int8),
        "truncated": (last & ~terminated).astype(np.int8),
        "log_prob": fields["log_mu"][:, 0] - np.float32(codec.log_volume),
    }
