"""q and m for a fixed policy, by the training critics with none of their variance-cutting devices."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from deeprl import settings
from deeprl.agents.base import Agent, Samples
from deeprl.agents.critics import ActionValue, policy_action
from deeprl.agents.updates import Updater
from deeprl.agents.weightings import Emphasis, ratio
from deeprl.datasets.transitions import fill
from deeprl.evaluation.estimators import Fit
from deeprl.nn.actor import Spec
from deeprl.nn.distributions import Distribution
from deeprl.nn.optim import gradients
from deeprl.nn.replay import Batch, Replay

SEEDS = (0, 1, 2)
UPDATES = 1600
ACTION_SAMPLES = 4


class Refit(Agent):
    """An episode's last row is terminal here, so observations must carry the steps that remain."""

    def __init__(
        self, config: settings.ActorCritic, spec: Spec, policy: Callable[[Tensor], Distribution]
    ) -> None:
        super().__init__(config, spec, SEEDS, "cpu")
        self.policy, self.critic = policy, ActionValue(config.critic, spec, SEEDS, "cpu")
        self.emphasis = Emphasis(config, self.actor, SEEDS, "cpu")
        self.estimators = {"critic": self.critic, "emphasis": self.emphasis.estimator}

    def update(self, batches: Sequence[Batch], noise: Sequence[Tensor]) -> Samples:
        (batch,) = batches
        next_action = policy_action(self.policy(batch.next_obs), noise[0])
        loss = self.critic.learn(batch, self.spec.discount * (1 - batch.last), next_action)[0]
        loss = loss + self.emphasis.loss(batch, ratio(self.policy(batch.obs), batch))[0]
        for estimator, grad in zip(
            self.estimators.values(), gradients(loss, [e.net for e in self.estimators.values()])
        ):
            estimator.step(grad)
        return {}

    def predict(self, batch: Batch) -> Tensor:
        """(fits, rows, 4): v, q, the next v, and m."""
        noise = torch.rand(ACTION_SAMPLES, *batch.action.shape, generator=torch.Generator().manual_seed(0))

        def value(obs: Tensor) -> Tensor:
            pi = self.policy(obs[:1])  # all fits see the same rows
            draws = noise[:1] if self.spec.discrete else noise
            actions = (policy_action(pi, u).expand(self.runs, -1, -1) for u in draws)
            return torch.stack([self.critic.q(obs, action).mean(1) for action in actions]).mean(0)

        v, next_v = value(batch.obs), value(batch.next_obs)
        values = (
            torch.cat([v, self.critic.q(batch.obs, batch.action).mean(1), next_v], -1) + self.critic.offset
        )
        return torch.cat([values, self.emphasis.emphasis(batch.obs, batch.interest)], -1)


def neural_fit(
    config: settings.ActorCritic,
    spec: Spec,
    policy: Callable[[Tensor], Distribution],
    replay: Replay,
    seen: np.ndarray,
    wanted: np.ndarray,
) -> Fit:
    """Fit on the `seen` rows and predict the `wanted` ones, in the units of the replay's rewards."""
    plain = replace(config.weighting, discount=None, width=None, normalize=False)
    config = replace(
        config, weighting=plain, critic=replace(config.critic, twin=False, centering=0.0), replayed_batches=1
    )
    agent, index = Refit(config, spec, policy), np.flatnonzero(seen)
    own = Replay(replay.layout, replay.rows[:, np.append(index, index[0])], 1)
    updater = Updater(agent, own, config, SEEDS, UPDATES, lambda _: len(index))
    for update in range(UPDATES):
        updater(update)
    rows = torch.from_numpy(np.flatnonzero(wanted)).expand(len(SEEDS), -1)
    found = fill(torch.empty(*rows.shape, 4), lambda part: agent.predict(replay.gather(part)), rows)
    return Fit(*found.permute(2, 0, 1).numpy())
