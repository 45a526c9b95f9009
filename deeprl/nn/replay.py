"""Transitions as rows of one tensor, on the learner's device."""

from functools import cached_property

import torch
from torch import Tensor

from deeprl.envs.layout import Layout


class Replay:
    """Row t·stride + e is step t of environment e, so a row's successor lies `stride` further on.

    `rows` is (runs, N, width), or (1, N, width) if all runs share a log. It has `stride` rows more
    than are ever sampled, for the newest transitions' successors.
    """

    def __init__(self, layout: Layout, rows: Tensor, stride: int) -> None:
        self.layout, self.rows, self.stride = layout, rows, stride
        self._base = torch.arange(len(rows), device=rows.device)[:, None] * rows.shape[1]
        self._flat = rows.view(-1, layout.width)

    def gather(self, index: Tensor) -> "Batch":
        rows = self._flat.index_select(0, (index + self._base).view(-1))
        return Batch(self, index, rows.view(*index.shape, -1))


class Batch:
    """Each field is (runs, batch, ·). `support` holds the behaviour model's outputs, for a log."""

    def __init__(self, replay: Replay, index: Tensor, rows: Tensor) -> None:
        self.replay, self.index = replay, index
        fields = rows.split_with_sizes(list(replay.layout.sizes.values()), -1)
        self.obs, self.action, self.log_mu, self.reward, self.terminated = fields[:5]
        self.first, self.last, self.interest, self.next_obs, self.support = fields[5:]

    @cached_property
    def following(self) -> "Batch":
        """The next rows: after an episode's last, the first of the next episode."""
        return self.replay.gather(self.index + self.replay.stride)

    def history(self, steps: int) -> "Batch":
        """The `steps` rows before each row, oldest first, as (runs, steps · batch, ·)."""
        back = torch.arange(steps, 0, -1, device=self.index.device)[:, None] * self.replay.stride
        return self.replay.gather((self.index[:, None] - back).clamp_(min=0).flatten(1))
