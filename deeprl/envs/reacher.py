"""Gymnasium's Reacher, some forty times faster.

The arm is two planar links with one soft joint limit, so MuJoCo's equations have a closed form. This
integrates them as MuJoCo does (RK4), with the constants read from Gymnasium's own model and the
resets left to Gymnasium. A test holds the transitions to Gymnasium's; final scores never use it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from gymnasium.utils.seeding import np_random
from numpy import ndarray

from deeprl.envs.task import Task


class Arm(NamedTuple):
    # The inertia matrix is [[shoulder + 2k, elbow + k], [elbow + k, elbow + armature]], k = coupling·cos θ₂.
    shoulder: float
    elbow: float
    coupling: float
    armature: float
    damping: float
    gear: float
    upper_length: float
    lower_length: float
    # The elbow's limit: MuJoCo's spring, damper, impedance curve and inverse inertia.
    limit: float
    stiffness: float
    viscosity: float
    low_impedance: float
    high_impedance: float
    width: float
    inverse_inertia: float
    timestep: float
    frame_skip: int


def _arm(env: Any) -> Arm:
    import mujoco

    model, data = env.model, mujoco.MjData(env.model)

    def inertia(angle: float) -> ndarray:
        data.qpos[1], columns = angle, np.zeros((2, model.nv))
        mujoco.mj_forward(model, data)
        for column, unit in zip(columns, np.eye(model.nv)):
            mujoco.mj_mulM(model, data, column, unit)
        return columns

    bent, straight = inertia(np.pi / 2), inertia(0.0)
    (time_constant, ratio), (low, high, width) = model.jnt_solref[1], model.jnt_solimp[1, :3]
    return Arm(
        *(bent[0, 0], bent[0, 1], straight[0, 1] - bent[0, 1], model.dof_armature[1]),
        *(model.dof_damping[1], model.actuator_gear[1, 0]),
        *(model.body("body1").pos[0], model.body("fingertip").pos[0]),
        *(model.jnt_range[1, 1], (high * time_constant * ratio) ** -2, 2 / (high * time_constant)),
        *(low, high, width, model.dof_invweight0[1], model.opt.timestep, env.frame_skip),
    )


@numba.njit(cache=True)
def _acceleration(arm: Arm, angle: float, v1: float, v2: float, u1: float, u2: float) -> tuple[float, float]:
    k, h = arm.coupling * np.cos(angle), arm.coupling * np.sin(angle)
    m11, m12, m22 = arm.shoulder + 2 * k, arm.elbow + k, arm.elbow + arm.armature
    f1 = arm.gear * u1 - arm.damping * v1 + h * v2 * (2 * v1 + v2)
    f2 = arm.gear * u2 - arm.damping * v2 - h * v1 * v1
    determinant = m11 * m22 - m12 * m12
    depth = abs(angle) - arm.limit
    if depth > 0:
        inward, x = -np.sign(angle), min(depth / arm.width, 1.0)
        ramp = 2 * x * x if x < 0.5 else 1 - 2 * (1 - x) ** 2
        impedance = arm.low_impedance + (arm.high_impedance - arm.low_impedance) * ramp
        wanted = arm.stiffness * impedance * depth - arm.viscosity * inward * v2
        free = inward * (m11 * f2 - m12 * f1) / determinant
        softness = arm.inverse_inertia * (1 - impedance) / impedance
        f2 += inward * max(0.0, (wanted - free) / (m11 / determinant + softness))
    return (m22 * f1 - m12 * f2) / determinant, (m11 * f2 - m12 * f1) / determinant


@numba.njit(cache=True)
def _observe(arm: Arm, state: ndarray, p1: float, p2: float, obs: ndarray) -> None:
    """`state` is (θ₁, θ₂, target, velocities, fingertip − target); the fingertip is at angles (p1, p2)."""
    state[6] = arm.upper_length * np.cos(p1) + arm.lower_length * np.cos(p1 + p2) - state[2]
    state[7] = arm.upper_length * np.sin(p1) + arm.lower_length * np.sin(p1 + p2) - state[3]
    obs[0], obs[1], obs[2], obs[3] = np.cos(state[0]), np.cos(state[1]), np.sin(state[0]), np.sin(state[1])
    for k in range(2, 8):
        obs[k + 2] = state[k]


@numba.njit(cache=True, nogil=True)
def _step(arm: Arm, states: ndarray, actions: ndarray, active: ndarray, obs: ndarray, v4: bool) -> ndarray:
    rewards, dt = np.zeros(len(states)), arm.timestep
    for n in range(len(states)):
        if not active[n]:
            continue
        s, u1, u2 = states[n], actions[n, 0], actions[n, 1]
        before, p1, p2 = np.hypot(s[6], s[7]), s[0], s[1]
        for _ in range(arm.frame_skip):
            q1, q2, v1, v2 = s[0], s[1], s[4], s[5]
            w1 = w2 = a1 = a2 = 0.0
            for reach, weight in ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)):
                p1, p2 = q1 + reach * dt * w1, q2 + reach * dt * w2
                w1, w2 = v1 + reach * dt * a1, v2 + reach * dt * a2
                a1, a2 = _acceleration(arm, p2, w1, w2, u1, u2)
                s[0], s[1] = s[0] + weight * dt * w1, s[1] + weight * dt * w2
                s[4], s[5] = s[4] + weight * dt * a1, s[5] + weight * dt * a2
        _observe(arm, s, p1, p2, obs[n])  # MuJoCo leaves body positions at RK4's last stage
        rewards[n] = -(before if v4 else np.hypot(s[6], s[7])) - u1 * u1 - u2 * u2
    return rewards


class Reachers:
    def __init__(self, task: Task, count: int) -> None:
        self.codec, self.limit = task.codec, task.time_limit
        self.env: Any = task.make().unwrapped
        self.arm = _arm(self.env)
        self.generators: dict[int, np.random.Generator] = {}
        self.states, self.age = np.zeros((count, 8)), np.zeros(count, int)
        self.obs = np.zeros((count, self.codec.observations), np.float32)
        self.success = np.full(count, np.nan)

    def reset(self, which: Sequence[int], seeds: Sequence[int] | None = None) -> None:
        data = self.env.data
        for n, k in enumerate(which):
            if seeds is not None:
                self.generators[k] = np_random(seeds[n])[0]
            self.env.np_random = self.generators[k]
            self.obs[k] = obs = self.env.reset_model()
            self.states[k, :4], self.states[k, 4:], self.age[k] = data.qpos, obs[6:10], 0

    def step(self, actions: ndarray, active: ndarray) -> tuple[ndarray, ndarray, ndarray]:
        v4 = self.codec.observations == 11  # which charges for the distance before the step
        reward = _step(self.arm, self.states, self.codec.to_env(actions), active, self.obs, v4)
        self.age += active
        return reward, np.zeros_like(active), active & (self.age == self.limit)

    def close(self) -> None:
        self.env.close()
