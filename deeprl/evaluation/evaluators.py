"""How a PyTorch learner's policy is scored: in a simulator, exactly, or not at all."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import torch
from numpy import ndarray

from deeprl import settings
from deeprl.agents.base import Agent
from deeprl.envs.behaviors import Behavior
from deeprl.envs.task import Task
from deeprl.errors import UserError
from deeprl.evaluation.episodes import Episodes
from deeprl.evaluation.outcome import Metrics, Outcome
from deeprl.nn import state
from deeprl.nn.actor import Policy
from deeprl.nn.distributions import Categorical
from deeprl.parallel import workers


class Evaluator:
    """The base class measures nothing, as for a log without a simulator."""

    def measure(self) -> Callable[[], Metrics]:
        return dict

    def finish(self) -> Outcome:
        return Outcome()


class Player:
    """Plays the episodes for some of the runs, with its own copy of the policy."""

    def __init__(
        self,
        task: Task,
        behavior: Behavior,
        limit: int,
        log: settings.Logging,
        seeds: Sequence[int],
        policy: Policy,
    ) -> None:
        self.policy = policy
        self.episodes = {
            "eval": Episodes.own(task, behavior, limit, seeds, log.episodes),
            "final": Episodes.benchmark(task, behavior, limit, len(seeds), log.final_episodes),
        }

    def score(self, policy_state: dict[str, ndarray], kind: str) -> Metrics:
        state.load(self.policy, policy_state)
        return {f"{kind}/{name}": x.mean(1) for name, x in self.episodes[kind].scores(self.policy).items()}

    def reference(self) -> dict[str, float]:
        return {
            f"final/{name}": float(x.mean()) for name, x in self.episodes["final"].behavior_scores().items()
        }

    def close(self) -> None:
        for episodes in self.episodes.values():
            episodes.close()


class EpisodeEvaluator(Evaluator):
    """`pool` hosts players. With a `label`, the behaviour policy is scored too, under that name.

    If training has the only simulator, there are `final_only` scores.
    """

    def __init__(self, policy: Policy, pool: workers.WorkerPool, label: str | None, final_only: bool) -> None:
        self.policy, self.pool, self.final_only = policy, pool, final_only
        self.references = {label: pool.members[0].submit(Player.reference)} if label else {}

    def measure(self, kind: str = "eval") -> Callable[[], Metrics]:
        if self.final_only and kind != "final":
            return dict
        results = self.pool.submit(
            Player.score, state.arrays(self.policy, len(self.policy.scaler.mean)), kind
        )
        return lambda: workers.joined(results())

    def finish(self) -> Outcome:
        metrics = self.measure("final")()
        return Outcome(metrics, references={label: scores() for label, scores in self.references.items()})


class ExactEvaluator(Evaluator):
    """On a finite problem. `eval/return` is the greedy policy's discounted value from the start."""

    def __init__(self, task: Task, agent: Agent) -> None:
        assert task.problem is not None
        self.task, self.problem, self.agent = task, task.problem, agent
        states = torch.eye(self.problem.mdp.states, device=agent.scaler.mean.device)
        self.states = states.expand(agent.spec.runs, -1, -1)
        self.interest = self.states @ states.new_tensor(self.problem.interest[:, None])

    @torch.no_grad()
    def _tables(self) -> dict[str, ndarray]:
        pi, grid = self.agent.actor(self.states), self.problem.action_grid
        if isinstance(pi, Categorical):
            logits = pi.logits.double()
        else:
            assert grid is not None
            points = torch.as_tensor(self.task.codec.from_env(grid)[:, 0], device=self.states.device)
            logits = pi.log_prob(points.view(-1, 1, 1, 1))[..., 0].permute(1, 2, 0)
        logits = logits.nan_to_num(0, 0, 0).cpu()
        tables = {
            "probabilities": logits.softmax(-1),
            "policy": logits.argmax(-1),
        }
        with suppress(UserError):  # an agent need not learn either
            tables["values"] = self.agent.scaler.raw_value(self.agent.value(self.states))[..., 0].cpu()
        with suppress(UserError):
            tables["emphasis"] = self.agent.emphasis(self.states, self.interest)[..., 0].cpu()
        return {name: table.numpy() for name, table in tables.items()}

    def _scores(self, greedy: ndarray, pi: ndarray) -> Metrics:
        returns = self.problem.values(greedy) @ self.problem.mdp.start
        return {"eval/return": returns, "eval/objective": self.problem.objective(pi)}

    def measure(self) -> Callable[[], Metrics]:
        tables, problem = self._tables(), self.problem
        greedy = (tables["policy"][..., None] == np.arange(problem.mdp.actions)).astype(float)
        pi = tables["probabilities"] if self.agent.config.actor.stochastic else greedy
        metrics = self._scores(greedy, pi)
        if "values" in tables:
            metrics["error/value"] = problem.value_error(tables["values"], pi)
        if "emphasis" in tables:
            metrics["error/emphasis"] = problem.emphasis_error(tables["emphasis"], pi)
        return lambda: metrics

    def finish(self) -> Outcome:
        tables, mu = self._tables(), self.problem.behavior
        del tables["probabilities"]
        reference = {name: float(value) for name, value in self._scores(mu, mu).items()}
        return Outcome(details=tables, references={"behaviour policy": reference})
