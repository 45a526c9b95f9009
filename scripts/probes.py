"""Small stand-ins for what users bring, for `bench.py features`."""

from typing import Any

import gymnasium as gym
import numpy as np

from deeprl.agents.actor_critic import ActorCritic


class Own(ActorCritic):
    """COF-PAC as a user's class."""


class Screen(gym.Env):
    """Shows random images, and so costs next to nothing itself."""

    action_space = gym.spaces.Discrete(4)

    def __init__(self, side: int) -> None:
        self.observation_space = gym.spaces.Box(0, 255, (side, side, 3), np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self.np_random.integers(0, 256, self.observation_space.shape, np.uint8), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        return self.reset()[0], float(action == 0), False, False, {}


gym.register("Screen-v0", Screen, max_episode_steps=50)
