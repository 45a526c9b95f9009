"""Transitions as rows of one tensor, on the learner's device."""

from functools import cached_property

import torch
from torch import Tensor

from deeprl.nn.layout import Layout
from deeprl.nn.scaler import Scaler


class Replay:
    """Row t·stride + e is step t of environment e, so a row's successor lies `stride` further on.

    `rows` is (runs, N, width), or (1, N, width) if all runs share a log. It has `stride` rows more
    than are ever sampled, for the newest transitions' successors. Rows are kept raw, and `scaler`
    scales them as they are sampled.
    """

    def __init__(self, layout: Layout, rows: Tensor, stride: int, scaler: Scaler | None = None) -> None:
        self.layout, self.rows, self.stride, self.scaler = layout, rows, stride, scaler
        self._base = torch.arange(len(rows), device=rows.device)[:, None] * rows.shape[1]
        self._flat = rows.view(-1, layout.width)

    def gather(self, index: Tensor) -> "Batch":
        rows = self._flat.index_select(0, (index + self._base).view(-1))
        return Batch(self, index, rows.view(*index.shape, -1))


class Batch:
    """Sampled transitions. Each attribute is (runs, batch, ·).

    Attributes:
        obs, reward, next_obs: scaled, with observations flattened.
        action: an index from 0, or values in [−1, 1].
        log_mu: the behaviour policy's log-probability of the action.
        terminated: 1 where nothing follows.
        first, last: 1 at an episode's two ends, however it ends.
        interest: i(S).
        support: for a log, the outputs of the model of its behaviour policy.
        noise, next_noise: uniform numbers, for sampling an action at `obs` and at `next_obs`.
    """

    noise: Tensor
    next_noise: Tensor

    def __init__(self, replay: Replay, index: Tensor, rows: Tensor) -> None:
        self.replay, self.index = replay, index
        fields = rows.split_with_sizes(list(replay.layout.sizes.values()), -1)
        self._obs, self.action, self.log_mu, self._reward, self.terminated = fields[:5]
        self.first, self.last, self.interest, self._next_obs, self.support = fields[5:]

    @cached_property
    def obs(self) -> Tensor:
        return self.replay.scaler(self._obs) if self.replay.scaler else self._obs

    @cached_property
    def next_obs(self) -> Tensor:
        return self.replay.scaler(self._next_obs) if self.replay.scaler else self._next_obs

    @cached_property
    def reward(self) -> Tensor:
        return self.replay.scaler.reward(self._reward) if self.replay.scaler else self._reward

    @cached_property
    def following(self) -> "Batch":
        """The next rows: after an episode's last, the first of the next episode."""
        return self.replay.gather(self.index + self.replay.stride)

    def history(self, steps: int) -> "Batch":
        """The `steps` rows before each row, oldest first, as (runs, steps · batch, ·)."""
        back = torch.arange(steps, 0, -1, device=self.index.device)[:, None] * self.replay.stride
        return self.replay.gather((self.index[:, None] - back).clamp_(min=0).flatten(1))
