"""A row of environments, stepped together. Nothing resets by itself, so no reset is ever a transition."""

import pkgutil
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy import ndarray

from deeprl.envs.task import Task
from deeprl.envs.vector import VectorSimulators

# Faster equivalents of Gymnasium's simulators, by id. They are imported only when used.
FAST = {
    **dict.fromkeys(("Reacher-v4", "Reacher-v5"), "deeprl.envs.reacher:Reachers"),
    **dict.fromkeys(
        ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Swimmer-v5"), "deeprl.envs.locomotion:Walkers"
    ),
    "Ant-v5": "deeprl.envs.locomotion:Ants",
    "Humanoid-v5": "deeprl.envs.locomotion:Humanoids",
    "a finite MDP": "deeprl.envs.model:ModelSimulators",
}


class Simulators(Protocol):
    """`obs` holds each one's current flat observation; `step` returns rewards and the two end flags."""

    obs: ndarray

    @property
    def success(self) -> ndarray:
        """`info["is_success"]` at the end of each one's last episode, or NaN."""

    def reset(self, which: Sequence[int], seeds: Sequence[int] | None = None) -> None: ...
    def step(self, actions: ndarray, active: ndarray) -> tuple[ndarray, ndarray, ndarray]: ...
    def close(self) -> None: ...


class GymSimulators:
    def __init__(self, task: Task, count: int) -> None:
        self.codec = task.codec
        self.envs = [task.adapter(task.codec.flatten) for _ in range(count)]
        self.obs = np.zeros((count, self.codec.observations), np.float32)

    @property
    def success(self) -> ndarray:
        return np.array([env.success for env in self.envs])

    def reset(self, which: Sequence[int], seeds: Sequence[int] | None = None) -> None:
        for n, k in enumerate(which):
            self.obs[k] = self.envs[k].reset(None if seeds is None else seeds[n])

    def step(self, actions: ndarray, active: ndarray) -> tuple[ndarray, ndarray, ndarray]:
        chosen, envs, obs = self.codec.for_steps(actions), self.envs, self.obs
        reward, (terminated, truncated) = np.zeros(len(envs)), np.zeros((2, len(envs)), bool)
        for k in active.nonzero()[0].tolist():
            obs[k], reward[k], terminated[k], truncated[k] = envs[k].step(chosen[k])
        return reward, terminated, truncated

    def close(self) -> None:
        for env in self.envs:
            env.close()


def simulators(task: Task, count: int) -> Simulators:
    if task.vector:
        return VectorSimulators(task)
    return (pkgutil.resolve_name(FAST[task.fast]) if task.fast else GymSimulators)(task, count)
