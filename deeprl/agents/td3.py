"""TD3 (Fujimoto, van Hoof and Meger, 2018), on the same critic and optimisers as COF-PAC."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.special import ndtri

from deeprl import settings
from deeprl.agents.base import Agent, Samples
from deeprl.agents.critics import ActionValue
from deeprl.agents.estimator import sum_over_runs
from deeprl.agents.regularizers import Bonus, supported
from deeprl.nn.actor import Spec
from deeprl.nn.optim import gradients
from deeprl.nn.replay import Batch


class TD3(Agent):
    """The policy delay is the number of batches in an update."""

    def __init__(
        self, config: settings.TD3, spec: Spec, seeds: Sequence[int], device: torch.device | str
    ) -> None:
        super().__init__(config, spec, seeds, device)
        self.config = config
        self.critic = self.estimators["critic"] = ActionValue(config.critic, spec, seeds, device)
        self.target_actor = self.actor.net.frozen(self.actor.net.flat.clone())
        self.bonus = Bonus(self.actor)

    def update(self, batches: Sequence[Batch], noise: Sequence[Tensor]) -> Samples:
        config, critic = self.config, self.critic
        for batch, u in zip(batches, noise):
            smoothing = (config.target_std * ndtri(u.clamp(min=1e-7))).clamp(
                -config.target_clip, config.target_clip
            )
            next_action = (self.actor(batch.next_obs, self.target_actor).greedy() + smoothing).clamp(-1, 1)
            loss, error = critic.learn(batch, self.spec.discount * (1 - batch.terminated), next_action)
            critic.step(gradients(loss, [critic.net])[0])
        pi = self.actor(batch.obs)
        gain = supported(critic.q(batch.obs, pi.greedy())[:, 0], pi, batch, critic, config.actor.trust)
        objective = self.bonus.add_to(batch.interest * gain, pi)
        self.actor_optimizer.minimize(-sum_over_runs(objective))
        self.target_actor.flat.lerp_(self.actor.net.flat, critic.target_rate[:: critic.copies])
        return {"loss/critic": error, "loss/actor": objective.detach()}

    @torch.no_grad()
    def state_values(self, obs: Tensor) -> Tensor:
        return self.critic.q(obs, self.actor(obs).greedy()).mean(1) + self.critic.offset

    def extra_tensors(self) -> dict[str, Tensor]:
        return {"target_actor": self.target_actor.flat}
