"""Terms added to an actor's objective."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deeprl import settings
from deeprl.agents.critics import ActionValue
from deeprl.nn.distributions import Categorical, Distribution, Normal
from deeprl.nn.replay import Batch
from deeprl.nn.spec import Spec, per_run

TRUSTED_GAP = 0.2  # g₀, in units of the scaled rewards
DISCRETE_PULL = 0.25  # another discrete action costs about 2 in log-likelihood, and one deviation only 0.5
MASK_WEIGHT = 0.01


class Bonus(nn.Module):
    """Entropy, less a penalty on the squared logits that keeps tanh and softmax from saturating.

    With an `entropy_lr`, the entropy's weight, the temperature, is tuned until the entropy meets a target.
    Under an action mask, it also teaches the logits to do without the mask, for callers who have none.
    """

    temperature: Tensor

    def __init__(self, config: settings.Actor, spec: Spec) -> None:
        super().__init__()
        self.has_entropy, self.tunes = np.any(config.entropy), np.any(config.entropy_lr)
        self.register_buffer("temperature", per_run(config.entropy, spec.runs), persistent=bool(self.tunes))
        self.saturation = per_run(config.saturation, spec.runs) if np.any(config.saturation) else None
        self.rate, self.columns = per_run(config.entropy_lr, spec.runs), spec.action_columns
        self.target = per_run(config.target_share if spec.discrete else config.target_entropy, spec.runs)

    def _tune(self, pi: Distribution, entropy: Tensor, weight: Tensor) -> None:
        """Move the temperature's logarithm by the entropy's shortfall in each action dimension."""
        target = self.target
        if isinstance(pi, Categorical):
            choices = math.log(pi.logits.shape[-1]) if pi.mask is None else pi.mask.sum(-1, True).log()
            target = target * choices
        shortfall = (weight * (target - entropy / self.columns)).mean(1, keepdim=True)
        self.temperature.mul_((self.rate * shortfall.clamp(-1, 1)).exp()).clamp_(1e-6, 100)

    def objective(self, gain: Tensor, weight: Tensor, pi: Distribution) -> Tensor:
        """weight · gain, with the bonus. Call it once an update.

        A tuned entropy is weighted too, so that the weight changes which states count, and not their optimum.
        """
        objective = weight * gain
        if self.tunes:
            entropy = pi.entropy()
            self.entropy = entropy.detach()
            self._tune(pi, self.entropy, weight)
            objective = torch.addcmul(objective, weight * self.temperature, entropy)
        elif self.has_entropy:
            objective = torch.addcmul(objective, self.temperature, pi.entropy())
        if self.saturation is not None and pi.logits is not None:
            squares = pi.logits.square().sum(-1, keepdim=True)
            objective = torch.addcmul(objective, self.saturation, squares, value=-1)
        if isinstance(pi, Categorical) and pi.mask is not None:
            allowed = pi.masked_logits.logsumexp(-1, True) - pi.logits.logsumexp(-1, True)
            objective = torch.add(objective, allowed, alpha=MASK_WEIGHT)
        return objective

    def samples(self) -> dict[str, Tensor]:
        """What there is to log."""
        return {"policy/temperature": self.temperature, "policy/entropy": self.entropy} if self.tunes else {}


def behavior_model(outputs: Tensor, discrete: bool) -> Distribution:
    """The distribution that a fitted behaviour model's outputs stand for."""
    if discrete:
        return Categorical(outputs)
    mean, spread = outputs.chunk(2, -1)
    return Normal(mean.tanh(), torch.exp(5 * torch.tanh((spread + 1) / 5) - 1))  # from 0.0025 to 55


def spread_of(std: Tensor) -> Tensor:
    """The output that `behavior_model` reads as this deviation."""
    return 5 * ((std.log() + 1) / 5).clamp(-0.9999, 0.9999).atanh() - 1


def behavior_penalty(pi: Distribution, batch: Batch, critic: ActionValue, trust: Any) -> Tensor | float:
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
        return -DISCRETE_PULL * weight * narrowness * (pi.probs * mu.log_probs).sum(-1, keepdim=True)
    assert isinstance(mu, Normal)
    usual = mu.std.log().mean(1, keepdim=True).exp()
    narrowness = (1 - usual.square()).clamp(min=0)  # wider than the box is as good as uniform
    # Where the model is less sure than usual, it is more often a poor fit than a noisy logger.
    distance = (pi.greedy() - mu.mean) / torch.minimum(mu.std, usual)
    return 0.5 * weight * (narrowness * distance.square()).sum(-1, keepdim=True)
