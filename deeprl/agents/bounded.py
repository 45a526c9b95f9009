"""The bounded actor-critic (Gosavi), with function approximation."""

from collections.abc import Sequence

from torch import Tensor

from deeprl import rules, settings
from deeprl.agents.base import Agent, Samples
from deeprl.agents.critics import StateValue
from deeprl.errors import UserError
from deeprl.nn.optim import sum_over_runs
from deeprl.nn.replay import Batch
from deeprl.nn.spec import Spec


class BoundedActorCritic(Agent):
    """The actor's logits are the preferences P(i, ·). V learns from the moves that are now greedy."""

    defaults, action_types, env_kinds = "deep_bounded_ac", ("discrete",), ("gym", "problem", "mdp")

    def __init__(self, config: settings.Neural, spec: Spec) -> None:
        super().__init__(config, spec)
        if config.critic.kind != "state":
            raise UserError(f"algo={config.name} cannot use algo.critic.kind={config.critic.kind}")
        self.critic = StateValue(config.critic, spec)

    def update(self, batches: Sequence[Batch]) -> Samples:
        for batch in batches:
            pi = self.actor(batch.obs)
            preference, greedy = pi.logits.gather(-1, batch.action.long()), batch.action == pi.greedy()
            loss, error = self.critic.learn(batch, self.spec.discount * (1 - batch.terminated), greedy)
            self.critic.minimize(loss)
            gap = rules.bounded_actor(error, preference.detach())
            self.actor_optimizer.minimize(-sum_over_runs(gap * preference))
        return {"loss/critic": greedy * error, "loss/preference": gap}

    def value(self, obs: Tensor) -> Tensor:
        return self.critic(obs)

    def q(self, obs: Tensor, action: Tensor) -> Tensor:
        """A preference tracks the TD error, whose mean is q − v."""
        return self.critic(obs) + self.actor(obs).logits.gather(-1, action.long())
