"""The emphatic actor-critic: Off-PAC, ACE and COF-PAC, under either recipe."""

import pkgutil
from collections.abc import Sequence

import torch
from torch import Tensor

from deeprl import settings
from deeprl.agents.base import Agent, Samples
from deeprl.agents.critics import ActionValue, StateValue, policy_action
from deeprl.agents.estimator import sum_over_runs
from deeprl.agents.regularizers import Bonus, supported
from deeprl.agents.weightings import Emphasis, Interest, ratio
from deeprl.nn.actor import Spec
from deeprl.nn.distributions import Distribution
from deeprl.nn.optim import clip_jointly, gradients
from deeprl.nn.replay import Batch


class ActorCritic(Agent):
    """One update is a critic step on each batch, then an actor step on the last."""

    def __init__(
        self, config: settings.ActorCritic, spec: Spec, seeds: Sequence[int], device: torch.device | str
    ) -> None:
        super().__init__(config, spec, seeds, device)
        self.config = config
        self.critic = (ActionValue if config.critic.kind == "action" else StateValue)(
            config.critic, spec, seeds, device
        )
        self.weighting: Interest = pkgutil.resolve_name(config.weighting.target)(
            config, self.actor, seeds, device
        )
        self.bonus = Bonus(self.actor)
        self.estimators["critic"] = self.critic
        # The released recipe trains the emphasis under every weighting. Through the joint clip on the
        # gradient, that changes what the value critic learns.
        spectator = config.emphasis is not None and self.weighting.estimator is None
        self.emphasis = Emphasis(config, self.actor, seeds, device) if spectator else self.weighting
        if self.emphasis.estimator is not None:
            self.estimators["emphasis"] = self.emphasis.estimator
        self.emphasis_on_every_batch = config.emphasis is not None and config.emphasis.every_batch

    def update(self, batches: Sequence[Batch], noise: Sequence[Tensor]) -> Samples:
        for batch, u in zip(batches[:-1], noise):
            with torch.no_grad():
                needs_rho = self.emphasis_on_every_batch or isinstance(self.critic, StateValue)
                earlier_rho = self._rho(self.actor(batch.obs), batch) if needs_rho else None
            self._critic_step(batch, earlier_rho, u, self.emphasis_on_every_batch)
        batch = batches[-1]
        pi = self.actor(batch.obs)
        rho = self._rho(pi, batch)
        return self._critic_step(batch, rho, noise[-2], True) | self._actor_step(batch, pi, rho, noise[-1])

    @torch.no_grad()
    def _rho(self, pi: Distribution, batch: Batch) -> Tensor:
        return ratio(pi.widened(self.config.weighting.width), batch)

    def _discount(self, batch: Batch) -> Tensor:
        return self.spec.discount * (
            1 - (batch.last if self.config.time_limit_is_terminal else batch.terminated)
        )

    def _critic_step(self, batch: Batch, rho: Tensor | None, noise: Tensor, with_emphasis: bool) -> Samples:
        if isinstance(self.critic, ActionValue):
            with torch.no_grad():
                next_action = policy_action(self.actor(batch.next_obs), noise)
            loss, error = self.critic.learn(batch, self._discount(batch), next_action)
        else:
            assert rho is not None
            loss, error = self.critic.learn(
                batch, self._discount(batch), rho.clamp(max=self.config.critic.max_rho)
            )
        samples, learning = {"loss/critic": error}, [self.estimators["critic"]]
        if with_emphasis and self.emphasis.estimator is not None:
            assert rho is not None
            emphasis_loss, samples["loss/emphasis"] = self.emphasis.loss(batch, rho)
            loss = loss + emphasis_loss
            learning.append(self.emphasis.estimator)
        grads = gradients(loss, [estimator.net for estimator in learning])
        if self.config.max_critic_norm is not None:
            clip_jointly(grads, self.runs, self.config.max_critic_norm)
        for estimator, grad in zip(learning, grads):
            estimator.step(grad)
        return samples

    def _actor_step(self, batch: Batch, pi: Distribution, rho: Tensor, noise: Tensor) -> Samples:
        with torch.no_grad():
            emphasis = weight = self.weighting.weight(batch, rho)
            if self.config.weighting.normalize:
                weight = weight / weight.abs().mean(1, keepdim=True).clamp(min=1e-30)
        if isinstance(self.critic, ActionValue):  # ∇J = E[m ∇Σ_a π q]
            gain = self.critic.value(batch.obs, pi, noise)
            gain = supported(gain, pi, batch, self.critic, self.config.actor.trust)
        else:  # ∇J = E[m ρ δ ∇log π]
            error = self.critic.td_error(batch, self._discount(batch), self.state_values(batch.obs))
            gain = rho.clamp(max=self.config.critic.max_actor_rho) * error * pi.log_prob(batch.action)
        objective = self.bonus.add_to(weight * gain, pi)
        self.actor_optimizer.minimize(-sum_over_runs(objective))
        return {"loss/actor": objective.detach(), "rho": rho, "emphasis": emphasis}

    @torch.no_grad()
    def state_values(self, obs: Tensor) -> Tensor:
        if isinstance(self.critic, StateValue):
            return self.critic.fixed(self.critic.view(obs))
        median = torch.full_like(obs[..., :1], 0.5)
        return self.critic.value(obs, self.actor(obs), median) + self.critic.offset

    def parts(self) -> list[object]:
        return [self, self.weighting]

    def extra_tensors(self) -> dict[str, Tensor]:
        return {} if self.weighting.estimator is not None else self.weighting.tensors()
