"""Scores from simulated episodes: the return, and the excursion objective."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy import ndarray

from deeprl.envs import behaviors
from deeprl.envs.behaviors import Behavior
from deeprl.envs.simulators import Simulators, simulators
from deeprl.envs.task import Task

if TYPE_CHECKING:
    from deeprl.nn.actor import Policy

Act = Callable[[ndarray, ndarray], ndarray]  # observations and uniform noise to actions

OBJECTIVE_DISCOUNT = 0.99
BENCHMARK_SEED = 1_000_000
_BLOCK = 50


class Played(NamedTuple):
    """(runs, episodes) each."""

    returns: ndarray
    discounted: ndarray
    lengths: ndarray
    successes: ndarray  # NaN unless the environment reports them


def episode_limit(task: Task) -> int:
    """The task's own time limit. Without one, twice the length of a random episode, or 1,000 steps."""
    if task.time_limit is not None:
        return task.time_limit
    noise = behaviors.noise([BENCHMARK_SEED], "probe", 0, 10_000, task.codec.action_columns)
    with closing(simulators(task, count := task.vector or 1)) as probe:
        probe.reset(range(count), [BENCHMARK_SEED] * count)
        actions = (task.codec.uniform(u.repeat(count, 0), probe.obs) for u in noise)
        ends = (np.any(probe.step(action, np.arange(count) == 0)[1:]) for action in actions)
        length = next((t + 1 for t, ended in enumerate(ends) if ended), 0)
    return max(1000, 2 * length)


def table_policy(task: Task, tables: ndarray) -> Act:
    """`tables` is (runs, states) action indices."""
    return lambda obs, _: np.take_along_axis(tables, task.codec.states(obs), 1)[..., None]


def limit_notes(task: Task, limit: int) -> list[str]:
    note = f"The environment declares no time limit, so episodes were cut at {limit:,} steps to score them"
    return [f"{note}; env.max_episode_steps sets one."] * (task.time_limit is None)


class Episodes:
    """A fixed set of episodes for each run. Every one is played to its end, whatever its length."""

    def __init__(
        self, task: Task, behavior: Behavior, limit: int, streams: Sequence[int], resets: list[list[int]]
    ) -> None:
        self.task, self.behavior, self.limit = task, behavior, limit
        self.streams, self.resets = streams, resets
        self.runs, self.count = len(resets), len(resets[0])
        self.width = task.envs or (self.count if task.fast else min(self.count, max(2, 50 // self.runs)))
        self.cleanup = ExitStack()
        self.close = self.cleanup.close

    @cached_property
    def simulators(self) -> Simulators:
        return self.cleanup.enter_context(closing(simulators(self.task, self.runs * self.width)))

    @classmethod
    def own(cls, task: Task, behavior: Behavior, limit: int, seeds: Sequence[int], count: int) -> "Episodes":
        """Episodes that no other seed, and no training environment, shares."""
        resets = [[task.seed(seed, "evaluate", k) for k in range(count)] for seed in seeds]
        return cls(task, behavior, limit, seeds, resets)

    @classmethod
    def benchmark(cls, task: Task, behavior: Behavior, limit: int, runs: int, count: int) -> "Episodes":
        """The same episodes for every run, from reset seeds 1,000,000 on, in Gymnasium's own simulator."""
        resets, plain = list(range(BENCHMARK_SEED, BENCHMARK_SEED + count)), copy(task)
        plain.fast = None
        return cls(plain, behavior, limit, [BENCHMARK_SEED] * runs, [resets] * runs)

    def play(self, policy: Act | None, switch: ndarray | int = 0) -> Played:
        """The behaviour acts for `switch` steps and `policy` afterwards; discounting starts at the switch."""
        out = Played(*np.zeros((4, self.runs, self.count)))
        switch, sims = np.broadcast_to(switch, out.returns.shape), self.simulators
        for start in range(0, self.count, self.width):
            chosen = np.arange(start, start + self.width) % self.count
            sims.reset(range(self.runs * self.width), [row[k] for row in self.resets for k in chosen])
            active, until = np.ones(self.runs * self.width, bool), switch[:, chosen].ravel()
            scores = np.zeros((3, len(active)))
            for t in range(self.limit):
                if t % _BLOCK == 0:
                    shape = (_BLOCK, self.count, self.task.codec.action_columns)
                    noise = behaviors.noise(self.streams, "episodes", t // _BLOCK, *shape)[:, :, chosen]
                obs, u = np.nan_to_num(sims.obs).reshape(self.runs, self.width, -1), noise[t % _BLOCK]
                waiting = (t < until).reshape(self.runs, -1, 1)
                action = self.behavior(obs, u)[0] if policy is None or waiting.any() else 0
                if policy is not None:
                    action = np.where(waiting, action, policy(obs, u))
                reward, terminated, truncated = sims.step(np.reshape(action, (len(active), -1)), active)
                scores += (
                    reward,
                    reward * (t >= until) * OBJECTIVE_DISCOUNT ** np.maximum(t - until, 0),
                    active,
                )
                active &= ~(terminated | truncated)
                if not active.any():
                    break
            for total, part in zip(out, (*scores, np.where(active, 0 * sims.success, sims.success))):
                total[:, chosen] = part.reshape(self.runs, -1)
        return out

    @cached_property
    def alone(self) -> "Episodes":
        """The first run's episodes."""
        if self.runs == 1:
            return self
        first = Episodes(self.task, self.behavior, self.limit, self.streams[:1], self.resets[:1])
        return self.cleanup.enter_context(closing(first))

    @cached_property
    def behavior_played(self) -> Played:
        if self.runs > 1 and all(resets is self.resets[0] for resets in self.resets):
            return Played(*(np.repeat(x, self.runs, 0) for x in self.alone.behavior_played))
        return self.play(None)

    @cached_property
    def switch(self) -> ndarray:
        """A uniform number of steps into each of the behaviour's episodes, stratified over them."""
        if self.task.from_start:
            return np.zeros((self.runs, self.count), int)
        order, within = behaviors.noise(self.streams, "switch", 0, 2, self.count)
        return ((order.argsort() + within) / self.count * self.behavior_played.lengths).astype(int)

    def scores(self, policy: "Policy") -> dict[str, ndarray]:
        """Each episode's return under the greedy policy, and its objective under the stochastic one."""
        greedy = self.play(lambda obs, _: policy.greedy(obs))
        return {
            "return": greedy.returns,
            "success": greedy.successes,
            "objective": self.play(policy.sample, self.switch).discounted,
        }

    def behavior_scores(self) -> dict[str, ndarray]:
        """On the first run's episodes."""
        own = self.alone
        played, objective = own.behavior_played, own.play(None, own.switch).discounted
        scores = {"return": played.returns, "objective": objective}
        return scores if np.isnan(played.successes).all() else scores | {"success": played.successes}
