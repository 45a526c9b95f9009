"""Two ways to find the good part of a mixed log by weighting its rows, for `locomotion_logs.py`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from deeprl.agents.actor_critic import ActorCritic
from deeprl.agents.base import Samples
from deeprl.agents.critics import policy_action
from deeprl.agents.weightings import ratio
from deeprl.nn.optim import sum_over_runs
from deeprl.nn.replay import Batch


class ByAdvantage(ActorCritic):
    """Clones each logged action in proportion to exp(A / κ), where κ is the advantages' deviation."""

    def weight(self, batch: Batch, pi: Any) -> Tensor:
        advantage = self.critic(batch.obs, batch.action) - self.critic(batch.obs, pi.greedy())
        return (
            ((advantage - advantage.mean(1, keepdim=True)) / advantage.std(1, keepdim=True))
            .exp()
            .clamp(max=20)
        )

    def update(self, batches: Sequence[Batch]) -> Samples:
        (batch,) = batches
        with torch.no_grad():
            next_action = policy_action(self.actor(batch.next_obs), batch.next_noise)
        loss, error = self.critic.learn(batch, self.spec.discount * (1 - batch.terminated), next_action)
        self.critic.minimize(loss)
        pi = self.actor(batch.obs)
        weight = self.weight(batch, pi).detach()
        objective = (
            -weight / weight.mean(1, keepdim=True) * (pi.greedy() - batch.action).square().sum(-1, True)
        )
        self.actor_optimizer.minimize(-sum_over_runs(objective))
        return {"loss/critic": error, "loss/actor": objective, "weight": weight}


class ByEmphasis(ByAdvantage):
    """Also weights by m·ρ, the density ratio of the policy's states and actions to the log's."""

    def weight(self, batch: Batch, pi: Any) -> Tensor:
        emphasis, config = self.emphasis_critic, self.config.weighting
        with torch.no_grad():
            rho = ratio(pi.widened(config.width), batch, config.min_ess)
        emphasis.estimator.minimize(emphasis.loss(batch, rho)[0])
        return super().weight(batch, pi) * emphasis(batch.obs, batch.interest) * rho
