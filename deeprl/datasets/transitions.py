"""A log as a replay buffer, with a fitted model of the policy that wrote it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from deeprl import settings
from deeprl.agents.regularizers import behavior_model
from deeprl.datasets.logs import Dataset
from deeprl.nn import state
from deeprl.nn.capture import captured
from deeprl.nn.distributions import Normal
from deeprl.nn.layers import MLP
from deeprl.nn.layout import Layout
from deeprl.nn.numerics import denormals
from deeprl.nn.optim import Optimizer, step_size, sum_over_runs
from deeprl.nn.replay import Replay
from deeprl.nn.scaler import Scaler
from deeprl.nn.spec import Spec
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
BATCH, CHUNK = 256, 2000


@torch.no_grad()
def fill(out: Tensor, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Sets `out` to `function(*tensors)`, a few rows at a time. All are (·, rows, ·)."""
    for target, *parts in zip(*(tensor.split(CHUNK, 1) for tensor in (out, *tensors))):
        target.copy_(function(*parts))
    return out


@denormals(flushed=True)
def fit_behavior(obs: Tensor, action: Tensor, scaler: Scaler, actions: int, discrete: bool) -> MLP:
    """A network from scaled observations to the outputs that `behavior_model` takes, fitted to the log."""
    net = MLP(obs.shape[-1], actions * (1 if discrete else 2), MODEL, [0], "behavior")
    optimizer = Optimizer(net, MODEL)

    def learn(rows: Tensor) -> None:
        mu = behavior_model(net(scaler(obs[0].index_select(0, rows)[None])), discrete)
        likelihood = mu.log_prob(action[0].index_select(0, rows)[None])
        if isinstance(mu, Normal):  # or the fit would give up on hard states, and call them noisy
            likelihood = likelihood * mu.std.detach().mean(-1, keepdim=True).clamp(max=1).square()
        optimizer.minimize(-sum_over_runs(likelihood))

    step = captured(
        learn, [torch.zeros(BATCH, dtype=torch.int64)], [optimizer.flat, *state.tensors(optimizer).values()]
    )
    updates, rng = int(np.clip(obs.shape[1] // 10, 100, 5000)), generator(0, "behavior model")
    for update in range(updates):
        optimizer.lr.fill_(float(step_size(MODEL, update, updates)))
        step(torch.from_numpy(rng.integers(obs.shape[1], size=BATCH)))
    return net


@dataclass
class Transitions:
    """`replay` holds `count` raw rows, and the first again as the last one's successor."""

    replay: Replay
    count: int
    scaler: Scaler


def transitions(log: Dataset, chosen: np.ndarray, with_model: bool) -> Transitions:
    """The `chosen` rows. Missing propensities are the model's."""
    codec, index = log.codec, np.flatnonzero(chosen)
    modelled = with_model or not log.has_propensities
    layout = Layout(codec.observations, codec.action_columns, modelled * codec.actions * (2 - codec.discrete))
    rows = torch.zeros(1, len(index) + 1, layout.width)
    for target, part in zip(rows[0].split(CHUNK), torch.from_numpy(np.append(index, index[0])).split(CHUNK)):
        target[:, : log.layout.width] = torch.from_numpy(log.rows)[part]
    fields = layout.fields(rows)
    scaler = Scaler(Spec(codec.shape, codec.actions, codec.discrete, 0.0, [0]), enabled=True)
    scaler.observe_evenly(layout.fields(rows[:, :-1]))
    obs, action, support = fields["obs"], fields["action"], fields["support"]
    if modelled:
        model = fit_behavior(obs, action, scaler, codec.actions, codec.discrete)
        fill(support, lambda x: model(scaler(x)), obs)
    if not log.has_propensities:
        fill(fields["log_mu"], lambda x, a: behavior_model(x, codec.discrete).log_prob(a), support, action)
    return Transitions(Replay(layout, rows, 1), len(index), scaler)
