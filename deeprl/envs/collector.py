"""Runs a behaviour policy in each run's own environments, and returns replay rows."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from deeprl.envs.behaviors import Behavior, noise
from deeprl.envs.simulators import simulators
from deeprl.envs.task import Task
from deeprl.errors import Failure
from deeprl.nn.layout import Layout

NOISE_BLOCK = 100


class Collector:
    """`envs` environments for each seed. What stock ones do is a function of the seed and the actions."""

    def __init__(self, task: Task, seeds: Sequence[int], envs: int) -> None:
        self.task, self.seeds, self.shape = task, seeds, (len(seeds), envs)
        self.layout = Layout(task.codec.observations, task.codec.action_columns)
        self.simulators = simulators(task, len(seeds) * envs)
        self.failures: list[Failure | None] = [None] * len(seeds)
        self.noise_block, self.time = -1, -1

    def restart(self, time: int) -> None:
        """Begin new episodes in every environment, as of its step number `time`."""
        later = [time] if time else []
        starts = [self.task.seed(s, "train", env, *later) for s in self.seeds for env in range(self.shape[1])]
        self.simulators.reset(range(len(starts)), starts)
        self.active, self.first = np.ones((2, len(starts)), bool)
        self.time = time
        self._stop_where_broken(self.simulators.obs, "observation", time)

    def _stop_where_broken(self, values: ndarray, what: str, time: int) -> None:
        """Stop each run that has a non-finite value, and put zeros in the value's place."""
        if np.isfinite(values).all():
            return
        broken = ~np.isfinite(values.reshape(len(values), -1)).all(1)
        values[broken] = 0
        for run, env in np.argwhere(broken.reshape(self.shape)).tolist():
            reason = f"environment {env} gave a non-finite {what} at its step {time}"
            step = max(1, (time - 1) * self.shape[1] + env + 1)
            self.failures[run] = self.failures[run] or Failure(step, reason)
            self.active.reshape(self.shape)[run] = False

    def collect(self, steps: int, behavior: Behavior) -> ndarray:
        """(runs, (steps + 1)·envs, width) rows. The last `envs` hold only the states to come."""
        if self.time < 0:
            self.restart(0)
        sims, count = self.simulators, len(self.active)
        rows = np.zeros((steps + 1, count, self.layout.width), np.float32)
        out = self.layout.fields(rows)
        for t in range(steps):
            block, offset = divmod(self.time, NOISE_BLOCK)
            if block != self.noise_block:
                shape = (NOISE_BLOCK, self.shape[1], self.task.codec.action_columns)
                self.noise, self.noise_block = noise(self.seeds, "behavior", block, *shape), block
            out["obs"][t], out["first"][t, :, 0] = sims.obs, self.first
            action, log_mu = behavior(sims.obs.reshape(*self.shape, -1), self.noise[offset])
            out["action"][t], out["log_mu"][t] = action.reshape(count, -1), log_mu.reshape(count, 1)
            reward, terminated, truncated = sims.step(out["action"][t], self.active)
            self.time += 1
            out["reward"][t, :, 0], out["terminated"][t, :, 0] = reward, terminated
            self._stop_where_broken(sims.obs, "observation", self.time)
            self._stop_where_broken(out["reward"][t], "reward", self.time)
            out["next_obs"][t] = sims.obs
            out["last"][t, :, 0] = self.first = terminated | truncated
            if self.first.any():
                sims.reset(self.first.nonzero()[0].tolist())
                self._stop_where_broken(sims.obs, "observation", self.time)
        out["obs"][steps], out["first"][steps, :, 0] = sims.obs, self.first
        out["interest"][..., 0] = self.task.interest_in(out["obs"])
        by_run = rows.reshape(steps + 1, *self.shape, -1).swapaxes(0, 1)
        return by_run.reshape(self.shape[0], -1, self.layout.width)
