"""Feeds an agent: batches, noise and step sizes for each update, which is captured if it can be."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from deeprl import settings
from deeprl.agents.base import Agent, Samples
from deeprl.nn.capture import captured
from deeprl.nn.optim import step_size
from deeprl.nn.replay import Replay
from deeprl.seeding import generator

BLOCK = 32  # updates whose inputs are drawn, and sent to the device, together


def to_device(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """A copy that does not make the host wait for the device."""
    tensor = torch.as_tensor(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


class Updater:
    """Update number u samples the first `visible(u)` rows. Its inputs depend only on the seed and u."""

    def __init__(
        self,
        agent: Agent,
        replay: Replay,
        config: settings.Neural,
        seeds: Sequence[int],
        updates: int,
        visible: Callable[[int], int],
        threads: int = 1,
    ) -> None:
        self.agent, self.replay, self.config, self.seeds = agent, replay, config, seeds
        self.updates, self.visible, self.threads = updates, visible, threads
        self.optimizers = agent.optimizers()
        self.sizes = [config.batch_size] * config.replayed_batches + [replay.stride] * config.fresh_batch
        self.periodic = [e for e in agent.estimators.values() if e.config.target_every > 1]
        self.device = replay.rows.device
        self.capture = agent.is_built_in() if config.capture is None else config.capture
        self._block, self._inputs = -1, list[tuple[Tensor, ...]]()
        self._call = self._update

    def step_sizes(self, update: int) -> dict[str, np.ndarray]:
        return {
            name: np.broadcast_to(step_size(optimizer.schedule, update, self.updates), len(self.seeds))
            for name, optimizer in self.optimizers.items()
        }

    def _draw(self, block: int) -> list[tuple[Tensor, ...]]:
        numbers, spec = range(block * BLOCK, (block + 1) * BLOCK), self.agent.spec
        visible = np.array([self.visible(u) for u in numbers])[:, None]
        replayed = self.config.batch_size * self.config.replayed_batches
        columns = 0 if self.config.critic.kind == "state" else spec.action_columns
        index: np.ndarray = np.empty((BLOCK, len(self.seeds), sum(self.sizes)), np.int64)
        noise = np.empty((BLOCK, len(self.seeds), sum(self.sizes) + self.sizes[-1], columns), np.float32)
        for run, seed in enumerate(self.seeds):
            rng = generator(seed, "update", block)
            index[:, run, :replayed] = rng.random((BLOCK, replayed)) * visible
            noise[:, run] = rng.random((BLOCK, *noise.shape[2:]), np.float32)
        if self.config.fresh_batch:
            index[:, :, replayed:] = (visible + np.arange(-self.replay.stride, 0))[:, None]
        rates = []
        for optimizer in self.optimizers.values():
            table = np.array([step_size(optimizer.schedule, u, self.updates) for u in numbers], np.float32)
            table = table.reshape(BLOCK, -1, 1, 1)
            rates.append(table.repeat(len(optimizer.lr) // table.shape[1], 1))
        return list(zip(*(to_device(array, self.device).unbind() for array in [index, noise, *rates])))

    def _update(self, index: Tensor, noise: Tensor, *rates: Tensor) -> Samples:
        for optimizer, rate in zip(self.optimizers.values(), rates):
            optimizer.lr.copy_(rate)
        batches = [self.replay.gather(part) for part in index.split_with_sizes(self.sizes, 1)]
        return self.agent.update(batches, noise.split_with_sizes([*self.sizes, self.sizes[-1]], 1))

    def __call__(self, update: int) -> Samples:
        block, offset = divmod(update, BLOCK)
        if block != self._block:
            self._block, self._inputs = block, self._draw(block)
        if self.capture:
            state = list(self.agent.tensors().values())
            self._call = captured(self._update, self._inputs[offset], state, self.threads)
            self.capture = False
        samples = self._call(*self._inputs[offset])
        for estimator in self.periodic:
            if (update + 1) % estimator.config.target_every == 0:
                estimator.move_target()
        return samples
