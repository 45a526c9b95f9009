"""The bounded actor-critic with function approximation."""

from collections.abc import Sequence

import torch
from torch import Tensor

from deeprl import rules, settings
from deeprl.agents.base import Agent, Samples
from deeprl.agents.critics import StateValue
from deeprl.agents.estimator import sum_over_runs
from deeprl.nn.actor import Spec
from deeprl.nn.optim import gradients
from deeprl.nn.replay import Batch


class BoundedActorCritic(Agent):
    """The actor's outputs are the preferences P(i, ·). V learns from the moves that are now greedy."""

    def __init__(
        self, config: settings.Neural, spec: Spec, seeds: Sequence[int], device: torch.device | str
    ) -> None:
        super().__init__(config, spec, seeds, device)
        self.critic = self.estimators["critic"] = StateValue(config.critic, spec, seeds, device)

    def update(self, batches: Sequence[Batch], noise: Sequence[Tensor]) -> Samples:
        for batch in batches:
            preferences = self.actor.net(self.actor.view(batch.obs))
            preference = preferences.gather(-1, batch.action.long())
            greedy = batch.action == preferences.argmax(-1, keepdim=True)
            critic_loss, error = self.critic.learn(batch, self.spec.discount * (1 - batch.terminated), greedy)
            gap = rules.bounded_actor(error, preference.detach())
            actor_grad, critic_grad = gradients(
                critic_loss - sum_over_runs(gap * preference), [self.actor.net, self.critic.net]
            )
            self.actor_optimizer.step(actor_grad)
            self.critic.step(critic_grad)
        return {"loss/critic": greedy * error, "loss/preference": gap}

    def state_values(self, obs: Tensor) -> Tensor:
        return self.critic.fixed(self.critic.view(obs))
