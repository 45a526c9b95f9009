"""Rule-based controllers, such as write real logs: (…, size) observations to actions between −1 and 1."""

import numpy as np
from numpy import ndarray


def inverted_pendulum(obs: ndarray) -> ndarray:
    """Linear feedback."""
    return obs @ np.array([[0.3], [4], [0.4], [0.6]]) / 3


def pendulum(obs: ndarray) -> ndarray:
    """Pumps energy, then catches the pole near the top."""
    cos, sin, speed = np.moveaxis(obs, -1, 0)
    pump = -np.sign(speed + 1e-6) * np.clip(speed**2 / 6 + 5 * (cos - 1), -1, 1)
    return np.where(cos > 0.85, -5 * np.arctan2(sin, cos) - speed, pump)[..., None]


def reacher(obs: ndarray) -> ndarray:
    """Damped motion to the joint angles that reach the target, on the side that the elbow is on."""
    angles, x, y = np.arctan2(obs[..., 2:4], obs[..., :2]), obs[..., 4], obs[..., 5]
    bend = np.arccos(np.clip((x * x + y * y - 0.0221) / 0.022, -1, 1)).clip(max=2.8)
    elbow = np.copysign(bend, angles[..., 1])
    shoulder = np.arctan2(y, x) - np.arctan2(0.11 * np.sin(elbow), 0.1 + 0.11 * np.cos(elbow))
    turn = (shoulder - angles[..., 0] + np.pi) % (2 * np.pi) - np.pi
    return 0.15 * np.stack([turn, elbow - angles[..., 1]], -1) - 0.035 * obs[..., 6:8]


RULES = {"Reacher": reacher, "InvertedPendulum": inverted_pendulum, "Pendulum": pendulum}
