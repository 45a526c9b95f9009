"""TD3 (Fujimoto, van Hoof and Meger, 2018), on the same critic and optimisers as COF-PAC."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtri

from deeprl import settings
from deeprl.agents.base import Agent, Samples
from deeprl.agents.critics import action_value
from deeprl.agents.regularizers import Bonus, behavior_penalty
from deeprl.errors import UserError
from deeprl.nn.optim import sum_over_runs
from deeprl.nn.replay import Batch
from deeprl.nn.spec import Spec
from deeprl.nn.target import Target


class TD3(Agent):
    """The policy delay is the number of batches in an update."""

    class Settings(settings.Neural, kw_only=True):
        target_std: settings.Size
        target_clip: settings.Size

    defaults, action_types, env_kinds = "td3", ("box",), ("gym", "continuous_problem", "log")

    def __init__(self, config: Settings, spec: Spec) -> None:
        super().__init__(config, spec)
        if config.critic.kind != "action":
            raise UserError(f"algo={config.name} cannot use algo.critic.kind={config.critic.kind}")
        self.critic, self.bonus = action_value(config.critic, spec), Bonus(config.actor, spec)
        # The critic's target moves with each batch, and the actor's as far in its one move.
        rate = 1 - (1 - np.array(config.critic.target_rate)) ** (config.replayed_batches + config.fresh_batch)
        self.target_actor = Target(self.actor, rate.tolist())

    def update(self, batches: Sequence[Batch]) -> Samples:
        config, critic = self.config, self.critic
        for batch in batches:
            batch = batch.multistep(config.critic.n_step, self.spec.discount)
            with torch.no_grad():
                smoothing = config.target_std * ndtri(batch.next_noise.clamp(min=1e-7))
                smoothing = smoothing.clamp(-config.target_clip, config.target_clip)
                next_action = (self.target_actor(batch.next_obs).greedy() + smoothing).clamp(-1, 1)
            discount = self.spec.discount**batch.steps * (1 - batch.terminated)
            loss, error = critic.learn(batch, discount, next_action)
            critic.minimize(loss)

        pi = self.actor(batch.obs)
        gain = critic.first(batch.obs, pi.greedy())
        gain = gain - behavior_penalty(pi, batch, critic, config.actor.trust)
        objective = self.bonus.objective(gain, batch.interest, pi)
        self.actor_optimizer.minimize(-sum_over_runs(objective))
        self.target_actor.update()
        return {"loss/critic": error, "loss/actor": objective}

    def value(self, obs: Tensor) -> Tensor:
        return self.critic(obs, self.actor(obs).greedy())

    def q(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.critic(obs, action)
