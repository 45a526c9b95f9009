"""The weight on the actor's update: all that separates Off-PAC, ACE and COF-PAC."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from deeprl import rules, settings
from deeprl.agents.estimator import Estimator
from deeprl.nn.actor import Actor, View
from deeprl.nn.distributions import Distribution
from deeprl.nn.layers import MLP, per_run
from deeprl.nn.replay import Batch

MAX_LOG_RHO = 15.0  # keeps float32 finite where the behaviour policy has next to no density


def ratio(pi: Distribution, batch: Batch) -> Tensor:
    """ρ = π(A | S) / μ(A | S)."""
    return (pi.log_prob(batch.action) - batch.log_mu).clamp(max=MAX_LOG_RHO).exp()


class Interest:
    """Off-PAC: i(S). Other weightings extend this."""

    estimator: Estimator | None = None

    def __init__(
        self, config: settings.ActorCritic, actor: Actor, seeds: Sequence[int], device: torch.device | str
    ) -> None:
        self.config, self.actor = config.weighting, actor
        self.discount = min(
            actor.spec.discount, 1.0 if self.config.discount is None else self.config.discount
        )

    def loss(self, batch: Batch, rho: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and the errors of `estimator`, if there is one."""
        raise NotImplementedError

    def weight(self, batch: Batch, rho: Tensor) -> Tensor:
        """(runs, batch, 1). It is called once an update, with no gradient."""
        return batch.interest

    def tensors(self) -> dict[str, Tensor]:
        """State to checkpoint, each tensor with a leading run axis."""
        return {} if self.estimator is None else self.estimator.tensors()


class FollowOn(Interest):
    """ACE: (1 − λ) i + λM.

    On fresh transitions, each environment carries its trace along. On replayed ones, the trace is
    rebuilt under the current policy from the `window` steps before each.
    """

    def __init__(
        self, config: settings.ActorCritic, actor: Actor, seeds: Sequence[int], device: torch.device | str
    ) -> None:
        super().__init__(config, actor, seeds, device)
        self.fresh, self.lam = config.fresh_batch, per_run(self.config.lam, len(seeds), device)
        self.trace, self.rho = torch.zeros(2, len(seeds), config.envs, 1, device=device)

    def _rebuilt(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """M and ρ of the step before each row."""
        past = batch.history(self.config.window)
        rho = ratio(self.actor(past.obs).widened(self.config.width), past)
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
        return rules.ace_weight(batch.interest, trace, self.lam)

    def tensors(self) -> dict[str, Tensor]:
        return {"trace": self.trace, "rho": self.rho}


class Emphasis(Interest):
    """COF-PAC: the learned m(S).

    The `floor` link is m = i + scale · softplus(f), since the emphasis is never below the interest.
    It learns from the relative error δ̄ / m(S'), so that states of small emphasis are fitted too.
    """

    estimator: Estimator

    def __init__(
        self, config: settings.ActorCritic, actor: Actor, seeds: Sequence[int], device: torch.device | str
    ) -> None:
        super().__init__(config, actor, seeds, device)
        assert config.emphasis is not None
        self.link, self.skips_restarts = config.emphasis.link, config.time_limit_is_terminal
        self.scale = self.discount / (1 - self.discount) if self.discount < 1 else 1.0
        self.view = View(actor.spec.observations, actor.spec.features, device)
        self.estimator = Estimator(config.emphasis, self.view.size, 1, seeds, "emphasis", device)

    def _heads(self, net: MLP, obs: Tensor, interest: Tensor) -> tuple[Tensor, Tensor | None]:
        out = net(self.view(obs))
        f, h = out.split(1, -1) if self.estimator.corrects else (out, None)
        if self.link == "floor":
            return torch.add(interest, F.softplus(f), alpha=self.scale), h
        return F.softplus(f) if self.link == "softplus" else f, h

    def emphasis(self, obs: Tensor, interest: Tensor) -> Tensor:
        return self._heads(self.estimator.net, obs, interest)[0]

    def loss(self, batch: Batch, rho: Tensor) -> tuple[Tensor, Tensor]:
        """An episode's last step leads to the next one's first state, with a discount of 0."""
        estimator, following = self.estimator, batch.following
        source = estimator.net if estimator.corrects else estimator.target
        m = self._heads(source, batch.obs, batch.interest)[0]
        next_m, h = self._heads(estimator.net, following.obs, following.interest)
        with torch.no_grad():
            if self.config.normalize:  # E[mρ] = E[m] for any m; making it so keeps m's level from drifting
                rho = rho * (m.sum(1, keepdim=True) / (m * rho).sum(1, keepdim=True).clamp(min=1e-30))
            discount = self.discount * (1 - batch.last)
            error = rules.emphasis_error(following.interest, discount, rho, m, next_m)
            if self.link == "floor":
                error = error / (next_m + 1e-3 * next_m.mean(1, keepdim=True) + 1e-30)
            if self.skips_restarts:
                error = error * (1 - batch.last)
        return estimator.loss(error, next_m, m, discount * rho, h), error

    def weight(self, batch: Batch, rho: Tensor) -> Tensor:
        return self.emphasis(batch.obs, batch.interest)
