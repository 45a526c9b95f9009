"""A saved PyTorch agent."""

from collections.abc import Callable, Sequence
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
from deeprl.envs.encoding import Encoding, as_text, positions
from deeprl.envs.task import interest_values
from deeprl.errors import UserError
from deeprl.naming import resolve
from deeprl.nn import state
from deeprl.nn.actor import Policy
from deeprl.nn.numerics import torch_defaults
from deeprl.runs import linear_rule, migration, objects, storage
from deeprl.runs.saved import Saved
from deeprl.runs.storage import Arrays
from deeprl.text import abridged

CHUNK = 10_000  # rows that go through a network together


class SavedAgent(Saved):
    """One run of a PyTorch agent, built by its own class and filled with its saved state.

    Attributes:
        policy: the `nn.Module` from (1, batch, size) raw, flattened observations to a distribution.
        module: the whole agent, whose networks take scaled observations. It is built when first used.
    """

    def __init__(self, directory: Path, run: int, arrays: Arrays, metadata: Plain) -> None:
        super().__init__(directory, run, arrays, metadata)
        self.encoding = Encoding.of(metadata)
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
        discount = self.metadata["discount"]
        return algo, building.make_spec(algo, self.codec, discount, [seed], features, self.encoding)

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
        space = self.codec.observation_space
        if not self.encoding and isinstance(space, spaces.Box) and np.size(observation) == self.codec.size:
            observation = np.reshape(observation, space.shape)
        raw = self._masked(self._encode(observation)[None], None if action_mask is None else [action_mask])
        with torch.autocast("cpu", enabled=False):
            action = self.codec.for_steps(self.policy.greedy(raw[None])[0])[0]
        return self._labels[action] if self._labels else action

    def rule(self) -> linear_rule.Rule:
        """A linear actor's coefficients, by output and then by term, in the observation's own units."""
        if self.metadata["format"] == 1 or not building.has_stock_policy((own := self._settings(True))[0]):
            raise UserError("only a built-in agent's run of format 2 has a rule")
        return linear_rule.coefficients(self.policy, own[1], self.codec)

    @property
    def _labels(self) -> Sequence[Any] | None:
        return self.encoding.actions if self.encoding else None

    def _finite(self, flat: ndarray) -> ndarray:
        if not np.isfinite(flat := flat.astype(np.float32)).all():
            raise UserError(f"the policy takes finite observations of {self.codec.observation_space}")
        return flat

    def _encode(self, observation: Any) -> ndarray:
        return self._finite((self.encoding.encode if self.encoding else self.codec.flatten)(observation))

    def _batch(self, observations: Any) -> ndarray:
        space, encoding = self.codec.observation_space, self.encoding
        plain = not encoding or (not encoding.categories and isinstance(observations, ndarray | Tensor))
        shape = tuple(getattr(observations, "shape", ()))
        if plain and isinstance(space, spaces.Box) and shape[1:] == space.shape:
            return self._finite(np.asarray(observations).reshape(len(observations), -1))
        return super()._batch(encoding.batch(observations) if encoding else observations)

    def _actions(self, actions: Any, count: int) -> ndarray:
        if self._labels:
            known = positions(self._labels)
            actions = [known.get(as_text(action), -1) for action in np.ravel(actions)]
            if len(actions) != count or min(actions) < 0:
                raise UserError(f"give one of {abridged(self._labels)} for each of the {count} observations")
        return super()._actions(actions, count)

    @staticmethod
    def _apply(function: Callable[..., Tensor], *rows: ndarray) -> ndarray:
        chunks = zip(*(torch.as_tensor(x, dtype=torch.float32)[None].split(CHUNK, 1) for x in rows))
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return torch.cat([function(*chunk)[0] for chunk in chunks]).numpy()

    def _act(self, raw: ndarray, rng: np.random.Generator | None) -> ndarray:
        if rng is None or not self.policy.stochastic:
            actions = self._apply(lambda x: self.policy(x).greedy(), raw)
        else:
            noise = rng.random((len(raw), self.codec.action_columns))
            actions = self._apply(lambda x, u: self.policy(x).sample(u), raw, noise)
        own = self.codec.to_env(actions)
        return np.array(self._labels)[own] if self._labels else own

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
        value = self._apply(lambda x: agent.scaler.raw_value(agent.value(agent.scaler(x))), raw)
        return value[:, 0] * self.metadata.get("sign", 1)

    def _q(self, raw: ndarray, actions: ndarray) -> ndarray:
        agent = self.module
        q = self._apply(lambda x, a: agent.scaler.raw_value(agent.q(agent.scaler(x), a)), raw, actions)
        return q[:, 0] * self.metadata.get("sign", 1)

    def _emphasis(self, raw: ndarray) -> ndarray:
        agent, config, interest = self.module, {"env": self.metadata["env"]}, np.ones(len(raw))
        if "interest" in self.arrays:
            interest = raw @ self.arrays["interest"][0]
        elif config["env"]["interest"] == "start":  # as at any step but an episode's first
            interest = 0 * interest
        elif name := conversion.updated(config, objects.load(self.directory, config))["env"]["interest"]:
            interest = interest_values(resolve(name, "env.interest"), raw[:, : self.codec.size])
        return self._apply(lambda x, i: agent.emphasis(agent.scaler(x), i), raw, interest[:, None])[:, 0]
