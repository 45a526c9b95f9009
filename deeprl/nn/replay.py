"""Transitions as rows of one tensor, on the learner's device."""

import copy
from collections.abc import Iterator
from functools import cached_property

import torch
from numpy import ndarray
from torch import Tensor

from deeprl.nn.layout import Layout
from deeprl.nn.scaler import Scaler


class Replay:
    """Row t·stride + e is step t of environment e, so a row's successor lies `stride` further on.

    `rows` is (runs, N, width), or (1, N, width) if all runs share a log. It is a ring, in which row number
    k lies at k mod N. It has at least `stride` rows more than are ever sampled, for the newest transitions'
    successors. Rows are kept raw, and `scaler` scales them as they are sampled. If there are
    `draws`, those row numbers are what is sampled from.
    """

    draws: ndarray | None = None

    def __init__(self, layout: Layout, rows: Tensor, stride: int, scaler: Scaler | None = None) -> None:
        self.layout, self.rows, self.stride, self.scaler = layout, rows, stride, scaler
        self._base = torch.arange(len(rows), device=rows.device)[:, None] * rows.shape[1]
        self._flat, self._length = rows.view(-1, layout.width), self._base.new_full((1,), rows.shape[1])

    def _places(self, index: Tensor) -> Tensor:
        return index % self._length + self._base

    def gather(self, index: Tensor) -> "Batch":
        rows = self._flat.index_select(0, self._places(index).view(-1))
        return Batch(self, index, rows.view(*index.shape, -1))

    def column(self, name: str, index: Tensor) -> Tensor:
        """One raw scalar field at (runs, ...) row numbers."""
        places = self._places(index.flatten(1)).view(index.shape)
        return self._flat.take(places * self.layout.width + self.layout.slices[name].start)

    def spans(self, start: int, stop: int) -> Iterator[tuple[int, Tensor]]:
        """Views that cover the rows from `start` to `stop`, each with the number of its first row."""
        while start < stop:
            at = start % self.rows.shape[1]
            yield start, (part := self.rows[:, at : at + stop - start])
            start += part.shape[1]

    def write(self, start: int, block: Tensor, runs: slice = slice(None)) -> None:
        for first, part in self.spans(start, start + block.shape[1]):
            part[runs] = block[:, first - start : first - start + part.shape[1]]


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
        steps: how many steps lie between `obs` and `next_obs`; see `multistep`.
    """

    noise: Tensor
    next_noise: Tensor
    steps: Tensor | int = 1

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

    def multistep(self, n: int, discount: float) -> "Batch":
        """The same states and actions, with the discounted sum of n rewards, or of the episode's rest.

        `next_obs`, `terminated` and `last` are those of the last of these steps.
        """
        if n == 1:
            return self
        replay, k = self.replay, torch.arange(n, device=self.index.device)
        later = self.index[..., None] + k * replay.stride
        last, reward = replay.column("last", later), replay.column("reward", later)
        reached = (last.cumsum(-1) == last).float()  # no end comes before this step
        batch = copy.copy(self)
        batch.steps = steps = reached.sum(-1, keepdim=True)
        end = replay.gather(self.index + (steps[..., 0].long() - 1) * replay.stride)
        reward = replay.scaler.reward(reward) if replay.scaler else reward
        batch.obs, batch.reward = self.obs, (reward * reached * discount**k).sum(-1, keepdim=True)
        batch.next_obs, batch.terminated, batch.last = end.next_obs, end.terminated, end.last
        return batch

    def history(self, steps: int) -> "Batch":
        """The `steps` rows before each row, oldest first, as (runs, steps · batch, ·)."""
        back = torch.arange(steps, 0, -1, device=self.index.device)[:, None] * self.replay.stride
        return self.replay.gather((self.index[:, None] - back).clamp_(min=0).flatten(1))
