"""The one way in which learners and evaluators step a Gymnasium environment."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import gymnasium as gym
import numpy as np

from deeprl.envs.spaces import Codec
from deeprl.errors import UserError
from deeprl.seeding import OwnRandomness

SHIMMY = "for an environment with the old Gym API, wrap it with Shimmy (shimmy.GymV21CompatibilityV0)"


def _described(result: Any) -> str:
    return f"{len(result)} values" if isinstance(result, tuple) else f"one {type(result).__name__}"


def checked_reset(result: Any) -> tuple:
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict | None)):
        raise UserError(f"reset returned {_described(result)}: it must return (observation, info); {SHIMMY}")
    return tuple(result)


def checked_step(result: Any) -> tuple:
    if not (isinstance(result, tuple | list) and len(result) == 5):
        raise UserError(
            f"step returned {_described(result)}: it must return (observation, reward, terminated, "
            f"truncated, info); {SHIMMY}"
        )
    return tuple(result)


def _number(value: Any, what: str) -> float:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise UserError(f"step returned {value!r:.60} as {what}: it must be one number")
    return float(array.item())


class Adapter:
    """Checks all that an environment returns, and gives it random streams of its own.

    The environment is made at its first reset, so that what its constructor draws follows the seed too.

    Args:
        make: makes the environment.
        encode: checks an observation against its space, and converts it for the learner.
        generators: the process-wide generators that the environment draws from.
        masked: the codec that appends action masks to observations, if there are any.
        owned: whether closing this closes the environment.
    """

    def __init__(
        self,
        make: Callable[[], gym.Env],
        encode: Callable[[Any], Any],
        generators: tuple[str, ...],
        masked: Codec | None = None,
        owned: bool = True,
    ) -> None:
        self.masked, self.owned, self.info = masked, owned, dict[str, Any]()
        self.make, self.encode, self.generators = make, encode, generators
        self.env: Any = None
        self.success = np.nan  # what the last episode to end reported
        self.randomness: AbstractContextManager = nullcontext()

    def reset(self, seed: int | None = None) -> Any:
        if seed is not None and self.generators:
            self.randomness = OwnRandomness(seed, self.generators)
        try:
            with self.randomness:
                if self.env is None:
                    self.env = self.make()
                obs, self.info = checked_reset(self.env.reset(seed=seed))
                return self.masked.with_mask(self.encode(obs), self.info) if self.masked else self.encode(obs)
        except OSError as error:  # commands give our own failed I/O no traceback
            raise RuntimeError(f"the environment's reset failed: {error}") from error

    def step(self, action: Any) -> tuple[Any, float, bool, bool]:
        """The observation, the reward, and whether the episode terminated or was truncated."""
        try:
            if self.generators:
                with self.randomness:
                    result = self.env.step(action)
            else:
                result = self.env.step(action)
        except OSError as error:
            raise RuntimeError(f"the environment's step failed: {error}") from error
        if type(result) is not tuple or len(result) != 5:
            result = checked_step(result)
        obs, reward, terminated, truncated, self.info = result
        if type(reward) is not float:
            reward = (
                float(reward)
                if isinstance(reward, float | int | np.number)
                else _number(reward, "the reward")
            )
        if not (isinstance(terminated, bool | np.bool_) and isinstance(truncated, bool | np.bool_)):
            terminated, truncated = (
                bool(_number(terminated, "terminated")),
                bool(_number(truncated, "truncated")),
            )
        if (terminated or truncated) and "is_success" in (self.info or ()):
            self.success = _number(self.info["is_success"], 'info["is_success"]')
        obs = self.encode(obs)
        if self.masked:
            obs = self.masked.with_mask(obs, self.info, terminated or truncated)
        return obs, reward, terminated, truncated

    def close(self) -> None:
        if self.env is not None and self.owned:
            self.env.close()
