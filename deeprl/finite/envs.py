"""Finite problems as Gymnasium environments, and Gymnasium's toy-text tasks as finite MDPs."""

from typing import Any

import gymnasium as gym
import numpy as np

from deeprl.envs.inspection import is_plain
from deeprl.finite.mdp import MDP
from deeprl.finite.problems import Problem


class FiniteEnv(gym.Env):
    """Observations are state indices. An unavailable action is replaced by the first available one."""

    def __init__(self, source: MDP | Problem) -> None:
        self.mdp = source if isinstance(source, MDP) else source.mdp
        self.grid = None if isinstance(source, MDP) else source.action_grid
        self.observation_space = gym.spaces.Discrete(self.mdp.states)
        if self.grid is None:
            self.action_space = gym.spaces.Discrete(self.mdp.actions)
        else:
            self.cell = self.grid[1] - self.grid[0]
            self.action_space = gym.spaces.Box(self.grid[0] - self.cell / 2, self.grid[-1] + self.cell / 2)
        self.starts = np.cumsum(self.mdp.start)
        self.state = 0

    def _draw(self, cumulative: np.ndarray) -> int:
        return int(cumulative.searchsorted(self.np_random.random() * cumulative[-1], side="right"))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.state = self._draw(self.starts)
        return self.state, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict]:
        mdp = self.mdp
        if self.grid is not None:
            action = min(self.grid.searchsorted(action[0] - self.cell / 2), mdp.actions - 1)
        if not mdp.available[self.state, action]:
            action = mdp.available[self.state].argmax()
        pair = self.state * mdp.actions + action
        edge = mdp.offsets[pair] + self._draw(mdp.cumulative[mdp.offsets[pair] : mdp.offsets[pair + 1]])
        self.state = int(mdp.next_state[edge])
        return self.state, float(mdp.reward[edge]), bool(mdp.ends[edge]), False, {}


def toy_text_model(env: Any, discount: float) -> MDP | None:
    """The model that FrozenLake, Taxi and CliffWalking publish, unless something alters their steps."""
    if not is_plain(env):
        return None
    env = env.unwrapped
    toy = type(env).__module__.startswith("gymnasium.envs.toy_text") and hasattr(env, "P")
    if not toy or getattr(env, "fickle_passenger", False):
        return None
    edges = [(s, a, *edge) for s, row in env.P.items() for a, outcomes in row.items() for edge in outcomes]
    state, action, probability, next_state, reward, ends = zip(*edges)
    return MDP.from_edges(
        int(env.observation_space.n),
        int(env.action_space.n),
        *(state, action, next_state, probability, reward, discount),
        ends=ends,
        start=env.initial_state_distrib,
    )
