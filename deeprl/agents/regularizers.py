"""Terms added to an actor's objective."""

import numpy as np
import torch
from torch import Tensor

from deeprl.agents.critics import ActionValue
from deeprl.data.replay import Batch
from deeprl.nn.actor import Actor
from deeprl.nn.distributions import Categorical, Distribution, Normal
from deeprl.nn.layers import per_run


class Bonus:
    """Entropy, less a penalty on the squared logits that keeps tanh and softmax from saturating."""

    def __init__(self, actor: Actor) -> None:
        flat = actor.net.flat
        self.entropy, self.saturation = (
            per_run(value, len(flat), flat.device) if np.any(value) else None
            for value in (actor.config.entropy, actor.config.saturation)
        )

    def add_to(self, objective: Tensor, pi: Distribution) -> Tensor:
        if self.entropy is not None:
            objective = torch.addcmul(objective, self.entropy, pi.entropy())
        if self.saturation is not None and pi.logits is not None:
            objective = torch.addcmul(
                objective, self.saturation, pi.logits.square().sum(-1, keepdim=True), value=-1
            )
        return objective


def behavior_model(outputs: Tensor, discrete: bool) -> Distribution:
    """The distribution that a fitted behaviour model's outputs stand for."""
    if discrete:
        return Categorical(outputs)
    mean, spread = outputs.chunk(2, -1)
    return Normal(mean.tanh(), torch.exp(5 * torch.tanh((spread + 1) / 5) - 1))  # from 0.0025 to 55


def supported(
    value: Tensor, pi: Distribution, batch: Batch, critic: ActionValue, trust: float | None
) -> Tensor:
    """For a log: `value` plus the log-likelihood of the policy's action under the logging policy.

    The likelihood's weight is the typical gap between q at the logged action and at the logger's
    greedy one, over `trust`. The policy then strays by about `trust` deviations of the logger's
    noise, whatever the rewards' scale. Uniform data has a flat likelihood, and so no pull.
    """
    if trust is None or not batch.support.shape[-1]:
        return value
    mu = behavior_model(batch.support, critic.discrete)
    with torch.no_grad():
        gap = (critic.q(batch.obs, batch.action) - critic.q(batch.obs, mu.greedy())).mean(1)
        weight = gap.square().mean(1, keepdim=True).sqrt() / trust
    if isinstance(pi, Categorical) and isinstance(mu, Categorical):
        return value + weight * (pi.probs * mu.log_probs).sum(-1, keepdim=True)
    assert isinstance(mu, Normal)
    precision = (mu.std**-2 - 1).clamp(min=0)  # wider than the box is as good as uniform
    return value - 0.5 * weight * (precision * (pi.greedy() - mu.mean).square()).sum(-1, keepdim=True)
