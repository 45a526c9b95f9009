"""Behaviour cloning, the baseline on logs."""

from collections.abc import Sequence

from deeprl.agents.base import Agent, Samples
from deeprl.nn.optim import sum_over_runs
from deeprl.nn.replay import Batch


class Cloning(Agent):
    """It learns no values. It fits discrete actions by likelihood, and continuous ones by least squares."""

    defaults, env_kinds = "bc", ("log",)

    def update(self, batches: Sequence[Batch]) -> Samples:
        for batch in batches:
            pi = self.actor(batch.obs)
            if self.spec.discrete:
                objective = pi.log_prob(batch.action)
            else:
                objective = -(pi.greedy() - batch.action).square().sum(-1, keepdim=True)
            self.actor_optimizer.minimize(-sum_over_runs(batch.interest * objective))
        return {"loss/actor": objective}
