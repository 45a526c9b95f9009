"""A PyTorch agent's exact scores on an MDP with features, by sparse algebra."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from deeprl.agents.base import Agent
from deeprl.envs.model import LONGEST, ModelTask
from deeprl.errors import UserError
from deeprl.evaluation.evaluators import Evaluator
from deeprl.evaluation.outcome import Metrics, Outcome
from deeprl.finite import chains
from deeprl.finite.scores import Scores

CHUNK = 2000


def flows(task: ModelTask, mu: ndarray, pi: ndarray, discount: float) -> tuple[ndarray, ndarray, ndarray]:
    """For (S, A) policies, and summed over an episode's steps: d, d·i and d·m, where d counts μ's visits."""
    mdp, interest = task.learned, task.interest_in(task.rows) * (not task.from_start)
    by_mu, by_pi = ((chains.chooser(mdp, p) @ mdp.discounted).T / (task.discount or 1) for p in (mu, pi))
    d = mdp.start / mdp.start.sum()
    w = own = d * (interest + task.from_start)
    totals = np.zeros((3, mdp.states))
    for _ in range(task.time_limit or 10 * LONGEST):
        totals += d, own, w
        d = by_mu @ d
        own = d * interest
        w = own + discount * (by_pi @ w)
        if d.sum() < 1e-9:
            break
    return totals[0], totals[1], totals[2]


class ModelEvaluator(Evaluator):
    """Scores the greedy policy. `mu` is the behaviour policy's (S, A) table, if it has a fixed one."""

    def __init__(self, task: ModelTask, scores: Scores, agent: Agent, mu: ndarray | None) -> None:
        self.task, self.scores, self.agent, self.mu = task, scores, agent, mu
        self.rows = torch.as_tensor(task.rows, device=agent.scaler.mean.device)[None]

    @torch.no_grad()
    def _by_state(self, function: Callable[[Tensor], Tensor]) -> ndarray:
        parts = (x.expand(self.agent.spec.runs, -1, -1) for x in self.rows.split(CHUNK, 1))
        return torch.cat([function(self.agent.scaler(x)) for x in parts], 1).nan_to_num(0).cpu().numpy()

    def _greedy(self) -> ndarray:
        actions = self._by_state(lambda obs: self.agent.actor(obs).greedy())[..., 0].astype(int)
        return np.where(self.task.mdp.terminal, -1, actions)

    def _emphasis_errors(self, mu: ndarray) -> ndarray:
        """The mean absolute error under the behaviour policy, as a share of the mean emphasis."""
        agent, errors = self.agent, []
        inflows = self._by_state(lambda obs: agent.emphasis(obs, torch.zeros_like(obs[..., :1])))[..., 0]
        if (link := agent.config.emphasis.link) not in ("floor", "start"):
            raise UserError("only these links keep the interest apart")
        discount = cast(Any, agent).emphasis_critic.discount
        for pi, inflow in zip(self._by_state(lambda obs: agent.actor(obs).probs), inflows):
            d, own, w = flows(self.task, mu, pi, discount)
            errors.append(abs(own + (d - own * (link == "start")) * inflow - w).sum() / w.sum())
        return np.array(errors)

    def measure(self) -> Callable[[], Metrics]:
        metrics = self.scores.of(self._greedy())
        return lambda: metrics

    def finish(self) -> Outcome:
        metrics = {}
        if self.mu is not None:
            with suppress(UserError):  # an agent need not learn it
                metrics["error/emphasis"] = self._emphasis_errors(self.mu)
        return Outcome(metrics, references=self.scores.references())
