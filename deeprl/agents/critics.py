"""Value critics. Each gives its own loss, and the quantity that the actor should raise."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call

from deeprl import rules, settings
from deeprl.agents.estimator import Estimator
from deeprl.nn.distributions import Categorical, Distribution
from deeprl.nn.optim import sum_over_runs
from deeprl.nn.replay import Batch
from deeprl.nn.scaler import LARGEST_RETURN
from deeprl.nn.spec import Spec, per_run


def policy_action(pi: Distribution, noise: Tensor) -> Tensor:
    """What `ActionValue` needs to average over π: its probabilities, or one sample."""
    return pi.probs if isinstance(pi, Categorical) and pi.logits.shape[-1] > 1 else pi.sample(noise)


class ActionValue(Estimator):
    """q(s, a), learned by expected SARSA. Call it with observations and actions for its estimate.

    For discrete actions there is one output an action. For continuous ones, `quadratic` adds b·a + c·a²
    to the network, to take control costs off its hands; a linear critic has x(s) ⊗ (1, a, a²) as features.
    The network learns q − `offset`, a tracked constant, so that it need not fit the values' level.
    """

    offset: Tensor
    leak: Tensor

    def __init__(self, config: settings.Critic, spec: Spec, bins: int = 1) -> None:
        sees_action, copies = bool(config.hidden) and not spec.discrete, 1 + config.twin
        if sees_action:
            extra = {"extra_inputs": spec.actions, "extra_parameters": 2 * spec.actions * config.quadratic}
            super().__init__(config, spec, bins, "critic", copies=copies, **extra)
        else:
            outputs = spec.actions if spec.discrete else 1 + 2 * spec.actions
            super().__init__(config, spec, outputs * bins, "critic", copies=copies)
        self.spec, self.sees_action, self.copies, self.quadratic = spec, sees_action, copies, config.quadratic
        self.pessimism = per_run(config.pessimism, spec.runs)
        self.register_buffer("offset", torch.zeros(spec.runs, 1, 1))
        self.register_buffer("leak", torch.zeros(spec.runs, 1, 2))  # averages of 1 − γ and of 1
        self.centering = None
        if np.any(config.centering) and spec.discount < 1:
            self.centering = per_run(config.centering, spec.runs) / per_run(config.lr, spec.runs).clamp(1e-30)

    def _by_copy(self, x: Tensor) -> Tensor:
        return x.unflatten(0, (self.spec.runs, -1))

    def _basis(self, action: Tensor) -> Tensor:
        """q is the network's outputs times this, if the network does not see the action."""
        if not self.spec.discrete:
            return torch.cat([torch.ones_like(action[..., :1]), action, action * action], -1)
        if action.shape[-1] > 1:
            return action
        return (action == torch.arange(self.spec.actions, device=action.device)).float()

    def _heads(self, network: Any, obs: Tensor, action: Tensor) -> list[Tensor]:
        """[q] or [q, h], each (runs · copies, batch, 1). A discrete action may be given as probabilities."""
        out = network(obs, action if self.sees_action else None)
        heads = list(out.chunk(2, -1)) if self.corrects else [out]
        if not self.sees_action:
            return [(head * network.copied(self._basis(action))).sum(-1, keepdim=True) for head in heads]
        if not self.quadratic:
            return heads
        powers = network.copied(torch.cat([action, action * action], -1))
        return [torch.baddbmm(heads[0], powers, network.extra.mT), *heads[1:]]

    def each(self, obs: Tensor, action: Tensor) -> Tensor:
        """Each twin's q less the offset, as (runs, copies, batch, 1)."""
        return self._by_copy(self._heads(self.network, obs, action)[0])

    def forward(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.each(obs, action).mean(1) + self.offset

    def first(self, obs: Tensor, action: Tensor) -> Tensor:
        """The first twin's q, without computing the other's. No gradient reaches the weights."""
        buffers = self.network.encoder.named_buffers("network.encoder") if self.network.encoder else ()
        own = {
            name: x.detach()[:: self.copies]
            for name, x in (*self.network.named_parameters("network"), *buffers)
        }
        return functional_call(self, own, (obs, action))

    def expected(self, obs: Tensor, pi: Distribution, noise: Tensor) -> Tensor:
        """E_π q(s, ·) less the offset, summed over discrete actions and sampled for continuous ones."""
        return self.each(obs, policy_action(pi, noise)).mean(1)

    def _pessimistic(self, q: Tensor) -> Tensor:
        """One value from the twins'. A pessimism of 1 takes the lower, and more goes below it."""
        if self.copies == 1:
            return q
        return torch.lerp(self._by_copy(q).mean(1), self._by_copy(q).amin(1), self.pessimism)

    def learn(
        self, batch: Batch, discount: Tensor, next_action: Tensor, bonus: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The loss, and the TD errors. A `bonus`, such as SAC's entropy, is added to the next value."""
        q, *h = self._heads(self.network, batch.obs, batch.action)
        next_q = self._heads(self.bootstrap, batch.next_obs, next_action)[0]
        with torch.no_grad():
            next_value = self._pessimistic(next_q) + (self.offset if bonus is None else self.offset + bonus)
            error = rules.td_error(
                batch.reward[:, None], discount[:, None], next_value[:, None],
                self._by_copy(q) + self.offset[:, None],
            )  # fmt: skip
            if self.centering is not None:
                self._centre(error, discount, self.centering * self.optimizer.lr[:: self.copies])
        carry = self.network.copied(discount) if h else discount
        return self.loss(error.flatten(0, 1), q, next_q, carry, h[0] if h else None), error

    def _centre(self, error: Tensor, discount: Tensor, rate: Tensor) -> None:
        """Move the level by a share of Newton's step, E[δ] / E[1 − γ], on the critic's schedule.

        E[1 − γ] is averaged over many batches: one batch's own would vary with its errors, and bias the
        level. The share shrinks as terminations grow common, since they then pin the level themselves.
        """
        sample = 1 - discount.mean(1, keepdim=True)
        total, weight = self.leak.lerp_(torch.cat([sample, torch.ones_like(sample)], -1), 0.01).split(1, -1)
        leak = total / weight
        self.offset.addcmul_(error.mean((1, 2))[:, None], rate * (1 - self.spec.discount) / leak.square())


class CategoricalValue(ActionValue):
    """q(s, a) as the mean of a softmax over `bins` evenly spaced values.

    It learns by cross-entropy to a narrow normal around the TD target (Imani and White, 2018), so the size
    of its steps does not depend on the size of its errors.
    """

    support: Tensor

    def __init__(self, config: settings.Critic, spec: Spec) -> None:
        super().__init__(config, spec, config.bins)
        self.bins, self.limit = config.bins, 1.25 * LARGEST_RETURN
        self.register_buffer("support", torch.linspace(-self.limit, self.limit, self.bins), persistent=False)
        self.sharpness = -0.5 / (0.75 * 2 * self.limit / (self.bins - 1)) ** 2  # a deviation of 0.75 bins

    def _logits(self, network: Any, obs: Tensor, action: Tensor) -> Tensor:
        """(runs · copies, batch, actions or 1, bins)."""
        return network(obs, action if self.sees_action else None).unflatten(-1, (-1, self.bins))

    def _mean(self, logits: Tensor) -> Tensor:
        return (logits.softmax(-1) * self.support).sum(-1)

    def _heads(self, network: Any, obs: Tensor, action: Tensor) -> list[Tensor]:
        q = self._mean(self._logits(network, obs, action))
        return [q if self.sees_action else (q * network.copied(self._basis(action))).sum(-1, keepdim=True)]

    def learn(
        self, batch: Batch, discount: Tensor, next_action: Tensor, bonus: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        logits = self._logits(self.network, batch.obs, batch.action)
        if not self.sees_action:
            taken = self.network.copied(batch.action).long()[..., None].expand(-1, -1, 1, self.bins)
            logits = logits.gather(2, taken)
        logits = self._by_copy(logits.squeeze(2))
        with torch.no_grad():
            next_value = self._pessimistic(self._heads(self.bootstrap, batch.next_obs, next_action)[0])
            target = batch.reward + discount * (next_value if bonus is None else next_value + bonus)
            gap = target.clamp(-self.limit, self.limit) - self.support
            wanted, probs = (self.sharpness * gap.square()).softmax(-1)[:, None], logits.softmax(-1)
            error = target[:, None] - (probs * self.support).sum(-1, keepdim=True)
        return sum_over_runs(((probs - wanted) * logits).flatten(0, 1)), error


def action_value(config: settings.Critic, spec: Spec) -> ActionValue:
    return (CategoricalValue if config.bins else ActionValue)(config, spec)


class StateValue(Estimator):
    """v(s), by semi-gradient TD against a target network. Call it with observations for its estimate."""

    def __init__(self, config: settings.Critic, spec: Spec) -> None:
        super().__init__(config, spec, 1, "critic")

    def forward(self, obs: Tensor) -> Tensor:
        return self.network(obs)

    @torch.no_grad()
    def td_error(self, batch: Batch, discount: Tensor, value: Tensor) -> Tensor:
        return rules.td_error(batch.reward, discount, self.bootstrap(batch.next_obs), value)

    def learn(self, batch: Batch, discount: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The loss ½ · weight · δ², and the TD errors."""
        value = self(batch.obs)
        error = self.td_error(batch, discount, value)
        return self.loss(weight * error, value, value, discount, None), error
