"""Terms added to an actor's objective."""

import math

import numpy as np
import torch
from torch import Tensor

from deeprl import settings
from deeprl.agents.critics import ActionValue
from deeprl.nn.distributions import Categorical, Distribution, Normal
from deeprl.nn.replay import Batch
from deeprl.nn.spec import Spec, per_run

TRUSTED_GAP = 0.2  # g₀, in units of the scaled rewards


class Bonus:
    """Entropy, less a penalty on the squared logits that keeps tanh and softmax from saturating."""

    def __init__(self, config: settings.Actor, spec: Spec) -> None:
        self.entropy, self.saturation = (
            per_run(value, spec.runs) if np.any(value) else None
            for value in (config.entropy, config.saturation)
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


def behavior_penalty(
    pi: Distribution, batch: Batch, critic: ActionValue, trust: float | None
) -> Tensor | float:
    """For a log: minus the log-likelihood of the policy's action under the logging policy, times a weight.

    Let g be the typical gap between q at the logged action and at the logger's greedy one. A weight of
    g would move the policy by about one deviation of the logger's noise, even where g is only the
    critic's own error. The weight g + g₀²/g moves it g²/(g² + g₀²) as far, and `trust` scales that.
    The pull fades as the log's actions approach uniform ones, where the model fits only chance.
    """
    if trust is None or not batch.support.shape[-1]:
        return 0.0
    mu = behavior_model(batch.support, critic.spec.discrete)
    with torch.no_grad():
        gap = (critic.each(batch.obs, batch.action) - critic.each(batch.obs, mu.greedy())).mean(1)
        gap = gap.square().mean(1, keepdim=True).sqrt()
        weight = (gap + TRUSTED_GAP**2 / gap.clamp(min=0.01)) / trust
    if isinstance(pi, Categorical) and isinstance(mu, Categorical):
        narrowness = 1 - mu.entropy().mean(1, keepdim=True) / math.log(max(mu.logits.shape[-1], 2))
        return -weight * narrowness * (pi.probs * mu.log_probs).sum(-1, keepdim=True)
    assert isinstance(mu, Normal)
    usual = mu.std.log().mean(1, keepdim=True).exp()
    narrowness = (1 - usual.square()).clamp(min=0)  # wider than the box is as good as uniform
    # Where the model is less sure than usual, it is more often a poor fit than a noisy logger.
    distance = (pi.greedy() - mu.mean) / torch.minimum(mu.std, usual)
    return 0.5 * weight * (narrowness * distance.square()).sum(-1, keepdim=True)
