"""A task: how to make its environment, and what else is known about it."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from deeprl import seeding
from deeprl.envs import inspection
from deeprl.envs.adapter import Adapter
from deeprl.envs.encoding import Encoding
from deeprl.envs.spaces import Codec
from deeprl.errors import UserError

if TYPE_CHECKING:
    from deeprl.finite.problems import Problem

Factory = Callable[[], Any]  # of a Gymnasium environment, or of a vector of them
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
        obeys_masks: whether to look for an action mask in the environment's info.
        single: whether only one instance can exist. That is found out, unless it is given.
    """

    make: Factory
    discount: float
    interest: Interest | None = None
    problem: "Problem | None" = None
    fast: str | None = None
    seed_bits: int = 31
    is_stock: bool = False
    obeys_masks: bool = False
    single: bool = False
    encoding: Encoding | None = field(init=False, default=None)  # the observation's names, if it has any
    from_start: bool = field(init=False, default=False)  # whether only first steps have interest
    generators: tuple[str, ...] = field(init=False, default=())  # the global ones that it draws from
    repeats: bool = field(init=False, default=True)  # whether a trial is known to go the same way twice
    trial_seconds: float = field(init=False, default=0.0)

    def __post_init__(self) -> None:
        with seeding.OwnRandomness(0), ExitStack() as cleanup:
            self.example = example = self.make()  # for its spaces and limits
            cleanup.callback(example.close)
            self.codec = Codec(*inspection.spaces_of(example))
            inspection.refuse_running_statistics(example)
            self.time_limit = inspection.time_limit(example)
            self.vector = example.num_envs if isinstance(example, gym.vector.VectorEnv) else 0
            self.is_stock = self.is_stock and not self.single and inspection.is_plain(example)
            if not (self.is_stock or self.single) and self._is_the_only_one():
                cleanup.pop_all()
            discrete = self.codec.discrete or self.codec.compound
            if self.obeys_masks and discrete and inspection.gives_masks(example, self.codec):
                self.codec = Codec(self.codec.observation_space, self.codec.action_space, masked=True)
            self.close = cleanup.pop_all().close if self.single else cleanup.close
        self.repeats = not (self.vector or self.single)
        if not (self.is_stock or self.vector):
            self.generators = inspection.generators_used(self.trial, example)
        if self.repeats and not self.is_stock:
            began = time.monotonic()
            self.repeats = self.trial() == self.trial()
            self.trial_seconds = (time.monotonic() - began) / 2

    def _is_the_only_one(self) -> bool:
        """Sets `single`. True if the factory gives the same object again, which is then its caller's."""
        try:
            second = self.make()
        except Exception:
            self.single = True
            return False
        self.single = second.unwrapped is self.example.unwrapped
        if not self.single:
            second.close()
        return self.single

    @property
    def envs(self) -> int | None:
        """How many environments step together, if that is not for us to choose."""
        return self.vector or int(self.single) or None

    def instance(self) -> Any:
        """A new environment, or else the `single` one, which stays open until the task is closed."""
        return self.example if self.single else self.make()

    def trial(self) -> bytes:
        return inspection.trial(self.instance, self.codec, self.generators, not self.single)

    def adapter(self, encode: Callable[[Any], Any]) -> Adapter:
        masked = self.codec if self.codec.masked else None
        return Adapter(self.instance, encode, self.generators, masked, not self.single)

    def seed(self, seed: int, purpose: str, *indices: int) -> int:
        """A seed for one of a run's environments."""
        return seeding.integer(seed, purpose, *indices, bits=self.seed_bits)

    def interest_in(self, obs: np.ndarray) -> np.ndarray:
        """The interest of (..., size) observations."""
        if self.interest is None:
            own = None if self.problem is None else self.problem.interest
            return np.ones(obs.shape[:-1]) if own is None else obs @ own
        return interest_values(self.interest, obs[..., : self.codec.size])

    def notes(self) -> list[str]:
        note = (
            "The environment does not repeat itself when it is given the same seed, so neither will this job."
        )
        return [note] * (not self.repeats and not self.envs)
