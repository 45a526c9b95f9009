"""The emphatic actor-critic, under either recipe.

Off-PAC (Degris et al., 2012), ACE (Imani et al., 2018) and COF-PAC (Zhang et al., 2020) differ only in the
weighting of the actor's update.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from deeprl import settings
from deeprl.agents.base import Agent, Samples
from deeprl.agents.critics import ActionValue, StateValue, action_value, policy_action
from deeprl.agents.estimator import Estimator
from deeprl.agents.regularizers import Bonus, behavior_penalty
from deeprl.agents.weightings import Emphasis, EmphasisSettings, Interest, WeightingSettings, ratio
from deeprl.naming import resolve
from deeprl.nn.optim import clip_jointly, gradients, sum_over_runs
from deeprl.nn.replay import Batch
from deeprl.nn.spec import Spec


class ActorCritic(Agent):
    """One update is a step of the critics on each batch, and then an actor step on the last."""

    class Settings(settings.Neural, kw_only=True):
        time_limit_is_terminal: bool
        max_critic_norm: settings.Positive | None
        weighting: WeightingSettings
        emphasis: EmphasisSettings | None = None

    defaults = "cofpac"

    def __init__(self, config: Settings, spec: Spec) -> None:
        super().__init__(config, spec)
        self.critic = (action_value if config.critic.kind == "action" else StateValue)(config.critic, spec)
        make_weighting = resolve(config.weighting.target, "algo.weighting.target")
        weighting: Interest = make_weighting(config, spec, lambda obs: self.actor(obs))
        # The released recipe trains the emphasis under every weighting. Through the joint clip on the
        # gradient, that changes what the value critic learns.
        self.emphasis_critic = weighting if isinstance(weighting, Emphasis) else None
        if self.emphasis_critic is None and config.emphasis is not None:
            self.emphasis_critic = Emphasis(config, spec, weighting.actor)
        self.weighting = weighting
        self.bonus = Bonus(config.actor, spec)

    def update(self, batches: Sequence[Batch]) -> Samples:
        config, critic, emphasis, samples = self.config, self.critic, self.emphasis_critic, {}
        for batch in batches:
            ahead = batch.multistep(config.critic.n_step, self.spec.discount)
            ends = ahead.last if config.time_limit_is_terminal else ahead.terminated
            discount = self.spec.discount**ahead.steps * (1 - ends)
            pi = self.actor(batch.obs)
            with torch.no_grad():
                rho = ratio(pi.widened(config.weighting.width), batch, config.weighting.min_ess)

            # The value critic: δ = R + γ E_π q(S′, ·) − q(S, A), or ρδ for a critic of v.
            if isinstance(critic, ActionValue):
                with torch.no_grad():
                    next_action = policy_action(self.actor(ahead.next_obs), batch.next_noise)
                loss, samples["loss/critic"] = critic.learn(ahead, discount, next_action)
            else:
                clipped = rho.clamp(max=config.critic.max_rho)
                loss, samples["loss/critic"] = critic.learn(batch, discount, clipped)

            # The emphasis critic: δ̄ = i(S′) + γρ m(S) − m(S′).
            learning: list[Estimator] = [critic]
            if emphasis is not None and (emphasis.every_batch or batch is batches[-1]):
                emphasis_loss, samples["loss/emphasis"] = emphasis.loss(batch, rho)
                loss = loss + emphasis_loss
                learning.append(emphasis.estimator)
            grads = gradients(loss, [estimator.optimizer for estimator in learning])
            if config.max_critic_norm is not None:
                clip_jointly(grads, self.spec.runs, config.max_critic_norm)
            for estimator, grad in zip(learning, grads):
                estimator.step(grad)

        # The actor: ∇J = E[m ∇Σ_a π q], or E[m ρ δ ∇log π] with a critic of v.
        with torch.no_grad():
            samples["emphasis"] = weight = self.weighting.weight(batch, rho)
            if config.weighting.normalize:
                weight = weight / weight.abs().mean(1, keepdim=True).clamp(min=1e-30)
        if isinstance(critic, ActionValue):
            gain = critic.expected(batch.obs, pi, batch.noise) + critic.offset
            gain = gain - behavior_penalty(pi, batch, critic, config.actor.trust)
        else:
            error = critic.td_error(batch, discount, critic(batch.obs))
            gain = rho.clamp(max=config.critic.max_actor_rho) * error * pi.log_prob(batch.action)
        objective = self.bonus.objective(gain, weight, pi)
        self.actor_optimizer.minimize(-sum_over_runs(objective))
        return samples | self.bonus.samples() | {"loss/actor": objective, "rho": rho}

    def value(self, obs: Tensor) -> Tensor:
        if isinstance(self.critic, StateValue):
            return self.critic(obs)
        median = torch.full_like(obs[..., :1], 0.5)
        return self.critic(obs, policy_action(self.actor(obs), median))

    def q(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.critic(obs, action) if isinstance(self.critic, ActionValue) else super().q(obs, action)

    def emphasis(self, obs: Tensor, interest: Tensor) -> Tensor:
        return (self.emphasis_critic or super().emphasis)(obs, interest)
