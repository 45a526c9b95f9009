"""A log as a replay buffer, with a fitted model of the policy that wrote it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from deeprl import settings
from deeprl.agents.estimator import total
from deeprl.agents.regularizers import behavior_model
from deeprl.data.layout import Layout
from deeprl.data.logs import Log
from deeprl.data.replay import Replay
from deeprl.nn.actor import Scaler
from deeprl.nn.layers import MLP
from deeprl.nn.optim import Optimizer, step_size
from deeprl.seeding import generator

MODEL = settings.Network(
    lr=0.005,
    schedule="linear",
    hold=0.2,
    hidden=(64, 64),
    activation="relu",
    layer_norm=False,
    last_scale=0.01,
    optimizer="muon",
    weight_decay=0.05,
)
BATCH, CHUNK, SCALER_ROWS = 256, 20_000, 200_000


def in_chunks(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Apply `function` along the row axis of (runs, N, ·) tensors, in bounded memory."""
    with torch.no_grad():
        return torch.cat([function(*parts) for parts in zip(*(t.split(CHUNK, 1) for t in tensors))], 1)


def fit_behavior(obs: Tensor, action: Tensor, actions: int, discrete: bool) -> Tensor:
    """Each row's outputs of a network fitted by maximum likelihood, for `behavior_model`."""
    net = MLP(obs.shape[-1], actions * (1 if discrete else 2), MODEL, [0], "behavior")
    optimizer, rng = (
        Optimizer(net, MODEL.optimizer, MODEL.weight_decay, MODEL),
        generator(0, "behavior model"),
    )
    updates = int(np.clip(obs.shape[1] // 20, 100, 5000))
    for update in range(updates):
        rows = torch.from_numpy(rng.integers(obs.shape[1], size=BATCH))
        optimizer.lr.fill_(float(step_size(MODEL, update, updates)))
        optimizer.minimize(-total(behavior_model(net(obs[:, rows]), discrete).log_prob(action[:, rows])))
    return in_chunks(net, obs)


@dataclass
class Dataset:
    """`replay` holds `count` scaled rows, and the first again as the last one's successor."""

    replay: Replay
    count: int
    scaler: Scaler
    reward_scale: float


def dataset(log: Log, chosen: np.ndarray, standardize: bool, with_model: bool) -> Dataset:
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
    for part in (*fields["obs"].split(CHUNK, 1), *fields["next_obs"].split(CHUNK, 1)):
        part.copy_(scaler(part))
    fields["reward"].div_(reward_scale)
    if modelled:
        fields["support"].copy_(fit_behavior(fields["obs"], fields["action"], codec.actions, codec.discrete))
    if not log.has_propensities:
        fields["log_mu"].copy_(behavior_model(fields["support"], codec.discrete).log_prob(fields["action"]))
    return Dataset(Replay(layout, rows, 1), len(index), scaler, reward_scale)
