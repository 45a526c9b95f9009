"""q and m for a fixed policy, by the training critics with nothing that trades bias for variance."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from deeprl import settings
from deeprl.agents.actor_critic import ActorCritic
from deeprl.agents.base import Agent, Samples
from deeprl.agents.critics import ActionValue
from deeprl.agents.updates import Updater
from deeprl.agents.weightings import Emphasis, EmphasisSettings, WeightingSettings
from deeprl.datasets.behavior_fit import fill
from deeprl.evaluation.estimators import Fit
from deeprl.nn.replay import Batch, Replay
from deeprl.nn.spec import Spec

SEEDS = (0, 1, 2)
UPDATES = 1600
_PLAIN: dict = {"activation": "relu", "layer_norm": False, "last_scale": 0.01, "weight_decay": 0.0}
CRITIC = settings.Critic(
    hidden=(64, 64), activation="silu", layer_norm=False, last_scale=0.1, optimizer="muon", weight_decay=0.0,
    lr=0.008, schedule="linear", hold=0.2, target_rate=0.5, quadratic=True,
)  # fmt: skip
EMPHASIS = EmphasisSettings(
    hidden=(32, 32), optimizer="adam", lr=0.003, schedule="linear", hold=0.4, rule="corrected_td",
    h_penalty=1.0, link="floor", every_batch=True, **_PLAIN,
)  # fmt: skip
CONFIG = ActorCritic.Settings(
    name="refit", family="neural", agent=None, envs=1, warmup=1, steps_per_update=1, batch_size=256,
    replayed_batches=1, fresh_batch=False, standardize=False, time_limit_is_terminal=False,
    max_critic_norm=None, weighting=WeightingSettings(target=Emphasis, normalize=True), critic=CRITIC,
    emphasis=EMPHASIS, actor=settings.Actor(hidden=(), optimizer="sgd", lr=0.0, **_PLAIN),
)  # fmt: skip


class Refit(Agent):
    """Learns q and m of a fixed policy. An episode's last row is terminal, so observations carry a clock.

    A row's `support` holds its ρ, and then the policy's options there, as `Choices` has them.
    """

    def __init__(self, spec: Spec, from_start: bool) -> None:
        super().__init__(CONFIG, spec)
        self.critic, self.emphasis_critic = (
            ActionValue(CRITIC, spec),
            Emphasis(CONFIG, spec, self.actor.forward),
        )
        if from_start:
            self.emphasis_critic.link = "start"

    def _options(self, batch: Batch) -> tuple[Tensor, ...]:
        return batch.support[..., 1:].split(self.spec.actions, -1)

    def update(self, batches: Sequence[Batch]) -> Samples:
        (batch,) = batches
        next_action, *others = self._options(batch.following)
        for k, option in enumerate(others):  # each has the same chance
            next_action = torch.where(
                batch.next_noise[..., :1] > (k + 1) / (len(others) + 1), option, next_action
            )
        self.critic.minimize(self.critic.learn(batch, self.spec.discount * (1 - batch.last), next_action)[0])
        self.emphasis_critic.estimator.minimize(self.emphasis_critic.loss(batch, batch.support[..., :1])[0])
        return {}

    def predict(self, batch: Batch) -> Tensor:
        """(fits, rows, 4): v, q, the next v, and m."""
        v, next_v = (
            torch.stack([self.critic(obs, option) for option in self._options(at)]).mean(0)
            for obs, at in ((batch.obs, batch), (batch.next_obs, batch.following))
        )
        q, m = self.critic(batch.obs, batch.action), self.emphasis_critic(batch.obs, batch.interest)
        return torch.cat([v, q, next_v, m], -1)


def neural_fit(spec: Spec, replay: Replay, seen: np.ndarray, wanted: np.ndarray) -> Fit:
    """Fit on the `seen` rows and predict the `wanted` ones, in the units of the replay's rewards."""
    fields = replay.layout.fields(replay.rows)
    from_start = not fields["interest"][fields["first"] == 0].any()
    agent, index = Refit(replace(spec, seeds=SEEDS), from_start), np.flatnonzero(seen)
    own = Replay(replay.layout, replay.rows[:, np.append(index, index[0])], 1)
    with closing(Updater(agent, own, UPDATES, lambda _: len(index))) as updater:
        for update in range(UPDATES):
            updater(update)
    rows = torch.from_numpy(np.flatnonzero(wanted)).expand(len(SEEDS), -1)
    found = fill(torch.empty(*rows.shape, 4), lambda part: agent.predict(replay.gather(part)), rows)
    return Fit(*found.permute(2, 0, 1).numpy())
