"""A behaviour policy turns uniform noise into actions, and gives their log-probabilities."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy import ndarray

from deeprl.envs.task import Task
from deeprl.seeding import generator

# (runs, envs, size) raw observations and (runs, envs, columns) noise to actions and log-probabilities.
Behavior = Callable[[ndarray, ndarray], tuple[ndarray, ndarray]]
LONGEST_HOLDS = (50, 8)  # a car on a hill needs long pushes, and a pendulum short ones


def noise(seeds: Sequence[int], purpose: str, block: int, steps: int, *shape: int) -> ndarray:
    """(steps, runs, *shape) uniform noise, each run's from its own stream."""
    return np.stack([generator(s, purpose, block).random((steps, *shape), np.float32) for s in seeds], 1)


def uniform(task: Task) -> Behavior:
    codec = task.codec

    def act(obs: ndarray, u: ndarray) -> tuple[ndarray, ndarray]:
        log_prob = -np.log(codec.choices(obs)) if codec.discrete else -codec.actions * math.log(2)
        return codec.uniform(u, obs), np.full((*u.shape[:-1], 1), log_prob, np.float32)

    return act


def held_noise(seeds: Sequence[int], block: int, steps: int, envs: int, columns: int) -> ndarray:
    """As `noise`, but each environment keeps a value for up to one of the `LONGEST_HOLDS`, in turn."""
    values = noise(seeds, "held", block, steps, envs, columns)
    longest = np.take(LONGEST_HOLDS, np.arange(envs) + block // 4, mode="wrap")[:, None]
    ends = (noise(seeds, "holds", block, steps, envs, 1) * longest + 1).astype(int).cumsum(0)
    return np.take_along_axis(values, (ends[:, None] <= np.arange(steps)[:, None, None, None]).sum(0), 0)
