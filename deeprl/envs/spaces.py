"""Between an environment's own observations and actions, and the flat vectors that learners use."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from deeprl.envs.compound import MOST_COMBINATIONS, Compound, require_bounds
from deeprl.errors import UserError

ARRAYS = spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete


def to_json(space: spaces.Space) -> dict[str, Any]:
    if isinstance(space, spaces.Box):
        return {
            "type": "Box",
            "low": space.low.tolist(),
            "high": space.high.tolist(),
            "dtype": space.dtype.name,
        }
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        sizes = {"n": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", **sizes, "dtype": space.dtype.name}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.array(space.n).tolist()}
    if isinstance(space, spaces.Dict) and all(isinstance(key, str | int) for key in space):
        return {"type": "Dict", "items": [[key, to_json(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "items": [to_json(part) for part in space]}
    raise UserError(
        f"the space {space} is not supported: use Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or "
        "Tuple of them (gymnasium.wrappers.FlattenObservation converts most other observations)"
    )


def from_json(data: dict[str, Any]) -> spaces.Space:
    if data["type"] == "Box":
        low, high = (np.array(data[side], data["dtype"]) for side in ("low", "high"))
        return spaces.Box(low, high, dtype=low.dtype.type)
    if data["type"] == "Discrete":
        return spaces.Discrete(data["n"], start=data["start"])
    if data["type"] == "MultiDiscrete":
        return spaces.MultiDiscrete(data["n"], data["dtype"], start=data["start"])
    if data["type"] == "MultiBinary":
        return spaces.MultiBinary(data["n"])
    if data["type"] == "Dict":
        return spaces.Dict([(key, from_json(part)) for key, part in data["items"]])
    return spaces.Tuple(map(from_json, data["items"]))


def _misfit(space: spaces.Space, observation: Any) -> UserError:
    array = isinstance(observation, ndarray) and observation.ndim
    shown = f"of shape {observation.shape} and type {observation.dtype}" if array else f"{observation!r:.80}"
    return UserError(f"the observation {shown} does not fit its space, {space}: change one of them")


def _index(space: spaces.Discrete, observation: Any) -> int:
    """A Discrete value's place, from 0."""
    if type(observation) is not int:
        value = np.asarray(observation)
        if value.ndim or value.dtype.kind not in "biuf" or value % 1 != 0:
            raise _misfit(space, observation)
    if not 0 <= (index := int(observation) - int(space.start)) < space.n:
        raise _misfit(space, observation)
    return index


def _parts(space: Any, observation: Any) -> list[tuple[spaces.Space, Any]]:
    """A Dict's or a Tuple's spaces, each with its part of `observation`."""
    if isinstance(space.spaces, tuple):
        if isinstance(observation, tuple | list | ndarray) and len(observation) == len(space.spaces):
            return list(zip(space.spaces, observation))
    elif isinstance(observation, Mapping) and observation.keys() >= space.spaces.keys():
        return [(part, observation[key]) for key, part in space.spaces.items()]
    raise _misfit(space, observation)


def _flattened(space: Any, observation: Any) -> ndarray:
    """As `gymnasium.spaces.flatten` gives it, but an observation of another form is refused."""
    if isinstance(space, ARRAYS):
        try:
            array = np.asarray(observation)
        except ValueError:  # a ragged list
            raise _misfit(space, observation) from None
        if array.shape != space.shape or array.dtype.kind not in "biuf":
            raise _misfit(space, observation)
        if isinstance(space, spaces.MultiDiscrete):
            index, sizes = (array - space.start).ravel(), space.nvec.ravel().astype(int)
            if not ((index >= 0) & (index < sizes) & (index % 1 == 0)).all():
                raise _misfit(space, observation)
            return np.bincount(sizes.cumsum() - sizes + index.astype(int), minlength=sizes.sum())
        return array if array.ndim == 1 else array.ravel()
    if isinstance(space, spaces.Discrete):
        one_hot = np.zeros(space.n, np.float32)
        one_hot[_index(space, observation)] = 1
        return one_hot
    return np.concatenate([_flattened(*part) for part in _parts(space, observation)])


def _numbered(space: Any, observation: Any, number: int) -> int:
    """`number`, with each Discrete part of `observation` appended as one more digit."""
    if isinstance(space, spaces.Discrete):
        return number * int(space.n) + _index(space, observation)
    for part in _parts(space, observation):
        number = _numbered(*part, number)
    return number


class Codec:
    """Learners see Box actions in [−1, 1], and Discrete ones as an index from 0, in one column.

    Any other action space is a `compound`. If it is `masked`, a learner's observation has `size` values of
    the environment's, and then the action mask.
    """

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, masked: bool = False
    ) -> None:
        self.observation_space, self.action_space, self.masked = observation_space, action_space, masked
        self.to_json()  # which refuses other spaces
        self.size, self.compound = spaces.flatdim(observation_space), None
        self.is_array = isinstance(observation_space, spaces.Box | spaces.MultiBinary)
        self.shape = (self.is_array and observation_space.shape) or (self.size,)
        self.discrete = isinstance(action_space, spaces.Discrete)
        if isinstance(action_space, spaces.Discrete):
            self.actions, self.start = int(action_space.n), int(action_space.start)
        elif isinstance(action_space, spaces.Box) and action_space.dtype.kind == "f":
            require_bounds(action_space)
            self.low = action_space.low.ravel().astype(float)
            self.high = action_space.high.ravel().astype(float)
            self.centre, self.radius = (self.high + self.low) / 2, (self.high - self.low) / 2
            self.actions, self._batch_shape = len(self.low), (-1, *action_space.shape)
            self.bounds = [x[None] for x in (self.centre, self.radius, self.low, self.high)]
        else:
            self.compound = Compound(action_space)
            self.discrete, self.actions = self.compound.listed, self.compound.size
        if masked and not self.discrete:
            raise UserError(
                f'info["action_mask"] needs Discrete actions, or at most {MOST_COMBINATIONS} combinations of '
                f"discrete parts, not {action_space}: number the combinations, or set env.action_mask=false"
            )
        self.action_columns = 1 if self.discrete else self.actions
        self.observations = self.size + masked * self.actions

    @property
    def is_image(self) -> bool:
        """Two sides of 5 pixels or more, with a channel axis before or after; or with none, of integers."""
        if len(self.shape) == 3:
            return min(self.shape[1], max(self.shape[0], self.shape[2])) >= 5
        return (
            len(self.shape) == 2
            and min(self.shape) >= 5
            and np.dtype(self.observation_space.dtype).kind != "f"
        )

    def encoder(self, given: Any, columns: Any) -> Any:
        """`algo.encoder` with `auto` decided. An actor that is held to `columns` reads no image."""
        if given == "auto":
            return "deeprl.nn.encoders:ConvEncoder" if self.is_image and columns is None else "flatten"
        return given or "flatten"

    def flatten(self, observation: Any) -> ndarray:
        return _flattened(self.observation_space, observation)

    def allowed(self, mask: Any, may_be_empty: bool = False) -> ndarray:
        """An environment's action mask, checked. None allows every action."""
        if mask is None:
            return np.ones(self.actions, bool)
        allowed = self.compound.allowed(mask) if self.compound else np.asarray(mask) > 0
        if allowed.shape != (self.actions,):
            raise UserError(f"an action mask must have an entry for each choice in {self.action_space}")
        if not (allowed.any() or may_be_empty):
            raise UserError("the action mask allows no action, though the episode has not terminated")
        return allowed if allowed.any() else ~allowed

    def with_mask(self, flat: Any, info: Mapping[str, Any] | None, ended: bool = False) -> Any:
        """A flat observation, followed by the mask in its `info` if there should be one."""
        return np.append(flat, self.allowed((info or {}).get("action_mask"), ended)) if self.masked else flat

    def uniform(self, noise: ndarray, obs: ndarray) -> ndarray:
        """Uniformly random actions, among those that `obs` allows, from noise in [0, 1)."""
        if not self.discrete:
            return 2 * noise - 1
        place = np.minimum(np.floor(noise * self.choices(obs)), self.choices(obs) - 1)
        if self.masked:
            return (obs[..., self.size :].cumsum(-1) <= place).sum(-1, keepdims=True).astype(noise.dtype)
        return place

    def choices(self, obs: ndarray) -> Any:
        """The number of discrete actions that are allowed."""
        return obs[..., self.size :].sum(-1, keepdims=True).clip(1) if self.masked else self.actions

    @cached_property
    def sizes(self) -> list[int] | None:
        """The size of each part of an observation that is discrete throughout, and otherwise None."""

        def parts(space: Any) -> list[spaces.Space]:
            if not isinstance(space, spaces.Dict | spaces.Tuple):
                return [space]
            return [
                leaf
                for part in (space.values() if isinstance(space, spaces.Dict) else space)
                for leaf in parts(part)
            ]

        leaves = parts(self.observation_space)
        sizes = [int(leaf.n) for leaf in leaves if isinstance(leaf, spaces.Discrete)]
        return sizes if len(sizes) == len(leaves) else None

    @cached_property
    def place_values(self) -> ndarray:
        assert self.sizes is not None
        return np.concatenate(
            [np.arange(n) * math.prod(self.sizes[k + 1 :]) for k, n in enumerate(self.sizes)]
        )

    def state(self, observation: Any) -> int:
        """A discrete observation's number, from 0."""
        return _numbered(self.observation_space, observation, 0)

    def states(self, flat: ndarray) -> ndarray:
        return np.asarray(flat @ self.place_values).astype(np.int64)

    def to_log(self, flat: ndarray) -> ndarray:
        """A log holds a Discrete observation as its own number, and any other flattened."""
        space, flat = self.observation_space, flat[:, : self.size]
        return flat.argmax(1)[:, None] + space.start if isinstance(space, spaces.Discrete) else flat

    def from_log(self, logged: ndarray) -> ndarray:
        space = self.observation_space
        if isinstance(space, spaces.Discrete):
            return (logged == space.start + np.arange(space.n)).astype(np.float32)
        return logged

    def to_env(self, actions: ndarray) -> ndarray:
        """(N, action_columns) to N of the environment's own actions, clipped to their bounds."""
        if self.compound:
            return self.compound.to_env(actions)
        if self.discrete:
            return actions[:, 0].astype(np.int64) + self.start
        centre, radius, low, high = self.bounds
        own = np.minimum(np.maximum(centre + radius * actions.astype(float), low), high)
        return own.astype(self.action_space.dtype).reshape(self._batch_shape)

    def for_steps(self, actions: ndarray) -> Any:
        """As `to_env`, but with Python's own integers for Discrete actions."""
        own = self.to_env(actions)
        return own.tolist() if self.discrete and not self.compound else own

    def from_env(self, actions: ndarray) -> ndarray:
        flat = actions.reshape(len(actions), -1)
        return flat - self.start if self.discrete else (flat - self.centre) / self._units

    @property
    def _units(self) -> ndarray:
        return np.where(self.radius > 0, self.radius, 1.0)

    @property
    def log_volume(self) -> float:
        """A log-density in the environment's units, plus this, is one on [−1, 1]."""
        return 0.0 if self.discrete else float(np.log(self._units).sum())

    def check_same(self, other: "Codec", owner: str) -> None:
        if self.size != other.size or self.action_space != other.action_space:
            raise UserError(
                f"{owner} has {self.size} observation values and the actions {self.action_space}, "
                f"not {other.size} and {other.action_space}"
            )
        if self.masked != other.masked:
            raise UserError(
                f"{owner} has {'an' if self.masked else 'no'} action mask, unlike what it is used with: "
                "set env.action_mask=false in both"
            )

    def to_json(self) -> dict[str, Any]:
        both = {"observation": to_json(self.observation_space), "action": to_json(self.action_space)}
        return both | {"masked": True} if self.masked else both

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Codec":
        return cls(from_json(data["observation"]), from_json(data["action"]), data.get("masked", False))
