"""A behaviour policy turns uniform noise into actions, and gives their log-probabilities."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy import ndarray

from deeprl.envs.task import Task
from deeprl.seeding import generator

# (runs, envs, size) raw observations and (runs, envs, columns) noise to actions and log-probabilities.
Behavior = Callable[[ndarray, ndarray], tuple[ndarray, ndarray]]


def noise(seeds: Sequence[int], purpose: str, block: int, steps: int, *shape: int) -> ndarray:
    """(steps, runs, *shape) uniform noise, each run's from its own stream."""
    return np.stack([generator(s, purpose, block).random((steps, *shape), np.float32) for s in seeds], 1)


def uniform(task: Task) -> Behavior:
    count, discrete = task.codec.actions, task.codec.discrete
    log_prob = -math.log(count) if discrete else -count * math.log(2)

    def act(obs: ndarray, u: ndarray) -> tuple[ndarray, ndarray]:
        return task.codec.uniform(u), np.full((*u.shape[:-1], 1), log_prob, np.float32)

    return act
