"""A saved neural agent. PyTorch is loaded only when something needs it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from deeprl.config import conversion
from deeprl.config.conversion import Plain
from deeprl.envs.encoding import Encoding, as_text, positions
from deeprl.envs.task import interest_values
from deeprl.errors import UserError
from deeprl.naming import resolve
from deeprl.runs.greedy import Greedy, has_plain_actor
from deeprl.runs.saved import Saved
from deeprl.runs.storage import Arrays, section
from deeprl.text import abridged

if TYPE_CHECKING:
    from deeprl.agents.base import Agent
    from deeprl.nn.actor import Policy
    from deeprl.runs.linear_rule import Rule


class SavedAgent(Saved):
    """One run of a PyTorch agent.

    Attributes:
        policy: the `nn.Module` from (1, batch, size) raw, flattened observations to a distribution.
        module: the whole agent, whose networks take scaled observations. Both are built when first used.
    """

    _greedy: Callable[[ndarray], ndarray]

    def __init__(self, directory: Path, run: int, arrays: Arrays, metadata: Plain) -> None:
        super().__init__(directory, run, arrays, metadata)
        self.encoding = Encoding.of(metadata)
        if metadata["format"] > 1 and has_plain_actor(metadata["algo"], self.codec):
            self._greedy = Greedy(arrays, metadata["algo"], self.codec, self.encoding)
            finite = all(np.isfinite(array).all() for array in section(arrays, "actor.").values())
        else:
            self._greedy = lambda raw: self._apply(lambda x: self.policy(x).greedy(), raw[None])[0]
            finite = all(parameter.isfinite().all() for parameter in self.policy.parameters())
        if not finite:
            raise UserError("this run had diverged when it was saved")

    @cached_property
    def policy(self) -> "Policy":
        from deeprl.runs import rebuilding

        return rebuilding.policy(self)

    @cached_property
    def module(self) -> "Agent":
        from deeprl.runs import rebuilding

        return rebuilding.agent(self)

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        codec, space = self.codec, self.codec.observation_space
        misshapen = getattr(observation, "shape", None) != codec.shape and not self.encoding
        if misshapen and isinstance(space, spaces.Box) and np.size(observation) == codec.size:
            observation = np.reshape(observation, space.shape)
        raw = self._encode(observation)
        if codec.masked or action_mask is not None:
            raw = self._masked(raw[None], None if action_mask is None else [action_mask])[0]
        action = codec.for_steps(self._greedy(raw)[None])[0]
        return self._labels[action] if self._labels else action

    def rule(self) -> "Rule":
        """A linear actor's coefficients, by output and then by term, in the observation's own units."""
        from deeprl.runs import rebuilding

        return rebuilding.rule(self)

    @cached_property
    def _labels(self) -> Sequence[Any] | None:
        return self.encoding.actions if self.encoding else None

    def _finite(self, flat: ndarray) -> ndarray:
        if np.count_nonzero(np.isfinite(flat := flat.astype(np.float32))) < flat.size:
            raise UserError(f"the policy takes finite observations of {self.codec.observation_space}")
        return flat

    def _encode(self, observation: Any) -> ndarray:
        return self._finite((self.encoding.encode if self.encoding else self.codec.flatten)(observation))

    def _batch(self, observations: Any) -> ndarray:
        space, encoding = self.codec.observation_space, self.encoding
        plain = not encoding or (not encoding.categories and hasattr(observations, "__dlpack__"))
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
    def _apply(function: Callable[..., Any], *rows: ndarray) -> ndarray:
        from deeprl.runs import rebuilding

        return rebuilding.apply(function, *rows)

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
        from deeprl.runs import objects

        agent, config, interest = self.module, {"env": self.metadata["env"]}, np.ones(len(raw))
        if "interest" in self.arrays:
            interest = raw @ self.arrays["interest"][0]
        elif config["env"]["interest"] == "start":  # as at any step but an episode's first
            interest = 0 * interest
        elif name := conversion.updated(config, objects.load(self.directory, config))["env"]["interest"]:
            interest = interest_values(resolve(name, "env.interest"), raw[:, : self.codec.size])
        return self._apply(lambda x, i: agent.emphasis(agent.scaler(x), i), raw, interest[:, None])[:, 0]
