"""The weight on the actor's update: all that separates Off-PAC, ACE and COF-PAC."""

from collections.abc import Callable
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deeprl import rules, settings
from deeprl.agents.estimator import Estimator
from deeprl.errors import UserError
from deeprl.nn.distributions import Distribution
from deeprl.nn.replay import Batch
from deeprl.nn.spec import Spec, per_run

MAX_LOG_RHO = 15.0  # keeps float32 finite where the behaviour policy has next to no density
ROOTS = 8  # the most that `tempered` takes


class WeightingSettings(settings.Base):
    """`target` is the class; the rest is for its use."""

    target: settings.Code
    discount: settings.Fraction | None = None
    width: settings.Positive | None = None
    normalize: bool = False
    min_ess: settings.Fraction = 0.0
    lam: settings.FractionGrid = 1.0
    window: settings.Count = 16


class EmphasisSettings(settings.Estimator, kw_only=True):
    link: Literal["floor", "start", "softplus", "linear"]
    every_batch: bool


def _effective_size(weights: Tensor) -> Tensor:
    """(Σw)² / Σw², along the last axis."""
    return weights.sum(-1, keepdim=True).square() / weights.square().sum(-1, keepdim=True).clamp(min=1e-30)


def tempered(log_weight: Tensor, least: Tensor | float) -> Tensor:
    """(runs, batch, 1) weights, whose square root is taken until their effective sample size is `least`."""
    powers = 0.5 ** torch.arange(ROOTS, device=log_weight.device)
    too_few = _effective_size((powers[:, None] * log_weight.mT).softmax(-1)) < least
    return (log_weight * 0.5 ** too_few.sum(1, keepdim=True)).exp()


def ratio(pi: Distribution, batch: Batch, min_ess: float = 0.0) -> Tensor:
    """ρ = π(A | S) / μ(A | S).

    With many action dimensions, one row can hold nearly all of a batch's ρ. It is therefore tempered to an
    effective sample size of `min_ess` of the batch, which makes it the ratio of a policy between π and μ.
    """
    log_rho = (pi.log_prob(batch.action) - batch.log_mu).clamp(max=MAX_LOG_RHO)
    return tempered(log_rho, min_ess * log_rho.shape[1]) if min_ess else log_rho.exp()


class Interest(nn.Module):
    """Off-PAC: i(S). Other weightings extend this.

    Args:
        config: the agent's settings. `self.config` is their `weighting`.
        spec: the task's sizes and the runs' seeds.
        actor: the current policy, as a function of scaled observations.
    """

    def __init__(self, config: Any, spec: Spec, actor: Callable[[Tensor], Distribution]) -> None:
        super().__init__()
        self.config, self.actor = config.weighting, actor
        self.discount = min(spec.discount, 1.0 if self.config.discount is None else self.config.discount)

    def weight(self, batch: Batch, rho: Tensor) -> Tensor:
        """(runs, batch, 1). It is called once an update, with no gradient."""
        return batch.interest

    def bounded(self, weight: Tensor, interest: Tensor) -> Tensor:
        """`weight` with its mean, but tempered to `min_ess` of the interest's effective sample size."""
        if not self.config.min_ess:
            return weight
        safe = tempered(weight.clamp(min=1e-38).log(), self.config.min_ess * _effective_size(interest.mT))
        safe = safe * (weight > 0)
        return safe * (weight.sum(1, keepdim=True) / safe.sum(1, keepdim=True).clamp(min=1e-30))


class FollowOn(Interest):
    """ACE: (1 − λ) i + λM.

    On fresh transitions, each environment carries its trace along. On replayed ones, the trace is
    rebuilt under the current policy from the `window` steps before each.
    """

    trace: Tensor
    rho: Tensor

    def __init__(self, config: Any, spec: Spec, actor: Callable[[Tensor], Distribution]) -> None:
        super().__init__(config, spec, actor)
        self.fresh, self.lam = config.fresh_batch, per_run(self.config.lam, spec.runs)
        for name in ("trace", "rho"):
            self.register_buffer(name, torch.zeros(spec.runs, config.envs, 1))

    def _rebuilt(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """M and ρ of the step before each row."""
        past = batch.history(self.config.window)
        rho = ratio(self.actor(past.obs).widened(self.config.width), past, self.config.min_ess)
        if self.config.normalize:
            rho = rho / rho.mean(1, keepdim=True).clamp(min=1e-30)
        trace = last_rho = torch.zeros_like(batch.interest)
        columns = (past.interest, self.discount * (1 - past.first), rho)
        for interest, discount, step_rho in zip(*(x.chunk(self.config.window, 1) for x in columns)):
            trace, last_rho = rules.followon(interest, discount, last_rho, trace), step_rho
        return trace, last_rho

    def weight(self, batch: Batch, rho: Tensor) -> Tensor:
        trace, last_rho = (self.trace, self.rho) if self.fresh else self._rebuilt(batch)
        trace = rules.followon(batch.interest, self.discount * (1 - batch.first), last_rho, trace)
        if self.fresh:
            self.trace.copy_(trace)
            self.rho.copy_(rho)
        return self.bounded(rules.ace_weight(batch.interest, trace, self.lam), batch.interest)


class Emphasis(Interest):
    """COF-PAC: the learned m(S).

    The `floor` link is m = i + scale · softplus(f), since the emphasis is never below the interest.
    The `start` link is for interest in first steps alone: m is i there, and softplus(f) at any later step.
    Both learn from the relative error δ̄ / m(S'), so that states of small emphasis are fitted too.
    """

    def __init__(self, config: Any, spec: Spec, actor: Callable[[Tensor], Distribution]) -> None:
        super().__init__(config, spec, actor)
        if config.emphasis is None:
            raise UserError(f"this weighting needs algo.emphasis, which algo={config.name} lacks: use cofpac")
        self.link, self.every_batch = config.emphasis.link, config.emphasis.every_batch
        self.skips_restarts = config.time_limit_is_terminal
        self.scale = self.discount / (1 - self.discount) if self.discount < 1 else 1.0
        self.estimator = Estimator(config.emphasis, spec, 1, "emphasis")

    def _heads(self, network: nn.Module, obs: Tensor, interest: Tensor) -> tuple[Tensor, Tensor | None]:
        out = network(obs)
        f, h = out.split(1, -1) if self.estimator.corrects else (out, None)
        if self.link == "floor":
            return torch.add(interest, F.softplus(f), alpha=self.scale), h
        if self.link == "start":
            return torch.lerp(F.softplus(f), interest, interest.sign()), h
        return F.softplus(f) if self.link == "softplus" else f, h

    def forward(self, obs: Tensor, interest: Tensor) -> Tensor:
        return self._heads(self.estimator.network, obs, interest)[0]

    def loss(self, batch: Batch, rho: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and the errors. An episode's last step leads to the next one's first state, with γ = 0."""
        estimator, following = self.estimator, batch.following
        m = self._heads(estimator.bootstrap, batch.obs, batch.interest)[0]
        next_m, h = self._heads(estimator.network, following.obs, following.interest)
        with torch.no_grad():
            if self.config.normalize:  # E[mρ] = E[m] for any m; making it so keeps m's level from drifting
                rho = rho * (m.sum(1, keepdim=True) / (m * rho).sum(1, keepdim=True).clamp(min=1e-30))
            discount = self.discount * (1 - batch.last)
            error = rules.emphasis_error(following.interest, discount, rho, m, next_m)
            if self.link in ("floor", "start"):
                error = error / (next_m + 1e-3 * next_m.mean(1, keepdim=True) + 1e-30)
            if self.skips_restarts:
                error = error * (1 - batch.last)
        return estimator.loss(error, next_m, m, discount * rho, h), error

    def weight(self, batch: Batch, rho: Tensor) -> Tensor:
        m = self(batch.obs, batch.interest)
        # Under `start`, the interest reaches every later step, so the weight should not narrow as it does.
        spread = torch.ones_like(m) if self.link == "start" else batch.interest
        return m if self.link == "linear" else self.bounded(m, spread)
