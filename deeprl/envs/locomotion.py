"""Gymnasium's planar locomotion tasks, with their observations and rewards computed for all at once.

The physics is the same MuJoCo call, and Gymnasium still does the resets. Its Python around each step
costs about as much as the step. A test holds the transitions to Gymnasium's.
"""

from typing import Any, NamedTuple

import mujoco
import numpy as np
from numpy import ndarray

from deeprl.envs.simulators import GymSimulators
from deeprl.envs.task import Task

ANY = (-np.inf, np.inf)


class Gait(NamedTuple):
    """The reward is the forward speed, less a control cost, plus a bonus while within all three ranges."""

    control_cost: float
    hidden_positions: int = 1
    top_speed: float = np.inf  # of what is observed
    bonus: float = 0.0
    height: tuple[float, float] = ANY
    angle: tuple[float, float] = ANY
    others: tuple[float, float] = ANY


GAITS = {
    "HalfCheetah-v5": Gait(0.1),
    "Swimmer-v5": Gait(1e-4, hidden_positions=2),
    "Hopper-v5": Gait(1e-3, 1, 10, 1, height=(0.7, np.inf), angle=(-0.2, 0.2), others=(-100, 100)),
    "Walker2d-v5": Gait(1e-3, 1, 10, 1, height=(0.8, 2), angle=(-1, 1)),
}


class Walkers(GymSimulators):
    def __init__(self, task: Task, count: int) -> None:
        super().__init__(task, count)
        super().reset(range(count), [0] * count)  # which makes the environments
        bodies: list[Any] = [adapter.env.unwrapped for adapter in self.envs]
        self.gait, self.limit, self.first = GAITS[str(task.fast)], task.time_limit, bodies[0]
        self.bodies = [(body.data, body.data.ctrl, body.data.qpos, body.data.qvel) for body in bodies]
        self.positions = self.first.model.nq
        others = [self.gait.others] * (self.positions + self.first.model.nv - 3)
        self.low, self.high = np.transpose([ANY, self.gait.height, self.gait.angle, *others])
        self.age = np.zeros(count, int)

    def reset(self, which: Any, seeds: Any = None) -> None:
        super().reset(which, seeds)
        self.age[list(which)] = 0

    def step(self, actions: ndarray, active: ndarray) -> tuple[ndarray, ndarray, ndarray]:
        gait, model, frames, split = self.gait, self.first.model, self.first.frame_skip, self.positions
        own = self.codec.to_env(actions)
        state = np.zeros((len(active), len(self.low)))
        start = np.zeros(len(active))
        for k in active.nonzero()[0].tolist():
            data, control, position, velocity = self.bodies[k]
            control[:], start[k] = own[k], position[0]
            mujoco.mj_step(model, data, frames)
            state[k, :split], state[k, split:] = position, velocity
        healthy = ((self.low < state) & (state < self.high)).all(1)
        speed, cost = (state[:, 0] - start) / self.first.dt, gait.control_cost * np.square(own).sum(1)
        state[:, split:] = state[:, split:].clip(-gait.top_speed, gait.top_speed)
        self.obs[active] = state[active, gait.hidden_positions :]
        self.age += active
        reward = active * (speed + gait.bonus * healthy - cost)
        return reward, active & ~healthy & (gait.bonus > 0), active & (self.age == self.limit)
