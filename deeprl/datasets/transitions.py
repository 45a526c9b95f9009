"""A log as a replay buffer, with a fitted model of the policy that wrote it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from deeprl import settings
from deeprl.agents.estimator import sum_over_runs
from deeprl.agents.regularizers import behavior_model
from deeprl.datasets.logs import Dataset
from deeprl.envs.layout import Layout
from deeprl.nn.actor import Scaler
from deeprl.nn.capture import captured
from deeprl.nn.distributions import Normal
from deeprl.nn.layers import MLP
from deeprl.nn.optim import Optimizer, step_size
from deeprl.nn.replay import Replay
from deeprl.seeding import generator

MODEL = settings.Network(
    lr=0.005,
    schedule="linear",
    hold=0.2,
    hidden=(64, 64, 64),
    activation="relu",
    layer_norm=False,
    last_scale=0.01,
    optimizer="muon",
    weight_decay=0.05,
)
BATCH, CHUNK, SCALER_ROWS = 256, 2000, 200_000


@torch.no_grad()
def fill(out: Tensor, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Sets `out` to `function(*tensors)`, a few rows at a time. All are (·, rows, ·)."""
    for target, *parts in zip(*(tensor.split(CHUNK, 1) for tensor in (out, *tensors))):
        target.copy_(function(*parts))
    return out


def fit_behavior(obs: Tensor, action: Tensor, actions: int, discrete: bool) -> MLP:
    """A network fitted to the logged actions, whose outputs are for `behavior_model`."""
    net = MLP(obs.shape[-1], actions * (1 if discrete else 2), MODEL, [0], "behavior")
    optimizer = Optimizer(net, MODEL.optimizer, MODEL.weight_decay, MODEL)

    def learn(rows: Tensor) -> None:
        mu = behavior_model(net(obs[0].index_select(0, rows)[None]), discrete)
        likelihood = mu.log_prob(action[0].index_select(0, rows)[None])
        if isinstance(mu, Normal):  # or the fit would give up on hard states, and call them noisy
            likelihood = likelihood * mu.std.detach().mean(-1, keepdim=True).clamp(max=1).square()
        optimizer.minimize(-sum_over_runs(likelihood))

    step = captured(learn, [torch.zeros(BATCH, dtype=torch.int64)], list(optimizer.tensors().values()))
    updates, rng = int(np.clip(obs.shape[1] // 10, 100, 5000)), generator(0, "behavior model")
    for update in range(updates):
        optimizer.lr.fill_(float(step_size(MODEL, update, updates)))
        step(torch.from_numpy(rng.integers(obs.shape[1], size=BATCH)))
    return net


@dataclass
class Transitions:
    """`replay` holds `count` scaled rows, and the first again as the last one's successor."""

    replay: Replay
    count: int
    scaler: Scaler
    reward_scale: float


def transitions(log: Dataset, chosen: np.ndarray, standardize: bool, with_model: bool) -> Transitions:
    """The `chosen` rows. Missing propensities are the model's."""
    codec, index = log.codec, np.flatnonzero(chosen)
    modelled = with_model or not log.has_propensities
    layout = Layout(codec.observations, codec.action_columns, modelled * codec.actions * (2 - codec.discrete))
    rows = torch.zeros(1, len(index) + 1, layout.width)
    for target, part in zip(rows[0].split(CHUNK), torch.from_numpy(np.append(index, index[0])).split(CHUNK)):
        target[:, : log.layout.width] = torch.from_numpy(log.rows)[part]
    fields, scaler, reward_scale = layout.fields(rows), Scaler(1, codec.observations), 1.0
    if standardize:
        scaler.fit(fields["obs"][:, :: 1 + len(index) // SCALER_ROWS])
        reward_scale = float(fields["reward"].double().square().mean().sqrt()) or 1.0
    for obs in (fields["obs"], fields["next_obs"]):
        fill(obs, scaler, obs)
    fields["reward"].div_(reward_scale)
    obs, action, support = fields["obs"], fields["action"], fields["support"]
    if modelled:
        fill(support, fit_behavior(obs, action, codec.actions, codec.discrete), obs)
    if not log.has_propensities:
        fill(fields["log_mu"], lambda x, a: behavior_model(x, codec.discrete).log_prob(a), support, action)
    return Transitions(Replay(layout, rows, 1), len(index), scaler, reward_scale)
