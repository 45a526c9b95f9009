"""A log as a replay buffer, with a fitted model of the policy that wrote it."""

from dataclasses import dataclass

import numpy as np
import torch

from deeprl.datasets import good_part
from deeprl.datasets.behavior_fit import CHUNK, BehaviorFit
from deeprl.datasets.dataset import Dataset
from deeprl.nn.layout import Layout
from deeprl.nn.replay import Replay
from deeprl.nn.scaler import Scaler
from deeprl.nn.spec import Spec


@dataclass
class Transitions:
    """`replay` holds `count` raw rows, and the first again as the last one's successor.

    If learning is to `focus` on a share of them, `draws` are the row numbers to sample from.
    """

    replay: Replay
    count: int
    scaler: Scaler
    focus: float = 1.0
    draws: np.ndarray | None = None


def transitions(
    log: Dataset, chosen: np.ndarray, with_model: bool, focus: float | None = 1.0, discount: float = 1.0
) -> Transitions:
    """The `chosen` rows. Missing propensities are a model's. See `algo.focus`, which needs the `discount`."""
    codec, index = log.codec, np.flatnonzero(chosen)
    layout = Layout(
        codec.observations, codec.action_columns, with_model * codec.actions * (2 - codec.discrete)
    )
    rows = torch.zeros(1, len(index) + 1, layout.width)
    for target, part in zip(rows[0].split(CHUNK), torch.from_numpy(np.append(index, index[0])).split(CHUNK)):
        target[:, : log.layout.width] = torch.from_numpy(log.rows)[part]
    fields = layout.fields(rows)
    scaler = Scaler(Spec(codec.shape, codec.actions, codec.discrete, 0.0, [0], encoding=log.encoding), True)
    scaler.observe_evenly(layout.fields(rows[:, :-1]))
    fit = BehaviorFit(fields["obs"], fields["action"], scaler, codec.actions, codec.discrete)
    data, every = (
        Transitions(Replay(layout, rows, 1), len(index), scaler),
        np.arange(len(index), dtype=np.int32),
    )
    if focus != 1:
        own = layout.fields(rows[0, :-1].numpy())
        scores, first = good_part.episode_scores(own, discount), own["first"][:, 0]
        good = good_part.best_rows(scores, focus) if focus else good_part.good_part(fit, scores, first)
        if good is not None:
            data.focus, data.draws = good.mean(), np.flatnonzero(good) if focus else good_part.draws(good)
    updates, model = int(np.clip(len(index) // 10, 100, 5000)), None
    if not log.has_propensities:
        fields["log_mu"].copy_(fit.log_prob(model := fit.single(every, updates)))
    if with_model:
        drawn = every if data.draws is None else data.draws
        fit.outputs(model if model and drawn is every else fit.single(drawn, updates), fields["support"])
        if not codec.discrete:
            fit.keep_main_modes(drawn, min(updates, 1500), fields["support"])
    return data
