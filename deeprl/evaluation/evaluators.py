"""How a PyTorch learner's policy is scored: in a simulator, exactly, or not at all."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy import ndarray

from deeprl import settings
from deeprl.agents.base import Agent
from deeprl.agents.weightings import Emphasis
from deeprl.envs.behaviors import Behavior
from deeprl.envs.task import Task
from deeprl.evaluation.episodes import Episodes
from deeprl.nn.actor import Actor
from deeprl.nn.distributions import Categorical
from deeprl.parallel import workers
from deeprl.training.learner import Metrics, Outcome
from deeprl.training.stack import joined


class Scorer:
    def measure(self) -> Callable[[], Metrics]:
        return dict

    def finish(self) -> Outcome:
        return Outcome()


class Judge:
    """Plays the episodes for some of the runs, with its own copy of the actor."""

    def __init__(
        self,
        task: Task,
        behavior: Behavior,
        limit: int,
        log: settings.Logging,
        seeds: Sequence[int],
        actor: Actor,
    ) -> None:
        self.actor = actor
        self.episodes = {
            "eval": Episodes.own(task, behavior, limit, seeds, log.episodes),
            "final": Episodes.benchmark(task, behavior, limit, len(seeds), log.final_episodes),
        }

    def score(self, policy: dict[str, ndarray], kind: str) -> Metrics:
        self.actor.load(policy)
        return {f"{kind}/{name}": x.mean(1) for name, x in self.episodes[kind].scores(self.actor).items()}

    def reference(self) -> dict[str, float]:
        return {
            f"final/{name}": float(x.mean()) for name, x in self.episodes["final"].behavior_scores().items()
        }

    def close(self) -> None:
        for episodes in self.episodes.values():
            episodes.close()


class InSimulator(Scorer):
    """`pool` hosts judges. With a `label`, the behaviour policy is scored too, under that name."""

    def __init__(self, actor: Actor, pool: workers.WorkerPool, label: str | None) -> None:
        self.actor, self.pool = actor, pool
        self.references = {label: pool.members[0].submit("reference")} if label else {}

    def measure(self, kind: str = "eval") -> Callable[[], Metrics]:
        results = self.pool.submit("score", self.actor.arrays(), kind)
        return lambda: joined(results())

    def finish(self) -> Outcome:
        metrics = self.measure("final")()
        return Outcome(metrics, references={label: scores() for label, scores in self.references.items()})


class Exactly(Scorer):
    """On a finite problem. `eval/return` is the greedy policy's discounted value from the start."""

    def __init__(self, task: Task, agent: Agent, reward_scale: torch.Tensor) -> None:
        assert task.problem is not None
        self.task, self.problem, self.agent, self.reward_scale = task, task.problem, agent, reward_scale
        self.states = torch.eye(self.problem.mdp.states, device=agent.actor.net.flat.device).expand(
            agent.runs, -1, -1
        )

    @torch.no_grad()
    def _tables(self) -> dict[str, ndarray]:
        pi, grid = self.agent.actor(self.states), self.problem.action_grid
        if isinstance(pi, Categorical):
            logits = pi.logits.double()
        else:
            assert grid is not None
            points = torch.as_tensor(self.task.codec.from_env(grid)[:, 0], device=pi.mean.device)
            logits = -0.5 * ((points - pi.mean) / pi.std).square()
        logits = logits.nan_to_num(0, 0, 0).cpu()
        tables = {
            "probabilities": logits.softmax(-1),
            "policy": logits.argmax(-1),
            "values": (self.agent.state_values(self.states).cpu() * self.reward_scale)[..., 0],
        }
        if isinstance(weighting := getattr(self.agent, "weighting", None), Emphasis):
            interest = torch.tensor(
                self.problem.interest[:, None], dtype=torch.float32, device=self.states.device
            )
            tables["emphasis"] = weighting.emphasis(self.states, interest)[..., 0].cpu()
        return {name: table.numpy() for name, table in tables.items()}

    def _scores(self, greedy: ndarray, pi: ndarray) -> Metrics:
        returns = self.problem.values(greedy) @ self.problem.mdp.start
        return {"eval/return": returns, "eval/objective": self.problem.objective(pi)}

    def measure(self) -> Callable[[], Metrics]:
        tables, problem = self._tables(), self.problem
        greedy = (tables["policy"][..., None] == np.arange(problem.mdp.actions)).astype(float)
        pi = tables["probabilities"] if self.agent.actor.config.stochastic else greedy
        metrics = self._scores(greedy, pi) | {"error/value": problem.value_error(tables["values"], pi)}
        if "emphasis" in tables:
            metrics["error/emphasis"] = problem.emphasis_error(tables["emphasis"], pi)
        return lambda: metrics

    def finish(self) -> Outcome:
        tables, mu = self._tables(), self.problem.behavior
        del tables["probabilities"]
        reference = {name: float(value) for name, value in self._scores(mu, mu).items()}
        return Outcome(details=tables, references={"behaviour policy": reference})
