"""Gymnasium's locomotion tasks, with their observations and rewards computed for all at once.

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


class Bodies(GymSimulators):
    """What all these tasks share. `age` counts each one's steps since its reset."""

    def __init__(self, task: Task, count: int) -> None:
        super().__init__(task, count)
        super().reset(range(count), [0] * count)  # which makes the environments
        bodies: list[Any] = [adapter.env.unwrapped for adapter in self.envs]
        self.data, self.first = [body.data for body in bodies], bodies[0]
        self.limit, self.age = task.time_limit, np.zeros(count, int)

    def reset(self, which: Any, seeds: Any = None) -> None:
        super().reset(which, seeds)
        self.age[list(which)] = 0

    def move(self, which: list[int], controls: ndarray) -> tuple[ndarray, ndarray, ndarray]:
        """Step these bodies. Returns their observations, rewards, and whether they have fallen."""
        raise NotImplementedError

    def step(self, actions: ndarray, active: ndarray) -> tuple[ndarray, ndarray, ndarray]:
        reward, fallen = np.zeros(len(active)), np.zeros(len(active), bool)
        if which := active.nonzero()[0].tolist():
            self.obs[active], reward[active], fallen[active] = self.move(
                which, self.codec.to_env(actions[active])
            )
        self.age += active
        return reward, fallen, active & (self.age == self.limit)


class Walkers(Bodies):
    """The tasks in a plane."""

    def __init__(self, task: Task, count: int) -> None:
        super().__init__(task, count)
        self.gait, self.positions = GAITS[str(task.fast)], self.first.model.nq
        self.views = [(data, data.ctrl, data.qpos, data.qvel) for data in self.data]
        others = [self.gait.others] * (self.positions + self.first.model.nv - 3)
        self.low, self.high = np.transpose([ANY, self.gait.height, self.gait.angle, *others])

    def move(self, which: list[int], controls: ndarray) -> tuple[ndarray, ndarray, ndarray]:
        gait, model, frames, split = self.gait, self.first.model, self.first.frame_skip, self.positions
        state, start = np.zeros((len(which), len(self.low))), np.zeros(len(which))
        for n, k in enumerate(which):
            data, control, position, velocity = self.views[k]
            control[:], start[n] = controls[n], position[0]
            mujoco.mj_step(model, data, frames)
            state[n, :split], state[n, split:] = position, velocity
        healthy = ((self.low < state) & (state < self.high)).all(1)
        speed, cost = (state[:, 0] - start) / self.first.dt, gait.control_cost * np.square(controls).sum(1)
        state[:, split:] = state[:, split:].clip(-gait.top_speed, gait.top_speed)
        return (
            state[:, gait.hidden_positions :],
            speed + gait.bonus * healthy - cost,
            ~healthy & (gait.bonus > 0),
        )


class Solids(Bodies):
    """The tasks in three dimensions, which also observe their contact forces."""

    FIELDS: tuple[str, ...]  # of MuJoCo's data; the first places the body

    def __init__(self, task: Task, count: int) -> None:
        super().__init__(task, count)
        self.views = [[getattr(data, name) for data in self.data] for name in self.FIELDS]

    def simulate(self, which: list[int], controls: ndarray) -> list[ndarray]:
        """The first field before the step, and then every field after it."""
        before, model = np.array([self.views[0][k] for k in which]), self.first.model
        for k, control in zip(which, controls):
            self.data[k].ctrl[:] = control
            mujoco.mj_step(model, self.data[k], self.first.frame_skip)
            mujoco.mj_rnePostConstraint(model, self.data[k])
        return [before, *(np.array([field[k] for k in which]) for field in self.views)]


def _joined(*parts: ndarray) -> ndarray:
    return np.hstack([part.reshape(len(part), -1) for part in parts])


class Ants(Solids):
    FIELDS = ("xpos", "qpos", "qvel", "cfrc_ext")

    def move(self, which: list[int], controls: ndarray) -> tuple[ndarray, ndarray, ndarray]:
        before, after, position, velocity, forces = self.simulate(which, controls)
        speed, forces = (after[:, 1, 0] - before[:, 1, 0]) / self.first.dt, forces.clip(-1, 1)
        finite = np.isfinite(_joined(position, velocity)).all(1)
        healthy = finite & (position[:, 2] >= 0.2) & (position[:, 2] <= 1)
        cost = 0.5 * np.square(controls).sum(1) + 5e-4 * np.square(_joined(forces)).sum(1)
        return _joined(position[:, 2:], velocity, forces[:, 1:]), speed + healthy - cost, ~healthy


class Humanoids(Solids):
    FIELDS = ("xipos", "qpos", "qvel", "cinert", "cvel", "qfrc_actuator", "cfrc_ext")

    def move(self, which: list[int], controls: ndarray) -> tuple[ndarray, ndarray, ndarray]:
        before, after, position, velocity, inertia, motion, actuation, forces = self.simulate(which, controls)
        mass = self.first.model.body_mass
        speed = ((after - before)[..., 0] * mass).sum(1) / mass.sum() / self.first.dt
        healthy = (position[:, 2] > 1) & (position[:, 2] < 2)
        cost = 0.1 * np.square(controls, dtype=float).sum(1)
        cost += np.minimum(5e-7 * np.square(_joined(forces)).sum(1), 10)
        obs = _joined(
            position[:, 2:], velocity, inertia[:, 1:], motion[:, 1:], actuation[:, 6:], forces[:, 1:]
        )
        return obs, 1.25 * speed + 5 * healthy - cost, ~healthy
