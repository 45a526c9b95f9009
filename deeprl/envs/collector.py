"""Runs a behaviour policy in each run's own environments, and returns replay rows."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from deeprl.envs.behaviors import Behavior, held_noise, noise, uniform
from deeprl.envs.simulators import simulators
from deeprl.envs.task import Task
from deeprl.envs.vector import VectorSimulators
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
        self.time = -1
        self._blocks: dict[bool, tuple[int, ndarray]] = {}

    def _noise(self, held: bool) -> ndarray:
        block, offset = divmod(self.time, NOISE_BLOCK)
        if self._blocks.get(held, (-1,))[0] != block:
            shape = (NOISE_BLOCK, self.shape[1], self.task.codec.action_columns)
            drawn = (
                held_noise(self.seeds, block, *shape)
                if held
                else noise(self.seeds, "behavior", block, *shape)
            )
            self._blocks[held] = block, drawn
        return self._blocks[held][1][offset]

    def holding(self, runs: ndarray, otherwise: Behavior) -> Behavior:
        """In the runs that a mask picks, uniformly random actions that are each held for a while."""
        chosen, anything = runs[:, None, None], uniform(self.task)

        def act(obs: ndarray, u: ndarray) -> tuple[ndarray, ndarray]:
            held, usual = anything(obs, self._noise(held=True)), otherwise(obs, u)
            return np.where(chosen, held[0], usual[0]), np.where(chosen, held[1], usual[1])

        return act if runs.any() else otherwise

    def restart(self, time: int) -> None:
        """Begin new episodes in every environment, as of its step number `time`."""
        later = [time] if time else []
        starts = [self.task.seed(s, "train", env, *later) for s in self.seeds for env in range(self.shape[1])]
        self.simulators.reset(range(len(starts)), starts)
        self.active, self.first = np.ones((2, len(starts)), bool)
        self.time = time
        self._stop_where_broken(self.simulators.obs, "observation", time)

    def skip(self, episodes: ndarray, ages: ndarray, actions: ndarray, time: int) -> ndarray:
        """Reach step number `time` by the resets of the past episodes, and the steps of the present ones.

        That is enough if only resets draw random numbers. Returns the observations, to check that by.

        Args:
            episodes, ages: (runs, envs) counts of ended episodes, and of steps since.
            actions: (runs, steps, envs, columns) latest actions, as many as the highest age.
        """
        self.restart(0)
        sims, steps = self.simulators, actions.shape[1]
        for count in range(episodes.max()):
            sims.reset((episodes.ravel() > count).nonzero()[0].tolist())
        for t in range(steps):
            sims.step(actions[:, t].reshape(episodes.size, -1), ages.ravel() >= steps - t)
        self.time, self.first = time, ages.ravel() == 0
        return sims.obs.reshape(*self.shape, -1)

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
            out["obs"][t], out["first"][t, :, 0] = sims.obs, self.first
            action, log_mu = behavior(sims.obs.reshape(*self.shape, -1), self._noise(held=False))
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
        out["interest"][:] = (
            out["first"] if self.task.from_start else self.task.interest_in(out["obs"])[..., None]
        )
        by_run = rows.reshape(steps + 1, *self.shape, -1).swapaxes(0, 1)
        return by_run.reshape(self.shape[0], -1, self.layout.width)


class VectorCollector(Collector):
    """For one run on a vector environment, whose members fall out of step as they spend steps on resets.

    Each one's transitions wait in a queue until all have enough.
    """

    simulators: VectorSimulators

    def restart(self, time: int) -> None:
        super().restart(time)
        self.queues: list[list[ndarray]] = [[] for _ in self.active]

    def collect(self, steps: int, behavior: Behavior) -> ndarray:
        if self.time < 0:
            self.restart(0)
        while min(map(len, self.queues)) <= steps:
            resetting = self.simulators.resetting
            for queue, row, skipped in zip(self.queues, super().collect(1, behavior)[0], resetting):
                queue += [] if skipped else [row]
            self.first |= resetting
        rows = np.stack([queue[: steps + 1] for queue in self.queues], 1)
        self.queues = [queue[steps:] for queue in self.queues]
        return rows.reshape(1, -1, self.layout.width)


def collector(task: Task, seeds: Sequence[int], envs: int) -> Collector:
    return (VectorCollector if task.vector else Collector)(task, seeds, envs)
