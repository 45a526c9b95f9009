"""A saved PyTorch agent."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy import ndarray
from torch import Tensor

from deeprl import settings
from deeprl.agents import building
from deeprl.agents.base import Agent
from deeprl.config import conversion
from deeprl.config.conversion import Plain
from deeprl.envs.task import interest_values
from deeprl.errors import UserError
from deeprl.naming import resolve
from deeprl.nn import state
from deeprl.nn.actor import Policy
from deeprl.nn.numerics import torch_defaults
from deeprl.runs import migration, objects, storage
from deeprl.runs.saved import Saved
from deeprl.runs.storage import Arrays

CHUNK = 10_000  # rows that go through a network together


class SavedAgent(Saved):
    """One run of a PyTorch agent, built by its own class and filled with its saved state.

    Attributes:
        policy: the `nn.Module` from (1, batch, size) raw, flattened observations to a distribution.
        module: the whole agent, whose networks take scaled observations. It is built when first used.
    """

    def __init__(self, directory: Path, run: int, arrays: Arrays, metadata: Plain) -> None:
        super().__init__(directory, run, arrays, metadata)
        with torch_defaults():
            self.policy = migration.policy(self) if metadata["format"] == 1 else self._policy()
        if not all(parameter.isfinite().all() for parameter in self.policy.parameters()):
            raise UserError("this run had diverged when it was saved")

    def _settings(self, for_policy: bool) -> tuple[settings.Neural, Any]:
        """A built-in agent's policy needs none of the code that its other parts may name."""
        seed, params = self.metadata["runs"][self.run]
        config = conversion.updated({"algo": self.metadata["algo"]}, params)
        stock = for_policy and config["algo"]["agent"].startswith("deeprl.")
        used = ("algo.agent", "algo.encoder", "algo.actor.encoder")
        unused = [key for key, _ in conversion.leaves(config) if stock and key not in used]
        config = conversion.updated(config, objects.load(self.directory, config, but=unused))
        algo, features = conversion.to_algo(config["algo"])[0], storage.section(self.arrays, "spec/")
        return algo, building.make_spec(algo, self.codec, self.metadata["discount"], [seed], features)

    def _policy(self) -> Policy:
        algo, spec = self._settings(for_policy=True)
        if not building.has_stock_policy(algo):
            return self.module.policy()
        state.load(policy := building.make_policy(algo, spec), self.arrays)
        return policy

    @cached_property
    def module(self) -> Agent:
        with torch_defaults():
            if self.metadata["format"] == 1:
                return migration.saved_agent(self)
            agent = building.make_agent(*self._settings(for_policy=False))
            state.load(agent, self.arrays, building.TRAINING_ONLY)
            return agent

    def networks(self) -> Arrays:
        """The state of all its networks. Unlike `module`, this needs no code that only the critics name."""
        return (
            state.arrays(self.module, 1, building.TRAINING_ONLY)
            if self.metadata["format"] == 1
            else self.arrays
        )

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        if isinstance(self.codec.observation_space, spaces.Box) and np.size(observation) == self.codec.size:
            observation = np.reshape(observation, self.codec.observation_space.shape)
        raw = self._masked(self._encode(observation)[None], None if action_mask is None else [action_mask])
        return self.codec.for_steps(self.policy.greedy(raw[None])[0])[0]

    def _finite(self, flat: ndarray) -> ndarray:
        if not np.isfinite(flat := flat.astype(np.float32)).all():
            raise UserError(f"the policy takes finite observations of {self.codec.observation_space}")
        return flat

    def _encode(self, observation: Any) -> ndarray:
        return self._finite(self.codec.flatten(observation))

    def _batch(self, observations: Any) -> ndarray:
        space = self.codec.observation_space
        if isinstance(space, spaces.Box) and tuple(getattr(observations, "shape", ())[1:]) == space.shape:
            return self._finite(np.asarray(observations).reshape(len(observations), -1))
        return super()._batch(observations)

    @staticmethod
    def _apply(function: Callable[..., Tensor], *rows: ndarray) -> ndarray:
        chunks = zip(*(torch.as_tensor(x, dtype=torch.float32)[None].split(CHUNK, 1) for x in rows))
        with torch.no_grad():
            return torch.cat([function(*chunk)[0] for chunk in chunks]).numpy()

    def _act(self, raw: ndarray, rng: np.random.Generator | None) -> ndarray:
        if rng is None or not self.policy.stochastic:
            return self.codec.to_env(self._apply(lambda x: self.policy(x).greedy(), raw))
        noise = rng.random((len(raw), self.codec.action_columns))
        return self.codec.to_env(self._apply(lambda x, u: self.policy(x).sample(u), raw, noise))

    def _probabilities(self, raw: ndarray, actions: ndarray) -> ndarray:
        if self.codec.compound and not self.codec.discrete:
            raise UserError(
                "this policy rounds a continuous action, so its probabilities have no closed form"
            )
        if not self.policy.stochastic:
            if not self.codec.discrete:
                raise UserError("this policy is deterministic, so it has no density")
            return 1.0 * (self._apply(lambda x: self.policy(x).greedy(), raw) == actions)[:, 0]
        log_prob = self._apply(lambda x, a: self.policy(x).log_prob(a), raw, actions)[:, 0]
        inside = self.codec.discrete | (abs(actions) <= 1 + 1e-6).all(1)
        return inside * np.exp(log_prob.astype(float) - self.codec.log_volume)

    def _value(self, raw: ndarray) -> ndarray:
        agent = self.module
        return self._apply(lambda x: agent.scaler.raw_value(agent.value(agent.scaler(x))), raw)[:, 0]

    def _q(self, raw: ndarray, actions: ndarray) -> ndarray:
        agent = self.module
        return self._apply(lambda x, a: agent.scaler.raw_value(agent.q(agent.scaler(x), a)), raw, actions)[
            :, 0
        ]

    def _emphasis(self, raw: ndarray) -> ndarray:
        agent, config, interest = self.module, {"env": self.metadata["env"]}, np.ones(len(raw))
        if "interest" in self.arrays:
            interest = raw @ self.arrays["interest"][0]
        elif name := conversion.updated(config, objects.load(self.directory, config))["env"]["interest"]:
            interest = interest_values(resolve(name, "env.interest"), raw[:, : self.codec.size])
        return self._apply(lambda x, i: agent.emphasis(agent.scaler(x), i), raw, interest[:, None])[:, 0]
