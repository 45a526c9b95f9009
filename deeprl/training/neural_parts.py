"""Putting a PyTorch learner together from its agent, its source of data and its evaluator."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from deeprl.agents import building as agents
from deeprl.agents.base import Agent
from deeprl.envs.behaviors import Behavior
from deeprl.envs.encoding import Encoding
from deeprl.envs.spaces import Codec
from deeprl.envs.task import Task
from deeprl.evaluation.evaluators import EpisodeEvaluator, Evaluator, ExactEvaluator, Player
from deeprl.nn.actor import Policy
from deeprl.nn.spec import Spec
from deeprl.parallel import workers
from deeprl.runs import grid, storage
from deeprl.runs.grid import Run
from deeprl.runs.replay_files import ReplayFiles
from deeprl.settings import Job
from deeprl.training import sources
from deeprl.training.neural import NeuralLearner

if TYPE_CHECKING:
    from deeprl.datasets.loading import PreparedLog


@dataclass
class Parts:
    """What a job's learners are built from. `task` gives the data, unless a `log` does; `scored` scores."""

    job: Job
    directory: Path
    device: str
    codec: Codec
    task: Task | None
    scored: Task | None
    log: "PreparedLog | None"
    discount: float
    encoding: Encoding | None = None
    exact: Callable[[Agent], Evaluator] | None = None  # on an MDP
    behavior: Behavior | None = None
    limit: int = 0  # of a scored episode's steps

    def _features(self, runs: Sequence[Run]) -> storage.Arrays:
        return agents.features_of(self.task.problem if self.task else None, [run.seed for run in runs])

    def _spec(self, runs: Sequence[Run]) -> Spec:
        seeds, features = [run.seed for run in runs], self._features(runs)
        return agents.make_spec(self.job.algo, self.codec, self.discount, seeds, features, self.encoding)

    def agent(self, runs: Sequence[Run], device: str = "cpu") -> Agent:
        return agents.make_agent(grid.algo_for(self.job, runs), self._spec(runs), device)

    def policy(self, runs: Sequence[Run]) -> Policy:
        return agents.make_policy(grid.algo_for(self.job, runs), self._spec(runs))

    def _evaluator(self, agent: Agent, runs: Sequence[Run], spare: int, cleanup: ExitStack) -> Evaluator:
        job, task, behavior = self.job, self.scored, self.behavior
        if task is None or behavior is None:
            return Evaluator()
        if self.exact is not None:
            return self.exact(agent)
        if task.problem is not None:
            return ExactEvaluator(task, agent)

        def player(part: slice) -> Player:
            return Player(
                task, behavior, self.limit, job.log, agent.spec.seeds[part], self.policy(runs[part])
            )

        label = "behaviour policy" if self.log is None and job.behavior.name != "online" else "random policy"
        pool = workers.WorkerPool(cleanup, player, len(runs), spare, in_subprocess=spare > 0)
        policy, shared = (
            agents.policy_with_state(agent),
            task.single and task is self.task and self.log is None,
        )
        return EpisodeEvaluator(policy, pool, label if runs[0].number == 0 else None, shared)

    def _source(self, agent: Agent, runs: Sequence[Run], spare: int, cleanup: ExitStack) -> sources.Source:
        if self.log is not None:
            return sources.Logged(self.log.data, agent)
        assert self.task is not None and self.behavior is not None
        files = ReplayFiles(self.directory, [run.number for run in runs])
        return sources.Simulated(
            self.job,
            self.task,
            self.behavior,
            agent,
            lambda part: self.policy(runs[part]),
            files,
            spare,
            cleanup,
        )

    def learner(self, runs: Sequence[Run], spare: int) -> NeuralLearner:
        agent, constants = self.agent(runs, self.device), storage.prefixed(self._features(runs), "spec/")
        if self.task is not None and self.task.problem is not None:
            constants["interest"] = np.tile(self.task.problem.interest, (len(runs), 1))
        with ExitStack() as cleanup:
            evaluator = self._evaluator(agent, runs, spare, cleanup)  # its workers fork before any env exists
            source = self._source(agent, runs, spare, cleanup)
            kept = cleanup.pop_all()
        return NeuralLearner(agent, self.job, source, evaluator, constants, kept, spare)
