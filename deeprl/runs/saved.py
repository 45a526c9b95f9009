"""A run's saved agent, in the environment's own observations, actions and rewards."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from numpy import ndarray

from deeprl.config.conversion import Plain
from deeprl.envs.spaces import Codec
from deeprl.errors import UserError
from deeprl.runs import migration, storage
from deeprl.runs.storage import Arrays


def read(directory: Path, best: bool) -> tuple[Arrays, Plain]:
    """Every run's arrays, and the metadata."""
    path = directory / (storage.BEST_POLICY if best else storage.POLICY)
    if not (directory / storage.POLICY).is_file() and not path.is_file():
        raise UserError(f"{directory} holds no {storage.POLICY}: is it a run directory, with a checkpoint?")
    if not path.is_file():
        raise UserError(
            f"{directory} holds no {path.name}, which needs a curve of scores: take the last policy"
        )
    arrays, metadata = storage.load(path, f"resume={directory} writes it again.")
    return arrays, migration.policy_metadata(directory, metadata) if metadata["format"] == 1 else metadata


def load(
    directory: str | Path,
    run: int | None = None,
    best: bool = False,
    saved: tuple[Arrays, Plain] | None = None,
) -> "Saved":
    """`saved` is what `read` returned, if it has been called."""
    arrays, metadata = saved or read(Path(directory), best)
    failures, run = metadata["failures"], metadata["best_run"] if run is None else run
    if not 0 <= run < len(failures):
        raise UserError(f"{directory} has runs 0 to {len(failures) - 1}, and no run {run}")
    if failures[run] is not None:
        raise UserError(f"run {run} of {directory} diverged by step {failures[run][0]}: {failures[run][1]}")
    own = {name: array[run : run + 1] for name, array in arrays.items()}
    if "table" in arrays:
        return SavedTable(Path(directory), run, own, metadata)
    from deeprl.runs.saved_agent import SavedAgent

    return SavedAgent(Path(directory), run, own, metadata)


class Saved:
    """Call it with one observation for the greedy action. Its methods take a batch, or one observation.

    A batch is a list or an array of observations, or what a Gymnasium vector environment returns.
    An agent that was trained under action masks takes each observation's as `action_mask`.

    Attributes:
        run: its index in the job's stack.
        codec: holds the `observation_space` and the `action_space`.
    """

    def __init__(self, directory: Path, run: int, arrays: Arrays, metadata: Plain) -> None:
        self.directory, self.run, self.arrays, self.metadata = directory, run, arrays, metadata
        self.codec = Codec.from_json(metadata["spaces"])

    def act(
        self, observations: Any, *, rng: np.random.Generator | None = None, action_mask: Any = None
    ) -> Any:
        """The greedy actions; or, given a random generator, a sample from the stochastic policy."""
        return self._each(observations, lambda x: self._act(x, rng), action_mask)

    def probabilities(self, observations: Any, actions: Any = None, *, action_mask: Any = None) -> Any:
        """π(a | s) of the given actions, which is a density if they are continuous; or of every action."""
        return self._by_action(observations, actions, self._probabilities, action_mask)

    def value(self, observations: Any, *, action_mask: Any = None) -> Any:
        """The critic's v(s), at the training discount."""
        return self._each(observations, self._value, action_mask)

    def q(self, observations: Any, actions: Any = None) -> Any:
        """The critic's q(s, a) of the given actions, or of every discrete action."""
        return self._by_action(observations, actions, self._q)

    def emphasis(self, observations: Any) -> Any:
        """The learned m(s)."""
        return self._each(observations, self._emphasis)

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        raise NotImplementedError

    # What a kind of agent provides. Its inputs are encoded observations, and actions as learners see them.
    _encode: Callable[..., Any]
    _act: Callable[..., ndarray]
    _probabilities: Callable[..., ndarray]
    _value: Callable[..., ndarray]
    _q: Callable[..., ndarray]
    _emphasis: Callable[..., ndarray]

    def _batch(self, observations: Any) -> ndarray:
        space = self.codec.observation_space
        if isinstance(observations, Mapping | tuple) and isinstance(space, spaces.Dict | spaces.Tuple):
            observations = iterate(batch_space(space), observations)
        return np.array([self._encode(observation) for observation in observations])

    def _masked(self, batch: ndarray, masks: Any) -> ndarray:
        """Encoded observations, followed by their action masks if the agent takes any."""
        if not self.codec.masked:
            if masks is not None:
                raise UserError("this agent was trained without action masks, so it takes none")
            return batch
        if masks is not None and len(masks) != len(batch):
            raise UserError(f"give one action mask for each of the {len(batch)} observations")
        allowed = [self.codec.allowed(mask) for mask in ([None] * len(batch) if masks is None else masks)]
        return np.hstack([batch, allowed])

    def _each(self, observations: Any, function: Callable[[ndarray], ndarray], mask: Any = None) -> Any:
        try:
            one = self._encode(observations)
        except UserError:
            if isinstance(observations, str) or not np.iterable(observations):
                raise
            if not len(batch := self._batch(observations)):
                raise UserError("the batch of observations is empty") from None
            return function(self._masked(batch, mask))
        return function(self._masked(np.array([one]), None if mask is None else [mask]))[0]

    def _by_action(
        self, observations: Any, actions: Any, function: Callable[..., ndarray], mask: Any = None
    ) -> Any:
        codec = self.codec
        if actions is not None:
            return self._each(observations, lambda x: function(x, self._actions(actions, len(x))), mask)
        if not codec.discrete:
            raise UserError("the actions are continuous, so give one for each observation")
        every = range(codec.actions)
        return self._each(
            observations, lambda x: np.stack([function(x, np.full((len(x), 1), a)) for a in every], 1), mask
        )

    def _actions(self, actions: Any, count: int) -> ndarray:
        if self.codec.compound:
            return self.codec.compound.from_env(actions, count)
        codec, given = self.codec, np.asarray(actions)
        fits = given.size == count * codec.action_columns and given.dtype.kind in "biuf"
        if not fits or (codec.discrete and not np.isin(given - codec.start, range(codec.actions)).all()):
            raise UserError(f"give one action of {codec.action_space} for each of the {count} observations")
        return codec.from_env(given.reshape(count, -1))


class SavedTable(Saved):
    """A tabular or linear learner's result. On an MDP with named states, it also takes their names.

    Called with a state's name, it returns the action's; with a terminal state, None. `act` gives −1 there.
    """

    @cached_property
    def _states(self) -> dict[str, int]:
        return {name: k for k, name in enumerate(self.metadata.get("states", ()))}

    def _encode(self, observation: Any) -> int:
        if not isinstance(observation, str):
            return self.codec.state(observation)
        if observation not in self._states:
            raise UserError(f"the MDP has no state named {observation!r}")
        return self._states[observation]

    def _table(self, name: str) -> ndarray:
        if name not in self.arrays:
            old = f"; resume={self.directory} saves all that its learner has" * (self.metadata["format"] == 1)
            raise UserError(f"this run holds no {name}{old}")
        return self.arrays[name][0]

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        self._masked(np.zeros(0), action_mask)
        if (action := int(self._table("table")[self._encode(observation)])) < 0:
            return None
        return self.metadata["actions"][action] if isinstance(observation, str) else action + self.codec.start

    def _act(self, states: ndarray, rng: np.random.Generator | None) -> ndarray:
        if rng is None or "probabilities" not in self.arrays:
            return self._table("table")[states] + self.codec.start
        return rng.multinomial(1, self._table("probabilities")[states]).argmax(1) + self.codec.start

    def _probabilities(self, states: ndarray, actions: ndarray) -> ndarray:
        if "probabilities" not in self.arrays:
            return 1.0 * (self._table("table")[states] == actions[:, 0])
        return self._table("probabilities")[states, actions[:, 0].astype(int)]

    def _value(self, states: ndarray) -> ndarray:
        return self._table("values")[states]

    def _q(self, states: ndarray, actions: ndarray) -> ndarray:
        return self._table("action values")[states, actions[:, 0].astype(int)]

    def _emphasis(self, states: ndarray) -> ndarray:
        return self._table("emphasis")[states]
