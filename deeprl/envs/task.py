"""A task: how to make its environment, and what else is known about it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from deeprl.envs.spaces import Codec
from deeprl.errors import UserError
from deeprl.settings import Env

if TYPE_CHECKING:
    from deeprl.finite.problems import Problem

Factory = Callable[[], gym.Env]
Interest = Callable[[np.ndarray], Any]


def gym_factory(env: Env, factory: Factory | None = None, **extra: Any) -> Factory:
    """Makes `env.id`, or calls the user's `factory`."""

    def make() -> gym.Env:
        if factory is not None:
            made = factory()
            if not isinstance(made, gym.Env):
                raise UserError(f"the environment factory returned {made!r}, not a gymnasium.Env")
            return gym.wrappers.TimeLimit(made, env.max_episode_steps) if env.max_episode_steps else made
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                options = {"disable_env_checker": True} | env.kwargs | extra
                return gym.make(str(env.id), env.max_episode_steps, **options)
        except (gym.error.Error, ImportError, TypeError) as error:
            raise UserError(f"cannot make env.id={env.id}: {error}") from None

    return make


def interest_values(interest: Interest, obs: np.ndarray) -> np.ndarray:
    flat = obs.reshape(-1, obs.shape[-1])
    values = np.asarray(interest(flat), float).ravel()
    if values.size != len(flat) or not (np.isfinite(values) & (values >= 0)).all():
        raise UserError("env.interest must map (N, size) observations to N finite values, none negative")
    return values.reshape(obs.shape[:-1])


@dataclass
class Task:
    """`interest` maps (N, size) flat observations to N weights. `fast` is its id in `simulators.FAST`."""

    make: Factory
    discount: float
    interest: Interest | None = None
    problem: "Problem | None" = None
    fast: str | None = None

    @cached_property
    def example(self) -> gym.Env:
        """An instance to read spaces and limits from. It is never stepped."""
        env = self.make()
        env.close()
        return env

    @cached_property
    def codec(self) -> Codec:
        return Codec(self.example.observation_space, self.example.action_space)

    @cached_property
    def time_limit(self) -> int | None:
        env, limits = self.example, []
        while isinstance(env, gym.Wrapper):
            if isinstance(env, gym.wrappers.TimeLimit):
                limits.append(env._max_episode_steps)
            env = env.env
        return min(limits, default=None)

    def interest_in(self, obs: np.ndarray) -> np.ndarray:
        """The interest of (..., size) observations."""
        if self.interest is None:
            own = None if self.problem is None else self.problem.interest
            return np.ones(obs.shape[:-1]) if own is None else obs @ own
        return interest_values(self.interest, obs)
