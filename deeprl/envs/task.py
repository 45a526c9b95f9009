"""A task: how to make its environment, and what else is known about it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from deeprl import seeding
from deeprl.envs import inspection
from deeprl.envs.adapter import Adapter
from deeprl.envs.spaces import Codec
from deeprl.errors import UserError

if TYPE_CHECKING:
    from deeprl.finite.problems import Problem

Factory = Callable[[], gym.Env]
Interest = Callable[[np.ndarray], Any]


def interest_values(interest: Interest, obs: np.ndarray) -> np.ndarray:
    flat = obs.reshape(-1, obs.shape[-1])
    values = np.asarray(interest(flat), float).ravel()
    if values.size != len(flat) or not (np.isfinite(values) & (values >= 0)).all():
        raise UserError("env.interest must map (N, size) observations to N finite values, none negative")
    return values.reshape(obs.shape[:-1])


@dataclass
class Task:
    """Making one checks the environment, and refuses it if it breaks Gymnasium's API.

    Attributes:
        make: makes a new environment.
        discount: the training discount.
        interest: maps (N, size) flat observations to N weights.
        problem: the finite problem behind the environment, if there is one.
        fast: the id of a faster equivalent in `simulators.FAST`.
        seed_bits: the size of the seeds that the environment is given.
        is_stock: whether it is Gymnasium's or ours with its default arguments, and so known to be a
            function of its seed and actions. Any other is tried out first.
    """

    make: Factory
    discount: float
    interest: Interest | None = None
    problem: "Problem | None" = None
    fast: str | None = None
    seed_bits: int = 31
    is_stock: bool = False
    generators: tuple[str, ...] = field(init=False, default=())  # the global ones that it draws from
    repeats: bool = field(init=False, default=True)  # whether a trial went the same way twice
    trial_seconds: float = field(init=False, default=0.0)

    def __post_init__(self) -> None:
        with seeding.OwnRandomness(0):
            self.example = self.make()  # for its spaces and limits; it is never stepped
        self.example.close()
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(self.example, name, None), gym.Space):
                raise UserError(f"the environment needs an {name} from gymnasium.spaces")
        inspection.refuse_running_statistics(self.example)
        self.codec = Codec(self.example.observation_space, inspection.action_space(self.example))
        self.time_limit = inspection.time_limit(self.example)
        self.is_stock = self.is_stock and inspection.is_plain(self.example)
        if not self.is_stock:
            self.generators = inspection.generators_used(self._new, self.codec, self.example)
            began = time.monotonic()
            self.repeats = self.trial() == self.trial()
            self.trial_seconds = (time.monotonic() - began) / 2

    def _new(self) -> gym.Env:
        env = self.make()
        if env.unwrapped is self.example.unwrapped:
            raise UserError("the environment factory must make a new environment each time it is called")
        return env

    def trial(self) -> bytes:
        return inspection.trial(self._new, self.codec, self.generators)

    def adapter(self, encode: Callable[[Any], Any]) -> Adapter:
        return Adapter(self._new, encode, self.generators)

    def seed(self, seed: int, purpose: str, *indices: int) -> int:
        """A seed for one of a run's environments."""
        return seeding.integer(seed, purpose, *indices, bits=self.seed_bits)

    def interest_in(self, obs: np.ndarray) -> np.ndarray:
        """The interest of (..., size) observations."""
        if self.interest is None:
            own = None if self.problem is None else self.problem.interest
            return np.ones(obs.shape[:-1]) if own is None else obs @ own
        return interest_values(self.interest, obs)

    def notes(self) -> list[str]:
        note = (
            "The environment does not repeat itself when it is given the same seed, so neither will this job."
        )
        return [note] * (not self.repeats)
