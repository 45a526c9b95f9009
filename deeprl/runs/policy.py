"""Saved policies."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from deeprl import settings
from deeprl.envs.spaces import Codec
from deeprl.errors import UserError
from deeprl.runs import storage

if TYPE_CHECKING:
    from deeprl.nn.actor import Actor


Saved = tuple[dict[str, np.ndarray], dict[str, Any]]  # every run's arrays, and the metadata


def load(directory: str | Path) -> Saved:
    path = Path(directory, storage.POLICY)
    if not path.is_file():
        raise UserError(f"{directory} holds no {storage.POLICY}: is it a run directory, with a checkpoint?")
    return storage.load(path, f"resume={directory} writes it again.")


class SavedPolicy:
    """Maps the environment's own observation to its own greedy action.

    A tabular policy has a `table`; for an MDP with named states, it also takes a state's name, and
    then returns the action's. Any other has an `actor`.
    """

    def __init__(self, directory: str | Path, run: int = 0, saved: Saved | None = None) -> None:
        arrays, self.metadata = saved or load(directory)
        self.directory = Path(directory)
        failures = self.metadata["failures"]
        if not 0 <= run < len(failures):
            raise UserError(f"{directory} has runs 0 to {len(failures) - 1}, and no run {run}")
        if failures[run] is not None:
            raise UserError(
                f"run {run} of {directory} diverged by step {failures[run][0]}: {failures[run][1]}"
            )
        self.codec = Codec.from_json(self.metadata["spaces"])
        self.table = arrays["table"][run] if "table" in arrays else None
        self.actor = (
            None if "table" in arrays else self._actor({k: a[run : run + 1] for k, a in arrays.items()})
        )

    @cached_property
    def _states(self) -> dict[str, int]:
        return {name: k for k, name in enumerate(self.metadata.get("states", ()))}

    def _actor(self, arrays: dict[str, np.ndarray]) -> "Actor":
        import torch

        from deeprl.nn.actor import Actor, Spec

        features = torch.tensor(arrays["features"]) if "features" in arrays else None
        spec = Spec(
            self.codec.observations, self.codec.actions, self.codec.discrete, 0.0, actor_features=features
        )
        actor = Actor(msgspec.convert(self.metadata["actor"], settings.Actor), spec, [0])
        if not np.isfinite(arrays["weights"]).all():
            raise UserError("this run had diverged when it was saved")
        actor.load(arrays)
        return actor

    def __call__(self, observation: Any) -> Any:
        codec = self.codec
        if self.table is not None:
            named = isinstance(observation, str)
            if named and observation not in self._states:
                raise UserError(f"the MDP has no state named {observation!r}")
            action = int(self.table[self._states[observation] if named else codec.state(observation)])
            return None if action < 0 else self.metadata["actions"][action] if named else action + codec.start
        assert self.actor is not None
        flat = codec.flatten(observation).astype(np.float32)
        if flat.size != codec.observations or not np.isfinite(flat).all():
            raise UserError(f"the policy takes one finite observation of {codec.observation_space}")
        own = codec.to_env(self.actor.greedy(flat[None, None])[0])[0]
        return int(own) if codec.discrete else own
