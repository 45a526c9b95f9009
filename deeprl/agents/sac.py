"""Soft actor-critic (Haarnoja et al., 2018), on the same critic, actor and optimisers as COF-PAC."""

from collections.abc import Sequence

import torch
from torch import Tensor

from deeprl import settings
from deeprl.agents.base import Agent, Samples
from deeprl.agents.critics import action_value, policy_action
from deeprl.agents.regularizers import Bonus, behavior_penalty
from deeprl.errors import UserError
from deeprl.nn.optim import sum_over_runs
from deeprl.nn.replay import Batch
from deeprl.nn.spec import Spec


class SAC(Agent):
    """Unlike the other agents' values, these include the entropy of the steps to come."""

    defaults = "sac"

    def __init__(self, config: settings.Neural, spec: Spec) -> None:
        super().__init__(config, spec)
        if config.critic.kind != "action":
            raise UserError(f"algo={config.name} cannot use algo.critic.kind={config.critic.kind}")
        self.critic, self.bonus = action_value(config.critic, spec), Bonus(config.actor, spec)

    def update(self, batches: Sequence[Batch]) -> Samples:
        config, critic = self.config, self.critic

        # The critic: δ = R + γ (E_π q(S′, ·) + α H(π(· | S′))) − q(S, A).
        for batch in batches:
            batch = batch.multistep(config.critic.n_step, self.spec.discount)
            with torch.no_grad():
                next_pi = self.actor(batch.next_obs)
                next_action = policy_action(next_pi, batch.next_noise)
                bonus = self.bonus.temperature * next_pi.entropy()
            discount = self.spec.discount**batch.steps * (1 - batch.terminated)
            loss, error = critic.learn(batch, discount, next_action, bonus)
            critic.minimize(loss)

        # The actor raises the lower twin's E_π q(S, ·) + α H(π(· | S)).
        pi = self.actor(batch.obs)
        gain = critic.each(batch.obs, policy_action(pi, batch.noise)).amin(1) + critic.offset
        gain = gain - behavior_penalty(pi, batch, critic, config.actor.trust)
        objective = self.bonus.objective(gain, batch.interest, pi)
        self.actor_optimizer.minimize(-sum_over_runs(objective))
        return {"loss/critic": error, "loss/actor": objective} | self.bonus.samples()

    def value(self, obs: Tensor) -> Tensor:
        return self.critic(obs, policy_action(self.actor(obs), torch.full_like(obs[..., :1], 0.5)))

    def q(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.critic(obs, action)
