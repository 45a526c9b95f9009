"""A tabular rule on a Gymnasium environment whose model is unknown."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing

import numpy as np
from numpy import ndarray

from deeprl import settings
from deeprl.envs import behaviors
from deeprl.envs.task import Task
from deeprl.evaluation.episodes import Episodes, table_policy
from deeprl.evaluation.outcome import Metrics, Outcome
from deeprl.streaming.tabular import TabularLearner
from deeprl.training.tabular import TabularRuns

RESEED_EVERY = 1000  # steps, at least: a checkpoint keeps the actions since, and a resumed run repeats them


class OnSimulator(TabularRuns):
    def __init__(
        self,
        config: settings.Tabular,
        task: Task,
        scored: Task,
        limit: int,
        log: settings.Logging,
        seeds: Sequence[int],
    ) -> None:
        assert task.codec.sizes is not None
        available = np.ones((math.prod(task.codec.sizes), task.codec.actions), bool)
        super().__init__(TabularLearner(config, available, task.discount, seeds), config.rule)
        self.reason = "a reward or a value became non-finite"
        self.task, self.limit, self.log, self.seeds = task, limit, log, seeds
        self.envs, self.ages = [task.adapter(task.codec.state) for _ in seeds], [0] * len(seeds)
        self.seeded_at = np.zeros(len(seeds), np.int64)
        self.actions = np.zeros((len(seeds), RESEED_EVERY + limit), np.int64)
        self.curve = Episodes.own(
            scored, behaviors.uniform(task), scored.time_limit or limit, seeds, log.episodes
        )
        for run in range(len(seeds)):
            self._begin(run, 0)

    def _begin(self, run: int, step: int) -> None:
        """Start an episode from a new seed, with nothing to learn from the step before."""
        self.seeded_at[run] = step
        self.engine.react(run, 0, 0.0, 0.0, 0, self._reset(run, step))

    def _reset(self, run: int, step: int) -> int:
        if step - self.seeded_at[run] >= RESEED_EVERY:
            self.seeded_at[run] = step
        seed = self.task.seed(self.seeds[run], "train", step) if step == self.seeded_at[run] else None
        self.ages[run] = 0
        return self.envs[run].reset(seed)

    def _step(self, run: int, step: int, action: int) -> tuple[float, float, int, int]:
        self.actions[run, step - 1 - self.seeded_at[run]] = action
        state, reward, terminated, truncated = self.envs[run].step(action + self.task.codec.start)
        self.ages[run] += 1
        over = terminated or truncated or self.ages[run] == self.limit
        return (
            reward,
            0.0 if terminated else self.task.discount,
            state,
            self._reset(run, step) if over else state,
        )

    def advance(self, step: int) -> None:
        for run in np.flatnonzero(self.diverged_at == 0).tolist():
            action = int(self.engine.position[run, 1])
            for k in range(self.step + 1, step + 1):
                action = self.engine.react(run, k, *self._step(run, k, action))
        self.step = step

    def _returns(self, episodes: Episodes) -> ndarray:
        return episodes.play(table_policy(self.task, self.engine.policy())).returns.mean(1)

    def measure(self) -> Callable[[], Metrics]:
        metrics = {"eval/return": self._returns(self.curve)} | self._table_metrics()
        return lambda: metrics

    def finish(self) -> Outcome:
        count = self.log.final_episodes
        with closing(
            Episodes.benchmark(self.curve.task, self.curve.behavior, self.curve.limit, len(self.seeds), count)
        ) as final:
            return Outcome(
                {"final/return": self._returns(final)},
                {"policy": self.engine.policy(), "values": self.engine.tables.mean_V},
                {"random policy": {"final/return": float(final.behavior_played.returns[0].mean())}},
            )

    def checkpoint(self) -> dict[str, ndarray]:
        return super().checkpoint() | {"seeded_at": self.seeded_at, "actions": self.actions}

    def restore(self, state: Mapping[str, ndarray], step: int) -> None:
        super().restore(state, step)
        for run in np.flatnonzero(self.diverged_at == 0).tolist():
            since = int(self.seeded_at[run])
            reached = self._reset(run, since)
            for k, action in enumerate(
                self.actions[run, : (step - since) * self.task.repeats].tolist(), since + 1
            ):
                reached = self._step(run, k, action)[-1]
            if not self.task.repeats or reached != self.engine.position[run, 0]:
                self._begin(run, step)

    def close(self) -> None:
        self.curve.close()
        for env in self.envs:
            env.close()
