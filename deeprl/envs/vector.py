"""A Gymnasium vector environment as a row of simulators, under any of its ways of resetting by itself."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from numpy import ndarray

from deeprl.envs.task import Task
from deeprl.errors import UserError


def _own(info: Mapping[str, Any], k: int) -> dict[str, Any]:
    """The entries that we use of environment k's info."""
    names = [name for name in ("action_mask", "is_success") if name in info]
    return {name: info[name][k] for name in names if f"_{name}" not in info or info[f"_{name}"][k]}


class VectorSimulators:
    """After an episode's end, `obs` is its last observation until `reset` is called, as in any simulators.

    But by default, a vector environment spends its next step on the reset. `resetting` marks the
    environments that will: what they do in that step is no transition.
    """

    def __init__(self, task: Task) -> None:
        self.codec, self.env, self.owned = task.codec, task.instance(), not task.single
        self.mode = AutoresetMode(self.env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.obs = np.zeros((task.vector, self.codec.observations), np.float32)
        self.success, self.resetting = np.full(task.vector, np.nan), np.zeros(task.vector, bool)

    def _encoded(self, batch: Any, info: Mapping[str, Any], ended: ndarray) -> ndarray:
        flat = [self.codec.flatten(obs) for obs in iterate(self.env.observation_space, batch)]
        if len(flat) != len(self.obs):
            raise UserError(f"the vector environment gave {len(flat)} observations, not {len(self.obs)}")
        if self.codec.masked:
            flat = [self.codec.with_mask(obs, _own(info, k), ended[k]) for k, obs in enumerate(flat)]
        return np.array(flat, np.float32)

    def reset(self, which: Sequence[int], seeds: Sequence[int] | None = None) -> None:
        """With seeds, all begin anew from the first seed. Without, they have done so, or are about to."""
        if seeds is not None:
            self.resetting = np.zeros_like(self.resetting)
            obs, info = self.env.reset(seed=seeds[0])
            self.present = self._encoded(obs, info, self.resetting)
        self.obs[list(which)] = self.present[list(which)]

    def step(self, actions: ndarray, active: ndarray) -> tuple[ndarray, ndarray, ndarray]:
        """The inactive ones must step too, and take an action that they are allowed."""
        space, idle = (
            self.env.single_action_space,
            self.codec.uniform(np.full_like(actions, 0.5), self.present),
        )
        chosen = self.codec.for_steps(np.where(active[:, None], actions, idle))
        empty: Any = create_empty_array(space, len(chosen))
        obs, reward, terminated, truncated, info = self.env.step(concatenate(space, chosen, empty))
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        ended = terminated | truncated
        self.present = self._encoded(obs, info, ended)
        final, same_step = self.present.copy(), self.mode == AutoresetMode.SAME_STEP
        for k in (ended & active).nonzero()[0]:
            own = _own(info["final_info"] if same_step else info, k)
            self.success[k] = own.get("is_success", self.success[k])
            if same_step:
                final[k] = self.codec.with_mask(self.codec.flatten(info["final_obs"][k]), own, True)
        if self.mode == AutoresetMode.NEXT_STEP:
            self.resetting = ended
        elif not same_step and ended.any():
            obs, info = self.env.reset(options={"reset_mask": ended})
            self.present[ended] = self._encoded(obs, info, ~ended)[ended]
        self.obs[active] = final[active]
        return np.where(active, reward, 0.0), terminated & active, truncated & active

    def close(self) -> None:
        if self.owned:
            self.env.close()
